"""The array API standard's functions of types, and conversion between types and contexts."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .. import checks as check
from ..autograd.engine import wants_gradient
from ..dtypes import BOOL, FLOAT16, FLOAT32, INT32, DType, resolve
from ..errors import ArgumentError
from ..runtime.context import DeviceContext
from ..runtime.records import element_type
from ..runtime.sizes import refuse_sizes
from ..runtime.tensor import Tensor
from .elementwise import cast

__all__ = ["astype", "can_cast", "finfo", "iinfo", "isdtype", "result_type"]


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def astype(
    x: Tensor, dtype: DTypeLike, copy: bool = True, device: DeviceContext | None = None
) -> Tensor:
    """`cast`, or without `copy`, x itself if it suits. A move goes through the host."""
    check.memory("astype", x=x)
    wanted, copy = element_type(dtype), check.flag("astype", "copy", copy)
    if device is None or check.device("astype", device) is x._context:
        return cast(x, wanted) if copy or wanted != x.dtype else x
    refuse_sizes("astype: a move to another Context", x.shape)
    if wants_gradient(x):
        raise ArgumentError("astype: a gradient cannot cross to another Context; use x.detach()")
    return astype(device.tensor(x), wanted, copy=False)


def result_type(*values: Tensor | DTypeLike | float) -> DType:
    """The type to which these tensors, types and numbers promote."""
    numbers = [each for each in values if type(each) in (bool, int, float)]
    types = {_type_of(each) for each in values if type(each) not in (bool, int, float)}
    if not types:
        raise ArgumentError("result_type: give at least one tensor or type")
    for widest in (FLOAT32, FLOAT16):
        if widest in types:
            return widest
    if float in map(type, numbers):
        return FLOAT32
    if len(integers := types - {BOOL}) > 1:
        raise ArgumentError("int32 and uint32 have no common type; cast one of them")
    return integers.pop() if integers else INT32 if int in map(type, numbers) else BOOL


def promoted(*tensors: Tensor) -> list[Tensor]:
    dtype = result_type(*tensors)
    return [x if x.dtype == dtype else cast(x, dtype) for x in tensors]


def can_cast(source: Tensor | DTypeLike, to: DTypeLike) -> bool:
    """Whether `to` is of the same kind, and holds every value of `source`."""
    of, target = _type_of(source), resolve(to)
    return of.kind == target.kind and of.itemsize <= target.itemsize


def isdtype(dtype: DTypeLike, kind: DTypeLike | tuple[DTypeLike, ...]) -> bool:
    """Whether a type is of a kind, such as "integral" or "real floating", or of one of several."""
    of = resolve(dtype)
    try:
        return np.isdtype(of, kind)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"isdtype: {error}") from None


def finfo(type: Tensor | DTypeLike) -> FloatInfo:
    """The limits of a float type."""
    if (dtype := _type_of(type)).kind != "f":
        raise ArgumentError(f"finfo: {dtype} is not a float type")
    info = np.finfo(dtype)
    eps, largest, tiny = map(float, (info.eps, info.max, info.smallest_normal))
    return FloatInfo(info.bits, eps, largest, -largest, tiny, dtype)


def iinfo(type: Tensor | DTypeLike) -> IntegerInfo:
    """The limits of an integer type."""
    if (dtype := _type_of(type)).kind not in "iu":
        raise ArgumentError(f"iinfo: {dtype} is not an integer type")
    info = np.iinfo(dtype)
    return IntegerInfo(info.bits, info.max, info.min, dtype)


def _type_of(value: Any) -> DType:
    return resolve(value.dtype if isinstance(value, Tensor) else value)
