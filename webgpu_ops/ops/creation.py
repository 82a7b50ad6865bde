"""The array API standard's ways to make a tensor. A `device` is a Context."""

import math
from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from .. import checks as check
from ..dtypes import BOOL, FLOAT32, DType, host_array, resolve
from ..errors import ArgumentError, LimitError
from ..kernels.elementwise.builder import variable
from ..kernels.elementwise.evaluate import apply_into
from ..kernels.views import Shape, View, positions
from ..runtime.context import DeviceContext
from ..runtime.dispatch.launch import Variable
from ..runtime.records import element_type
from ..runtime.tensor import Tensor
from .data_types import astype
from .elementwise import number_kind, where
from .manipulation import broadcast_to
from .movement import reshape

__all__ = [
    "arange",
    "asarray",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
    "full",
    "full_like",
    "linspace",
    "meshgrid",
    "ones",
    "ones_like",
    "tril",
    "triu",
    "zeros",
    "zeros_like",
]

_DEFAULT_TYPES = {bool: "bool", int: "int32", float: "float32"}


def asarray(
    obj: Tensor | ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceContext | None = None,
    copy: bool | None = None,
) -> Tensor:
    """`obj` itself if it is a tensor that suits, or else a copy."""
    copies = None if copy is None else check.flag("asarray", "copy", copy)
    if isinstance(obj, Tensor):
        y = astype(obj, obj.dtype if dtype is None else dtype, bool(copies), device)
    else:
        y = check.device("asarray", device).tensor(obj, dtype)
    if copies is False and y is not obj:
        raise ArgumentError("asarray: copy=False is impossible, for the type or the device differs")
    return y


def from_dlpack(x: Any, *, device: DeviceContext | None = None, copy: bool | None = None) -> Tensor:
    """Another library's array, copied through the host."""
    if not hasattr(x, "__dlpack__"):
        raise ArgumentError(f"from_dlpack: x, a {type(x).__name__}, has no __dlpack__")
    return asarray(x, device=device, copy=copy)


def empty(
    shape: int | Sequence[int], dtype: DTypeLike | None = None, *, device: DeviceContext
) -> Tensor:
    """A tensor whose contents are arbitrary."""
    return check.device("empty", device).empty(shape, _or(dtype, FLOAT32))


def zeros(
    shape: int | Sequence[int], dtype: DTypeLike | None = None, *, device: DeviceContext
) -> Tensor:
    """A tensor of zeros."""
    return check.device("zeros", device).zeros(shape, _or(dtype, FLOAT32))


def ones(
    shape: int | Sequence[int], dtype: DTypeLike | None = None, *, device: DeviceContext
) -> Tensor:
    """A tensor of ones."""
    return check.device("ones", device).full(shape, 1, _or(dtype, FLOAT32))


def full(
    shape: int | Sequence[int],
    fill_value: float,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceContext,
) -> Tensor:
    """A tensor of one value, whose kind decides the type by default."""
    default = _DEFAULT_TYPES[number_kind("full: fill_value", fill_value)]
    return check.device("full", device).full(shape, fill_value, _or(dtype, default))


def empty_like(
    x: Tensor, dtype: DTypeLike | None = None, *, device: DeviceContext | None = None
) -> Tensor:
    """`empty`, with the shape of x, and by default its type and device."""
    return empty(**_like("empty_like", x, dtype, device))


def zeros_like(
    x: Tensor, dtype: DTypeLike | None = None, *, device: DeviceContext | None = None
) -> Tensor:
    """`zeros`, with the shape of x, and by default its type and device."""
    return zeros(**_like("zeros_like", x, dtype, device))


def ones_like(
    x: Tensor, dtype: DTypeLike | None = None, *, device: DeviceContext | None = None
) -> Tensor:
    """`ones`, with the shape of x, and by default its type and device."""
    return ones(**_like("ones_like", x, dtype, device))


def full_like(
    x: Tensor,
    fill_value: float,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceContext | None = None,
) -> Tensor:
    """`full`, with the shape of x, and by default its type and device."""
    return full(fill_value=fill_value, **_like("full_like", x, dtype, device))


def _like(
    op: str, x: Tensor, dtype: DTypeLike | None, device: DeviceContext | None
) -> dict[str, Any]:
    check.tensors_with(op, {"x": x}, sizes=True, records=op in ("empty_like", "zeros_like"))
    context = x._context if device is None else device
    return {"shape": x.shape, "dtype": _or(dtype, x.dtype), "device": context}


