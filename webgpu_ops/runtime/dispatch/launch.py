"""The one record of a kernel's launch. Plans, recordings and exports all keep this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

from ...backends.interface import Sampler
from ...wgsl.interface import Triple
from ...wgsl.packing import PACKERS
from ..slices import UNREAD, note_reads
from ..storage import Levels, Part, Storage

if TYPE_CHECKING:
    from ..queue import Queue
    from .kernel import Kernel

Overrides: TypeAlias = tuple[tuple[str, float], ...]


@dataclass(eq=False, slots=True)
class Variable:
    """A number for a uniform. A plan patches its value in, so a new value needs no new plan."""

    value: float
    scalar: str  # its WGSL type, which must be able to hold the value
    size: Any = None  # the `Size` that it stands for, if any


@dataclass(frozen=True, slots=True)
class Uniform:
    """Where a named scalar lies: in which of a launch's uniform blocks, and at which byte."""

    name: str
    block: int
    offset: int


class Feed(NamedTuple):
    """Bytes of a uniform block that come from a tensor."""

    block: int
    offset: int
    source: Part


@dataclass(slots=True)
class Launch:
    """A call of a kernel, with all its arguments checked."""

    kernel: "Kernel"
    resources: Sequence[Part]  # for the storage bindings that the kernel uses, in order
    writes: Sequence[int]  # the positions of those that it may change
    uniforms: Sequence[bytes]
    variables: Sequence[tuple[Uniform, Variable]]
    overrides: Overrides
    workgroups: Triple = (0, 0, 0)
    flops: int = 0  # for each workgroup, where a built-in op has counted them
    feeds: Sequence[Feed] = ()
    textures: Sequence[Levels | Sampler] = ()  # for the handles that the kernel uses, in order
    indirect: Part | None = None  # holds the grid, in place of `workgroups`
    sizes: Any = None  # `workgroups` with its `Size`s, if it has any

    @property
    def storages(self) -> list[Storage]:
        """Those of its resources come first."""
        others = [feed.source for feed in self.feeds] + [self.indirect] * bool(self.indirect)
        bound = [*self.resources, *self.textures, *others]
        return [each.storage for each in bound if isinstance(each, Part | Levels)]

    @property
    def written(self) -> list[Storage]:
        storages = [self.resources[position].storage for position in self.writes]
        for handle, each in zip(self.kernel._interface.handles, self.textures, strict=True):
            if handle.writable and isinstance(each, Levels):
                storages.append(each.storage)
        return storages

    def rebound(self, storage_for: Callable[[Storage], Storage]) -> Self:
        def moved(each: Any) -> Any:
            is_memory = isinstance(each, Part | Levels)
            return each._replace(storage=storage_for(each.storage)) if is_memory else each

        return replace(
            self,
            resources=list(map(moved, self.resources)),
            feeds=[feed._replace(source=moved(feed.source)) for feed in self.feeds],
            textures=list(map(moved, self.textures)),
            indirect=moved(self.indirect),
        )

    def patched_uniforms(self) -> tuple[bytes, ...]:
        """The blocks, with each variable's present value."""
        if not self.variables:
            return tuple(self.uniforms)
        blocks = list(map(bytearray, self.uniforms))
        for uniform, variable in self.variables:
            PACKERS[variable.scalar](blocks[uniform.block], uniform.offset, variable.value)
        return tuple(map(bytes, blocks))

    def note_reads(self) -> None:
        note_reads(x for position, x in enumerate(self.storages) if position not in self.writes)

    def enqueue(self, queue: "Queue") -> None:
        if UNREAD:
            self.note_reads()
        self.kernel._enqueue(self)
