"""Differentiable ops on tensors. Where a docstring is silent, an op behaves as in PyTorch."""

# ruff: noqa: F403, F405
import pkgutil
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import elementwise as elementwise
from . import movement as movement
from .cross_entropy import cross_entropy as cross_entropy
from .elementwise import cast as cast
from .elementwise import geglu as geglu
from .elementwise import gelu as gelu
from .elementwise import swiglu as swiglu
from .elementwise import where as where
from .gather import embedding as embedding
from .gather import take_along_axis as take_along_axis
from .matmul import linear as linear
from .matmul import matmul as matmul

if TYPE_CHECKING:
    # These give exact signatures. An op that is not among them is checked loosely.
    from ..runtime.tensor import Tensor
    from .attention import *
    from .lstm import *
    from .movement import *
    from .norms import *
    from .reductions import *
    from .rope import *
    from .softmax import *

    def __getattr__(name: str) -> Callable[..., Tensor]: ...


def _public() -> dict[str, Any]:
    """What the modules here list in their `__all__`."""
    modules = [import_module(each.name) for each in pkgutil.iter_modules(__path__, f"{__name__}.")]
    listed = {name: vars(each)[name] for each in modules for name in vars(each).get("__all__", ())}
    others = (
        cross_entropy,
        cast,
        geglu,
        gelu,
        swiglu,
        where,
        embedding,
        take_along_axis,
        linear,
        matmul,
    )
    return listed | {each.__name__: each for each in others}


globals().update(_OPS := _public())
__all__ = [*_OPS]
