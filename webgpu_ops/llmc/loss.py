"""llm.c's softmax and cross-entropy, over a padded vocabulary."""

from ..context import Context
from ..errors import ArgumentError
from ..kernels.elementwise.evaluate import copy
from ..kernels.gather import gather_rows
from ..kernels.map import Input, map_elements
from ..kernels.softmax import softmax_into
from ..kernels.views import View, positions, view
from ..runtime.tensor import Tensor
from ._buffers import Buffer, Buffers


def _unpadded(op: str, rows: Tensor, V: int) -> View:
    if rows.shape[1] < V:
        raise ArgumentError(f"{op}: V is {V}, which is more than Vp, {rows.shape[1]}")
    return view(rows).sliced(1, 0, V)


def softmax_forward(
    ctx: Context, probs: Buffer, logits: Buffer, B: int, T: int, V: int, Vp: int
) -> None:
    """Softmax over the first V of each row of Vp. The padding becomes 0."""
    with Buffers("softmax_forward", ctx, B=B, T=T, V=V, Vp=Vp) as call:
        y, x = call.output("probs", probs, B * T, Vp), call.input("logits", logits, B * T, Vp)
        softmax_into("softmax", _unpadded(call.op, y, V), _unpadded(call.op, x, V), 1)
        copy(view(y).sliced(1, V, Vp - V), 0.0)


def crossentropy_forward(
    ctx: Context, losses: Buffer, probs: Buffer, targets: Buffer, B: int, T: int, Vp: int
) -> None:
    """losses = −ln probs[target], for each position."""
    with Buffers("crossentropy_forward", ctx, B=B, T=T, Vp=Vp) as call:
        result = call.output("losses", losses, B * T, 1, 1)
        table = view(call.input("probs", probs, B * T, Vp)).inserted(-1)
        picked = view(ctx.empty(result.shape))
        gather_rows(call.op, picked, table, view(call.ids("targets", targets, B, T), (B * T, 1)))
        map_elements(
            call.op, "llmc/steps", {"probability": picked}, {"losses": result}, step="loss"
        )


def crossentropy_softmax_backward(
    ctx: Context,
    dlogits: Buffer,
    dlosses: Buffer,
    probs: Buffer,
    targets: Buffer,
    B: int,
    T: int,
    V: int,
    Vp: int,
) -> None:
    """dlogits += (probs − one-hot) · dlosses, over the first V of each row."""
    with Buffers("crossentropy_softmax_backward", ctx, B=B, T=T, V=V, Vp=Vp) as call:
        total = _unpadded(call.op, call.output("dlogits", dlogits, B * T, Vp, adds=True), V)
        read: dict[str, Input] = {
            "dlosses": view(call.input("dlosses", dlosses, B, T), (B * T, 1)),
            "probs": _unpadded(call.op, call.input("probs", probs, B * T, Vp), V),
            "label": view(call.ids("targets", targets, B, T), (B * T, 1)),
            "position": positions(total.shape, [1]),
            "classes": int(V),
        }
        map_elements(call.op, "llmc/steps", read, None, {"dlogits": total}, step="logits_backward")
