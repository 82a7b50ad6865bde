"""Records: tensors of a structured type, which only users' kernels compute on."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..dtypes import FLOAT16, Array, DType, host_array, resolve
from ..errors import ArgumentError


def element_type(dtype: DTypeLike) -> DType:
    """As `resolve`, or a structured type."""
    if not isinstance(dtype, np.dtype | list | dict):
        return resolve(dtype)
    try:
        record = np.dtype(dtype)
    except (TypeError, ValueError, KeyError):
        return resolve(dtype)
    if not record.names:
        return resolve(dtype)
    fields = {name: field.dtype for name, field in leaves(np.empty(0, record))}
    for name, of in fields.items():
        if of.kind not in "biuf":
            raise ArgumentError(f"the field '{name}' must hold numbers, not {of}")
    halves = all(of.type is np.float16 for of in fields.values())
    if not record.itemsize or record.itemsize % (FLOAT16.itemsize if halves else 4):
        raise ArgumentError(
            f"a record of the fields {list(fields)} takes {record.itemsize} bytes, which no WGSL "
            "struct does; get the type from shader.dtype(name)"
        )
    return record if record.isnative else record.newbyteorder("=")


def host_elements(data: Any, dtype: DType | None = None, name: str = "data") -> Array:
    """As `host_array`, or records. Their fields go by name, and convert as arrays do."""
    given = getattr(data, "dtype", None)
    if dtype is None and isinstance(given, np.dtype) and given.names:
        dtype = element_type(given)
    if dtype is None or dtype.names is None:
        return host_array(data, dtype, name)
    source = _records(data, dtype, name)
    if source.dtype == dtype and source.flags.c_contiguous:
        return source
    records = np.zeros(source.shape, dtype)
    _copy_fields(records, source, name)
    return records


def is_quantized(structured: DType) -> bool:
    """Blocks of weights have a structured type too: one field of raw bytes."""
    return structured[0] == np.dtype((np.void, structured.itemsize))


def words_of(record: DType) -> DType:
    """The type in which kernels copy it."""
    return FLOAT16 if record.itemsize % 4 else np.dtype("uint32")


def type_name(dtype: DType) -> str:
    return f"records of ({', '.join(dtype.names)})" if dtype.names else str(dtype)


def leaves(records: Array, path: str = "") -> Iterator[tuple[str, Array]]:
    """Each field that is no record itself, by its path."""
    for name in records.dtype.names or ():
        if records[name].dtype.names:
            yield from leaves(records[name], f"{path}{name}.")
        else:
            yield path + name, records[name]


def _records(data: Any, dtype: DType, name: str) -> Array:
    if isinstance(data, list | tuple) and not _is_plain(data):
        try:
            return np.array(data, _widened(dtype))
        except (TypeError, ValueError, OverflowError) as error:
            raise ArgumentError(f"{name} cannot be read as {type_name(dtype)}: {error}") from None
    if not getattr(getattr(data, "dtype", None), "names", None):
        raise ArgumentError(
            f"{name} must be a structured array or a list of tuples, for {type_name(dtype)}; "
            "to take other bytes as records, use view"
        )
    return np.asarray(data)


def _is_plain(data: Any) -> bool:
    """Whether it has bare numbers, each of which NumPy would spread over a whole record."""
    if isinstance(data, list):
        return any(map(_is_plain, data))
    return not isinstance(data, tuple | np.void)


def _widened(record: DType) -> DType:
    """With room for any number, so that one which does not fit its field is noticed."""
    if record.names is None:
        return record if record.itemsize == 8 else np.dtype("float64")
    return np.dtype([(x, _widened(record[x].base), record[x].shape) for x in record.names])


def _copy_fields(target: Array, source: Array, name: str) -> None:
    if target.dtype.names is None:
        target[...] = host_array(source, target.dtype, name)
        return
    if set(source.dtype.names or ()) != set(target.dtype.names):
        raise ArgumentError(
            f"{name} must be {type_name(target.dtype)}, not {type_name(source.dtype)}"
        )
    for field in target.dtype.names:
        path, shapes = f"{name}['{field}']", [x.dtype[field].shape for x in (target, source)]
        if shapes[0] != shapes[1]:
            raise ArgumentError(f"{path} must have shape {shapes[0]} in each, not {shapes[1]}")
        _copy_fields(target[field], source[field], path)
