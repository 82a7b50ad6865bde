"""Compare results with stored ones, and store them."""

from os import PathLike
from pathlib import Path
from typing import Any

import pytest
from numpy.typing import ArrayLike

from ..archives import Unreadable, read_archive, write_archive
from ..dtypes import Array
from ..errors import ArgumentError, Error
from ..files import checked_path
from ..runtime.records import leaves
from ..runtime.textures.texture import Texture
from ._compare import compare, elements
from ._snapshot_use import SnapshotUse, snapshot_path

_FORMAT = 1
_ADVICE = "If the result is right, store it with --gpu-update."


class Snapshots:
    """The value of the `gpu_snapshot` fixture."""

    def __init__(self, item: pytest.Item, use: SnapshotUse, update: bool) -> None:
        self._item = item
        self._use = use
        self._update = update
        self._taken: set[Path] = set()
        self._unnamed = 0

    def __call__(
        self,
        actual: ArrayLike,
        name: str | None = None,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        equal_nan: bool = False,
        picture: str | PathLike[str] | None = None,
    ) -> None:
        """Compare as `assert_close` does. A test's snapshots are numbered unless they are named."""
        __tracebackhide__ = True
        path, values = self._claim(name), elements(actual, "actual")
        drawing = None if picture is None else checked_path(picture, "picture")
        texture = actual.format if isinstance(actual, Texture) else None
        options: dict[str, Any] = {"rtol": rtol, "atol": atol, "equal_nan": equal_nan}
        try:
            stored = _read(path, values, texture)
            # An update is no failure, so it leaves no picture unless one is asked for.
            format = None if self._update and not drawing else texture
            compare(values, stored, **options, path=drawing, format=format)
        except AssertionError as difference:
            if not self._update:
                raise AssertionError(f"snapshot {path}: {difference}\n{_ADVICE}") from None
        else:
            return
        compare(values, values, **options)  # Refuses to store a NaN that was not asked for.
        header = {"format": _FORMAT, **({"texture": texture} if texture else {})}
        write_archive(path, header, {"values": values}, compressed=True)
        self._use.files["written"].add(str(path))

    def _claim(self, name: str | None) -> Path:
        if name is None:
            self._unnamed += 1
            name = str(self._unnamed)
        if not isinstance(name, str) or not name:
            raise ArgumentError(f"gpu_snapshot: name must be text, not {name!r}")
        if (path := snapshot_path(self._item, name)) in self._taken:
            raise ArgumentError(f"gpu_snapshot: this test has already used the name {name!r}")
        self._taken.add(path)
        self._use.files["used"].add(str(path))
        return path


def _type_of(values: Array) -> str:
    """A record's offsets are no part of it."""
    fields = ", ".join(f"{name}: {field.dtype}" for name, field in sorted(leaves(values)))
    return f"records of ({fields})" if fields else str(values.dtype)


def _read(path: Path, like: Array, texture: str | None) -> Array:
    """The stored values, which must have the type of `like`, and the format `texture`."""
    if not path.exists():
        raise AssertionError("it is missing")
    try:
        header, arrays = read_archive(path)
    except Unreadable as error:
        raise AssertionError(f"it cannot be read: {error}") from None
    if (version := header["format"]) != _FORMAT:
        raise Error(f"snapshot {path} has format {version}, which needs a newer webgpu-ops")
    if "values" not in arrays:
        raise AssertionError("it cannot be read: it is not a snapshot")
    formats = header.get("texture"), texture
    held, given = formats if all(formats) else map(_type_of, (arrays["values"], like))
    if held != given:
        raise AssertionError(f"it holds {held}, but the result is {given}")
    return arrays["values"]
