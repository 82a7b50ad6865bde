"""Gemma with random weights, in gemma.cpp's sizes."""

from typing import NamedTuple

from .. import checks as check
from ..context import Context
from .architecture import Architecture
from .checkpoint import OWN_SETTINGS
from .decoder import Decoder
from .language_model import LanguageModel
from .settings import checked_layers


class _Preset(NamedTuple):
    vocab_size: int
    max_position_embeddings: int
    num_hidden_layers: int
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    head_dim: int
    embedding_scale: float  # the width's root, rounded to bfloat16
    logit_cap: float | None
    deviation: float  # of the first weights


_PRESETS = {
    "tiny": _Preset(64, 32, 3, 128, 256, 4, 16, 11.3125, 30.0, 1.0),
    "2b": _Preset(256000, 4096, 18, 2048, 16384, 8, 256, 45.25, None, 0.02),
}


class Gemma(LanguageModel):
    """An untrained Gemma: `preset` is "tiny" or "2b". `layers` replaces the preset's number."""

    def __init__(
        self, ctx: Context, preset: str, *, seed: int | None = 0, layers: int | None = None
    ) -> None:
        check.context("Gemma", ctx)
        check.choice("Gemma", "preset", preset, tuple(_PRESETS))
        sizes, random = _PRESETS[preset], check.generator("Gemma", seed)
        if layers is not None:
            sizes = sizes._replace(num_hidden_layers=checked_layers("Gemma", "layers", layers))
        decoder, parameters = _decoder(sizes), {}
        for name, shape in decoder.shapes().items():
            values = random.standard_normal(shape, dtype="float32")
            values *= sizes.deviation
            parameters[decoder.prefix + name] = ctx.tensor(values, requires_grad=True)
        super().__init__(ctx, decoder, parameters)


def _decoder(preset: _Preset) -> Architecture:
    config = preset._asdict()
    del config["deviation"]
    config[OWN_SETTINGS] = {key: config.pop(key) for key in ("embedding_scale", "logit_cap")}
    config |= {"model_type": "gemma", "architectures": ["GemmaForCausalLM"]}
    config["pad_token_id"] = None
    return Decoder(config | {"num_key_value_heads": 1, "hidden_act": "gelu_pytorch_tanh"})
