"""Cross-entropy, straight from logits."""

from .. import checks as check
from ..autograd.engine import Gradients, record
from ..dtypes import FLOAT32, INT32, host_array
from ..errors import ArgumentError
from ..kernels.elementwise.evaluate import converted
from ..kernels.map import Input, empty_like, map_elements
from ..kernels.reduce import SOFTMAX_FOLD, reduce_axes, summed, sums
from ..kernels.views import View, positions, view
from ..runtime.tensor import Tensor
from ..wgsl.layout import round_up
from .dense import Dense

__all__ = ["cross_entropy"]

IGNORED = -100
_OP, _TEMPLATE = "cross_entropy", "softmax/cross_entropy"


def cross_entropy(
    logits: Tensor, targets: Tensor, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """−log softmax(logits) at `targets`, in nats, with classes on the last axis.

    `reduction` is "mean" (over the targets that are not `ignore_index`), "sum" or "none". A target
    out of range raises at the next read.
    """
    op = _OP
    check.floats(op, logits=logits)
    check.tensors(op, logits=logits, targets=targets)
    check.indices(op, "targets", targets)
    check.choice(op, "reduction", reduction, ("mean", "sum", "none"))
    if logits.shape[-1:] in ((), (0,)):
        raise ArgumentError(f"{op}: logits of shape {logits.shape} have no classes")
    check.shape_is(op, "targets", targets, logits.shape[:-1], f"for logits of shape {logits.shape}")
    ignored = int(
        host_array(check.integer(op, "ignore_index", ignore_index), INT32, "ignore_index")
    )
    y, known = _loss(view(logits), view(targets), ignored, reduction)

    def backward(dy: Tensor) -> Gradients:
        dx, read = empty_like(logits), {"x": logits, **known, "dloss": view(dy).inserted(-1)}
        map_elements(op, _TEMPLATE, read, {"dx": dx}, step="backward")
        return [dx]

    record(op, [y], [logits], backward, [logits, targets])
    return y


def linear_cross_entropy(x: Tensor, layer: Dense, targets: Tensor, reduction: str) -> Tensor:
    """The "mean" or "sum" of cross_entropy(layer(x), targets).

    The logits are this op's own, so their gradient takes their place, and their rows are padded to
    whole vec4s, which spares the backward products an aligned copy.
    """
    check.tensors(_OP, logits=x, targets=targets)
    classes = layer.matrix.shape[1]
    logits = view(x._context._scratch((targets.size, round_up(classes, 8)), x.dtype))
    logits = logits.sliced(1, 0, classes)
    layer.write("linear", logits, x)
    y, known = _loss(logits, view(targets, (targets.size,)), IGNORED, reduction)

    def backward(dy: Tensor) -> Gradients:
        map_elements(
            _OP, _TEMPLATE, {**known, "dloss": dy}, None, {"x": logits}, step="backward_in_place"
        )
        return layer.gradients("linear", x, logits)

    record(_OP, [y], [x, layer.weight, layer.bias], backward, [*layer.saved(x), targets])
    return y


def _loss(
    logits: View, targets: View, ignored: int, reduction: str
) -> tuple[Tensor, dict[str, Input]]:
    """The loss, and what the template needs to find its gradient, besides x and dloss."""
    op, like = _OP, logits.base
    shape, last, label = logits.shape, [len(targets.shape)], targets.inserted(-1)
    peak, total, picked, loss = (empty_like(like, label.shape, FLOAT32) for _ in range(4))
    counted = empty_like(like, label.shape, INT32)
    read: dict[str, Input] = {"label": label, "position": positions(shape, last)}
    rows = {"peak": peak, "total": total, "picked": picked}
    folds = (SOFTMAX_FOLD, *sums("picked"))
    reduce_axes(op, _TEMPLATE, shape, last, folds, {"x": logits} | read, rows, step="pick")
    per_row: dict[str, Input] = {**rows, "label": label, "ignored": ignored, "classes": shape[-1]}
    map_elements(op, _TEMPLATE, per_row, {"loss": loss, "counted": counted}, step="loss")

    divisor: Input = 1.0
    if reduction != "none":
        loss = summed(op, loss, range(len(shape)))
    if reduction == "mean":
        divisor = count = converted(summed(op, counted, range(len(shape))), FLOAT32)
        loss = loss / count
    y = converted(loss, like.dtype)._reshaped(targets.shape if reduction == "none" else ())
    return y, read | {"peak": peak, "total": total, "ignored": ignored, "divisor": divisor}
