"""WGSL's types, with the sizes and offsets that the specification gives them."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from .syntax.constants import SUFFIXES, Constants
from .syntax.declarations import take_type
from .syntax.tokens import Cursor, SourceError, Tokens, spell

_SCALAR_BYTES = {"f32": 4, "i32": 4, "u32": 4, "bool": 4, "f16": 2, "u64": 8, "i64": 8}
_VECTOR = re.compile(r"vec([234])([fiuh]?)")
_MATRIX = re.compile(r"mat([234])x([234])([fh]?)")


@dataclass(frozen=True)
class Scalar:
    name: str
    size: int
    align: int
    atomic: bool = False


@dataclass(frozen=True)
class Repeated:
    """A vector, a matrix (of columns) or an array. A runtime-sized array counts one element."""

    kind: Literal["vector", "matrix", "array", "runtime array"]
    element: "Type"
    count: int
    stride: int
    size: int
    align: int
    # wgpu takes `array<u32, 3>` for another type than an alias of it, or an array of an alias.
    written: str = field(default="", compare=False)


@dataclass(frozen=True)
class Member:
    name: str
    offset: int
    type: "Type"


@dataclass(frozen=True)
class Struct:
    members: tuple[Member, ...]
    size: int
    align: int
    name: str = ""

    def __hash__(self) -> int:
        return hash((self.name, self.size))  # without a walk over every member

    @cached_property
    def types(self) -> dict[str, "Type"]:
        return {member.name: member.type for member in self.members}

    @cached_property
    def numbers(self) -> int:
        return sum(numbers_in(member.type) for member in self.members)


Type = Scalar | Repeated | Struct


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def scalars_in(of: Type) -> set[Scalar]:
    if isinstance(of, Scalar):
        return {of}
    if isinstance(of, Repeated):
        return scalars_in(of.element)
    return set().union(*(scalars_in(member.type) for member in of.members))


def numbers_in(of: Type) -> int:
    if isinstance(of, Struct):
        return of.numbers
    return of.count * numbers_in(of.element) if isinstance(of, Repeated) else 1


def spelling(of: Type) -> str:
    """The type of the value that a load gives, in WGSL."""
    if not isinstance(of, Repeated):
        return of.name
    if of.written:
        return of.written
    if of.kind == "matrix" and isinstance(of.element, Repeated):
        return f"mat{of.count}x{of.element.count}<{spelling(of.element.element)}>"
    if of.kind == "vector":
        return f"vec{of.count}<{spelling(of.element)}>"
    return f"array<{spelling(of.element)}, {of.count}>"


def resolve_type(tokens: Tokens, constants: Constants) -> Type:
    cursor = Cursor(tokens)
    first = cursor.take()
    name, module = first.text, constants.module
    if name in module.aliases:
        aliased = resolve_type(module.aliases[name].value, constants)
        return replace(aliased, written=name) if isinstance(aliased, Repeated) else aliased
    if name in module.structs:
        found: Struct = constants.types.get(name) or _struct(name, constants)
        constants.types[name] = found
        return found
    if name in _SCALAR_BYTES:
        return _scalar(name)
    if name == "atomic":
        return Scalar(_scalar_argument(cursor, "", constants).name, 4, 4, atomic=True)
    if vector := _VECTOR.fullmatch(name):
        return _vector(_scalar_argument(cursor, vector[2], constants), int(vector[1]))
    if matrix := _MATRIX.fullmatch(name):
        column = _vector(_scalar_argument(cursor, matrix[3], constants), int(matrix[2]))
        count = int(matrix[1])
        return Repeated("matrix", column, count, column.align, count * column.align, column.align)
    if name == "array":
        cursor.expect("<")
        inside = take_type(cursor)
        element = resolve_type(inside, constants)
        cursor.accept(",")
        length = tokens[cursor.index : -1]
        stride = round_up(element.size, element.align)
        if not length:
            return Repeated("runtime array", element, 1, stride, stride, element.align)
        count = constants.integer(length)
        if count < 1:
            raise SourceError(f"an array cannot have {count} elements", first.line)
        text = f"array<{getattr(element, 'written', '') or spell(inside)}, {count}>"
        return Repeated("array", element, count, stride, count * stride, element.align, text)
    raise SourceError(f"'{name}' is not a type that a buffer can hold", first.line)


def _scalar(name: str) -> Scalar:
    return Scalar(name, _SCALAR_BYTES[name], _SCALAR_BYTES[name])


def _scalar_argument(cursor: Cursor, suffix: str, constants: Constants) -> Scalar:
    if suffix:
        return _scalar(SUFFIXES[suffix])
    cursor.expect("<")
    scalar = resolve_type(take_type(cursor), constants)
    if not isinstance(scalar, Scalar):
        raise cursor.error("expected a scalar type")
    return scalar


def _vector(scalar: Scalar, count: int) -> Repeated:
    align = scalar.size * round_up(count, 2)
    return Repeated("vector", scalar, count, scalar.size, count * scalar.size, align)


def _struct(struct: str, constants: Constants) -> Struct:
    members, end, widest = [], 0, 1
    for declaration in constants.module.structs[struct]:
        member_type = resolve_type(declaration.type, constants)
        given = {
            name: constants.integer(attribute.arguments[0])
            for name, attribute in declaration.attributes.items()
            if name in ("align", "size") and attribute.arguments
        }
        align = max(given.get("align", member_type.align), 1)
        members.append(Member(declaration.name, round_up(end, align), member_type))
        end = members[-1].offset + given.get("size", member_type.size)
        widest = max(widest, align)
    return Struct(tuple(members), round_up(end, widest), widest, struct)
