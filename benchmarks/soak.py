"""Run for long, and check that host and device memory stay flat. Needs Linux or macOS.

Exits with 1 if a value is wrong, or if memory grows over the second half of a run.
"""

import gc
import resource
import sys
from collections.abc import Callable, Iterator
from typing import Annotated

import numpy as np
import typer

import webgpu_ops as wo

MOST_GROWTH_MIB = 8
CHECKPOINTS = 10
SCALE = """
@group(0) @binding(0) var<storage, read_write> x: array<f32>;
@group(0) @binding(1) var<uniform> a: f32;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&x) { x[id.x] *= a; }
}"""
DISPATCHES_IN_A_ROUND = 5


def mixed_rounds(ctx: wo.Context) -> Iterator[None]:
    """Each round has a size of its own, a recording, a replay and three kinds of read."""
    random, scale = np.random.default_rng(0), ctx.kernel(SCALE)
    while True:
        size, a = int(2 ** random.uniform(0, 16)), int(random.integers(1, 9))
        x = ctx.tensor(np.ones(size))
        scale(x, a=a, threads=size)
        x.read().cancel()
        with ctx.record() as recording:
            y = x + x
        early = y.read()
        scale(x, a=2, threads=size)
        recording.replay()
        if not ((y - a).numpy() == 3 * a).all() or not (early.result() == 2 * a).all():
            raise SystemExit(f"wrong values at size {size}")
        yield


def training_steps(ctx: wo.Context) -> Iterator[None]:
    """Each step has a batch size and a length of its own."""
    random, model = np.random.default_rng(0), wo.models.Gemma(ctx, "tiny", layers=1)
    optimizer = wo.optim.AdamW(model.parameters())
    while True:
        tokens = random.integers(0, 64, (random.integers(1, 9), random.integers(2, 33)))
        loss = model.loss(tokens, tokens)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if not np.isfinite(loss.item()):
            raise SystemExit(f"the loss is {loss.item()} at shape {tokens.shape}")
        yield


def stays_flat(title: str, work: Callable[[wo.Context], Iterator[None]], turns: int) -> bool:
    print(f"\n| {title} | Process's peak, MiB | Device's buffers, MiB | Python's objects |")
    print("|---|---|---|---|")
    rows = []
    with wo.Context() as ctx:
        running = work(ctx)
        for checkpoint in range(1, CHECKPOINTS + 1):
            for _ in range(turns // CHECKPOINTS):
                next(running)
            gc.collect()
            unit = 1 << 20 if sys.platform == "darwin" else 1 << 10
            host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
            device = (ctx.memory.used + ctx.memory._idle_bytes) / (1 << 20)
            rows.append((host, device))
            share = f"{checkpoint / CHECKPOINTS:.0%}"
            print(
                f"| {share} | {host:.1f} | {device:.1f} | {len(gc.get_objects()):,} |", flush=True
            )
    growth = np.subtract(rows[-1], rows[CHECKPOINTS // 2 - 1])
    return bool((growth <= MOST_GROWTH_MIB).all())


def main(
    dispatches: Annotated[int, typer.Option(min=100)] = 100_000,
    steps: Annotated[int, typer.Option(min=10)] = 1000,
) -> None:
    flat = [
        stays_flat(f"{dispatches:,} dispatches", mixed_rounds, dispatches // DISPATCHES_IN_A_ROUND),
        stays_flat(f"{steps:,} training steps", training_steps, steps),
    ]
    raise typer.Exit(0 if all(flat) else 1)


if __name__ == "__main__":
    typer.run(main)
