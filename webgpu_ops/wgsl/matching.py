"""Check that NumPy's layout of some memory is the one that a shader declares."""

import math

from ..dtypes import DType, stored_as
from ..errors import ArgumentError
from .layout import Repeated, Struct, Type, scalars_in, spelling
from .records import NUMPY_SCALARS, dtype_of


def check_records(name: str, of: Type, dtype: DType, count: int) -> None:
    """`of` is a struct, or arrays of one, perhaps as the only member of another struct."""
    while not _is_record(of, dtype):
        if isinstance(of, Struct):
            of = of.members[0].type
        elif isinstance(of, Repeated) and "array" in of.kind:
            of = of.element
        else:
            raise ArgumentError(
                f"'{name}' holds {spelling(of)} and no struct, but was given records of "
                f"{', '.join(dtype.names or ())}"
            )
    assert isinstance(of, Struct)
    if difference := _difference(of, dtype, ""):
        raise ArgumentError(
            f"'{name}' holds {of.name}, but {difference}; "
            f"shader.dtype({of.name!r}) has the shader's layout"
        )
    if count > 1 and _is_open(of.members[-1].type):
        raise ArgumentError(
            f"'{name}' ends in a runtime-sized array, so it takes one record, not {count}"
        )


def check_value(name: str, of: Type, shape: tuple[int, ...], dtype: DType) -> None:
    """For memory that must be exactly one value of this type, as a uniform is."""
    if dtype.names:
        check_records(name, of, dtype, math.prod(shape))
    elif len(scalars := {each.name for each in scalars_in(of)}) > 1:
        raise ArgumentError(
            f"'{name}' is {spelling(of)}, which mixes {' and '.join(sorted(scalars))}, so it takes "
            f"a tensor of records, or one for each field, not {dtype}"
        )
    elif NUMPY_SCALARS[min(scalars)] != stored_as(dtype):
        raise ArgumentError(f"'{name}' is {spelling(of)}, but the tensor is {dtype}")
    size, wanted = math.prod(shape) * stored_as(dtype).itemsize, dtype_of(of).shape
    given, needed = ([each for each in x if each != 1] for x in (shape, wanted))
    transposed = len(given) > 1 and len(needed) > 1 and given != needed
    if size != of.size or transposed:
        advice = f"the shape {wanted}" if wanted else f"{of.size} bytes"
        raise ArgumentError(
            f"'{name}' is {spelling(of)} and needs {advice}, "
            f"but was given the shape {shape}, of {size} bytes"
        )


def _is_record(of: Type, dtype: DType) -> bool:
    if not isinstance(of, Struct):
        return False
    first, *others = of.members
    is_wrapper = not others and isinstance(_innermost(first.type), Struct)
    return not is_wrapper or first.name in (dtype.names or ())


def _difference(of: Struct, dtype: DType, path: str) -> str:
    """Fields that the struct lacks may lie in its padding."""
    fields = dict(dtype.fields or {})
    for member in of.members:
        field = f"the field '{path}{member.name}'"
        if member.name not in fields:
            return f"{field} is not among the records' {list(dtype.names or ())}"
        given, offset = fields.pop(member.name)[:2]
        if offset != member.offset:
            return f"{field} is at byte {member.offset} there, and at {offset} in the records"
        wanted, inner = _expected(member.type, given), _innermost(member.type)
        if isinstance(inner, Struct) and given.base.names and given.shape == wanted.shape:
            if difference := _difference(inner, given.base, f"{path}{member.name}."):
                return difference
        elif given != wanted:
            shape = f" of shape {given.shape}" if given.shape else ""
            declared = _spelled(member.type)
            return f"{field} is {declared} there, and {given.base}{shape} in the records"
    last = of.members[-1]
    if dtype.itemsize == of.size or _is_open(last.type):
        return ""
    if extra := [name for name, (_, offset, *_) in fields.items() if offset > last.offset]:
        return f"it is {of.size} bytes, and has no field '{path}{extra[-1]}'"
    return (
        f"padding after the field '{path}{last.name}' makes it {of.size} bytes, "
        f"and each record has {dtype.itemsize}"
    )


def _expected(of: Type, given: DType) -> DType:
    """A runtime-sized array is as long as the record makes it."""
    if isinstance(of, Repeated) and _is_open(of):
        count = given.shape[0] if given.shape else 1
        return dtype_of(Repeated("array", of.element, count, of.stride, 0, of.align))
    return dtype_of(of)


def _innermost(of: Type) -> Type:
    return _innermost(of.element) if isinstance(of, Repeated) else of


def _is_open(of: Type) -> bool:
    return isinstance(of, Repeated) and of.kind == "runtime array"


def _spelled(of: Type) -> str:
    if isinstance(of, Repeated) and _is_open(of):
        return f"array<{spelling(of.element)}>"
    return spelling(of)
