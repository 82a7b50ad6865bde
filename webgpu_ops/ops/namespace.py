"""What `x.__array_namespace__()` gives: the Python array API standard, on one context."""

import functools
import inspect
import math
import weakref
from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any

from numpy.typing import DTypeLike

from .. import checks as check
from ..dtypes import FLOAT32, INT32, WGSL_SCALAR, DType
from ..errors import ArgumentError
from ..runtime.context import DeviceContext
from ..runtime.tensor import Tensor
from . import creation, movement, reductions
from .data_types import astype, isdtype, promoted
from .gather import take_along_axis
from .products import any_matmul

VERSIONS = "2021.12", "2022.12", "2023.12", "2024.12"
# The standard's functions, which `wo.ops` has under the same names.
STANDARD = frozenset(
    """
    abs acos acosh add all any arange argmax argmin argsort asarray asin asinh astype atan atan2
    atanh bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
    broadcast_arrays broadcast_to can_cast ceil clip concat conj copysign cos cosh count_nonzero
    cumulative_prod cumulative_sum diff divide empty empty_like equal exp expand_dims expm1 eye
    finfo flip floor floor_divide from_dlpack full full_like greater greater_equal hypot iinfo imag
    isdtype isfinite isinf isnan less less_equal linspace log log10 log1p log2 logaddexp
    logical_and logical_not logical_or logical_xor matmul matrix_transpose max maximum mean
    meshgrid min minimum moveaxis multiply negative nextafter nonzero not_equal ones ones_like
    permute_dims positive pow prod real reciprocal remainder repeat reshape result_type roll round
    searchsorted sign signbit sin sinh sort sqrt square squeeze stack std subtract sum take
    take_along_axis tan tanh tensordot tile tril triu trunc unique_all unique_counts unique_inverse
    unique_values unstack var vecdot where zeros zeros_like
    """.split()  # noqa: SIM905
)
_CONSTANTS = {"e": math.e, "inf": math.inf, "nan": math.nan, "newaxis": None, "pi": math.pi}
_DTYPES = {dtype.name: dtype for dtype in WGSL_SCALAR}


def _concat(arrays: Sequence[Tensor], axis: int | None = 0) -> Tensor:
    check.several("concat", "arrays", arrays)
    parts = promoted(*arrays)
    if axis is None:
        return movement.concat([movement.flatten(x) for x in parts])
    return movement.concat(parts, axis)


def _reshape(x: Tensor, shape: int | Sequence[int], copy: bool | None = None) -> Tensor:
    y = movement.reshape(x, shape)
    return astype(y, y.dtype) if copy else y


def _sum(
    x: Tensor, axis: reductions.Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    return reductions.sum(x if dtype is None else astype(x, dtype, copy=False), axis, keepdims)


def _take_along_axis(x: Tensor, indices: Tensor, axis: int = -1) -> Tensor:
    return take_along_axis(x, indices, axis)


# Where the standard asks for more than the op of that name takes.
_WIDER: dict[str, Callable[..., Tensor]] = {
    "concat": _concat,
    "matmul": any_matmul,
    "reshape": _reshape,
    "sum": _sum,
    "take_along_axis": _take_along_axis,
}


class Info:
    """The standard's inspection API."""

    def __init__(self, context: DeviceContext) -> None:
        self._context = context

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> DeviceContext:
        return self._context

    def devices(self) -> list[DeviceContext]:
        return [self._context]

    def default_dtypes(self, *, device: DeviceContext | None = None) -> dict[str, DType | None]:
        kinds = "real floating", "complex floating", "integral", "indexing"
        return dict(zip(kinds, (FLOAT32, None, INT32, INT32), strict=True))

    def dtypes(self, *, device: DeviceContext | None = None, kind: Any = None) -> dict[str, DType]:
        """Without float16, which the standard does not have."""
        standard = {name: dtype for name, dtype in _DTYPES.items() if name != "float16"}
        return {name: of for name, of in standard.items() if kind is None or isdtype(of, kind)}


class Namespace(ModuleType):
    __array_api_version__ = VERSIONS[-1]

    def __init__(self, context: DeviceContext) -> None:
        super().__init__("webgpu_ops.array_api", __doc__)
        self._context = context

    def __array_namespace_info__(self) -> Info:
        return Info(self._context)

    def __getattr__(self, name: str) -> Any:
        found = _shared().get(name, self)
        if found is self:
            hint = f"; the types are {', '.join(_DTYPES)}" if name[-1:].isdigit() else ""
            raise AttributeError(f"{self.__name__} has no attribute {name!r}{hint}")
        if name not in _ON_A_DEVICE:
            return found
        return functools.update_wrapper(functools.partial(_create, found, self._context), found)

    def __dir__(self) -> list[str]:
        return [*_shared(), "__array_api_version__", "__array_namespace_info__"]


# Those that have no tensor to take a device from, or may have none.
_ON_A_DEVICE = {
    name
    for name in creation.__all__
    if "device" in inspect.signature(getattr(creation, name)).parameters and "like" not in name
}


def _create(
    function: Callable[..., Tensor], context: DeviceContext, /, *arguments: Any, **named: Any
) -> Tensor:
    converts = function in (creation.asarray, creation.from_dlpack)
    stays = converts and any(isinstance(each, Tensor) for each in arguments)
    if named.get("device") is None and not stays:
        named["device"] = context
    return function(*arguments, **named)


@functools.cache
def _shared() -> dict[str, Any]:
    ops = import_module(__package__ or "")
    return {name: getattr(ops, name) for name in STANDARD} | _WIDER | _CONSTANTS | _DTYPES


# A context does not hold its namespace, or only the cycle collector could free it.
_NAMESPACES: weakref.WeakValueDictionary[int, Namespace] = weakref.WeakValueDictionary()


def namespace_of(context: DeviceContext, version: str | None) -> Namespace:
    if version is not None and version not in VERSIONS:
        raise ArgumentError(f"api_version must be one of {VERSIONS}, not {version!r}")
    return _NAMESPACES.get(id(context)) or _NAMESPACES.setdefault(id(context), Namespace(context))
