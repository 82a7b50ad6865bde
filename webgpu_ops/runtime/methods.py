"""Tensor's share of NumPy's methods and protocols. They reach the ops through the namespace."""

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np
from numpy.typing import DTypeLike

from ..errors import ArgumentError

if TYPE_CHECKING:
    from .context import DeviceContext
    from .tensor import Tensor

_Axes: TypeAlias = int | Sequence[int] | None

_DLPACK_CPU = 1, 0
# NumPy's functions that would call a method of another name.
_CALL_METHODS = {"amax", "amin", "around", "moveaxis", "rollaxis"}


class Methods:
    __slots__ = ()

    if TYPE_CHECKING:

        def __array_namespace__(self) -> Any: ...

    @property
    def _x(self) -> "Tensor":
        return cast("Tensor", self)

    def _call(self, name: str, /, *arguments: Any, **named: Any) -> "Tensor":
        y: Tensor = getattr(self.__array_namespace__(), name)(self, *arguments, **named)
        return y

    def __array_function__(
        self, function: Callable[..., Any], types: Sequence[type], args: Any, kwargs: Any
    ) -> Any:
        """`np.sum(tensor)` gives a host value, where NumPy would otherwise call the method."""
        if not all(issubclass(each, Methods | np.ndarray) for each in types):
            return NotImplemented
        if function.__name__ in _CALL_METHODS or function.__name__ in vars(Methods):
            args = (*map(_on_host, args[:1]), *args[1:])
            kwargs = kwargs | {
                name: _on_host(kwargs[name]) for name in kwargs.keys() & {"a", "val"}
            }
        return np.empty(0).__array_function__(function, (np.ndarray,), args, kwargs)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A copy in the host's memory."""
        if copy is False or stream is not None or tuple(dl_device or _DLPACK_CPU) != _DLPACK_CPU:
            raise BufferError("a Tensor can be exported only as a copy on the CPU, with no stream")
        versioned = {} if max_version is None else {"max_version": max_version}
        return self._x.numpy().__dlpack__(**versioned)  # type: ignore[arg-type]

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def __index__(self) -> int:
        x = self._x
        if x.ndim or x.dtype.kind not in "iu":
            raise TypeError(f"{x.dtype} of shape {x.shape} is not a single integer")
        return int(x.item())

    def __complex__(self) -> complex:
        return complex(self._x.item())

    @property
    def device(self) -> "DeviceContext":
        """The tensor's Context."""
        return self._x._context

    def to_device(self, device: "DeviceContext", /, *, stream: None = None) -> "Tensor":
        """This tensor if it is there already, or else a copy made through the host."""
        if device is None or stream is not None:
            raise ArgumentError("to_device takes a Context, and no stream")
        return self._call("astype", self._x.dtype, copy=False, device=device)

    @property
    def itemsize(self) -> int:
        """As on the host. On the device a bool takes 4 bytes."""
        return self._x.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self._x.size * self.itemsize

    def tolist(self) -> Any:
        return self._x._context._memory._making_room(self._x.numpy().tolist)

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> "Tensor":
        return self._call("astype", dtype, copy=copy)

    def copy(self) -> "Tensor":
        return self.astype(self._x.dtype)

    def fill(self, value: float) -> None:
        self._x[...] = value

    @property
    def T(self) -> "Tensor":
        return self.transpose()

    @property
    def mT(self) -> "Tensor":
        return self._call("matrix_transpose")

    def transpose(self, *axes: Any) -> "Tensor":
        return self._call("permute_dims", axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self, axis1: int, axis2: int) -> "Tensor":
        axis1, axis2 = _integer("swapaxes: axis1", axis1), _integer("swapaxes: axis2", axis2)
        same = axis1 in (axis2, axis2 + self._x.ndim, axis2 - self._x.ndim)
        pair = (axis1,) if same else (axis1, axis2)
        return self._call("moveaxis", pair, pair[::-1])

    def reshape(self, *shape: Any) -> "Tensor":
        return self._call("reshape", shape[0] if len(shape) == 1 else shape)

    def ravel(self) -> "Tensor":
        return self.reshape(self._x.size)

    def flatten(self) -> "Tensor":
        """A copy, as in NumPy. `ravel` shares the memory."""
        return self.copy().ravel()

    def squeeze(self, axis: _Axes = None) -> "Tensor":
        return self._call("squeeze", axis)

    def repeat(self, repeats: "int | Tensor", axis: int | None = None) -> "Tensor":
        return self._call("repeat", repeats, axis)

    def take(self, indices: "Tensor", axis: int | None = None) -> "Tensor":
        return self._call("take", indices, axis)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> "Tensor":
        matrices = self._call("moveaxis", (axis1, axis2), (-2, -1))
        *batch, rows, columns = matrices.shape
        offset = _integer("diagonal: offset", offset)
        row, column = max(-offset, 0), max(offset, 0)
        count, first = max(min(rows - row, columns - column), 0), row * columns + column
        flat = matrices.reshape(*batch, rows * columns)
        return flat[..., first : first + count * (columns + 1) : columns + 1]

    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> "Tensor":
        return self.diagonal(offset, axis1, axis2).sum(-1)

    def clip(
        self, min: "Tensor | float | None" = None, max: "Tensor | float | None" = None
    ) -> "Tensor":
        return self._call("clip", min, max)

    def round(self, decimals: int = 0) -> "Tensor":
        x, decimals = self._x, _integer("round: decimals", decimals)
        if abs(decimals) > 38:
            raise ArgumentError(f"round: decimals must be from -38 to 38, not {decimals}")
        if decimals == 0 or (decimals > 0 and x.dtype.kind != "f"):
            return self._call("round")
        wide, scale = x.astype("float32", copy=False), 10.0 ** abs(decimals)
        if x.dtype.kind != "f":
            # Floats could not hold every digit.
            whole, rest = divmod(x, int(scale))
            up = (rest > scale // 2) | ((rest == scale // 2) & (whole % 2 == 1))
            return (whole + up) * int(scale)
        y = (wide * scale).round() / scale if decimals > 0 else (wide / scale).round() * scale
        y = y._call("isinf")._call("where", wide, y) if decimals > 0 else y
        return y.astype(x.dtype, copy=False)

    def dot(self, b: "Tensor") -> "Tensor":
        if 0 in (self._x.ndim, np.ndim(b)):
            return self._x * b
        return self._x @ b if np.ndim(b) <= 2 else self._call("tensordot", b, ([-1], [-2]))

    def sum(
        self, axis: _Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> "Tensor":
        return self._call("sum", axis, dtype=dtype, keepdims=keepdims)

    def prod(
        self, axis: _Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> "Tensor":
        return self._call("prod", axis, dtype=dtype, keepdims=keepdims)

    def mean(
        self, axis: _Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> "Tensor":
        x = self if dtype is None else self.astype(dtype, copy=False)
        return x._call("mean", axis, keepdims)

    def var(self, axis: _Axes = None, *, ddof: float = 0, keepdims: bool = False) -> "Tensor":
        return self._call("var", axis, keepdims, correction=ddof)

    def std(self, axis: _Axes = None, *, ddof: float = 0, keepdims: bool = False) -> "Tensor":
        return self._call("std", axis, keepdims, correction=ddof)

    def max(self, axis: _Axes = None, *, keepdims: bool = False) -> "Tensor":
        return self._call("max", axis, keepdims)

    def min(self, axis: _Axes = None, *, keepdims: bool = False) -> "Tensor":
        return self._call("min", axis, keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> "Tensor":
        return self._call("argmax", axis, keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> "Tensor":
        return self._call("argmin", axis, keepdims)

    def all(self, axis: _Axes = None, *, keepdims: bool = False) -> "Tensor":
        return self._call("all", axis, keepdims)

    def any(self, axis: _Axes = None, *, keepdims: bool = False) -> "Tensor":
        return self._call("any", axis, keepdims)

    def cumsum(self, axis: int | None = None, dtype: DTypeLike | None = None) -> "Tensor":
        return self._along("cumulative_sum", axis, dtype=dtype)

    def cumprod(self, axis: int | None = None, dtype: DTypeLike | None = None) -> "Tensor":
        return self._along("cumulative_prod", axis, dtype=dtype)

    def argsort(self, axis: int | None = -1) -> "Tensor":
        return self._along("argsort", axis)

    def sort(self, axis: int = -1) -> None:
        """In place, as in NumPy."""
        self._x[...] = self._call("sort", axis=axis)

    def searchsorted(self, v: "Tensor | float", side: str = "left") -> "Tensor":
        return self._call("searchsorted", v, side=side)

    def nonzero(self) -> "tuple[Tensor, ...]":
        return tuple(self._call("nonzero"))

    def _along(self, name: str, axis: int | None, **named: Any) -> "Tensor":
        """No axis means the flattened tensor."""
        x = self.ravel() if axis is None else self
        return x._call(name, axis=axis or 0, **named)


def _integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ArgumentError(f"{name} must be an integer, not {value!r}") from None


def _on_host(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Methods) else value
