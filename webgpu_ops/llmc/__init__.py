"""llm.c's functions, with its names and argument order, on the tuned kernels.

Each buffer is a Tensor or a NumPy array, flat or shaped. Outputs come first and are updated in
place: forward functions overwrite them, and backward functions add to them. B is the batch, T
time, C channels, NH heads, OC output channels, V the vocabulary and Vp its padded size.
"""

from .attention import attention_backward, attention_forward
from .layers import (
    encoder_backward,
    encoder_forward,
    gelu_backward,
    gelu_forward,
    layernorm_backward,
    layernorm_forward,
    matmul_backward,
    matmul_forward,
    residual_backward,
    residual_forward,
)
from .loss import crossentropy_forward, crossentropy_softmax_backward, softmax_forward

__all__ = [
    "attention_backward",
    "attention_forward",
    "crossentropy_forward",
    "crossentropy_softmax_backward",
    "encoder_backward",
    "encoder_forward",
    "gelu_backward",
    "gelu_forward",
    "layernorm_backward",
    "layernorm_forward",
    "matmul_backward",
    "matmul_forward",
    "residual_backward",
    "residual_forward",
    "softmax_forward",
]
