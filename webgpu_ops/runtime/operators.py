"""Tensor's operators. This is the one file that calls upwards, into the ops and autograd."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from numbers import Number
from typing import TYPE_CHECKING, Any, cast

from numpy.typing import ArrayLike

import webgpu_ops as wo  # Its modules load on first use.

from .dims import dims
from .methods import Methods
from .records import words_of
from .sizes import Size

if TYPE_CHECKING:
    from .tensor import Tensor

_Binary = Callable[[Any, "Tensor | ArrayLike"], "Tensor"]

# As in NumPy and PyTorch, these skip the general power, which costs several times as much.
_PLAIN_POWERS: dict[object, str] = {2: "_square", 3: "_cube", 0.5: "sqrt"}


def _binary(op: str, *, or_rebind: bool = False) -> tuple[_Binary, _Binary, _Binary]:
    """The operator of an elementwise rule, its reflection, and its form in place."""

    def plain(self: Any, other: "Tensor | ArrayLike") -> "Tensor":
        return wo.ops.elementwise.apply(op, self, other)

    def reflected(self: Any, other: "Tensor | ArrayLike") -> "Tensor":
        return wo.ops.elementwise.apply(op, other, self)

    def in_place(self: Any, other: "Tensor | ArrayLike") -> "Tensor":
        return wo.ops.elementwise.in_place(op, self, other, or_rebind=or_rebind)

    return plain, reflected, in_place


def _is_numeric(value: object) -> bool:
    """Whether it is a number or an array of any library, which must not just compare unequal."""
    if isinstance(value, Operators | Number | Size):
        return True
    if isinstance(value, str | bytes | type):
        return False
    protocols = "__array__", "__array_interface__", "__dlpack__"
    return isinstance(value, Sequence) or any(hasattr(value, name) for name in protocols)


def _comparison(sign: str) -> _Binary:
    def compare(self: Any, other: "Tensor | ArrayLike") -> "Tensor":
        if sign in ("==", "!=") and not _is_numeric(other):
            return NotImplemented  # type: ignore[no-any-return]
        return wo.ops.elementwise.apply(sign, self, other)

    return compare


class _Probe:
    """Finds how many references the target of an assignment has if no name holds it."""

    references = 0

    def __setitem__(self, key: Any, value: Any) -> None:
        _Probe.references = sys.getrefcount(self)


_Probe()[0] = 0


def _warn_unless_named(x: object) -> None:
    # From Python 3.14, the count can leave out a local variable.
    if not any(value is x for value in sys._getframe(2).f_locals.values()):
        warnings.warn(
            "this assigns to a slice or a transpose, which is a copy, so nothing else changes. "
            "For x[i][j] = value, write x[i, j] = value",
            RuntimeWarning,
            stacklevel=3,
        )


def _in_words(records: "Tensor") -> "Tensor":
    return records._reshaped(dims((*records._dims, 1))).view(words_of(records._dtype))


class Operators(Methods):
    __slots__ = ()
    # Makes `array + tensor` come here, where NumPy would quietly compute it on the host.
    __array_priority__ = 1000

    __add__, __radd__, __iadd__ = _binary("add")
    __sub__, __rsub__, __isub__ = _binary("sub")
    __mul__, __rmul__, __imul__ = _binary("mul")
    __truediv__, __rtruediv__, __itruediv__ = _binary("div")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary("//")
    __mod__, __rmod__, __imod__ = _binary("%")
    __rpow__, __ipow__ = _binary("pow")[1:]
    __lshift__, __rlshift__, __ilshift__ = _binary("<<")
    __rshift__, __rrshift__, __irshift__ = _binary(">>")
    __and__, __rand__, __iand__ = _binary("&", or_rebind=True)
    __or__, __ror__, __ior__ = _binary("|", or_rebind=True)
    __xor__, __rxor__, __ixor__ = _binary("^", or_rebind=True)
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    __eq__: _Binary = _comparison("==")  # type: ignore[assignment]
    __ne__: _Binary = _comparison("!=")  # type: ignore[assignment]

    def __hash__(self) -> int:
        return id(self)

    def __neg__(self) -> "Tensor":
        return wo.ops.elementwise.apply("neg", self)

    def __abs__(self) -> "Tensor":
        return wo.ops.elementwise.apply("abs", self)

    def __invert__(self) -> "Tensor":
        return wo.ops.elementwise.apply("~", self)

    def __pow__(self, other: "Tensor | ArrayLike") -> "Tensor":
        rule = _PLAIN_POWERS.get(other) if type(other) in (int, float) else None
        if rule and cast("Tensor", self)._dtype.kind == "f":
            return wo.ops.elementwise.apply(rule, self, name="pow")
        return wo.ops.elementwise.apply("pow", self, other)

    def __pos__(self) -> "Tensor":
        return wo.ops.elementwise.apply("positive", self)

    def __divmod__(self, other: "Tensor | ArrayLike") -> "tuple[Tensor, Tensor]":
        return self // other, self % other

    def __rdivmod__(self, other: float) -> "tuple[Tensor, Tensor]":
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __matmul__(self, other: "Tensor") -> "Tensor":
        return wo.ops.products.any_matmul(self, other)

    def __rmatmul__(self, other: "Tensor") -> "Tensor":
        return wo.ops.products.any_matmul(other, self)

    def __imatmul__(self, other: "Tensor") -> "Tensor":
        return wo.ops.products.matmul_in_place(cast("Tensor", self), other)

    def __getitem__(self, key: Any) -> "Tensor":
        return wo.ops.indexing.get_item(cast("Tensor", self), key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if sys.getrefcount(self) <= _Probe.references and cast("Tensor", self)._is_slice:
            _warn_unless_named(self)
        wo.ops.indexing.set_item(cast("Tensor", self), key, value)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        """The Python array API standard's functions, which create tensors on this one's context."""
        return wo.ops.namespace.namespace_of(cast("Tensor", self)._context, api_version)

    def __iter__(self) -> "Iterator[Tensor]":
        return (self[index] for index in range(len(cast("Tensor", self))))

    def backward(self, gradient: "Tensor | None" = None) -> None:
        """Add to `grad` of each tensor that this one came from. A scalar needs no `gradient`."""
        from ..autograd.engine import backward

        backward(cast("Tensor", self), gradient)

    def _assign(self, source: "Tensor | None") -> None:
        """Copy a tensor into this one on the device, or zeros for None."""
        from ..kernels.elementwise.evaluate import copy

        target = cast("Tensor", self)
        if target._dtype.names:
            target, source = _in_words(target), None if source is None else _in_words(source)
        copy(target, 0.0 if source is None else source)

    def _repr_html_(self) -> str:
        from .display import tensor_html

        return tensor_html(cast("Tensor", self))
