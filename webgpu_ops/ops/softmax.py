"""Softmax and its logarithm."""

from ..autograd import Gradients, record
from ..dtypes import FLOAT32
from ..runtime.plans import launcher
from ..runtime.tensor import Tensor
from . import _checks as check
from ._map import empty_like, map_elements
from ._reduce import SOFTMAX_FOLD, collapsed, reduce_axes, summed, sums
from ._rows import map_rows, plan_rows
from ._views import View, view


@launcher
def softmax_into(op: str, y: View, x: View, axis: int) -> None:
    """`op` is "softmax" or "log_softmax"."""
    if axis == len(x.shape) - 1 and (plan := plan_rows(op, x, y)).pieces == 1:
        map_rows(op, "rows/softmax", plan, {"x": x}, {"y": y}, step=op)
        return
    rows = {n: empty_like(x.base, collapsed(x.shape, [axis]), FLOAT32) for n in ("peak", "total")}
    reduce_axes(op, "softmax", x.shape, [axis], (SOFTMAX_FOLD,), {"x": x}, rows, step="statistics")
    map_elements(op, "softmax", {"x": x, **rows}, {"y": y}, step=op)


@launcher
def _gradient_into(op: str, dx: Tensor, dy: Tensor, y: Tensor, axis: int) -> None:
    read, step = {"dy": dy, "y": y}, f"{op}_backward"
    if axis == dy.ndim - 1 and (plan := plan_rows(step, dy)).pieces == 1:
        map_rows(op, "rows/softmax", plan, read, {"dx": dx}, step=step)
        return
    if op == "softmax":
        inner = empty_like(dy, collapsed(dy.shape, [axis]), FLOAT32)
        write = {"inner": inner}
        reduce_axes(op, "softmax", dy.shape, [axis], sums("inner"), read, write, step="dot")
    else:
        inner = summed(op, dy, [axis])
    map_elements(op, "softmax", {**read, "inner": inner}, {"dx": dx}, step=step)


def _softmax(op: str, x: Tensor, axis: int) -> Tensor:
    check.floats(op, x=x)
    along = check.axis(op, axis, x.shape)
    y = empty_like(x)
    softmax_into(op, view(y), view(x), along)
    saved = y.detach()

    def backward(dy: Tensor) -> Gradients:
        dx = empty_like(dy)
        _gradient_into(op, dx, dy, saved, along)
        return [dx]

    record(op, [y], [x], backward, [saved])
    return y


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """exp(x), scaled to sum to 1 along an axis."""
    return _softmax("softmax", x, axis)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of softmax, accurate where softmax would round to 0."""
    return _softmax("log_softmax", x, axis)
