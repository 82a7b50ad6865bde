"""Layer norm and RMS norm over the last axis. Statistics are always float32."""

from collections.abc import Sequence
from functools import partial

from ..autograd import Gradients, record
from ..dtypes import FLOAT32
from ..runtime.plans import launcher
from ..runtime.tensor import Tensor
from . import _checks as check
from ._map import Input, converted, empty_like, map_elements
from ._reduce import reduce_axes, sum_into, summed, sums
from ._rows import Plan, map_rows, plan_rows
from ._views import view

_BINDINGS = "max-storage-buffers-per-shader-stage"


@launcher
def norm_into(
    op: str, write: dict[str, Tensor], read: dict[str, Input], eps: float, *, centred: bool
) -> None:
    """Set y, mean and rstd from x, weight, weight_shift and bias. Uncentred rows have mean 0."""
    x, y, rows = read["x"], {"y": write["y"]}, {"mean": write["mean"], "rstd": write["rstd"]}
    assert isinstance(x, Tensor)
    plan = plan_rows("norm", x)
    fused = partial(map_rows, op, "rows/norms", plan, centred=centred)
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
        reduce_axes(op, "norms", shape, [x.ndim - 1], sums(*names), read, totals, step=step)
        return totals

    # Two passes, since the mean square less the squared mean cancels badly far from zero.
    known: dict[str, Input] = {"total": 0.0, "size": float(x.shape[-1])}
    if centred:
        known |= row_sums("total", {"x": parts["x"], "count": parts["count"]}, "total")
    known |= row_sums("squares", parts | known, "drift", "squares")
    known |= {"eps": eps, "centred": float(centred)}
    map_elements(op, "norms", known, rows, step="statistics")
    if plan.pieces:
        fused(read | rows, y, step="y")
    else:
        map_elements(op, "norms", read | rows, y, step="forward")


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
        plan = Plan()
    fused = partial(map_rows, op, "rows/norms", plan, centred=centred)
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
    reduce_axes(op, "norms", dx.shape, [dx.ndim - 1], sums(*rows), read, rows, step="row_sums")
    known: dict[str, Input] = {**rows, "size": float(dx.shape[-1]), "centred": float(centred)}
    map_elements(op, "norms", read | known, {"dx": dx}, step="backward")
    if totals:
        read, outer = {name: read[name] for name in ("dy", "x", "mean", "rstd")}, range(dx.ndim - 1)
        reduce_axes(op, "norms", dx.shape, outer, sums(*totals), read, totals, step="parameters")


def normalize(
    op: str,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    *,
    weight_shift: float = 0.0,
) -> Tensor:
    """`weight_shift` is added to the weight, for models that store it as an offset from 1."""
    parameters = check.given(weight=weight, bias=bias)
    check.floats(op, x=x, **parameters)
    check.has_axes(op, "x", x, 1)
    for name, parameter in parameters.items():
        check.shape_is(op, name, parameter, x.shape[-1:], f"for x of shape {x.shape}")
    centred = op == "layer_norm"
    y, eps = empty_like(x), check.number(op, "eps", eps, 0)
    rows = {name: empty_like(x, (*x.shape[:-1], 1), FLOAT32) for name in ("mean", "rstd")}
    read: dict[str, Input] = {"x": x, "weight": parameters.get("weight", 1.0)}
    read["weight_shift"] = weight_shift
    norm_into(
        op, {"y": y, **rows}, read | {"bias": parameters.get("bias", 0.0)}, eps, centred=centred
    )
    read |= rows if centred else {"mean": 0.0, "rstd": rows["rstd"]}

    def backward(dy: Tensor) -> Gradients:
        wanted = [f"d{name}" for name, each in parameters.items() if each.requires_grad]
        found = norm_gradients(op, dy, read, wanted, centred=centred)
        found |= {name: converted(found[name], dy.dtype) for name in wanted}
        return [found.get(name) for name in ("dx", "dweight", "dbias")]

    record(op, [y], [x, weight, bias], backward, [x, weight])
    return y


def layer_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, *, eps: float = 1e-5
) -> Tensor:
    """(x − mean) / √(variance + eps) · weight + bias, over the last axis."""
    return normalize("layer_norm", x, weight, bias, eps)


def rms_norm(x: Tensor, weight: Tensor | None = None, *, eps: float = 1e-6) -> Tensor:
    """x / √(mean(x²) + eps) · weight, over the last axis."""
    return normalize("rms_norm", x, weight, None, eps)
