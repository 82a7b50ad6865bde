"""The types that WGSL's operators, constructors and built-in functions give.

A type is None wherever it cannot be worked out for certain.
"""

import re
from dataclasses import dataclass, replace
from typing import Any

from ..layout import Member, Repeated, Scalar, Struct, Type

BOOL, _I32, _F32 = (Scalar(name, 4, 4) for name in ("bool", "i32", "f32"))
ABSTRACT_INT, ABSTRACT_FLOAT = Scalar("abstract int", 4, 4), Scalar("abstract float", 4, 4)
_COMPARISONS = ("==", "!=", "<", ">", "<=", ">=", "&&", "||")
INFERRING = re.compile(r"array|vec([234])|mat([234])x([234])")
FIXED_RESULTS = {
    "all|any|subgroup(All|Any|Elect)": "bool",
    "arrayLength|pack.*|dot4U8Packed": "u32",
    "dot4I8Packed": "i32",
    "subgroupBallot|unpack4xU8": "vec4u",
    "unpack4xI8": "vec4i",
    "unpack4x8.norm": "vec4f",
    "unpack2x16.*": "vec2f",
}
_LIKE_FIRST = re.compile(
    "abs|count.*|first.*Bit|extractBits|insertBits|reverseBits|sign|(subgroup|quad)[A-Z].*"
)
_OF_FLOATS = re.compile(
    "a?(sin|cos|tan)h?|atan2|ceil|cross|degrees|exp2?|faceForward|floor|fma|fract|inverseSqrt|log2?"
    "|mix|normalize|pow|quantizeToF16|radians|reflect|refract|round|saturate|smoothstep|sqrt|step"
    "|trunc"
)


@dataclass(frozen=True)
class Pointer:
    target: Type | None


def pointee(of: Type | Pointer | None) -> Type | None:
    return of.target if isinstance(of, Pointer) else of


def part_of(of: Type | None, member: str) -> Type | None:
    """The type of a member or a swizzle, or with no `member`, of an element."""
    if isinstance(of, Struct):
        return of.types.get(member)
    if not isinstance(of, Repeated):
        return None
    return _repeated("vector", of.element, len(member)) if len(member) > 1 else of.element


def concrete(of: Type | Pointer | None) -> Any:
    if isinstance(of, Repeated):
        return replace(of, element=concrete(of.element))
    return _I32 if of == ABSTRACT_INT else _F32 if of == ABSTRACT_FLOAT else of


def plain(of: Type | Pointer | None) -> Type | None:
    return None if isinstance(of, Pointer) else of


def _repeated(kind: Any, element: Type | None, count: int) -> Type | None:
    """The type of a value, whose layout does not matter."""
    if element is None:
        return None
    return Repeated(kind, element, count, element.size, count * element.size, element.align)


def _scalar_of(of: Type | None) -> Type | None:
    return _scalar_of(of.element) if isinstance(of, Repeated) else of


def _holding(shape: Type | None, scalar: Type | None) -> Type | None:
    if isinstance(shape, Repeated):
        return _repeated(shape.kind, _holding(shape.element, scalar), shape.count)
    return shape and scalar


def _common(*types: Type | None) -> Type | None:
    """What the types convert to, a scalar taking the shape of a vector."""
    if not types or None in types:
        return None
    scalar = max(map(_scalar_of, types), key=lambda of: (of != ABSTRACT_INT, of != ABSTRACT_FLOAT))
    return _holding(next((of for of in types if isinstance(of, Repeated)), scalar), scalar)


def of_binary(sign: str, left: Type | None, right: Type | None) -> Type | None:
    if sign in ("<<", ">>"):
        return left
    if sign in _COMPARISONS:
        return _holding(left or right, BOOL)
    both = _common(left, right)
    if sign == "*" and isinstance(left, Repeated) and isinstance(right, Repeated):
        column = left.element if left.kind == "matrix" else _scalar_of(left)
        if right.kind == "matrix":
            product = _repeated(left.kind, column, right.count)
            return _holding(product, _scalar_of(both))
        if left.kind == "matrix":
            return _holding(column, _scalar_of(both))
    return both


def of_constructor(name: re.Match[str], arguments: list[Type | None]) -> Type | None:
    if name[0] == "array":
        named = (of for of in arguments if isinstance(of, Repeated) and of.written)
        return _repeated("array", next(named, None) or _common(*arguments), len(arguments))
    scalar = _scalar_of(_common(*arguments, ABSTRACT_INT if name[1] else ABSTRACT_FLOAT))
    vector = _repeated("vector", scalar, int(name[1] or name[3]))
    return vector if name[1] else _repeated("matrix", vector, int(name[2]))


def of_built_in(name: str, arguments: list[Type | None]) -> Type | None:
    first = arguments[0] if arguments else None
    if name.startswith("atomic") or name == "workgroupUniformLoad":
        value = replace(first, atomic=False) if isinstance(first, Scalar) else first
        if value and name == "atomicCompareExchangeWeak":
            return Struct((Member("old_value", 0, value), Member("exchanged", 4, BOOL)), 8, 4)
        return value
    if name in ("modf", "frexp", "ldexp") and (floats := _common(first, ABSTRACT_FLOAT)):
        if name == "ldexp":
            return floats
        fract = concrete(floats)
        rest: Any = ("whole", 16, fract) if name == "modf" else ("exp", 16, _holding(fract, _I32))
        return Struct((Member("fract", 0, fract), Member(*rest)), 32, 16)
    if name in ("min", "max", "clamp", "select"):
        return _common(*arguments[: 2 if name == "select" else 3])
    if _LIKE_FIRST.fullmatch(name):
        return first
    if _OF_FLOATS.fullmatch(name):
        return _common(*arguments, ABSTRACT_FLOAT)
    if name in ("dot", "length", "distance", "determinant"):
        return _scalar_of(_common(*arguments, ABSTRACT_INT if name == "dot" else ABSTRACT_FLOAT))
    if name == "transpose" and isinstance(first, Repeated) and isinstance(first.element, Repeated):
        row = _repeated("vector", first.element.element, first.count)
        return _repeated("matrix", row, first.element.count)
    return None
