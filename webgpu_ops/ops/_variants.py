"""Choose among the variants of a kernel family, by device and by problem."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from ..runtime.context import Context

Problem = TypeVar("Problem")
Plan = TypeVar("Plan")


@dataclass(frozen=True)
class Variant(Generic[Problem, Plan]):
    name: str
    devices: Literal["cpu", "gpu", "any"]
    # How to run a problem, or None where this variant cannot give the right answer.
    plan: Callable[[Context, Problem], Plan | None]
    suits: Callable[[Problem], bool] = lambda problem: True


@dataclass(frozen=True)
class Family(Generic[Problem, Plan]):
    """The first variant that suits and has a plan wins. The last must take every problem."""

    name: str
    variants: Sequence[Variant[Problem, Plan]]

    def choose(self, context: Context, problem: Problem) -> Plan:
        device = "cpu" if context._traits.cpu else "gpu"
        suited = (v for v in self.variants if v.devices in (device, "any") and v.suits(problem))
        plans = (variant.plan(context, problem) for variant in suited)
        return next(plan for plan in plans if plan is not None)
