"""Element types, and how host data becomes them."""

import contextlib
import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .errors import ArgumentError, no_host_memory

__all__: list[str] = []

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

FLOAT32: DType = np.dtype("float32")
FLOAT16: DType = np.dtype("float16")
INT32: DType = np.dtype("int32")
UINT32: DType = np.dtype("uint32")
BOOL: DType = np.dtype("bool")

# WGSL cannot put a bool in a buffer, so each one takes a u32 of 0 or 1.
WGSL_SCALAR = {FLOAT32: "f32", FLOAT16: "f16", INT32: "i32", UINT32: "u32", BOOL: "u32"}

_DLPACK_CPU = 1


def stored_as(dtype: DType) -> DType:
    return UINT32 if dtype == BOOL else dtype


def resolve(dtype: DTypeLike) -> DType:
    """The supported type that `dtype` names."""
    try:
        resolved = np.dtype(dtype).newbyteorder("=")
    except (TypeError, ValueError):
        resolved = None
    # NumPy would also take an array for its type, and a control character for a type's number.
    mistaken = isinstance(getattr(dtype, "size", None), int) or (
        isinstance(dtype, str) and not dtype.isprintable()
    )
    if resolved is None or resolved not in WGSL_SCALAR or mistaken:
        raise ArgumentError(
            f"dtype {dtype!r} is not supported; use one of {', '.join(map(str, WGSL_SCALAR))}"
        )
    return np.dtype(resolved.name)


def numbers(data: ArrayLike, name: str) -> Array:
    """`data` as an array of any real type."""
    try:
        array = _as_array(data)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise ArgumentError(f"{name} cannot be read as an array: {error}") from None
    except MemoryError as error:
        raise no_host_memory(name, error) from None
    if not np.can_cast(array.dtype, np.longdouble):
        raise ArgumentError(
            f"{name} must hold real numbers of at most 64 bits or booleans, not {array.dtype}"
        )
    return array


def host_array(data: ArrayLike, dtype: DType | None = None, name: str = "data") -> Array:
    """`data` as a C-ordered array of a supported type. Floats round; nothing else may change."""
    array = numbers(data, name)
    try:
        return _converted(array, _default_for(array.dtype) if dtype is None else dtype, name)
    except MemoryError as error:
        raise no_host_memory(name, error) from None


def _converted(array: Array, target: DType, name: str) -> Array:
    with np.errstate(all="ignore"):
        converted = array.astype(target, order="C", copy=False)
    if not np.can_cast(array.dtype, target):
        lost = np.isinf(converted) & ~np.isinf(array) if target.kind == "f" else converted != array
        if lost.any():
            raise ArgumentError(f"{name} holds {array[lost].flat[0]}, which does not fit {target}")
    return converted


def _as_array(data: Any) -> Array:
    # A torch tensor can exist only once its program has imported torch.
    torch: Any = sys.modules.get("torch")
    if hasattr(torch, "Tensor") and issubclass(type(data), torch.Tensor):
        host = data.detach().cpu().to_dense()
        if host.is_floating_point() and host.element_size() < 4 and host.dtype != torch.float16:
            host = host.float()  # NumPy has no bfloat16 or float8.
        return np.asarray(host.numpy(force=True))
    if not hasattr(data, "__dlpack__"):
        return np.asarray(data)
    if hasattr(data, "__array__"):
        with contextlib.suppress(TypeError, RuntimeError):  # CuPy's arrays refuse this way.
            return np.asarray(data)
    on_host = data.__dlpack_device__()[0] == _DLPACK_CPU
    return np.from_dlpack(data) if on_host else np.from_dlpack(data, device="cpu")


def _default_for(dtype: DType) -> DType:
    if dtype.name in map(str, WGSL_SCALAR):
        return np.dtype(dtype.name)
    return INT32 if dtype.kind in "iu" else FLOAT32
