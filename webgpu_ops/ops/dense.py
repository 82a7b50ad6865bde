"""Layers that multiply by one matrix, with what follows them done in the product's kernel."""

import math
from typing import Any, NamedTuple

from ..autograd.engine import Gradients, Term, record, wants_gradient
from ..dtypes import FLOAT32, DType
from ..kernels.elementwise.evaluate import converted, float_rule
from ..kernels.elementwise.formula import Formula
from ..kernels.elementwise.gradient import gradient_of
from ..kernels.elementwise.tail import Tail
from ..kernels.map import empty_like
from ..kernels.matmul.product import matmul_into
from ..kernels.matvec import matvec_into, suits_matvec
from ..kernels.reduce import summed
from ..kernels.views import Shape, View, view
from ..quantized import Weight, weight_view
from ..runtime.tensor import Tensor


class Dense(NamedTuple):
    """The weight is stored (out, in) if `transposed`, and (in, out) if not.

    It may be float16 or quantised where x is float32.
    """

    weight: Weight
    bias: Tensor | None = None
    transposed: bool = False

    @property
    def matrix(self) -> View:
        stored = weight_view(self.weight)
        return stored.transposed() if self.transposed else stored

    def empty_output(self, x: Tensor) -> Tensor:
        return empty_like(x, (*x.shape[:-1], self.matrix.shape[1]))

    def forward(self, op: str, x: Tensor, **finishing: Any) -> Tensor:
        y = self.empty_output(x)
        self.write(op, _rows(y), x, **finishing)
        return y

    def write(self, op: str, y: View, x: Tensor, **finishing: Any) -> None:
        """`y` has a row for each of x. `finishing` holds options of `matmul_into`."""
        bias = None if self.bias is None else view(self.bias)
        rows, matrix = _rows(x), self.matrix
        # Float32 has matmul's own variants for few rows, which the tuner can choose among.
        narrow = matrix.base.dtype != FLOAT32 and "tail" not in finishing
        if narrow and suits_matvec(rows, matrix.transposed()):
            matvec_into(op, y, rows, [matrix.transposed()], bias=bias, **finishing)
        else:
            matmul_into(op, y, rows, matrix, bias=bias, **finishing)

    def saved(self, x: Tensor) -> list[object]:
        """The tensors that the wanted gradients read."""
        return [self.weight.requires_grad and x, x.requires_grad and self.weight]

    def gradients(
        self, op: str, x: Tensor, dy: View, **finishing: Any
    ) -> tuple[Term, Term, Tensor | None]:
        """Those of x, the weight and the bias, from the rows of dy. `finishing` applies to x's."""
        left, right = (dy, _rows(x)) if self.transposed else (_rows(x), dy)
        dbias = None
        if self.bias is not None and self.bias.requires_grad:
            dbias = converted(summed("sum", dy, [0]), self.bias.dtype)._reshaped(self.bias.shape)
        return (
            _product(op, x.shape, x.dtype, dy, self.matrix.transposed(), **finishing),
            _product(op, self.weight.shape, self.matrix.base.dtype, left.transposed(), right),
            dbias,
        )


def _rows(x: Tensor) -> View:
    return view(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def _rows_if_any(x: Tensor | None) -> View | None:
    return None if x is None else _rows(x)


def _product(op: str, shape: Shape, dtype: DType, a: View, b: View, **finishing: Any) -> Term:
    """Autograd computes it only for an input that wanted a gradient."""

    def added_to(earlier: Tensor | None, in_place: bool) -> Tensor:
        if earlier is not None and in_place:
            matmul_into(op, _rows(earlier), a, b, accumulate=True, **finishing)
            return earlier
        total = empty_like(a.base, shape, dtype)
        matmul_into(op, _rows(total), a, b, addend=_rows_if_any(earlier), **finishing)
        return total

    return Term(added_to)


def affine(op: str, x: Tensor, layer: Dense, residual: Tensor | None = None) -> Tensor:
    """layer(x) + residual. The bias and the residual have the type of x."""
    y = layer.forward(op, x, addend=_rows_if_any(residual))

    def backward(dy: Tensor) -> Gradients:
        return [dy, *layer.gradients(op, x, _rows(dy))]

    record(op, [y], [residual, x, layer.weight, layer.bias], backward, layer.saved(x))
    return y


def feed_forward(x: Tensor, first: Dense, activation: str, last: Dense, residual: Tensor) -> Tensor:
    """last(activation(first(x))) + residual, in two kernels. `activation` names a rule."""
    op, inputs = "feed_forward", [residual, x, first.weight, first.bias, last.weight, last.bias]
    before = first.empty_output(x) if any(map(wants_gradient, inputs)) else None
    function = float_rule(activation)
    if before is None:
        inner = first.forward(op, x, tail=Tail(function, [None]))
    else:
        with_argument = Formula(function.nodes, (*function.outputs, 0))
        inner = first.forward(op, x, tail=Tail(with_argument, [None], [_rows(before)]))
    y = last.forward(op, inner, addend=_rows(residual))

    def backward(dy: Tensor) -> Gradients:
        slope, reads = gradient_of(function, (0,))
        tail = Tail(slope, [None if each < 0 else _rows_if_any(before) for each in reads])
        dbefore, *of_last = last.gradients(op, inner, _rows(dy), tail=tail)
        return [dy, *first.gradients(op, x, _rows(dbefore.added_to(None, False))), *of_last]

    record(op, [y], inputs, backward, [x, first.weight, last.weight])
    return y
