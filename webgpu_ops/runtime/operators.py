"""Forward Tensor's operators to the layers above. This is the one file that imports upwards."""

from collections.abc import Iterator
from functools import cache
from importlib import import_module
from numbers import Real
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..errors import ArgumentError

if TYPE_CHECKING:
    from .tensor import Tensor


@cache
def above(name: str) -> ModuleType:
    """A module of this package that is built on tensors."""
    return import_module(f"...{name}", __name__)


def _call(op: str, *operands: Any) -> "Tensor":
    return cast("Tensor", getattr(above("ops"), op)(*operands))


def _binary(helper: str, op: str, a: Any, b: Any) -> "Tensor":
    return cast("Tensor", getattr(above("ops").binary, helper)(op, a, b))


def _compare(sign: str, a: Any, b: Any) -> "Tensor":
    if sign in ("==", "!=") and not isinstance(b, Operators | Real | np.bool_ | np.ndarray | list):
        return NotImplemented  # type: ignore[no-any-return]
    return _binary("compare", sign, a, b)


class Operators:
    __slots__ = ()
    # Makes `array + tensor` come here, where NumPy would quietly compute it on the host.
    __array_priority__ = 1000

    def backward(self, gradient: "Tensor | None" = None) -> None:
        """Add to `grad` of each tensor that this one came from. A scalar needs no `gradient`."""
        from ..autograd.engine import backward

        backward(cast("Tensor", self), gradient)

    def __add__(self, other: "Tensor | float") -> "Tensor":
        return _call("add", self, other)

    def __radd__(self, other: float) -> "Tensor":
        return _call("add", other, self)

    def __sub__(self, other: "Tensor | float") -> "Tensor":
        return _call("sub", self, other)

    def __rsub__(self, other: float) -> "Tensor":
        return _call("sub", other, self)

    def __mul__(self, other: "Tensor | float") -> "Tensor":
        return _call("mul", self, other)

    def __rmul__(self, other: float) -> "Tensor":
        return _call("mul", other, self)

    def __truediv__(self, other: "Tensor | float") -> "Tensor":
        return _call("div", self, other)

    def __rtruediv__(self, other: float) -> "Tensor":
        return _call("div", other, self)

    def __pow__(self, other: "Tensor | float") -> "Tensor":
        return _call("pow", self, other)

    def __rpow__(self, other: float) -> "Tensor":
        return _call("pow", other, self)

    def __matmul__(self, other: "Tensor") -> "Tensor":
        return _call("matmul", self, other)

    def __rmatmul__(self, other: "Tensor") -> "Tensor":
        return _call("matmul", other, self)

    def __neg__(self) -> "Tensor":
        return _call("neg", self)

    def __abs__(self) -> "Tensor":
        return _call("abs", self)

    def __invert__(self) -> "Tensor":
        return _binary("logical", "^", self, True)

    def __and__(self, other: "Tensor | bool") -> "Tensor":
        return _binary("logical", "&", self, other)

    def __or__(self, other: "Tensor | bool") -> "Tensor":
        return _binary("logical", "|", self, other)

    def __xor__(self, other: "Tensor | bool") -> "Tensor":
        return _binary("logical", "^", self, other)

    def __iadd__(self, other: "Tensor | float") -> "Tensor":
        return _binary("in_place", "add", self, other)

    def __isub__(self, other: "Tensor | float") -> "Tensor":
        return _binary("in_place", "sub", self, other)

    def __imul__(self, other: "Tensor | float") -> "Tensor":
        return _binary("in_place", "mul", self, other)

    def __itruediv__(self, other: "Tensor | float") -> "Tensor":
        return _binary("in_place", "div", self, other)

    def __ipow__(self, other: "Tensor | float") -> "Tensor":
        return _binary("in_place", "pow", self, other)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise ArgumentError("part of a tensor cannot be assigned; use write, where or concat")

    def __getitem__(self, key: Any) -> "Tensor":
        from ..ops.movement import basic_slice

        return basic_slice(cast("Tensor", self), key)

    def __iter__(self) -> "Iterator[Tensor]":
        return (self[index] for index in range(len(cast("Tensor", self))))

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: "Tensor | float") -> "Tensor":  # type: ignore[override]
        return _compare("==", self, other)

    def __ne__(self, other: "Tensor | float") -> "Tensor":  # type: ignore[override]
        return _compare("!=", self, other)

    def __lt__(self, other: "Tensor | float") -> "Tensor":
        return _compare("<", self, other)

    def __le__(self, other: "Tensor | float") -> "Tensor":
        return _compare("<=", self, other)

    def __gt__(self, other: "Tensor | float") -> "Tensor":
        return _compare(">", self, other)

    def __ge__(self, other: "Tensor | float") -> "Tensor":
        return _compare(">=", self, other)
