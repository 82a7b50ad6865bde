"""Race the fused LSTM against the same LSTM composed from our other ops, forward and backward.

Exits with 1 if their gradients differ or the fused one misses its target.
"""

import functools
from collections.abc import Callable

import numpy as np
import typer
from timing import best_seconds

import webgpu_ops as wo
from webgpu_ops import ops

HIDDEN, SEQUENCES, LONGEST = 64, 32, 100
TARGET = 5


def composed(
    steps: list[wo.Tensor], weight: wo.Tensor, peepholes: wo.Tensor, zero: wo.Tensor
) -> wo.Tensor:
    """`steps[t]` holds the gates of the sequences that reach step t, longest first.

    This is the best layout for separate ops: each step is one batch, and nothing is gathered.
    """
    h, c, outputs, p = zero, zero, [], list(peepholes)
    for gates in steps:
        if len(gates) < len(h):
            h, c = h[: len(gates)], c[: len(gates)]
        a = gates + h @ weight
        node, enter, forget, leave = (a[:, i * HIDDEN : (i + 1) * HIDDEN] for i in range(4))
        c = ops.sigmoid(forget + p[1] * c) * c + ops.sigmoid(enter + p[0] * c) * ops.tanh(node)
        h = ops.sigmoid(leave + p[2] * c) * ops.tanh(c)
        outputs.append(h)
    return ops.concat(outputs)


def main(rounds: int = 5) -> None:
    ctx, random = wo.Context(), np.random.default_rng(0)
    lengths = np.sort([LONGEST, *random.integers(1, LONGEST + 1, SEQUENCES - 1)])[::-1]
    starts = np.concatenate([[0], np.cumsum(lengths)])
    inputs = random.standard_normal((starts[-1], 4 * HIDDEN))
    leaf = functools.partial(ctx.tensor, requires_grad=True)
    weight = leaf(random.standard_normal((HIDDEN, 4 * HIDDEN)) / HIDDEN**0.5)
    peepholes = leaf(random.standard_normal((3, HIDDEN)) / 4)
    packed, steps = (
        leaf(inputs),
        [leaf(inputs[starts[:-1][lengths > t] + t]) for t in range(LONGEST)],
    )
    zero, upstream = ctx.zeros((SEQUENCES, HIDDEN)), ctx.full((starts[-1], HIDDEN), 1)

    def train(forward: Callable[[], wo.Tensor]) -> list[wo.Tensor | None]:
        for tensor in (weight, peepholes, packed, *steps):
            tensor.grad = None
        forward().backward(upstream)
        ctx.wait()
        return [weight.grad, peepholes.grad]

    contestants = [
        lambda: train(lambda: ops.lstm(packed, weight, starts.tolist(), peepholes=peepholes)[0]),
        lambda: train(lambda: composed(steps, weight, peepholes, zero)),
    ]
    for ours, theirs in zip(contestants[0](), contestants[1](), strict=True):
        np.testing.assert_allclose(
            np.asarray(ours), np.asarray(theirs), 1e-3, 1e-3, equal_nan=False
        )
    fused, separate = best_seconds(contestants, rounds)
    print(f"{ctx.adapter}\nH {HIDDEN}, {SEQUENCES} sequences of up to {LONGEST}, {starts[-1]} rows")
    print(f"fused {fused * 1e3:.1f} ms, composed {separate * 1e3:.1f} ms")
    print(f"{separate / fused:.1f} times faster (target {TARGET})")
    raise typer.Exit(int(separate / fused < TARGET))


if __name__ == "__main__":
    typer.run(main)
