"""Launch layer norm and RMS norm: the templates in shaders/norms."""

from collections.abc import Sequence
from functools import partial

from ..dtypes import FLOAT32
from ..runtime.capture.launchers import launcher
from ..runtime.tensor import Tensor
from .map import Input, empty_like, map_elements
from .reduce import reduce_axes, sum_into, summed, sums
from .rows import RowLayout, map_rows, plan_rows
from .views import view

_BINDINGS = "max-storage-buffers-per-shader-stage"


@launcher
def norm_into(
    op: str, write: dict[str, Tensor], read: dict[str, Input], eps: float, *, centred: bool
) -> None:
    """Set y, mean and rstd from x, weight, weight_shift and bias. Uncentred rows have mean 0."""
    x, y, rows = read["x"], {"y": write["y"]}, {"mean": write["mean"], "rstd": write["rstd"]}
    assert isinstance(x, Tensor)
    plan = plan_rows("norm", x)
    fused = partial(map_rows, op, "norms/rows", plan, centred=centred)
    if plan.pieces == 1:
        fused(read | {"eps": eps}, y, per_row=rows, step="forward")
        return
    parts: dict[str, Input] = {"x": x, "count": 1.0, "spread": 0.0}
    shape = (*x.shape[:-1], plan.pieces or x.shape[-1])
    if plan.pieces:
        found = {name: empty_like(x, shape, FLOAT32) for name in ("mean", "count", "spread")}
        fused({"x": x}, {}, per_row=found, step="moments")
        parts = {"x": found.pop("mean"), **found}

    def row_sums(step: str, read: dict[str, Input], *names: str) -> dict[str, Tensor]:
        totals = {name: empty_like(rows["mean"]) for name in names}
        reduce_axes(op, "norms/passes", shape, [x.ndim - 1], sums(*names), read, totals, step=step)
        return totals

    # Two passes, since the mean square less the squared mean cancels badly far from zero.
    known: dict[str, Input] = {"total": 0.0, "size": float(x.shape[-1])}
    if centred:
        known |= row_sums("total", {"x": parts["x"], "count": parts["count"]}, "total")
    known |= row_sums("squares", parts | known, "drift", "squares")
    known |= {"eps": eps, "centred": float(centred)}
    map_elements(op, "norms/passes", known, rows, step="statistics")
    if plan.pieces:
        fused(read | rows, y, step="y")
    else:
        map_elements(op, "norms/passes", read | rows, y, step="forward")


def norm_gradients(
    op: str, dy: Tensor, forward: dict[str, Input], wanted: Sequence[str], *, centred: bool
) -> dict[str, Tensor]:
    """dx, and those of dweight and dbias that are `wanted`, in float32.

    `forward` holds x, mean, rstd, weight and weight_shift.
    """
    dx, totals = empty_like(dy), {name: empty_like(dy, dy.shape[-1:], FLOAT32) for name in wanted}
    _gradients_into(op, dx, totals, {"dy": dy, **forward}, centred=centred)
    return {"dx": dx, **totals}


@launcher
def _gradients_into(
    op: str, dx: Tensor, totals: dict[str, Tensor], read: dict[str, Input], *, centred: bool
) -> None:
    plan = plan_rows("norm gradient", dx)
    bindings = sum(isinstance(each, Tensor) for each in read.values()) + len(totals) + 1
    # Rows in pieces bind two sums more, which can be more than a browser allows.
    if plan.pieces > 1 and bindings + 2 > dx._context._limits[_BINDINGS]:
        plan = RowLayout()
    fused = partial(map_rows, op, "norms/rows", plan, centred=centred)
    if plan.pieces > 1:
        shape = (*dx.shape[:-1], plan.pieces)
        parts = {name: empty_like(dx, shape, FLOAT32) for name in ("plain", "weighted")}
        fused(read, {}, per_row=parts, step="row_sums")
        read = read | {name: summed(op, part, [dx.ndim - 1]) for name, part in parts.items()}
        read["length"] = float(dx.shape[-1])
    if plan.pieces:
        step = "dx" if plan.pieces > 1 else "backward"
        for name, shares in fused(read, {"dx": dx}, column_sums=[*totals], step=step).items():
            sum_into(op, view(totals[name]).inserted(0), view(shares), [0])
        return
    rows = {name: empty_like(dx, (*dx.shape[:-1], 1), FLOAT32) for name in ("plain", "weighted")}
    reduce_axes(
        op, "norms/passes", dx.shape, [dx.ndim - 1], sums(*rows), read, rows, step="row_sums"
    )
    known: dict[str, Input] = {**rows, "size": float(dx.shape[-1]), "centred": float(centred)}
    map_elements(op, "norms/passes", read | known, {"dx": dx}, step="backward")
    if totals:
        read, outer = {name: read[name] for name in ("dy", "x", "mean", "rstd")}, range(dx.ndim - 1)
        reduce_axes(
            op, "norms/passes", dx.shape, outer, sums(*totals), read, totals, step="parameters"
        )
