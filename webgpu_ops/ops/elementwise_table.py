"""An op for each documented row of kernels/elementwise/rules.py, and a few built on one."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import checks as check
from ..dtypes import BOOL, FLOAT16
from ..errors import ArgumentError
from ..kernels.elementwise.builder import float_dtype
from ..kernels.elementwise.rules import RULES
from ..runtime.sizes import Size
from ..runtime.tensor import Tensor
from .elementwise import Operand, apply, number_kind

# The array API standard's names for ops that have another.
_SYNONYMS = {
    "conj": "positive",
    "divide": "div",
    "multiply": "mul",
    "negative": "neg",
    "real": "positive",
    "subtract": "sub",
}


def _op_of_rule(op: str) -> Callable[..., Tensor]:
    name = getattr(RULES[op], "name", "") or op

    def unary(x: Tensor) -> Tensor:
        return apply(op, x, name=name)

    def binary(a: Operand, b: Operand) -> Tensor:
        return apply(op, a, b, name=name)

    function: Callable[..., Tensor] = unary if RULES[op].arity == 1 else binary
    function.__name__ = function.__qualname__ = name
    function.__doc__, function.__module__ = RULES[op].doc, __package__ or ""
    return function


_OPS = {each.__name__: each for each in (_op_of_rule(op) for op in RULES if RULES[op].doc)}
_OPS |= {synonym: _OPS[name] for synonym, name in _SYNONYMS.items()}
globals().update(_OPS)
__all__ = ["clip", "imag", "nextafter"]
__all__ += _OPS


def clip(x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """x held within the bounds, or NaN if any of the three is. Where they cross, `max` wins."""
    check.elements("clip", x=x)
    if x.dtype == BOOL:
        raise ArgumentError("clip: x must hold numbers, not bool")
    _, low, high = check.uploaded("clip", (x, min, max))
    bounds: dict[str, Any] = check.given(min=low, max=high)
    tensors = {name: bound for name, bound in bounds.items() if isinstance(bound, Tensor)}
    check.elements("clip", x=x, **tensors)
    check.broadcast("clip", x=x.shape, **{name: bound.shape for name, bound in tensors.items()})
    floats = [each.dtype.kind == "f" for each in (x, *tensors.values())]
    floats += [number_kind(f"clip: {n}", bounds[n]) is float for n in bounds if n not in tensors]
    least, most = (-math.inf, math.inf) if any(floats) else _range_of(x)
    # A bound that no element can pass is no bound, even if it does not fit the type.
    if low is None or (not isinstance(low, Tensor | Size) and low < least):
        low = least
    if high is None or (not isinstance(high, Tensor | Size) and high > most):
        high = most
    return apply("clamp", x, low, high, name="clip")


def _range_of(x: Tensor) -> tuple[float, float]:
    return np.iinfo(x.dtype).min, np.iinfo(x.dtype).max


def imag(x: Tensor) -> Tensor:
    """Zeros, since no type is complex."""
    check.elements("imag", x=x)
    return x._context.zeros(x.shape, x.dtype)


def nextafter(a: Operand, b: Operand) -> Tensor:
    """The float after a, towards b."""
    operands = check.uploaded("nextafter", (a, b))
    half = float_dtype(x for x in operands if isinstance(x, Tensor)) == FLOAT16
    if half:
        operands = tuple(np.float16(x) if isinstance(x, float) else x for x in operands)
    return apply("_next_half" if half else "_next", *operands, name="nextafter")
