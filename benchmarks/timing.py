"""Time contestants fairly: warmed up, interleaved, and by their best run."""

import math
import time
from collections.abc import Callable, Sequence


def best_seconds(contestants: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """Each contestant must wait for its device before it returns."""
    best = [math.inf] * len(contestants)
    for _ in range(rounds):
        for index, run in enumerate(contestants):
            start = time.perf_counter()
            run()
            best[index] = min(best[index], time.perf_counter() - start)
    return best
