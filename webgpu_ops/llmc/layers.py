"""llm.c's encoder, layer norm, matmul, GELU and residual."""

from ..context import Context
from ..dtypes import FLOAT32
from ..errors import ArgumentError
from ..kernels.elementwise.evaluate import apply_into, converted, copy, evaluate, float_rule
from ..kernels.elementwise.formula import copy_of
from ..kernels.elementwise.gradient import gradient_of
from ..kernels.gather import gather_rows, scatter_rows
from ..kernels.map import Input, empty_like
from ..kernels.matmul.product import matmul_into
from ..kernels.norms import norm_gradients, norm_into
from ..kernels.reduce import summed
from ..kernels.views import View, view
from ..runtime.tensor import Tensor
from ._buffers import Buffer, Buffers

_EPS = 1e-5


def _first_positions(op: str, name: str, table: Tensor, T: int) -> View:
    if table.shape[0] < T and table.shape[1]:
        raise ArgumentError(f"{op}: {name} has {table.shape[0]} positions, but T is {T}")
    return view(table).sliced(0, 0, T)


def encoder_forward(
    ctx: Context, out: Buffer, inp: Buffer, wte: Buffer, wpe: Buffer, B: int, T: int, C: int
) -> None:
    """out[b, t] = wte[inp[b, t]] + wpe[t]."""
    with Buffers("encoder_forward", ctx, B=B, T=T, C=C) as call:
        result, ids = call.output("out", out, B, T, C), call.ids("inp", inp, B, T)
        tokens = call.input("wte", wte, -1, C)
        places = _first_positions(call.op, "wpe", call.input("wpe", wpe, -1, C), T)
        gather_rows(call.op, view(result, (B * T, C)), view(tokens), view(ids, (B * T,)))
        copy(result, places, accumulate=True)


def encoder_backward(
    ctx: Context, dwte: Buffer, dwpe: Buffer, dout: Buffer, inp: Buffer, B: int, T: int, C: int
) -> None:
    """Add dout to the rows of dwte and dwpe that made it."""
    with Buffers("encoder_backward", ctx, B=B, T=T, C=C) as call:
        tokens = call.output("dwte", dwte, -1, C, adds=True)
        places = _first_positions(call.op, "dwpe", call.output("dwpe", dwpe, -1, C, adds=True), T)
        upstream, ids = call.input("dout", dout, B, T, C), call.ids("inp", inp, B, T)
        scatter_rows(call.op, view(tokens), view(upstream, (B * T, C)), view(ids, (B * T,)))
        copy(places, view(summed(call.op, upstream, [0]), (T, C)), accumulate=True)


def layernorm_forward(
    ctx: Context,
    out: Buffer,
    mean: Buffer,
    rstd: Buffer,
    inp: Buffer,
    weight: Buffer,
    bias: Buffer,
    B: int,
    T: int,
    C: int,
) -> None:
    """Layer norm with eps 1e-5. mean and rstd are (B, T)."""
    with Buffers("layernorm_forward", ctx, B=B, T=T, C=C) as call:
        y = call.output("out", out, B, T, C)
        kept = {
            "mean": call.output("mean", mean, B, T, 1),
            "rstd": call.output("rstd", rstd, B, T, 1),
        }
        read: dict[str, Input] = {"x": call.input("inp", inp, B, T, C), "weight_shift": 0.0}
        read |= {"weight": call.input("weight", weight, C), "bias": call.input("bias", bias, C)}
        rows = {name: empty_like(y, (B, T, 1), FLOAT32) for name in kept}
        norm_into(call.op, {"y": y, **rows}, read, _EPS, centred=True)
        for name, output in kept.items():
            copy(output, rows[name])


def layernorm_backward(
    ctx: Context,
    dinp: Buffer,
    dweight: Buffer,
    dbias: Buffer,
    dout: Buffer,
    inp: Buffer,
    weight: Buffer,
    mean: Buffer,
    rstd: Buffer,
    B: int,
    T: int,
    C: int,
) -> None:
    """Add layer norm's gradients, given the forward pass's mean and rstd."""
    with Buffers("layernorm_backward", ctx, B=B, T=T, C=C) as call:
        totals = [
            call.output("dinp", dinp, B, T, C, adds=True),
            call.output("dweight", dweight, C, adds=True),
            call.output("dbias", dbias, C, adds=True),
        ]
        dy = converted(call.input("dout", dout, B, T, C), FLOAT32)
        forward: dict[str, Input] = {
            "x": call.input("inp", inp, B, T, C),
            "weight": call.input("weight", weight, C),
            "mean": call.input("mean", mean, B, T, 1),
            "rstd": call.input("rstd", rstd, B, T, 1),
            "weight_shift": 0.0,
        }
        parts = norm_gradients(call.op, dy, forward, ["dweight", "dbias"], centred=True)
        for total, part in zip(totals, parts.values(), strict=True):
            copy(total, part, accumulate=True)


