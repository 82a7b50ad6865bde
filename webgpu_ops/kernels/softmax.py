"""Launch softmax and its gradient: the templates in shaders/softmax."""

from ..dtypes import FLOAT32
from ..runtime.capture.launchers import launcher
from ..runtime.tensor import Tensor
from .map import empty_like, map_elements
from .reduce import SOFTMAX_FOLD, collapsed, reduce_axes, summed, sums
from .rows import map_rows, plan_rows
from .views import View


@launcher
def softmax_into(op: str, y: View, x: View, axis: int) -> None:
    """`op` is "softmax" or "log_softmax"."""
    if axis == len(x.shape) - 1 and (plan := plan_rows(op, x, y)).pieces == 1:
        map_rows(op, "softmax/rows", plan, {"x": x}, {"y": y}, step=op)
        return
    rows = {n: empty_like(x.base, collapsed(x.shape, [axis]), FLOAT32) for n in ("peak", "total")}
    reduce_axes(
        op, "softmax/passes", x.shape, [axis], (SOFTMAX_FOLD,), {"x": x}, rows, step="statistics"
    )
    map_elements(op, "softmax/passes", {"x": x, **rows}, {"y": y}, step=op)


@launcher
def softmax_gradient_into(op: str, dx: Tensor, dy: Tensor, y: Tensor, axis: int) -> None:
    read, step = {"dy": dy, "y": y}, f"{op}_backward"
    if axis == dy.ndim - 1 and (plan := plan_rows(step, dy)).pieces == 1:
        map_rows(op, "softmax/rows", plan, read, {"dx": dx}, step=step)
        return
    if op == "softmax":
        inner = empty_like(dy, collapsed(dy.shape, [axis]), FLOAT32)
        write = {"inner": inner}
        reduce_axes(op, "softmax/passes", dy.shape, [axis], sums("inner"), read, write, step="dot")
    else:
        inner = summed(op, dy, [axis])
    map_elements(op, "softmax/passes", {**read, "inner": inner}, {"dx": dx}, step=step)
