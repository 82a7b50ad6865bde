"""Choose among the variants of a kernel family, by device and by problem."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Generic, Literal, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

from ..runtime.context import DeviceContext
from ..runtime.tuning_cache import TuningCache, digest, size_class
from ..wgsl.template.render import SHADERS

Problem = TypeVar("Problem")
Config = TypeVar("Config")
# A family's name and a size class.
Site: TypeAlias = tuple[str, str]


@dataclass(frozen=True)
class Variant(Generic[Problem, Config]):
    name: str
    devices: Literal["cpu", "gpu", "any"]
    # How to run a problem, or None where this variant cannot give the right answer.
    plan: Callable[[DeviceContext, Problem], Config | None]
    suits: Callable[[Problem], bool] = lambda problem: True
    # Whether it needs more registers than a vendor's GPUs give. The unknown vendor, "", may be any.
    spills: Callable[[str, Problem], bool] = lambda vendor, problem: False

    def fits(self, context: DeviceContext, problem: Problem) -> bool:
        """If not, it is no default, and the tuner tries it only when it is named."""
        return context._traits.cpu or not self.spills(context._traits.vendor, problem)


# Their GPUs give an invocation 255 registers. Apple's and Intel's give it half as many.
MANY_REGISTERS = ("amd", "nvidia")


def if_tuned(problem: object) -> bool:
    """The `suits` of a variant that only the tuner picks."""
    return False


@dataclass(frozen=True)
class Family(Generic[Problem, Config]):
    """A tuned winner if it has a plan; else the first variant that suits and has one.

    The last variant must take every problem.
    """

    name: str
    variants: Sequence[Variant[Problem, Config]]

    def __post_init__(self) -> None:
        FAMILIES[self.name] = self

    def choose(self, context: DeviceContext, problem: Problem) -> Config:
        choices = choices_of(context)
        if choices.watcher:
            choices.watcher(self, problem)
        if winners := choices.winners.get(self.name):
            name = winners.get(size_class(problem))
            for variant in self.variants:
                if variant.name == name and (plan := variant.plan(context, problem)) is not None:
                    return plan
        return self.default(context, problem)[1]

    def default(self, context: DeviceContext, problem: Problem) -> tuple[str, Config]:
        device = "cpu" if context._traits.cpu else "gpu"
        suited = (v for v in self.variants if v.devices in (device, "any") and v.suits(problem))
        plans = ((v.name, v.plan(context, problem)) for v in suited if v.fits(context, problem))
        return next((name, plan) for name, plan in plans if plan is not None)


FAMILIES: dict[str, Family[Any, Any]] = {}


class Choices:
    """The variants that one context prefers: by family, then by size class."""

    def __init__(self, context: DeviceContext) -> None:
        self.winners: dict[str, dict[str, str]] = {}
        # The tuner's way to learn which problems a function brings.
        self.watcher: Callable[[Family[Any, Any], Any], None] | None = None
        for winner in TuningCache(context, "ops"):
            if winner.shader == code_hash():
                self.winners.setdefault(winner.subject, {})[winner.size_class] = winner.choice


_CHOICES: WeakKeyDictionary[DeviceContext, Choices] = WeakKeyDictionary()


def choices_of(context: DeviceContext) -> Choices:
    """The cache is read once, at a context's first op."""
    return _CHOICES.get(context) or _CHOICES.setdefault(context, Choices(context))


def prefer(context: DeviceContext, site: Site, variant: str | None) -> None:
    """Use a variant for a site from now on, or the default if it is None."""
    winners = choices_of(context).winners.setdefault(site[0], {})
    if variant is None:
        winners.pop(site[1], None)
    else:
        winners[site[1]] = variant
    context._forget_plans()


@cache
def code_hash() -> str:
    """Of the built-in templates, and of the Python that gives each variant its values."""
    files = [*sorted(SHADERS.rglob("*.j2")), *sorted(Path(__file__).parent.rglob("*.py"))]
    return digest("".join(file.read_text(encoding="utf-8") for file in files))
