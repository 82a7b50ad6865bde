"""Compare results with stored ones, and store them."""

from os import PathLike
from pathlib import Path
from typing import Any

import pytest
from numpy.typing import ArrayLike

from ..archives import Unreadable, read_archive, write_archive
from ..dtypes import Array
from ..errors import ArgumentError, Error
from ._compare import assert_close, numbers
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
        path, values = self._claim(name), numbers(actual, "actual")
        options: dict[str, Any] = {"rtol": rtol, "atol": atol, "equal_nan": equal_nan}
        try:
            _compare(values, path, options | {"picture": picture})
        except AssertionError as difference:
            if not self._update:
                raise AssertionError(f"snapshot {path}: {difference}\n{_ADVICE}") from None
        else:
            return
        assert_close(values, values, **options)  # Refuses to store a NaN that was not asked for.
        write_archive(path, {"format": _FORMAT}, {"values": values}, compressed=True)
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


def _compare(values: Array, path: Path, options: dict[str, Any]) -> None:
    stored = _read(path)
    if stored.dtype != values.dtype:
        raise AssertionError(f"it holds {stored.dtype}, but the result is {values.dtype}")
    assert_close(values, stored, **options)


def _read(path: Path) -> Array:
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
    return arrays["values"]
