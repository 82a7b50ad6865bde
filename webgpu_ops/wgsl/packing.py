"""Write Python values as the bytes of a WGSL type."""

import math
import numbers
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..errors import ArgumentError
from .layout import Member, Repeated, Scalar, Struct, Type, round_up

_FORMATS = {
    "f32": "<f",
    "f16": "<e",
    "i32": "<i",
    "u32": "<I",
    "u64": "<Q",
    "i64": "<q",
    "bool": "<?",
}
_NUMBERS = frozenset((int, float))
PACKERS = {name: struct.Struct(code).pack_into for name, code in _FORMATS.items()}


# It is offered each part of a value first, with `pack`'s arguments, and says whether it took it.
Taker: TypeAlias = Callable[[bytearray, int, Type, Any, str], bool]


def pack(
    target: bytearray, offset: int, of: Type, value: Any, name: str, take: Taker | None = None
) -> None:
    if take and take(target, offset, of, value, name):
        return
    if isinstance(of, Scalar):
        _pack_scalar(target, offset, of.name, value, name)
    elif isinstance(of, Repeated):
        _pack_repeated(target, offset, of, value, name, take)
    else:
        _pack_struct(target, offset, of, value, name, take)


def flat_packer(name: str, of: Type) -> Callable[[dict[str, Any]], bytes | None] | None:
    """A quick way for a uniform of scalars alone, which takes its fields out of a call's arguments.

    It gives None, and takes nothing, unless they are all Python numbers that fit.
    """
    members = of.members if isinstance(of, Struct) else (Member(name, 0, of),)
    names, codes, end = [member.name for member in members], "<", 0
    for member in members:
        if not isinstance(member.type, Scalar):
            return None
        codes += f"{member.offset - end}x{_FORMATS[member.type.name][1]}"
        end = struct.calcsize(codes)
    layout = struct.Struct(f"{codes}{round_up(of.size, 16) - end}x")

    def packed(named: dict[str, Any]) -> bytes | None:
        values = [named.get(each) for each in names]
        if not _NUMBERS.issuperset(map(type, values)) or (name not in names and name in named):
            return None
        try:
            data = layout.pack(*values)
        except (struct.error, OverflowError):
            return None
        for each in names:
            del named[each]
        return data

    return packed


def checked_scalar(scalar: str, value: Any, name: str) -> float:
    """`value` as a Python number, if a WGSL `scalar` can hold it."""
    if refuse := getattr(value, "_refuse", None):  # a Size
        refuse(f"the override '{name}', which becomes part of the shader,")
    _pack_scalar(bytearray(4), 0, scalar, value, name)
    if not math.isfinite(value) or (scalar == "bool" and value not in (0, 1)):
        raise ArgumentError(f"'{name}' is an override of type {scalar}, and cannot be {value!r}")
    return float(value) if scalar[0] == "f" else int(value)


def _pack_scalar(target: bytearray, offset: int, scalar: str, value: Any, name: str) -> None:
    if type(value) not in (int, float):
        if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
            value = value.item()
        if not isinstance(value, numbers.Real):
            raise ArgumentError(f"'{name}' takes one {scalar}, not a {type(value).__name__}")
    try:
        PACKERS[scalar](target, offset, value)
    except (struct.error, OverflowError):
        raise ArgumentError(f"'{name}' has type {scalar}, which cannot hold {value!r}") from None


def _pack_repeated(
    target: bytearray, offset: int, of: Repeated, value: Any, name: str, take: Taker | None
) -> None:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if not isinstance(value, Sequence) or len(value) != of.count:
        given = len(value) if isinstance(value, Sequence) else f"a {type(value).__name__}"
        parts = "columns" if of.kind == "matrix" else "values"
        raise ArgumentError(f"'{name}' takes a sequence of {of.count} {parts}, not {given}")
    for index, item in enumerate(value):
        pack(target, offset + index * of.stride, of.element, item, f"{name}[{index}]", take)


def _pack_struct(
    target: bytearray, offset: int, of: Struct, value: Any, name: str, take: Taker | None
) -> None:
    names = [member.name for member in of.members]
    if not isinstance(value, Mapping) or set(value) != set(names):
        given = list(value) if isinstance(value, Mapping) else f"a {type(value).__name__}"
        raise ArgumentError(f"'{name}' takes a dict with the keys {names}, not {given}")
    for member in of.members:
        path = f"{name}.{member.name}"
        pack(target, offset + member.offset, member.type, value[member.name], path, take)
