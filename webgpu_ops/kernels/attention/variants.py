"""The variants of attention, and which calls each is for."""

from ..variants import Family, Variant
from . import blocks, flash
from .problem import Attention, Forward

ATTENTION: Family[Attention, Forward] = Family(
    "attention",
    [
        Variant("flash", "gpu", flash.plan, lambda problem: problem.q.shape[2] >= 16, flash.spills),
        Variant("blocks", "any", lambda *_: blocks.forward),
    ],
)