def matmul_forward(
    ctx: Context,
    out: Buffer,
    inp: Buffer,
    weight: Buffer,
    bias: Buffer | None,
    B: int,
    T: int,
    C: int,
    OC: int,
) -> None:
    """out = inp · weightᵀ + bias, for a weight of (OC, C)."""
    with Buffers("matmul_forward", ctx, B=B, T=T, C=C, OC=OC) as call:
        y, x = call.output("out", out, B * T, OC), call.input("inp", inp, B * T, C)
        matrix = view(call.input("weight", weight, OC, C))
        shift = None if bias is None else view(call.input("bias", bias, OC))
        matmul_into(call.op, view(y), view(x), matrix.transposed(), bias=shift)


def matmul_backward(
    ctx: Context,
    dinp: Buffer,
    dweight: Buffer,
    dbias: Buffer | None,
    dout: Buffer,
    inp: Buffer,
    weight: Buffer,
    B: int,
    T: int,
    C: int,
    OC: int,
) -> None:
    """Add the gradients of `matmul_forward`."""
    with Buffers("matmul_backward", ctx, B=B, T=T, C=C, OC=OC) as call:
        dx = view(call.output("dinp", dinp, B * T, C, adds=True))
        dmatrix = view(call.output("dweight", dweight, OC, C, adds=True))
        dshift = None if dbias is None else call.output("dbias", dbias, OC, adds=True)
        dy, x = view(call.input("dout", dout, B * T, OC)), view(call.input("inp", inp, B * T, C))
        matmul_into(call.op, dx, dy, view(call.input("weight", weight, OC, C)), accumulate=True)
        matmul_into(call.op, dmatrix, dy.transposed(), x, accumulate=True)
        if dshift is not None:
            copy(view(dshift, (1, OC)), summed(call.op, dy, [0]), accumulate=True)


def gelu_forward(ctx: Context, out: Buffer, inp: Buffer, N: int) -> None:
    """GELU by the tanh formula."""
    with Buffers("gelu_forward", ctx, N=N) as call:
        apply_into("gelu", call.output("out", out, N), call.input("inp", inp, N))


def gelu_backward(ctx: Context, dinp: Buffer, inp: Buffer, dout: Buffer, N: int) -> None:
    """Add the gradient of `gelu_forward`."""
    with Buffers("gelu_backward", ctx, N=N) as call:
        dx = call.output("dinp", dinp, N, adds=True)
        inputs = [call.input("inp", inp, N), call.input("dout", dout, N), dx]
        slope, _ = gradient_of(float_rule("gelu"), (0,))
        graph, placed = copy_of(slope)
        total = graph.add("add", "f32", placed[slope.outputs[0]], graph.input(2, "f32"))
        evaluate(call.op, graph.finish([total])[0], inputs, [dx])


def residual_forward(ctx: Context, out: Buffer, inp1: Buffer, inp2: Buffer, N: int) -> None:
    """out = inp1 + inp2."""
    with Buffers("residual_forward", ctx, N=N) as call:
        y = call.output("out", out, N)
        apply_into("add", y, call.input("inp1", inp1, N), call.input("inp2", inp2, N))


def residual_backward(ctx: Context, dinp1: Buffer, dinp2: Buffer, dout: Buffer, N: int) -> None:
    """Add dout to dinp1 and to dinp2, which may be one buffer."""
    with Buffers("residual_backward", ctx, N=N) as call:
        first = call.output("dinp1", dinp1, N, adds=True)
        second = first if dinp2 is dinp1 else call.output("dinp2", dinp2, N, adds=True)
        upstream = call.input("dout", dout, N)
        copy(first, upstream, accumulate=True)
        copy(second, upstream, accumulate=True)
