"""llm.c's causal attention, which keeps its scores and weights in the caller's buffers."""

from ..context import Context
from ..errors import ArgumentError
from ..kernels.map import Input, map_elements
from ..kernels.matmul.product import Band, matmul_into
from ..kernels.reduce import reduce_axes, sums
from ..kernels.softmax import softmax_into
from ..kernels.views import View, view
from ..runtime.tensor import Tensor
from ._buffers import Buffer, Buffers

_CAUSAL = Band(high=0)


def _head_size(op: str, C: int, NH: int) -> int:
    if NH == 0 or C == 0 or C % NH:
        raise ArgumentError(f"{op}: C must be a positive multiple of NH, not {C} and {NH}")
    return C // NH


def _heads(x: Tensor | View) -> View:
    """(B, T, NH, size) as (B, NH, T, size)."""
    return view(x).permuted([0, 2, 1, 3])


def _query_key_value(packed: Tensor) -> list[View]:
    return [_heads(view(packed).picked(2, part)) for part in range(3)]


def _distance(T: int) -> View:
    return View(None, (T, T), (-1, 1))


def attention_forward(
    ctx: Context,
    out: Buffer,
    preatt: Buffer,
    att: Buffer,
    inp: Buffer,
    B: int,
    T: int,
    C: int,
    NH: int,
) -> None:
    """Attend over inp, (B, T, 3, NH, C/NH), which holds queries, keys and values.

    preatt gets the scaled scores and att their softmax: (B, NH, T, T), zero above the diagonal.
    """
    with Buffers("attention_forward", ctx, B=B, T=T, C=C, NH=NH) as call:
        size, square = _head_size(call.op, C, NH), (B, NH, T, T)
        result = _heads(call.output("out", out, B, T, NH, size))
        write, weights = (
            {"preatt": call.output("preatt", preatt, *square)},
            call.output("att", att, *square),
        )
        q, k, v = _query_key_value(call.input("inp", inp, B, T, 3, NH, size))
        scores = view(ctx.empty(square))
        matmul_into(call.op, scores, q, k.transposed(), alpha=size**-0.5, wanted=_CAUSAL)
        read = {"distance": _distance(T)}
        map_elements(call.op, "llmc/steps", read, write, {"scores": scores}, step="mask")
        softmax_into("softmax", view(weights), scores, 3)
        matmul_into(call.op, result, view(weights), v, nonzero=_CAUSAL)


def attention_backward(
    ctx: Context,
    dinp: Buffer,
    dpreatt: Buffer,
    datt: Buffer,
    dout: Buffer,
    inp: Buffer,
    att: Buffer,
    B: int,
    T: int,
    C: int,
    NH: int,
) -> None:
    """Add to datt, then to dpreatt from datt, then to dinp from dpreatt, in time quadratic in T.

    Nothing above the diagonal is read or changed.
    """
    with Buffers("attention_backward", ctx, B=B, T=T, C=C, NH=NH) as call:
        op, size, square = call.op, _head_size(call.op, C, NH), (B, NH, T, T)
        dq, dk, dv = _query_key_value(call.output("dinp", dinp, B, T, 3, NH, size, adds=True))
        dscores = call.output("dpreatt", dpreatt, *square, adds=True)
        dweights = call.output("datt", datt, *square, adds=True)
        upstream = _heads(call.input("dout", dout, B, T, NH, size))
        q, k, v = _query_key_value(call.input("inp", inp, B, T, 3, NH, size))
        read: dict[str, Input] = {"att": call.input("att", att, *square), "datt": dweights}
        read["distance"] = _distance(T)

        slopes, weights, inner = (view(ctx.empty((B, NH, T, width))) for width in (T, T, 1))
        matmul_into(op, slopes, upstream, v.transposed(), wanted=_CAUSAL)
        product = {"product": slopes, "distance": _distance(T)}
        map_elements(op, "llmc/steps", product, None, {"datt": dweights}, step="add_datt")
        reduce_axes(
            op, "llmc/steps", square, [3], sums("inner"), read, {"inner": inner}, step="inner"
        )
        write, update = {"slopes": slopes, "weights": weights}, {"dpreatt": dscores}
        map_elements(op, "llmc/steps", read | {"inner": inner}, write, update, step="add_dpreatt")

        scale, above = size**-0.5, _CAUSAL.transposed()
        matmul_into(op, dq, slopes, k, alpha=scale, accumulate=True, nonzero=_CAUSAL)
        matmul_into(op, dk, slopes.transposed(), q, alpha=scale, accumulate=True, nonzero=above)
        matmul_into(op, dv, weights.transposed(), upstream, accumulate=True, nonzero=above)
