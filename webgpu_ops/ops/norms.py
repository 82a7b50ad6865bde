"""Layer norm and RMS norm over the last axis. Statistics are always float32."""

from .. import checks as check
from ..autograd.engine import Gradients, record
from ..dtypes import FLOAT32
from ..kernels.elementwise.evaluate import converted
from ..kernels.map import Input, empty_like
from ..kernels.norms import norm_gradients, norm_into
from ..runtime.tensor import Tensor
from ._shortcut import shortcut

__all__ = ["layer_norm", "rms_norm"]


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


@shortcut
def layer_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, *, eps: float = 1e-5
) -> Tensor:
    """(x − mean) / √(variance + eps) · weight + bias, over the last axis."""
    return normalize("layer_norm", x, weight, bias, eps)


@shortcut
def rms_norm(x: Tensor, weight: Tensor | None = None, *, eps: float = 1e-6) -> Tensor:
    """x / √(mean(x²) + eps) · weight, over the last axis."""
    return normalize("rms_norm", x, weight, None, eps)
