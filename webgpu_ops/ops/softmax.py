"""Softmax and its logarithm."""

from ..autograd import Gradients, record
from ..dtypes import FLOAT32
from ..runtime.tensor import Tensor
from . import _checks as check
from ._map import empty_like, map_elements
from ._reduce import SOFTMAX_FOLD, collapsed, reduce_axes, summed, sums
from ._views import View, view


def softmax_into(op: str, y: View, x: View, axis: int) -> None:
    """`op` is "softmax" or "log_softmax"."""
    rows = {n: empty_like(x.base, collapsed(x.shape, [axis]), FLOAT32) for n in ("peak", "total")}
    reduce_axes(op, "softmax", x.shape, [axis], (SOFTMAX_FOLD,), {"x": x}, rows, step="statistics")
    map_elements(op, "softmax", {"x": x, **rows}, {"y": y}, step=op)


def _softmax(op: str, x: Tensor, axis: int) -> Tensor:
    check.floats(op, x=x)
    along = check.axis(op, axis, x.shape)
    y = empty_like(x)
    softmax_into(op, view(y), view(x), along)
    saved = y.detach()

    def backward(dy: Tensor) -> Gradients:
        read = {"dy": dy, "y": saved}
        if op == "softmax":
            inner = empty_like(dy, collapsed(dy.shape, [along]), FLOAT32)
            write = {"inner": inner}
            reduce_axes(op, "softmax", dy.shape, [along], sums("inner"), read, write, step="dot")
        else:
            inner = summed(op, dy, [along])
        dx = empty_like(dy)
        map_elements(op, "softmax", {**read, "inner": inner}, {"dx": dx}, step=f"{op}_backward")
        return [dx]

    record(op, [y], [x], backward, [saved])
    return y


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """exp(x), scaled to sum to 1 along an axis."""
    return _softmax("softmax", x, axis)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of softmax, accurate where softmax would round to 0."""
    return _softmax("log_softmax", x, axis)
