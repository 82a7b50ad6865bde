"""What the Chromium backend costs, and how near it comes to the native one on a real model."""

import time
from typing import Annotated

import numpy as np
import typer
from timing import best_seconds

import webgpu_ops as wo

MEGABYTES = 100
TOKENS = 16


def main(
    model: Annotated[str, typer.Option(help="Also compare this model's logits.")] = "",
) -> None:
    start = time.perf_counter()
    with wo.Context(backend="chromium") as ctx:
        print(f"{ctx.adapter}\nstart-up: {time.perf_counter() - start:.1f} s")
        time_transfers(ctx)
        if model:
            compare_logits(ctx, model)


def time_transfers(ctx: wo.Context) -> None:
    data = np.random.default_rng(0).random(MEGABYTES * 250_000, "float32")
    large, small = ctx.empty(data.shape), ctx.zeros(1)

    def upload() -> None:
        large.write(data)
        ctx.wait()

    up, down = best_seconds([upload, large.numpy], rounds=3)
    if not np.array_equal(large.numpy(), data):
        raise SystemExit("the data came back changed")
    print(f"{MEGABYTES} MB: {up:.2f} s up, {down:.2f} s down")
    (trip,) = best_seconds([lambda: (small + 1).item()], rounds=50)
    print(f"one small op and its read: {1000 * trip:.1f} ms")


def compare_logits(ctx: wo.Context, name: str) -> None:
    tokens = np.random.default_rng(0).integers(0, 1000, (1, TOKENS))
    with wo.no_grad(), wo.Context() as native:
        ours, theirs = (wo.models.load(each, name)(tokens).numpy() for each in (ctx, native))
    agreed = (ours.argmax(-1) == theirs.argmax(-1)).sum()
    print(
        f"{name}, against {native.adapter.name}: largest difference "
        f"{np.abs(ours - theirs).max():.1e} in logits of up to {np.abs(theirs).max():.0f}; "
        f"the same best token in {agreed} of {TOKENS} places"
    )


if __name__ == "__main__":
    typer.run(main)
