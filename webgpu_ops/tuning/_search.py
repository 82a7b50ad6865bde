"""The search itself: check each candidate, time the right ones, and race the best again."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ..errors import ArgumentError, DeviceError, Error, LimitError
from ._results import Trial, spell
from ._timing import best_of

Tried = TypeVar("Tried", bound="Candidate")

_TRIAL_SECONDS = 0.1
_FINALISTS, _FINAL_ROUNDS = 3, 3
# A candidate this many times slower than the best is not timed again.
_HOPELESS = 2.0


class Wrong(Exception):
    """A candidate gave wrong values."""


class BadRequest(Exception):
    """Carries an error that is the caller's, past the handler of candidates' errors."""


class Candidate:
    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values
        self.trial = Trial(values, "skipped")
        self.error: Error | None = None

    @property
    def seconds(self) -> float:
        return math.inf if self.trial.seconds is None else self.trial.seconds

    def check(self) -> None:
        """Compile and run. Raises `Wrong`, or an `Error`."""
        raise NotImplementedError

    def sample(self) -> float:
        raise NotImplementedError

    def reject(self, reason: str) -> None:
        self.trial = Trial(self.values, "wrong", reason=reason)


class Search:
    def __init__(
        self, budget: float, tolerance: float | None, *, retune: bool, progress: bool
    ) -> None:
        self.budget, self.tolerance, self.retune = budget, tolerance, retune
        self._deadline = time.monotonic() + budget
        self._progress = Progress(
            BarColumn(20),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
            auto_refresh=False,  # A thread that draws would disturb the timings.
            disable=not progress,
        )
        self._task = self._progress.add_task("", total=None)

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self._progress.disable:
            self._progress.stop()
        if isinstance(error, BadRequest):
            raise error.args[0] from None

    @property
    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def try_each(self, candidates: Iterable[Candidate], count: int) -> int:
        """How many were tried before the budget ended. The first always is."""
        best, tried = math.inf, 0
        for candidate in candidates:
            text = spell(candidate.values) + f" (best {best * 1e3:.3f} ms)" * (best < math.inf)
            self._progress.update(
                self._task, description=text, completed=tried, total=count, refresh=True
            )
            self._try(candidate, best)
            if not (self._progress.disable or self._progress.console.is_interactive):
                self._progress.console.out(candidate.trial, highlight=False)
            best, tried = min(best, candidate.seconds), tried + 1
            if not self.seconds_left:
                break
        return tried

    def winner(self, tried: Sequence[Tried], margin: float = 0.0) -> Tried:
        """The first candidate stays, if it is right, unless another is faster by `margin`."""
        right = sorted((c for c in tried if c.trial.status == "ok"), key=lambda c: c.seconds)
        if not right:
            raise self._no_winner(tried)
        near = [c for c in right if c.seconds <= _HOPELESS * right[0].seconds]
        finalists = [c for rank, c in enumerate(near) if rank < _FINALISTS or c is tried[0]]
        # Clocks drift over a search, so near rivals take turns.
        for _ in range(_FINAL_ROUNDS if len(finalists) > 1 else 0):
            for each in finalists:
                if self.seconds_left:
                    seconds = min(each.seconds, best_of(each.sample, _TRIAL_SECONDS / 2, 1))
                    each.trial = replace(each.trial, seconds=seconds)
        return min(finalists, key=lambda c: c.seconds * (1 - margin * (c is tried[0])))

    def _try(self, candidate: Candidate, best: float) -> None:
        try:
            candidate.check()
            seconds = candidate.sample()
            if self.seconds_left and seconds < max(_HOPELESS * best, _TRIAL_SECONDS):
                allowed = min(_TRIAL_SECONDS, self.seconds_left)
                seconds = min(seconds, best_of(candidate.sample, allowed, 1))
            candidate.trial = Trial(candidate.values, "ok", seconds)
        except Wrong as wrong:
            candidate.reject(str(wrong))
        except DeviceError:
            raise
        except Error as error:
            status: Any = "skipped" if isinstance(error, LimitError) else "failed"
            candidate.trial = Trial(candidate.values, status, reason=str(error))
            candidate.error = error.with_traceback(None)

    def _no_winner(self, tried: Sequence[Candidate]) -> Error:
        kinds = {type(each.error) if each.error else ArgumentError for each in tried}
        kind = kinds.pop() if len(kinds) == 1 else ArgumentError
        late = "" if self.seconds_left else f" within the budget of {self.budget:g} s"
        reasons = {each.trial.reason: each for each in reversed(tried)}
        lines = [
            f"\n  {spell(each.values)}: {each.trial.status}: {each.trial.reason}"
            for each in sorted(reasons.values(), key=tried.index)[:5]
        ]
        return kind(f"tune: none of the {len(tried)} candidates tried{late} works:{''.join(lines)}")


def ranked(candidates: Iterable[Candidate]) -> list[Trial]:
    return [each.trial for each in sorted(candidates, key=lambda each: each.seconds)]
