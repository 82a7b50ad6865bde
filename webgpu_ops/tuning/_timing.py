"""Time work on a device by the wall clock."""

import time
from collections.abc import Callable

from ..context import Context

# Long enough to hide the one wait at a batch's end.
_BATCH_SECONDS = 0.02
_MOST_CALLS = 200


class Stopwatch:
    """Gives seconds for each call, from batches that grow until they are long enough to time."""

    def __init__(self, context: Context, run: Callable[[], object]) -> None:
        self._context = context
        self._run = run
        self._calls = 1

    def sample(self) -> float:
        self._context.wait()
        start = time.perf_counter()
        for _ in range(self._calls):
            self._run()
        self._context.wait()
        seconds = (time.perf_counter() - start) / self._calls
        self._calls = max(1, min(int(_BATCH_SECONDS / seconds), _MOST_CALLS))
        return seconds


def best_of(sample: Callable[[], float], seconds: float, least: int, most: int = 20) -> float:
    """The least of as many samples as fit in `seconds`."""
    end = time.monotonic() + seconds
    samples = [sample() for _ in range(least)]
    while len(samples) < most and time.monotonic() < end:
        samples.append(sample())
    return min(samples)
