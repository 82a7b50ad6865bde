"""Locate the parts of storage and workgroup variables, in bytes and in cells.

A cell is what a race is about: a scalar, or a whole vector, since WGSL lets a write to one
component touch them all.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from ..layout import Repeated, Scalar, Struct, Type, scalars_in
from ..syntax.constants import COMPONENTS
from ..syntax.expressions import Expression
from ..syntax.type_rules import part_of

_UNROLLED_CELLS = 16


@dataclass(frozen=True)
class Watched:
    """A variable that invocations share."""

    name: str
    type: Type
    storage: bool
    writable: bool
    # In storage, its row in the table of offsets; in a workgroup, its first cell.
    number: int

    @cached_property
    def scalars(self) -> set[str]:
        return {scalar.name for scalar in scalars_in(self.type)}

    @cached_property
    def can_race(self) -> bool:
        return self.writable and not all(scalar.atomic for scalar in scalars_in(self.type))


class Selector(NamedTuple):
    """A fixed step, which `text` spells, or an index, for which `bytes` and `cells` are strides."""

    text: str
    bytes: int
    cells: int
    length: int = 0  # 0 for a runtime-sized array


class Leaf(NamedTuple):
    """A cell inside a value. The indices among its steps stand for loops."""

    steps: tuple[Selector, ...]
    scalar: Scalar
    offsets: tuple[int, ...]  # of the value's components

    @property
    def halves(self) -> int:
        """A bit for each two bytes that it covers."""
        return sum((2 ** (self.scalar.size // 2) - 1) << (at // 2) for at in set(self.offsets))


@dataclass(frozen=True)
class Place:
    """What a reference or a pointer leads to. An index that is text names a saved value."""

    variable: Watched
    type: Type
    steps: tuple[Selector, ...] = ()
    indices: tuple[Expression | str, ...] = ()
    swizzle: str = ""
    component: bool = False

    def element(self, index: Expression) -> "Place":
        of = self.type
        assert isinstance(of, Repeated)
        count = 0 if of.kind == "runtime array" else of.count
        step = Selector("", of.stride, 0 if _is_vector(of) else cells_in(of.element), count)
        return replace(self._then(step, of.element), indices=(*self.indices, index))

    def member(self, name: str) -> "Place":
        of, found = self.type, part_of(self.type, name)
        assert found
        if isinstance(of, Struct):
            return self._then(_steps_into(of)[name], found)
        if len(name) == 1:
            return self._then(Selector(f".{name}", COMPONENTS[name] * found.size, 0), found)
        return replace(self._then(Selector(f".{name}", 0, 0), found), swizzle=name)

    def leaves(self) -> list[Leaf]:
        found = list(leaves(self.type))
        if not self.swizzle:
            return found
        size = found[0].scalar.size
        return [found[0]._replace(offsets=tuple(COMPONENTS[x] * size for x in self.swizzle))]

    def provided_by(self, leaf: Leaf) -> int:
        """The halves that a store counts as written.

        In a record's matrix or array, NumPy takes a vec3's padding for a fourth number.
        """
        is_member = [step.text.startswith(".") for step in (*self.steps, *leaf.steps)]
        padded = len(leaf.offsets) == 3 and any(is_member) and not is_member[-1]
        return (1 << 2 * leaf.scalar.size) - 1 if padded else leaf.halves

    def _then(self, step: Selector, to: Type) -> "Place":
        return replace(self, type=to, steps=(*self.steps, step), component=_is_vector(self.type))


def cells_in(of: Type, size: int = 0) -> int:
    """A runtime-sized array takes up the rest of `size` bytes."""
    if isinstance(of, Struct):
        last = of.members[-1]
        return _steps_into(of)[last.name].cells + cells_in(last.type, size - last.offset)
    if isinstance(of, Scalar) or _is_vector(of):
        return 1
    return cells_in(of.element) * (size // of.stride if of.kind == "runtime array" else of.count)


def leaves(of: Type, steps: tuple[Selector, ...] = ()) -> Iterator[Leaf]:
    if isinstance(of, Scalar):
        yield Leaf(steps, of, (0,))
    elif isinstance(of, Struct):
        for name, step in _steps_into(of).items():
            yield from leaves(of.types[name], (*steps, step))
    elif isinstance(of.element, Scalar) and _is_vector(of):
        yield Leaf(steps, of.element, tuple(range(0, of.size, of.stride)))
    elif cells_in(of) > _UNROLLED_CELLS:
        yield from leaves(
            of.element, (*steps, Selector("", of.stride, cells_in(of.element), of.count))
        )
    else:
        for at in range(of.count):
            step = Selector(f"[{at}]", at * of.stride, at * cells_in(of.element))
            yield from leaves(of.element, (*steps, step))


def path_to(of: Type, at: int, unit: str) -> str:
    """Such as "[3].mass", for a place `at` so many "bytes" or "cells" from the start."""
    if isinstance(of, Scalar) or (unit == "cells" and _is_vector(of)):
        return ""
    if isinstance(of, Struct):
        name, step = [each for each in _steps_into(of).items() if getattr(each[1], unit) <= at][-1]
        return step.text + path_to(of.types[name], at - getattr(step, unit), unit)
    index, rest = divmod(at, of.stride if unit == "bytes" else cells_in(of.element))
    return f".{'xyzw'[index]}" if _is_vector(of) else f"[{index}]{path_to(of.element, rest, unit)}"


def _is_vector(of: Any) -> bool:
    return isinstance(of, Repeated) and of.kind == "vector"


@lru_cache(256)
def _steps_into(of: Struct) -> dict[str, Selector]:
    steps, cells = {}, 0
    for member in of.members:
        steps[member.name] = Selector(f".{member.name}", member.offset, cells)
        cells += cells_in(member.type)
    return steps
