"""Differentiable ops on tensors. Where a docstring is silent, an op behaves as in PyTorch."""

# ruff: noqa: F403, F405
import pkgutil
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..runtime.tensor import Tensor

    # These give exact signatures. An op that is not among them is checked loosely.
    from . import elementwise as elementwise
    from . import indexing as indexing
    from . import namespace as namespace
    from . import products as products
    from .attention import *
    from .batch_norm import *
    from .convolution import *
    from .counting import *
    from .creation import *
    from .cross_entropy import *
    from .data_types import *
    from .dropout import *
    from .elementwise import *
    from .elementwise_table import *
    from .gather import *
    from .indexing import *
    from .lstm import *
    from .manipulation import *
    from .matmul import *
    from .movement import *
    from .norms import *
    from .padding import *
    from .products import *
    from .reductions import *
    from .rope import *
    from .scans import *
    from .softmax import *
    from .sorting import *
    from .statistics import *

    def __getattr__(name: str) -> Callable[..., Tensor]: ...


def _public() -> dict[str, Any]:
    """What the modules here list in their `__all__`."""
    modules = [import_module(each.name) for each in pkgutil.iter_modules(__path__, f"{__name__}.")]
    return {name: vars(each)[name] for each in modules for name in vars(each).get("__all__", ())}


globals().update(_OPS := _public())
__all__ = [*_OPS]
