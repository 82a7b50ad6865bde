"""RoPE's frequencies, from each of the ways in which a config gives them."""

import math
from typing import TypeAlias

import numpy as np

from .. import checks as check
from ..errors import ArgumentError
from .checkpoint import OWN_SETTINGS
from .settings import Settings

# Radians for each position, for each pair of features.
Frequencies: TypeAlias = tuple[float, ...]
LAYER_TYPES = ("full_attention", "sliding_attention")


def read_frequencies(settings: Settings, head_size: int, *, sliding: bool) -> Frequencies:
    rope, half = _parameters(settings, sliding), head_size // 2
    rope.require(partial_rotary_factor=1.0)
    name = "rope_type" if rope.has("rope_type") else "type"
    kind = rope.one_of(name, "default", "linear", "llama3")
    frequencies = rope.positive("rope_theta") ** (-np.arange(half) / half)
    if kind == "linear":
        frequencies /= rope.positive("factor")
    elif kind == "llama3":
        # Fast pairs stay, slow ones are slowed by the factor, and those between are blended.
        slow, fast = rope.positive("low_freq_factor"), rope.positive("high_freq_factor")
        if fast <= slow:
            raise ArgumentError("config.json: high_freq_factor must be above low_freq_factor")
        key = "original_max_position_embeddings"
        trained = settings.size(key, rope.size(key, settings.size("max_position_embeddings")))
        kept = np.clip((trained * frequencies / (2 * math.pi) - slow) / (fast - slow), 0, 1)
        frequencies *= kept + (1 - kept) / rope.positive("factor")
    # A GGUF file gives its scaling this way.
    if (own := settings.section(OWN_SETTINGS)).has("rope_divisors"):
        for pair, divisor in enumerate(own.listed("rope_divisors", half)):
            frequencies[pair] /= check.number(
                "config.json", "rope_divisors", divisor, 0, strict=True
            )
    return tuple(frequencies.tolist())


def _parameters(settings: Settings, sliding: bool) -> Settings:
    """Before transformers 5, the base stood alone and the rest was `rope_scaling`."""
    parameters, scaling = settings.section("rope_parameters"), settings.section("rope_scaling")
    by_layer_type = settings.reads("rope_local_base_freq")
    base = "rope_local_base_freq" if by_layer_type and sliding else "rope_theta"
    defaults = Settings({"rope_theta": settings.positive(base)})
    if not by_layer_type:
        (scaling or parameters).require(**dict.fromkeys(LAYER_TYPES))
        return defaults | (scaling or parameters)
    parameters.require(rope_theta=None, rope_type=None)
    own = defaults | parameters.section(LAYER_TYPES[sliding])
    if sliding:
        return own
    # transformers gives the full layers a rope_type first, and so overlooks the old name.
    if not scaling.has("rope_type"):
        scaling.require(type="default")
    return own | scaling
