"""Cross-entropy, straight from logits."""

from ..autograd import Gradients, record
from ..dtypes import FLOAT32, INT32, host_array
from ..errors import ArgumentError
from ..runtime.tensor import Tensor
from . import _checks as check
from ._map import Input, converted, empty_like, map_elements
from ._reduce import SOFTMAX_FOLD, reduce_axes, summed, sums
from ._views import positions, view
from .binary import div

_TEMPLATE = "cross_entropy"


def cross_entropy(
    logits: Tensor, targets: Tensor, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """−log softmax(logits) at `targets`, in nats, with classes on the last axis.

    `reduction` is "mean" (over the targets that are not `ignore_index`), "sum" or "none". A target
    out of range raises at the next read.
    """
    return cross_entropy_of(logits, targets, ignore_index=ignore_index, reduction=reduction)


def cross_entropy_of(
    logits: Tensor,
    targets: Tensor,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    reuse_logits: bool = False,
) -> Tensor:
    """With `reuse_logits`, for logits that nothing else reads, their gradient takes their place."""
    op = "cross_entropy"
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

    shape, last, row_shape = logits.shape, [logits.ndim - 1], (*targets.shape, 1)
    peak, total, picked, loss = (empty_like(logits, row_shape, FLOAT32) for _ in range(4))
    label, counted = view(targets, row_shape), empty_like(logits, row_shape, INT32)
    read: dict[str, Input] = {"label": label, "position": positions(shape, last)}
    rows = {"peak": peak, "total": total, "picked": picked}
    folds = (SOFTMAX_FOLD, *sums("picked"))
    reduce_axes(op, _TEMPLATE, shape, last, folds, {"x": logits} | read, rows, step="pick")
    per_row: dict[str, Input] = {**rows, "label": label, "ignored": ignored, "classes": shape[-1]}
    map_elements(op, _TEMPLATE, per_row, {"loss": loss, "counted": counted}, step="loss")

    divisor: Input = 1.0
    if reduction != "none":
        loss = summed(op, loss, range(logits.ndim))
    if reduction == "mean":
        divisor = converted(summed(op, counted, range(logits.ndim)), FLOAT32)
        loss = div(loss, divisor)
    y = converted(loss, logits.dtype)._reshaped(targets.shape if reduction == "none" else ())

    def backward(dy: Tensor) -> Gradients:
        known: dict[str, Input] = {"peak": peak, "total": total, "ignored": ignored}
        known |= {"dloss": view(dy).inserted(-1), "divisor": divisor}
        if reuse_logits:
            dx = logits.detach()
            map_elements(op, _TEMPLATE, read | known, None, {"x": dx}, step="backward_in_place")
        else:
            dx = empty_like(logits)
            map_elements(op, _TEMPLATE, {"x": logits} | read | known, {"dx": dx}, step="backward")
        return [dx]

    record(op, [y], [logits], backward, [logits, targets])
    return y
