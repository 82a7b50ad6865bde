"""The variants of attention, and which calls each is for."""

from ..variants import Family, Variant
from . import blocks, flash
from .problem import Attention, Forward


def _suits_flash(problem: Attention) -> bool:
    """FXC takes seven seconds over its gradients' kernels, and two over those of "blocks"."""
    slow = problem.needs_backward and problem.q._context._traits.compiles_slowly
    return problem.q.shape[2] >= 16 and not slow


ATTENTION: Family[Attention, Forward] = Family(
    "attention",
    [
        Variant("flash", "gpu", flash.plan, _suits_flash, flash.spills),
        Variant("blocks", "any", lambda *_: blocks.forward),
    ],
)
