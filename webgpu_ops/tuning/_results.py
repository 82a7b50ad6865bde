"""What a search returns."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from ..runtime.dispatch.kernel import Kernel

_SHOWN = 20


@dataclass(frozen=True)
class Trial:
    """One candidate. It is "skipped" if beyond the device's limits, "failed" on other errors."""

    values: dict[str, Any]
    status: Literal["ok", "wrong", "skipped", "failed"]
    seconds: float | None = None
    reason: str = ""

    def __str__(self) -> str:
        outcome = self.status if self.seconds is None else f"{self.seconds * 1e3:.3f} ms"
        reason = self.reason.partition("\n")[0]
        return f"{outcome:>12}  {spell(self.values)}{reason and f': {reason}'}"


@dataclass(frozen=True)
class Tuning:
    """The winner, and how the others did. For a template, run `kernel(**arguments)`."""

    values: dict[str, Any]
    seconds: float
    trials: list[Trial] = field(repr=False)
    cached: bool
    complete: bool  # false if the budget ended the search
    kernel: Kernel | None = field(default=None, repr=False)
    arguments: dict[str, Any] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        lines = [str(trial) for trial in self.trials[:_SHOWN]]
        if rest := Counter(trial.status for trial in self.trials[_SHOWN:]):
            lines.append("and " + ", ".join(f"{n} more {status}" for status, n in rest.items()))
        notes = ", from the cache" * self.cached + ", within the budget" * (not self.complete)
        return "\n".join([*lines, f"Best{notes}: {spell(self.values)}"])


def spell(values: dict[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items()) or "the defaults"
