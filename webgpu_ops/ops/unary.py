"""Functions of each element of one tensor."""

from typing import Any

from numpy.typing import DTypeLike

from .. import checks as check
from .. import dtypes
from ..autograd.engine import Gradients, record
from ..errors import ArgumentError
from ..kernels.map import converted, empty_like, map_elements, materialized
from ..kernels.views import view
from ..runtime.tensor import Tensor


def _unary(
    op: str, x: Tensor, formula: str | None = None, *, keeps_integers: bool = False
) -> Tensor:
    check.tensors(op, x=x)
    if keeps_integers and x.dtype == dtypes.BOOL:
        raise ArgumentError(f"{op}: x must hold numbers, not bool")
    if x.dtype.kind != "f" and not keeps_integers:
        x = converted(x, dtypes.FLOAT32)
    values: dict[str, Any] = {"op": formula or op, "integer": x.dtype.kind != "f"}
    y = empty_like(x)
    map_elements(op, "unary", {"x": x}, {"y": y}, step="forward", **values)
    saved = {} if op == "neg" else {"x": x}

    def backward(dy: Tensor) -> Gradients:
        dx = empty_like(dy)
        read = {**saved, "dy": dy}
        map_elements(op, "unary", read, {"dx": dx}, step="backward", accumulate=False, **values)
        return [dx]

    record(op, [y], [x], backward, list(saved.values()))
    return y


def neg(x: Tensor) -> Tensor:
    """−x."""
    return _unary("neg", x, keeps_integers=True)


def abs(x: Tensor) -> Tensor:
    """|x|, with gradient 0 at 0."""
    return _unary("abs", x, keeps_integers=True)


def relu(x: Tensor) -> Tensor:
    """max(x, 0), with gradient 0 at 0."""
    return _unary("relu", x, keeps_integers=True)


def exp(x: Tensor) -> Tensor:
    """e to the x."""
    return _unary("exp", x)


def log(x: Tensor) -> Tensor:
    """The natural logarithm: −inf at 0, and NaN below."""
    return _unary("log", x)


def sqrt(x: Tensor) -> Tensor:
    """The square root: NaN below 0."""
    return _unary("sqrt", x)


def tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return _unary("tanh", x)


def sigmoid(x: Tensor) -> Tensor:
    """1 / (1 + exp(−x))."""
    return _unary("sigmoid", x)


def silu(x: Tensor) -> Tensor:
    """x · sigmoid(x)."""
    return _unary("silu", x)


def gelu(x: Tensor, approximate: str = "tanh") -> Tensor:
    """x · Φ(x), with Φ by GPT-2's "tanh" formula, or the normal CDF itself for "none"."""
    check.choice("gelu", "approximate", approximate, ("tanh", "none"))
    return _unary("gelu", x, "gelu" if approximate == "tanh" else "gelu_exact")


def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """A copy of x in another type. Floats become integers by rounding towards zero."""
    check.tensors("cast", x=x)
    y, original = materialized(view(x), dtypes.resolve(dtype)), x.dtype
    if y.dtype.kind == "f":
        record("cast", [y], [x], lambda dy: [converted(dy, original)])
    return y
