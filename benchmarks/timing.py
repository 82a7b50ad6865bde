"""Time contestants fairly: warmed up, interleaved, and by their best run."""

import math
import time
from collections.abc import Callable, Sequence

import webgpu_ops as wo


def finished(ctx: wo.Context, work: Callable[[], object]) -> Callable[[], None]:
    """`work`, and then a wait for the device."""

    def run() -> None:
        work()
        ctx.wait()

    return run


def best_seconds(contestants: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """Each contestant must wait for its device before it returns."""
    best = [math.inf] * len(contestants)
    for _ in range(rounds):
        for index, run in enumerate(contestants):
            start = time.perf_counter()
            run()
            best[index] = min(best[index], time.perf_counter() - start)
    return best
