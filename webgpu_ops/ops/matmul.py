"""Matrix products. Transposes are strides, so no operand is copied."""

import math

from .. import checks as check
from ..autograd.engine import Gradients, record
from ..dtypes import FLOAT16, FLOAT32
from ..errors import ArgumentError
from ..kernels.map import empty_like
from ..kernels.matmul.product import matmul_into
from ..kernels.reduce import sum_to
from ..kernels.views import Shape, View, view
from ..quantized import Quantized, Weight, as_tensor, weight_view
from ..runtime.tensor import Tensor
from ._shortcut import shortcut
from .dense import Dense, affine

__all__ = ["linear", "matmul"]


@shortcut
def linear(x: Tensor, weight: Weight, bias: Tensor | None = None) -> Tensor:
    """x · weightᵀ + bias, for a weight of shape (out, in), which may be quantised.

    With float32 x, the weight and the bias may also be float16.
    """
    check.tensors("linear", x=x, weight=as_tensor(weight), **check.given(bias=bias))
    for name, each in {"weight": weight, "bias": x if bias is None else bias}.items():
        widened = isinstance(each, Quantized) or (x.dtype, each.dtype) == (FLOAT32, FLOAT16)
        check.floats("linear", x=x, **({} if widened else {name: each}))
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ArgumentError(
            f"linear: x {x.shape} and weight {weight.shape} must be (..., in) and (out, in)"
        )
    if bias is not None:
        check.shape_is("linear", "bias", bias, weight.shape[:1], f"for weight {weight.shape}")
    return affine("linear", x, Dense(weight, bias, transposed=True))


@shortcut
def matmul(a: Tensor, b: Weight) -> Tensor:
    """a @ b by NumPy's rules for vectors, batches and broadcasting. b may be quantised."""
    check.tensors("matmul", a=a, b=as_tensor(b))
    check.floats("matmul", a=a, **({} if isinstance(b, Quantized) else {"b": b}))
    left = view(a).inserted(0) if a.ndim == 1 else view(a)
    right = weight_view(b).inserted(1) if b.ndim == 1 else weight_view(b)
    if 0 in (a.ndim, b.ndim) or left.shape[-1] != right.shape[-2]:
        raise ArgumentError(f"matmul: cannot multiply a of shape {a.shape} by b of shape {b.shape}")
    if isinstance(b, Quantized) or b.ndim == 2:
        return affine("matmul", a, Dense(b))
    try:
        batch = check.broadcast("matmul", a=left.shape[:-2], b=right.shape[:-2])
    except ArgumentError:
        raise ArgumentError(
            f"matmul: the batch axes of a {a.shape} and b {b.shape} do not broadcast"
        ) from None
    full = (*batch, left.shape[-2], right.shape[-1])
    y = empty_like(a, (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ())))
    matmul_into("matmul", view(y, full), left, right)
    wants_a, wants_b = a.requires_grad, b.requires_grad

    def gradient(of: Tensor, shape: Shape, first: View, second: View) -> Tensor:
        spread = (*batch, *shape[-2:])
        product = empty_like(of, spread, of.dtype if math.prod(spread) == of.size else FLOAT32)
        matmul_into("matmul", view(product), first, second)
        return sum_to(product, shape, of.dtype)._reshaped(of.shape)

    def backward(dy: Tensor) -> Gradients:
        return [
            gradient(a, left.shape, view(dy, full), right.transposed()) if wants_a else None,
            gradient(b, right.shape, left.transposed(), view(dy, full)) if wants_b else None,
        ]

    record("matmul", [y], [a, b], backward, [wants_b and a, wants_a and b])
    return y
