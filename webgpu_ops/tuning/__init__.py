"""Search for the fastest correct kernel."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import checks as check
from .. import ops
from ..context import Context
from ..errors import ArgumentError
from ..runtime.dispatch.kernel import Kernel
from ..runtime.dispatch.shader import Shader
from ..wgsl.template.render import Template
from ._ops import tune_function
from ._results import Trial, Tuning
from ._search import Search
from ._templates import tune_template

__all__ = ["Trial", "Tuning", "tune"]


def tune(
    ctx: Context,
    source: str | Path | Shader | Callable[..., Any],
    space: Mapping[str, Any] | Iterable[Mapping[str, Any]] | None,
    arguments: Mapping[str, Any] | Sequence[Any] | Callable[..., Mapping[str, Any]],
    *,
    reference: Any,
    tolerance: float | None = None,
    budget: float = 60.0,
    retune: bool = False,
    progress: bool | None = None,
) -> Tuning:
    """Find the fastest candidate in `space` that gives `reference`, and remember it.

    For a template or a `Shader`, `space` maps names that `ctx.kernel` takes to their choices, or
    lists the candidates. `arguments` is a dict for the kernel's call, grid included; it, or any of
    its values, may be a function of the candidate. `reference` is the expected output, a dict of
    them by binding, or a NumPy function of the arguments that returns either.

    For a built-in op, or a function that calls some, `arguments` is its tuple or dict of arguments,
    and `space` is None for all variants. The ops use the winners from then on.

    No candidate starts after `budget` seconds. A stored winner is checked and returned without a
    search, unless `retune`. `progress` defaults to on in a terminal. Tensors end as they began.
    """
    check.context("tune", ctx)
    if tolerance is not None:
        tolerance = check.number("tune", "tolerance", tolerance, 0)
    budget = check.limit("tune", "budget", budget)
    if isinstance(source, Kernel):
        raise ArgumentError("tune: source must be the template, not a Kernel made from it")
    if isinstance(source, str) and source in ops.__all__:
        source = getattr(ops, source)
    ctx.wait()  # A fault in earlier work must not be blamed on a candidate.
    in_terminal = bool(sys.stderr and sys.stderr.isatty())
    shown = in_terminal if progress is None else check.flag("tune", "progress", progress)
    retune = check.flag("tune", "retune", retune)
    with Search(budget, tolerance, retune=retune, progress=shown) as search:
        if callable(source):
            return tune_function(search, ctx, source, space, arguments, reference)
        loaded = source._plain if isinstance(source, Shader) else Template.load(source)
        return tune_template(search, ctx, loaded, space, arguments, reference)
