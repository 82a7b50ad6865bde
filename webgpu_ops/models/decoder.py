"""The decoder of Gemma and Llama: RMS norm, RoPE, grouped queries and a gated feed-forward."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from .. import ops
from ..errors import ArgumentError
from ..kernels.views import Shape
from ..ops.dense import Dense, affine
from ..ops.norms import normalize
from ..runtime.tensor import Tensor
from .architecture import Architecture, Cache, Weights
from .checkpoint import OWN_SETTINGS
from .settings import Settings

_GATINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "silu": ops.swiglu,
    "gelu_pytorch_tanh": ops.geglu,
    "gelu": lambda gate, up: ops.gelu(gate, "none") * up,
}


class Decoder(Architecture):
    prefix = "model."
    embedding = "embed_tokens.weight"
    buffers = (".rotary_emb.inv_freq",)

    def __init__(self, config: Mapping[str, Any]) -> None:
        settings = Settings(config)
        settings.require(
            attention_bias=False,
            mlp_bias=False,
            rope_scaling=None,
            rope_interleaved=False,
            partial_rotary_factor=1.0,
            sliding_window=None,
            use_bidirectional_attention=False,
            attn_logit_softcapping=None,
            final_logit_softcapping=None,
        )
        rope, own = settings.section("rope_parameters"), settings.section(OWN_SETTINGS)
        rope.require(rope_type="default", type="default", partial_rotary_factor=1.0)
        gemma = config["model_type"] == "gemma"
        self.config = config
        self.vocabulary = settings.size("vocab_size")
        self.positions = settings.size("max_position_embeddings", 8192 if gemma else 2048)
        self.width = settings.size("hidden_size")
        self.tied = settings.flag("tie_word_embeddings", gemma)
        self._layers = settings.layers("num_hidden_layers")
        self._inner = settings.size("intermediate_size")
        self._heads = settings.size("num_attention_heads")
        self._key_heads = settings.size("num_key_value_heads", self._heads)
        self._head_size = settings.size("head_dim", 256 if gemma else self.width // self._heads)
        self._eps = settings.positive("rms_norm_eps", 1e-6)
        self._base = rope.positive("rope_theta", settings.positive("rope_theta", 10000.0))
        self._gating = _GATINGS[_activation(settings, gemma)]
        self._weight_shift = float(gemma)
        self._scale = own.positive("embedding_scale", math.sqrt(self.width) if gemma else 1.0)
        self._cap = own.positive("logit_cap", 1.0) if own.has("logit_cap") else None
        if self._heads % self._key_heads or self._head_size % 2:
            raise ArgumentError(
                "config.json: num_attention_heads must be a multiple of num_key_value_heads, "
                "and head_dim must be even"
            )

    def body_shapes(self) -> dict[str, Shape]:
        width, queries = self.width, self._heads * self._head_size
        block = {
            "input_layernorm": (width,),
            "self_attn.q_proj": (queries, width),
            "self_attn.k_proj": (self._key_heads * self._head_size, width),
            "self_attn.v_proj": (self._key_heads * self._head_size, width),
            "self_attn.o_proj": (width, queries),
            "post_attention_layernorm": (width,),
            "mlp.gate_proj": (self._inner, width),
            "mlp.up_proj": (self._inner, width),
            "mlp.down_proj": (width, self._inner),
        }
        return {
            f"layers.{layer}.{name}.weight": shape
            for layer in range(self._layers)
            for name, shape in block.items()
        } | {"norm.weight": (width,)}

    def hidden(self, weights: Weights, ids: Tensor, cache: Cache) -> Tensor:
        def norm(name: str, x: Tensor) -> Tensor:
            weight = weights[f"{name}.weight"]
            return normalize(
                "rms_norm", x, weight, None, self._eps, weight_shift=self._weight_shift
            )

        def dense(name: str, x: Tensor, residual: Tensor | None = None) -> Tensor:
            layer = Dense(weights[f"{name}_proj.weight"], transposed=True)
            return affine("linear", x, layer, residual)

        def heads(x: Tensor) -> Tensor:
            shape = (*ids.shape, x.shape[2] // self._head_size, self._head_size)
            return ops.transpose(ops.reshape(x, shape), (0, 2, 1, 3))

        x = ops.embedding(weights[self.embedding], ids)
        x = x if self._scale == 1 else x * self._scale
        for layer in range(self._layers):
            block = f"layers.{layer}"
            normal = norm(f"{block}.input_layernorm", x)
            q, k, v = (heads(dense(f"{block}.self_attn.{name}", normal)) for name in "qkv")
            q, k = (ops.rope(each, base=self._base, offset=cache.length) for each in (q, k))
            x = dense(f"{block}.self_attn.o", cache.attend(layer, q, k, v), residual=x)
            normal = norm(f"{block}.post_attention_layernorm", x)
            gate, up = dense(f"{block}.mlp.gate", normal), dense(f"{block}.mlp.up", normal)
            x = dense(f"{block}.mlp.down", self._gating(gate, up), residual=x)
        return norm("norm", x)

    def logits(self, weights: Weights, hidden: Tensor) -> Tensor:
        logits = super().logits(weights, hidden)
        return logits if self._cap is None else ops.tanh(logits / self._cap) * self._cap

    def loss(self, weights: Weights, hidden: Tensor, targets: Tensor, reduction: str) -> Tensor:
        if self._cap is None:
            return super().loss(weights, hidden, targets, reduction)
        return ops.cross_entropy(self.logits(weights, hidden), targets, reduction=reduction)


def _activation(settings: Settings, gemma: bool) -> str:
    if not gemma:
        return str(settings.one_of("hidden_act", *_GATINGS))
    # Gemma was trained with the tanh formula, though its first configs say "gelu".
    settings.one_of("hidden_act", "gelu_pytorch_tanh", "gelu")
    return str(settings.one_of("hidden_activation", "gelu_pytorch_tanh"))
