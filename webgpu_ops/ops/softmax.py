"""Softmax, its logarithm, and cross-entropy."""

from ..autograd import Gradients, record
from ..dtypes import FLOAT32, INT32, host_array
from ..errors import ArgumentError
from ..runtime.tensor import Tensor
from . import _checks as check
from ._map import Input, converted, empty_like, map_elements
from ._reduce import SOFTMAX_FOLD, collapsed, reduce_axes, summed, sums
from ._views import View, positions, view
from .binary import div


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


def cross_entropy(
    logits: Tensor, targets: Tensor, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """−log softmax(logits) at `targets`, in nats, with classes on the last axis.

    `reduction` is "mean" (over the targets that are not `ignore_index`), "sum" or "none". A target
    out of range raises at the next read.
    """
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
    read: dict[str, Input] = {"x": logits, "label": label, "position": positions(shape, last)}
    rows = {"peak": peak, "total": total, "picked": picked}
    reduce_axes(
        op, "softmax", shape, last, (SOFTMAX_FOLD, *sums("picked")), read, rows, step="pick"
    )
    per_row: dict[str, Input] = {**rows, "label": label, "ignored": ignored, "classes": shape[-1]}
    map_elements(op, "softmax", per_row, {"loss": loss, "counted": counted}, step="loss")

    divisor: Input = 1.0
    if reduction != "none":
        loss = summed(op, loss, range(logits.ndim))
    if reduction == "mean":
        divisor = converted(summed(op, counted, range(logits.ndim)), FLOAT32)
        loss = div(loss, divisor)
    y = converted(loss, logits.dtype)._reshaped(targets.shape if reduction == "none" else ())

    def backward(dy: Tensor) -> Gradients:
        dx = empty_like(logits)
        known: dict[str, Input] = {"peak": peak, "total": total, "ignored": ignored}
        known |= {"dloss": view(dy).inserted(-1), "divisor": divisor}
        map_elements(op, "softmax", read | known, {"dx": dx}, step="loss_backward")
        return [dx]

    record(op, [y], [logits], backward, [logits, targets])
    return y
