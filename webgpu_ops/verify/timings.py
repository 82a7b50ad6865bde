"""Check and time the benchmark's cases: by default, with each variant, and in PyTorch."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

from ..bench.cases import Case
from ..bench.measure import Worked, best_seconds
from ..bench.torch_peer import TorchPeer
from ..context import Context
from ..kernels.variants import FAMILIES
from ..tuning._timing import Stopwatch
from .compare import require
from .session import Check, Unsuited
from .steering import Choice, Survey, steering

# A variant that takes this many times the default's time is timed only once.
_HOPELESS = 3


class Timings:
    """`rows` gains one for each case and variant that gives the right values."""

    def __init__(self, cases: list[Case], rows: list[dict[str, Any]]) -> None:
        self._cases, self._rows = cases, rows
        self._surveys: dict[str, Survey] = {}
        self._default_seconds: dict[str, float] = {}
        self._last: Worked | None = None
        self._peer: TorchPeer | None = None

    def defaults(self) -> Iterator[Check]:
        yield Check("timings in PyTorch", "finding its GPU", self._find_peer)
        for case in self._cases:
            yield Check("timings", case.name, partial(self._time, case, None))
            if case.name in self._default_seconds and self._peer:
                yield Check("timings in PyTorch", case.name, partial(self._time_peer, case))

    def variants(self, *devices: str) -> Iterator[Check]:
        """Of those made for these kinds of device."""
        choices = [
            Choice(family.name, variant.name)
            for family in FAMILIES.values()
            for variant in family.variants
            if variant.devices in devices
        ]
        for case in self._cases:
            able, defaults = self._surveys.get(case.name, Survey(set(), set()))
            # One of several defaults is still worth a try at the others' work.
            alone = {c for c in defaults if sum(c.family == d.family for d in defaults) == 1}
            for choice in (each for each in choices if each in able - alone):
                name = f"{case.name} with {choice}"
                yield Check("timings of variants", name, partial(self._time, case, choice))

    def _find_peer(self, _: Context) -> None:
        with _in_torch():
            self._peer = TorchPeer.find()
        if self._peer is None:
            raise Unsuited("no PyTorch with CUDA or MPS is installed")

    def _worked(self, case: Case) -> Worked:
        if self._last is None or self._last.case is not case:
            self._last = None  # Each can take a gigabyte.
            self._last = Worked(case)
        return self._last

    def _time(self, case: Case, choice: Choice | None, context: Context) -> None:
        # A pooled buffer still holds the last result, which would hide a variant that skips some.
        with context._queue.lock:
            context._memory._take_returns()
            context._memory._shrink_pool(0)
        with steering(context, choice) as survey:
            self._surveys.setdefault(case.name, survey)
            error, correct, run = self._worked(case).checked(context)
            require(correct, f"the largest error is {error:.2g} of the largest value")
            seconds = Stopwatch(context, run).sample()
            if seconds < _HOPELESS * self._default_seconds.get(case.name, seconds):
                seconds = min(seconds, best_seconds(context, run))
        if choice is None:
            self._default_seconds[case.name] = seconds
        self._add(case, "webgpu-ops", choice, seconds)

    def _time_peer(self, case: Case, _: Context) -> None:
        assert self._peer
        with _in_torch():
            run = self._peer.runner(case, self._worked(case).values)
            seconds = best_seconds(cast(Context, self._peer), run)  # It needs only `wait`.
            self._add(case, self._peer.name, None, seconds)

    def _add(self, case: Case, library: str, choice: Choice | None, seconds: float) -> None:
        row = {"name": case.name, "library": library, "variant": choice and str(choice)}
        rate = case.work / seconds / 1e9
        self._rows.append(row | {"seconds": seconds, "rate": rate, "unit": case.unit})


@contextmanager
def _in_torch() -> Iterator[None]:
    """PyTorch's failures say nothing about the adapter."""
    try:
        yield
    except Exception as error:
        raise Unsuited(f"PyTorch raised {type(error).__name__}: {error}") from None
