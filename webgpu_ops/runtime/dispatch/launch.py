"""The one record of a kernel's launch. Plans, recordings and exports all keep this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self, TypeAlias

from ...wgsl.interface import Triple
from ...wgsl.packing import PACKERS
from ..slices import UNREAD, note_reads
from ..storage import Part, Storage

if TYPE_CHECKING:
    from ..queue import Queue
    from .kernel import Kernel

# What a binding takes. Its class is its tag, and each kind has the `storage` that it keeps alive.
Resource: TypeAlias = Part
Overrides: TypeAlias = tuple[tuple[str, float], ...]


@dataclass(eq=False, slots=True)
class Variable:
    """A number for a uniform. A plan patches its value in, so a new value needs no new plan."""

    value: float
    scalar: str  # its WGSL type, which must be able to hold the value


@dataclass(frozen=True, slots=True)
class Uniform:
    """Where a named scalar lies: in which of a launch's uniform blocks, and at which byte."""

    name: str
    block: int
    offset: int


@dataclass(slots=True)
class Launch:
    """A call of a kernel, with all its arguments checked."""

    kernel: "Kernel"
    resources: Sequence[Resource]  # for the storage bindings that the kernel uses, in order
    writes: Sequence[int]  # the positions of those that it may change
    uniforms: Sequence[bytes]
    variables: Sequence[tuple[Uniform, Variable]]
    overrides: Overrides
    workgroups: Triple = (0, 0, 0)
    flops: int = 0  # for each workgroup, where a built-in op has counted them

    @property
    def storages(self) -> list[Storage]:
        return [resource.storage for resource in self.resources]

    @property
    def written(self) -> list[Storage]:
        return [self.resources[position].storage for position in self.writes]

    def rebound(self, storage_for: Callable[[Storage], Storage]) -> Self:
        resources = [each._replace(storage=storage_for(each.storage)) for each in self.resources]
        return replace(self, resources=resources)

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
