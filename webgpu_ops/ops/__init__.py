"""Differentiable ops on tensors. Where a docstring is silent, an op behaves as in PyTorch."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from ..runtime.tensor import Tensor
from . import elementwise as elementwise
from . import movement as movement
from .attention import attention
from .cross_entropy import cross_entropy
from .elementwise import OPS_OF_RULES, cast, geglu, gelu, swiglu, where
from .gather import embedding, take_along_axis
from .lstm import lstm
from .matmul import linear, matmul
from .movement import concat, flatten, reshape, tile, transpose
from .norms import layer_norm, rms_norm
from .reductions import argmax, max, mean, sum
from .rope import rope
from .softmax import log_softmax, softmax

__all__ = [
    "argmax",
    "attention",
    "cast",
    "concat",
    "cross_entropy",
    "embedding",
    "flatten",
    "geglu",
    "gelu",
    "layer_norm",
    "linear",
    "log_softmax",
    "lstm",
    "matmul",
    "max",
    "mean",
    "reshape",
    "rms_norm",
    "rope",
    "softmax",
    "sum",
    "swiglu",
    "take_along_axis",
    "tile",
    "transpose",
    "where",
]

# Each documented row of the elementwise table is an op too.
globals().update(OPS_OF_RULES)
__all__ += OPS_OF_RULES

if TYPE_CHECKING:

    def __getattr__(name: str) -> Callable[..., Tensor]: ...
