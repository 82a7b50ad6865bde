"""Time the ops that only move bytes, in turns with a plain copy. Exits with 1 on a wrong value."""

from functools import partial

import typer
from timing import best_seconds, finished

import webgpu_ops as wo
from webgpu_ops.bench import cases
from webgpu_ops.bench.measure import checked
from webgpu_ops.kernels.elementwise.evaluate import copy

LEAST_SHARE = 0.5


def main(rounds: int = 40) -> None:
    with wo.Context() as ctx:
        scale = cases.scale_for(ctx.adapter)
        streams = cases.streams(scale)
        _, right, runs = zip(*(checked(ctx, case) for case in streams), strict=True)
        plain = partial(copy, ctx.empty(scale.elements), ctx.full(scale.elements, 1))
        copying, *times = best_seconds([finished(ctx, run) for run in (plain, *runs)], rounds)
        rate = 8 * scale.elements / copying
        print(f"{ctx.adapter}\n\n| Case | ms | Share of a copy's {rate / 1e9:.1f} GB/s |")
        print("|---|---|---|")
        for case, seconds, ok in zip(streams, times, right, strict=True):
            share = case.work / seconds / rate
            note = ", WRONG" if not ok else ", missed" * (share < LEAST_SHARE)
            print(f"| {case.name} | {seconds * 1e3:.1f} | {share:.0%}{note} |")
    raise typer.Exit(int(not all(right)))


if __name__ == "__main__":
    typer.run(main)
