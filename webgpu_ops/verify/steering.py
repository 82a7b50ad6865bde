"""Learn which variants some work could use, and make it use one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..context import Context
from ..kernels.variants import Family, choices_of
from ..runtime.tuning_cache import size_class


class Choice(NamedTuple):
    family: str
    variant: str

    def __str__(self) -> str:
        return f"{self.family}/{self.variant}"


class Survey(NamedTuple):
    able: set[Choice]
    defaults: set[Choice]


@contextmanager
def steering(context: Context, forced: Choice | None = None) -> Iterator[Survey]:
    """The block uses `forced` wherever that has a plan. What the user has tuned plays no part."""
    choices, survey = choices_of(context), Survey(set(), set())

    def watch(family: Family[Any, Any], problem: Any) -> None:
        able = (v.name for v in family.variants if v.plan(context, problem) is not None)
        survey.able.update(Choice(family.name, name) for name in able)
        survey.defaults.add(Choice(family.name, family.default(context, problem)[0]))
        if forced and forced.family == family.name:
            choices.winners[family.name] = {size_class(problem): forced.variant}

    choices.winners, choices.watcher = {}, watch
    context._forget_plans()
    try:
        yield survey
    finally:
        choices.winners, choices.watcher = {}, None
        context._forget_plans()
