"""The tuner's cache: a small JSON file for each winner, in a folder for each device.

No file is ever edited, only replaced whole, so processes can share the cache without a lock.
"""

import dataclasses
import hashlib
import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import platformdirs

from ..backends.interface import TEXTURE_FEATURES, TEXTURE_LIMITS
from ..errors import ArgumentError
from ..files import once_free, replacing
from .tensor import Tensor
from .textures.texture import Texture

if TYPE_CHECKING:
    from .context import DeviceContext

_FORMAT = 1
# For ops and for templates each, over all devices. Every edit of a template leaves a winner behind.
_MOST_WINNERS = 1000
_DIGEST = "[0-9a-f]" * 24
_log = logging.getLogger("webgpu_ops")


@dataclasses.dataclass(frozen=True)
class Winner:
    subject: str  # a family of built-in kernels, or a hash of a template and its space
    size_class: str
    shader: str  # a hash of the code that won; the winner is stale once that changes
    choice: str
    rivals: list[str]  # all that the search got to, with the choice
    budget: float


class _NewerFormat(Exception):
    pass


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


def size_class(problem: Any) -> str:
    """What similar problems have in common: their types, and sizes rounded up to powers of two."""
    if problem is None or isinstance(problem, bool | str | np.dtype):
        return str(problem)
    if isinstance(problem, int | np.integer):
        return str(problem and 1 << (abs(int(problem)) - 1).bit_length())
    if isinstance(problem, Tensor | Texture | np.ndarray):
        return f"{problem.dtype}{size_class(problem.shape)}"
    if isinstance(problem, tuple | list):
        return f"({','.join(map(size_class, problem))})"
    if isinstance(problem, Mapping):
        return size_class([problem[key] for key in sorted(problem)])
    if dataclasses.is_dataclass(problem):
        return size_class([getattr(problem, each.name) for each in dataclasses.fields(problem)])
    return "_"


def cache_folder() -> Path | None:
    setting = os.environ.get("WEBGPU_OPS_CACHE", "").strip()
    if setting.casefold() == "off":
        return None
    root = os.path.expanduser(setting) or platformdirs.user_cache_dir("webgpu-ops", False)
    return Path(root, "tuning")


class TuningCache:
    """One device's winners for "ops" or for "templates". Nothing here raises."""

    def __init__(self, context: "DeviceContext", kind: str) -> None:
        self._adapter = str(context.adapter)  # This names the driver and its version too.
        # Textures bear on no winner, and stored keys leave them out.
        limits = sorted(each for each in context.limits.items() if each[0] not in TEXTURE_LIMITS)
        device = self._adapter, sorted(context.features - TEXTURE_FEATURES), limits
        root = cache_folder()
        self._folder = root and root / digest(repr(device)) / kind

    def __iter__(self) -> Iterator[Winner]:
        try:
            paths = sorted(self._folder.glob("*.json")) if self._folder else []
        except OSError:
            paths = []
        return filter(None, map(_usable, paths))

    def find(self, subject: str, size_class: str) -> Winner | None:
        path = self._path(subject, size_class)
        return _usable(path) if path else None

    def store(self, winner: Winner) -> None:
        if (path := self._path(winner.subject, winner.size_class)) is None:
            return
        record = {"format": _FORMAT, "adapter": self._adapter, "winner": vars(winner)}
        try:
            _read(path)  # A newer version's file stays.
            with replacing(path) as temporary:
                temporary.write_text(json.dumps(record, indent=1), encoding="utf-8")
        except (ArgumentError, _NewerFormat) as error:
            _log.warning("webgpu-ops: the winner is not stored: %s", error)
        else:
            _drop_oldest(path)

    def _path(self, subject: str, size_class: str) -> Path | None:
        return self._folder and self._folder / f"{digest(f'{subject} {size_class}')}.json"


def _drop_oldest(newest: Path) -> None:
    pattern = f"{_DIGEST}/{newest.parent.name}/{_DIGEST}.json"
    with suppress(OSError):  # Another process may be doing the same.
        others = sorted(set(newest.parents[2].glob(pattern)) - {newest}, key=os.path.getmtime)
        for path in others[::-1][_MOST_WINNERS - 1 :]:
            with suppress(_NewerFormat):
                _read(path)
                path.unlink(missing_ok=True)


def _usable(path: Path) -> Winner | None:
    try:
        return _read(path)
    except _NewerFormat as error:
        _log.warning("webgpu-ops: %s", error)
        return None


def _read(path: Path) -> Winner | None:
    """None if the file is missing or damaged."""
    try:
        record = json.loads(once_free(path.read_bytes))
        if record["format"] > _FORMAT:
            raise _NewerFormat(f"{path} has format {record['format']}, for a newer webgpu-ops")
        winner = Winner(**record["winner"])
        texts = [winner.subject, winner.size_class, winner.shader, winner.choice, *winner.rivals]
        return winner if winner.budget >= 0 and all(type(t) is str for t in texts) else None
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None
