"""Weights of every type, with the values that the gguf package finds in them."""

import numpy as np
import pytest

from webgpu_ops.kernels.formats import QUANTIZED
from webgpu_ops.quantized import Blocks, stored_weight

gguf = pytest.importorskip("gguf")

FORMATS = [each.name for each in QUANTIZED.values()]
TYPES = ("float32", "float16", *FORMATS)
# Where each block's float16 scales start, in bytes.
SCALES = {"q4_k": (0, 2), "q6_k": (208,)}


def random_blocks(name, shape, seed=0, scale=1e-3):
    """Any bytes, but for scales of either sign, of which some are subnormal."""
    random = np.random.default_rng(seed)
    length, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name.upper()]]
    data = random.integers(0, 256, (shape[0] * shape[1] // length, size), np.uint8)
    for start in SCALES.get(name, (0,)):
        scales = random.normal(0, scale / 16 if name in SCALES else scale, (len(data), 1))
        data[:, start : start + 2] = scales.astype("float16").view(np.uint8)
    return Blocks(name, shape, data.reshape(shape[0], -1))


def random_weight(ctx, name, shape, seed=0):
    """A weight, and its values in float64."""
    if name in FORMATS:
        source = random_blocks(name, shape, seed)
        return stored_weight(ctx, source, None, "weight"), source.numpy().astype("float64")
    values = np.random.default_rng(seed).normal(0, 0.05, shape).astype(name)
    return ctx.tensor(values), values.astype("float64")
