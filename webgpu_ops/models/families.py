"""How the families that share one decoder differ, and transformers' defaults for their configs."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .settings import Settings


class Family(NamedTuple):
    # Each setting that it reads, with the value that an absent one has.
    defaults: Mapping[str, Any]
    # Whether a layer has a sliding window, where the config lists no layer types.
    slides: Callable[[Settings, int], bool] = lambda settings, layer: False
    # The embedding is scaled by the width's root, and norms store their weight less 1.
    gemma: bool = False
    # Projections with a bias, whatever the config says.
    biases: str = ""
    head_norms: bool = False  # of queries and keys
    branch_norms: bool = False  # of what attention and the feed-forward add


_COMMON: dict[str, Any] = {
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": None,
    "head_dim": None,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e4,
    "rope_parameters": None,
    "layer_types": None,
    "tie_word_embeddings": False,
    "pad_token_id": None,
}
_LLAMA = _COMMON | {"hidden_act": "silu"}
_MISTRAL = _LLAMA | {
    "intermediate_size": 14336,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "sliding_window": 4096,
}
_QWEN = _LLAMA | {
    "vocab_size": 151936,
    "intermediate_size": 22016,
    "num_key_value_heads": 32,
    "max_position_embeddings": 32768,
    "sliding_window": 4096,
    "use_sliding_window": False,
    "max_window_layers": 28,
}
_EVERY_GEMMA = _COMMON | {
    "vocab_size": 256000,
    "head_dim": 256,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
    "pad_token_id": 0,
    "attention_bias": False,
}
_GEMMA = _EVERY_GEMMA | {
    "hidden_size": 3072,
    "intermediate_size": 24576,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "hidden_act": "gelu_pytorch_tanh",
}
_LATER_GEMMA = _EVERY_GEMMA | {
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "hidden_activation": "gelu_pytorch_tanh",
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
}
_GEMMA2 = _LATER_GEMMA | {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0}
_GEMMA3 = _LATER_GEMMA | {
    "vocab_size": 262208,
    "max_position_embeddings": 131072,
    "rope_theta": 1e6,
    "rope_local_base_freq": 1e4,
    "sliding_window_pattern": 6,
    "final_logit_softcapping": None,
}


def _mistral_slides(settings: Settings, layer: int) -> bool:
    return settings.has("sliding_window")


def _qwen_slides(settings: Settings, layer: int) -> bool:
    used = settings.flag("use_sliding_window") and settings.has("sliding_window")
    return used and layer >= settings.integer("max_window_layers")


def _gemma3_slides(settings: Settings, layer: int) -> bool:
    return bool((layer + 1) % settings.size("sliding_window_pattern"))


FAMILIES = {
    "llama": Family(_LLAMA | {"attention_bias": False}),
    "mistral": Family(_MISTRAL, _mistral_slides),
    "ministral": Family(_MISTRAL, _mistral_slides),
    "qwen2": Family(_QWEN, _qwen_slides, biases="qkv"),
    "qwen3": Family(
        _QWEN | {"head_dim": 128, "attention_bias": False}, _qwen_slides, head_norms=True
    ),
    "gemma": Family(_GEMMA, gemma=True),
    "gemma2": Family(_GEMMA2, lambda _, layer: layer % 2 == 0, gemma=True, branch_norms=True),
    "gemma3_text": Family(_GEMMA3, _gemma3_slides, gemma=True, head_norms=True, branch_norms=True),
}

# The only value of each setting that a decoder takes, unless its family reads that setting.
FIXED = {
    "attention_bias": False,
    "mlp_bias": False,
    "rope_interleaved": False,
    "partial_rotary_factor": 1.0,
    "sliding_window": None,
    "use_bidirectional_attention": False,
    "attn_logit_softcapping": None,
    "final_logit_softcapping": None,
}
