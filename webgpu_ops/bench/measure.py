"""Check a case's values, then time it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..context import Context
from ..tuning._timing import Stopwatch, best_of
from .cases import Case

_TOLERANCES = {"float32": 1e-4, "float16": 2e-3}
_SECONDS, _LEAST_ROUNDS = 0.3, 3


class Measurement(NamedTuple):
    error: float  # the largest, relative to the largest value; NaN if any is
    correct: bool
    seconds: float
    rate: float  # in the case's unit


def _listed(result: Any) -> list[Any]:
    return result if isinstance(result, list) else [result]


def best_seconds(context: Context, run: Callable[[], object]) -> float:
    return best_of(Stopwatch(context, run).sample, _SECONDS, _LEAST_ROUNDS)


class Worked:
    """A case's inputs and right results, to check any number of ways to run it."""

    def __init__(self, case: Case) -> None:
        self.case, self.values = case, case.values()
        self.expected = _listed(case.expected(*(each.astype("float64") for each in self.values)))

    def checked(self, context: Context) -> tuple[float, bool, Callable[[], object]]:
        """The error of a first call, whether that is small enough, and a way to call again."""
        case, inputs = self.case, [context.tensor(each) for each in self.values]
        arguments = case.prepare(*inputs) if case.prepare else inputs
        errors = [
            np.abs(np.asarray(result) - value).max() / np.abs(value).max()
            for result, value in zip(_listed(case.run(*arguments)), self.expected, strict=True)
        ]
        error = float(np.max(errors))
        return error, error <= _TOLERANCES[case.dtype], lambda: case.run(*arguments)


def checked(context: Context, case: Case) -> tuple[float, bool, Callable[[], object]]:
    return Worked(case).checked(context)


def measure(context: Context, case: Case) -> Measurement:
    error, correct, run = checked(context, case)
    seconds = best_seconds(context, run)
    return Measurement(error, correct, seconds, case.work / seconds / 1e9)
