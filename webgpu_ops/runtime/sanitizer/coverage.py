"""Count the dispatches in which each line of users' shader files has run."""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, ClassVar, NamedTuple
from weakref import WeakSet

from ...errors import Error
from ...wgsl.checks.lines import Bits, code_in
from ...wgsl.syntax.declarations import parse
from ...wgsl.template.render import SHADERS

if TYPE_CHECKING:
    from ..queue import Queue

# A file's absolute path and one of its lines. With a name, it is the function that starts there.
Item = tuple[str, int, str]


class Covered(NamedTuple):
    """One shader's share: its bits, and what each stands for."""

    bits: Bits = MappingProxyType({})
    items: tuple[Item, ...] = ()


class Coverage:
    active: ClassVar["Coverage | None"] = None  # Each Context that opens meanwhile reports to it.

    def __init__(self) -> None:
        self.counts: Counter[Item] = Counter()
        self.untraced: set[str] = set()  # the names of shaders whose lines lead to no file
        self.queues: WeakSet[Queue] = WeakSet()
        self._paths: dict[str, Path] = {}
        self._lock = threading.Lock()

    def cover(self, name: str, source: str, origins: Sequence[tuple[str, int]]) -> Covered:
        """Take in a shader, none of which has run. `origins` has each line's file and number."""
        paths = {file: self._path(file) for file in {file for file, _ in origins}}
        items: dict[Item, int] = {}
        bits = {}
        if not (origins and self._path(name)):
            self.untraced.add(name)
        for line, function in sorted(code_in(parse(source).functions.values())) if origins else ():
            file, number = origins[line - 1]
            if (path := paths[file]) and not path.is_relative_to(SHADERS.resolve()):
                bits[line, function] = items.setdefault((str(path), number, function), len(items))
        self.add(dict.fromkeys(items, 0))
        return Covered(bits, tuple(items))

    def add(self, counts: Mapping[Item, int]) -> None:
        with self._lock:  # Each device has a thread of its own.
            self.counts.update(counts)

    def wait(self) -> None:
        """Until the contexts that are still open have reported all their work."""
        for queue in list(self.queues):
            with suppress(Error):
                queue.drain()

    def _path(self, file: str) -> Path | None:
        """A kernel may be made from a shader after the working folder has changed."""
        if Path(file).is_file():
            self._paths[file] = Path(file).resolve()
        return self._paths.get(file)