def _or(dtype: DTypeLike | None, default: DTypeLike) -> DType:
    return element_type(default if dtype is None else dtype)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceContext,
) -> Tensor:
    """From `start` up to, but not including, `stop`. With no `stop`, from 0 up to `start`."""
    given = {"start": start, "stop": start if stop is None else stop, "step": step}
    numbers = {name: check.number("arange", name, value) for name, value in given.items()}
    whole = all(number_kind("arange", value) is not float for value in given.values())
    first, end, step = (int(given[name]) if whole else numbers[name] for name in given)
    first = 0 if stop is None else first
    if step == 0:
        raise ArgumentError("arange: step must not be 0")
    count = -((first - end) // step) if whole else math.ceil(min((end - first) / step, 2.0**63))
    of = resolve(_or(dtype, "int32" if whole else "float32"))
    return _ramp("arange", check.device("arange", device), first, step, max(int(count), 0), of)


def linspace(
    start: float,
    stop: float,
    num: int,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceContext,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced floats."""
    op, of = "linspace", resolve(_or(dtype, FLOAT32))
    first, last = check.number(op, "start", start), check.number(op, "stop", stop)
    count = check.integer(op, "num", num, least=0)
    if of.kind != "f":
        raise ArgumentError(f"{op}: dtype must be a float type, not {of}")
    gaps = min(max(count - check.flag(op, "endpoint", endpoint), 1), 2**63)
    return _ramp(op, check.device(op, device), first, (last - first) / gaps, count, of)


def _ramp(
    op: str, context: DeviceContext, start: float, step: float, count: int, dtype: DType
) -> Tensor:
    if count >= 2**31:
        raise LimitError(f"{op}: there are more elements than int32 can count")
    if dtype == BOOL or not (dtype.kind == "f" or start % 1 == step % 1 == 0):
        raise ArgumentError(f"{op}: {dtype} cannot count from {start} in steps of {step}")
    y, index = context._empty((count,), dtype), positions((count,), [0])
    if not count:
        return y
    ends = start, start + (count - 1) * step
    host_array([float(end) for end in ends], dtype, f"{op}: the range")
    if dtype.kind != "f":
        stride, first = (Variable((int(n) + 2**31) % 2**32 - 2**31, "i32") for n in (step, start))
        apply_into("fma", y, index, stride, first)
        return y
    # Counting from the element nearest to 0, nothing cancels. The parts that lie on a coarse grid
    # add up exactly, so the result rounds once, like one that was worked out in float64.
    step = step if count > 1 else 0
    origin = round(min(max(-start / step, 0), count - 1)) if step else 0
    grid = 2.0 ** (math.frexp(max(map(abs, ends)))[1] - 22)
    exact = start + origin * step, step
    coarse = [math.trunc(number / grid) * grid for number in exact]
    parts = [*coarse, exact[0] - coarse[0], exact[1] - coarse[1]]
    scalars = [variable(part, "f32", f"{op}: the step") for part in parts]
    apply_into("_ramp", y, index, Variable(origin, "i32"), *scalars)
    return y


def eye(
    n_rows: int,
    n_cols: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceContext,
) -> Tensor:
    """Ones on the diagonal that is `k` above the main one."""
    rows = check.integer("eye", "n_rows", n_rows, least=0)
    columns = rows if n_cols is None else check.integer("eye", "n_cols", n_cols, least=0)
    return _diagonals(
        "eye", "==", check.device("eye", device), (rows, columns), k, resolve(_or(dtype, FLOAT32))
    )


def tril(x: Tensor, k: int = 0) -> Tensor:
    """Each matrix of x, with zeros above its diagonal `k`."""
    return _triangle("tril", "<=", x, k)


def triu(x: Tensor, k: int = 0) -> Tensor:
    """Each matrix of x, with zeros below its diagonal `k`."""
    return _triangle("triu", ">=", x, k)


def _triangle(op: str, sign: str, x: Tensor, k: int) -> Tensor:
    check.tensors(op, x=x)
    check.has_axes(op, "x", x, 2)
    return where(_diagonals(op, sign, x._context, x.shape[-2:], k, BOOL), x, False)


def _diagonals(
    op: str, sign: str, context: DeviceContext, shape: Shape, k: int, dtype: DType
) -> Tensor:
    """Each element's diagonal, compared with k."""
    diagonal = min(max(check.integer(op, "k", k), -shape[0]), shape[1])
    y = context._empty(shape, dtype)
    if y.size:
        apply_into(sign, y, View(None, shape, (-1, 1)), Variable(diagonal, "i32"))
    return y


def meshgrid(*arrays: Tensor, indexing: str = "xy") -> list[Tensor]:
    """Each vector, spread over the grid that they span. With "xy", the first two axes swap."""
    check.tensors("meshgrid", **check.numbered("arrays", arrays))
    check.choice("meshgrid", "indexing", indexing, ("xy", "ij"))
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = tuple(arrays[axis].size for axis in axes)
    return [
        broadcast_to(reshape(x, (x.size, *[1] * (len(axes) - 1 - axis))), shape)
        for x, axis in zip(arrays, axes, strict=True)
    ]
