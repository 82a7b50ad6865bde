"""Differentiable ops on tensors. Where a docstring is silent, an op behaves as in PyTorch."""

from .attention import attention
from .binary import add, div, geglu, maximum, minimum, mul, pow, sub, swiglu, where
from .cross_entropy import cross_entropy
from .gather import embedding, take_along_axis
from .lstm import lstm
from .matmul import linear, matmul
from .movement import concat, flatten, reshape, tile, transpose
from .norms import layer_norm, rms_norm
from .reductions import argmax, max, mean, sum
from .rope import rope
from .softmax import log_softmax, softmax
from .unary import abs, cast, exp, gelu, log, neg, relu, sigmoid, silu, sqrt, tanh

__all__ = [
    "abs",
    "add",
    "argmax",
    "attention",
    "cast",
    "concat",
    "cross_entropy",
    "div",
    "embedding",
    "exp",
    "flatten",
    "geglu",
    "gelu",
    "layer_norm",
    "linear",
    "log",
    "log_softmax",
    "lstm",
    "matmul",
    "max",
    "maximum",
    "mean",
    "minimum",
    "mul",
    "neg",
    "pow",
    "relu",
    "reshape",
    "rms_norm",
    "rope",
    "sigmoid",
    "silu",
    "softmax",
    "sqrt",
    "sub",
    "sum",
    "swiglu",
    "take_along_axis",
    "tanh",
    "tile",
    "transpose",
    "where",
]
