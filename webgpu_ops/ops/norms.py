"""Layer norm and RMS norm over the last axis. Statistics are always float32."""

from ..autograd import Gradients, record
from ..dtypes import FLOAT32
from ..runtime.tensor import Tensor
from . import _checks as check
from ._map import Input, converted, empty_like, map_elements
from ._reduce import reduce_axes, summed, sums


def row_statistics(op: str, x: Tensor, eps: float, *, centred: bool) -> tuple[Tensor, Tensor]:
    """Each row's mean (0 unless `centred`) and the reciprocal of its deviation from that."""
    mean, rstd, drift, squares = (empty_like(x, (*x.shape[:-1], 1), FLOAT32) for _ in range(4))
    last = [x.ndim - 1]
    # Two passes, since the mean square less the squared mean cancels badly far from zero.
    known: dict[str, Input] = {"total": summed(op, x, last) if centred else 0.0}
    known["size"] = float(x.shape[-1])
    read, write = {"x": x, **known}, {"drift": drift, "squares": squares}
    reduce_axes(op, "norms", x.shape, last, sums(*write), read, write, step="squares")
    read = {**known, **write, "eps": eps, "centred": float(centred)}
    map_elements(op, "norms", read, {"mean": mean, "rstd": rstd}, step="statistics")
    return mean, rstd


def input_gradient(op: str, dy: Tensor, forward: dict[str, Input], *, centred: bool) -> Tensor:
    """`forward` holds x, mean, rstd, weight and weight_shift."""
    rows = {name: empty_like(dy, (*dy.shape[:-1], 1), FLOAT32) for name in ("plain", "weighted")}
    read: dict[str, Input] = {"dy": dy, **forward}
    reduce_axes(op, "norms", dy.shape, [dy.ndim - 1], sums(*rows), read, rows, step="row_sums")
    dx = empty_like(dy)
    read |= {**rows, "size": float(dy.shape[-1]), "centred": float(centred)}
    map_elements(op, "norms", read, {"dx": dx}, step="backward")
    return dx


def parameter_gradients(op: str, dy: Tensor, forward: dict[str, Input]) -> list[Tensor]:
    """The gradients of weight and of bias."""
    totals = {name: empty_like(dy, dy.shape[-1:], FLOAT32) for name in ("dweight", "dbias")}
    read = {"dy": dy, **{name: forward[name] for name in ("x", "mean", "rstd")}}
    rows = range(dy.ndim - 1)
    reduce_axes(op, "norms", dy.shape, rows, sums(*totals), read, totals, step="parameters")
    return [converted(total, dy.dtype) for total in totals.values()]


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
    mean, rstd = row_statistics(op, x, check.number(op, "eps", eps, 0), centred=centred)
    forward: dict[str, Input] = {"x": x, "mean": mean if centred else 0.0, "rstd": rstd}
    forward |= {"weight": parameters.get("weight", 1.0), "weight_shift": weight_shift}
    y = empty_like(x)
    read = {**forward, "bias": parameters.get("bias", 0.0)}
    map_elements(op, "norms", read, {"y": y}, step="forward")

    def backward(dy: Tensor) -> Gradients:
        dx = input_gradient(op, dy, forward, centred=centred) if x.requires_grad else None
        if any(parameter.requires_grad for parameter in parameters.values()):
            return [dx, *parameter_gradients(op, dy, forward)]
        return [dx, None, None]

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
