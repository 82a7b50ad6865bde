"""The one decoder of every family but GPT-2: RMS norm, RoPE, grouped queries and a gate."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from .. import checks as check
from .. import ops
from ..autograd.engine import wants_gradient
from ..dtypes import FLOAT32
from ..errors import ArgumentError
from ..kernels.decoding import HeadNorms, Scoring
from ..kernels.views import Shape
from ..ops.gather import looked_up
from ..ops.rope import angle_table, rotate
from ..runtime.context import DeviceContext
from ..runtime.tensor import Tensor
from .architecture import HEAD, Architecture, DecodeStep, Weights
from .cache import Cache, Chunk, Heads
from .checkpoint import OWN_SETTINGS
from .families import FAMILIES, FIXED
from .layers import FusedLayers, Layers
from .rotary import LAYER_TYPES, read_frequencies
from .settings import ACTIVATIONS, Settings

# Past this batch, matmuls that read each weight once beat the fused kernels.
_FUSED_ROWS = 8
_LARGEST_HEAD = 1 << 16


class Decoder(Architecture):
    prefix = "model."
    embedding = "embed_tokens.weight"
    buffers = (".rotary_emb.inv_freq",)

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._family = family = FAMILIES[config["model_type"]]
        settings = Settings(config, family.defaults)
        settings.require(**{key: value for key, value in FIXED.items() if not settings.reads(key)})
        own = settings.section(OWN_SETTINGS)
        self.config = config
        self.vocabulary = settings.size("vocab_size")
        self.positions = settings.size("max_position_embeddings")
        self.width = settings.size("hidden_size")
        self.tied = settings.flag("tie_word_embeddings")
        self.heads = _read_heads(settings)
        self._inner = settings.size("intermediate_size")
        self._eps = settings.positive("rms_norm_eps")
        self._activation = _read_activation(settings, family.gemma)
        self._biases = "qkvo" if settings.flag("attention_bias") else family.biases
        self._scale = own.positive("embedding_scale", math.sqrt(self.width) if family.gemma else 1)
        self._cap = own.optional("logit_cap") or settings.optional("final_logit_softcapping")
        self._padding = None
        # A preset follows gemma.cpp, which has no padding token.
        if settings.has("pad_token_id") and not own.has("embedding_scale"):
            self._padding = settings.integer("pad_token_id")

        self._sliding = self._read_sliding(settings)
        if any(self._sliding) and not settings.has("sliding_window"):
            raise ArgumentError("config.json: sliding_window is null, but some layers slide")
        self._frequencies = {
            sliding: read_frequencies(settings, self.heads.size, sliding=sliding)
            for sliding in set(self._sliding)
        }
        key = "query_pre_attn_scalar"
        scale = (settings.positive(key) if settings.reads(key) else self.heads.size) ** -0.5
        full = Scoring(scale, cap=settings.optional("attn_logit_softcapping"))
        self._scorings = [
            full._replace(window=settings.size("sliding_window")) if sliding else full
            for sliding in self._sliding
        ]

    def _read_sliding(self, settings: Settings) -> list[bool]:
        if not settings.has("layer_types"):
            return [self._family.slides(settings, layer) for layer in range(self.heads.layers)]
        allowed = settings.has("sliding_window")
        if settings.reads("use_sliding_window"):
            allowed &= settings.flag("use_sliding_window")
        types = settings.listed("layer_types", self.heads.layers)
        for each in types:
            check.choice("config.json", "layer_types", each, LAYER_TYPES[: 1 + allowed])
        return [each == LAYER_TYPES[1] for each in types]

    def body_shapes(self) -> dict[str, Shape]:
        width, (layers, queries, keys, size) = self.width, self.heads
        matrices = {"q": (queries * size, width), "k": (keys * size, width)}
        matrices |= {"v": (keys * size, width), "o": (width, queries * size)}
        block: dict[str, Shape] = {"input_layernorm.weight": (width,)}
        for name, shape in matrices.items():
            block[f"self_attn.{name}_proj.weight"] = shape
            if name in self._biases:
                block[f"self_attn.{name}_proj.bias"] = shape[:1]
        if self._family.head_norms:
            block |= {f"self_attn.{name}_norm.weight": (size,) for name in "qk"}
        block["post_attention_layernorm.weight"] = (width,)
        block |= {f"mlp.{name}_proj.weight": (self._inner, width) for name in ("gate", "up")}
        block["mlp.down_proj.weight"] = (width, self._inner)
        if self._family.branch_norms:
            block |= {f"{name}_feedforward_layernorm.weight": (width,) for name in ("pre", "post")}
        return {
            f"layers.{layer}.{name}": shape
            for layer in range(layers)
            for name, shape in block.items()
        } | {"norm.weight": (width,)}

    def hidden(self, weights: Weights, ids: Tensor, chunk: Chunk) -> Tensor:
        layers, size = self._layers(Layers, weights), self.heads.size
        angles = self._angles(ids._context, chunk.start, ids.shape[1])

        def heads(x: Tensor) -> Tensor:
            shape = (*ids.shape, x.shape[2] // size, size)
            return ops.transpose(ops.reshape(x, shape), (0, 2, 1, 3))

        def attention(layer: int, x: Tensor) -> Tensor:
            normal = layers.norm(f"layers.{layer}.input_layernorm", x)
            q, k, v = (heads(layers.dense(name, normal)) for name in _projections(layer))
            if self._family.head_norms:
                q, k = map(layers.norm, _head_norms(layer), (q, k))
            q, k = rotate(q, angles[layer]), rotate(k, angles[layer])
            return chunk.attend(layer, q, k, v, self._scorings[layer])

        x = looked_up(weights[self.embedding], ids, FLOAT32)
        padding, count = self._padding, self.vocabulary
        if padding is not None and -count <= padding < count and wants_gradient(x):
            x = ops.where(ops.reshape(ids, (*ids.shape, 1)) == padding % count, x.detach(), x)
        return layers.norm("norm", self._blocks(layers, x, attention))

    def decode_step(self, weights: Weights, cache: Cache) -> DecodeStep:
        few = cache.positions.size <= _FUSED_ROWS
        layers = self._layers(FusedLayers if few else Layers, weights)
        if isinstance(layers, FusedLayers):
            for layer in range(self.heads.layers):
                layers.join_biases(_projections(layer))
        angles = [cache.angles(self._frequencies[sliding]) for sliding in self._sliding]
        head = (self.embedding if self.tied else HEAD).removesuffix(".weight")

        def attention(layer: int, x: Tensor) -> Tensor:
            packed = layers.packed(f"layers.{layer}.input_layernorm", _projections(layer), x)
            norms = None
            if self._family.head_norms:
                query, key = map(layers.norm_weight, _head_norms(layer))
                norms = HeadNorms(query, key, layers.eps, layers.shift)
            return cache.attend_next(layer, packed, self._scorings[layer], angles[layer], norms)

        def blocks(ids: Tensor) -> Tensor:
            x = looked_up(weights[self.embedding], ids, FLOAT32, reports=False)
            return self._blocks(layers, x, attention)

        return DecodeStep(blocks, lambda x: self._capped(layers.packed("norm", [head], x)))

    def logits(self, weights: Weights, hidden: Tensor) -> Tensor:
        return self._capped(super().logits(weights, hidden))

    def loss(self, weights: Weights, hidden: Tensor, targets: Tensor, reduction: str) -> Tensor:
        if self._cap is None:
            return super().loss(weights, hidden, targets, reduction)
        return ops.cross_entropy(self.logits(weights, hidden), targets, reduction=reduction)

    def _blocks(
        self, layers: Layers, embedded: Tensor, attention: Callable[[int, Tensor], Tensor]
    ) -> Tensor:
        branch_norms = self._family.branch_norms

        def added(x: Tensor, name: str, inner: Tensor, norm: str) -> Tensor:
            if branch_norms:
                return layers.add_normalized(norm, x, layers.dense(name, inner))
            return layers.dense(name, inner, residual=x)

        x = embedded if self._scale == 1 else embedded * self._scale
        for layer in range(self.heads.layers):
            block = f"layers.{layer}"
            between = f"{block}.post_attention_layernorm"
            x = added(x, f"{block}.self_attn.o_proj", attention(layer, x), between)
            before = f"{block}.pre_feedforward_layernorm" if branch_norms else between
            inner = layers.gated(before, [f"{block}.mlp.gate_proj", f"{block}.mlp.up_proj"], x)
            x = added(x, f"{block}.mlp.down_proj", inner, f"{block}.post_feedforward_layernorm")
        return x

    def _layers(self, kind: type[Layers], weights: Weights) -> Layers:
        return kind(weights, self._eps, float(self._family.gemma), self._activation)

    def _angles(self, context: DeviceContext, start: int, count: int) -> list[Tensor]:
        """For each layer. Those with equal frequencies share one."""
        tables = {
            frequencies: context.tensor(angle_table(frequencies, start, count))
            for frequencies in set(self._frequencies.values())
        }
        return [tables[self._frequencies[sliding]] for sliding in self._sliding]

    def _capped(self, logits: Tensor) -> Tensor:
        return logits if self._cap is None else ops.tanh(logits / self._cap) * self._cap


def _projections(layer: int) -> list[str]:
    return [f"layers.{layer}.self_attn.{name}_proj" for name in "qkv"]


def _head_norms(layer: int) -> list[str]:
    return [f"layers.{layer}.self_attn.{name}_norm" for name in "qk"]


def _read_heads(settings: Settings) -> Heads:
    queries = settings.size("num_attention_heads")
    keys = settings.size("num_key_value_heads", queries)
    even_share = settings.size("hidden_size") // queries
    size = even_share if settings.value("head_dim") is None else settings.size("head_dim")
    if not 1 <= size <= _LARGEST_HEAD:
        raise ArgumentError(f"config.json: head_dim must be from 1 to {_LARGEST_HEAD}, not {size}")
    if queries % keys or size % 2:
        raise ArgumentError(
            "config.json: num_attention_heads must be a multiple of num_key_value_heads, "
            "and head_dim must be even"
        )
    return Heads(settings.layers("num_hidden_layers"), queries, keys, size)


def _read_activation(settings: Settings, gemma: bool) -> str:
    if settings.reads("hidden_activation"):
        return settings.activation("hidden_activation")
    if not gemma:
        return settings.activation("hidden_act")
    # Gemma was trained with the tanh formula, though its first configs say "gelu".
    settings.one_of("hidden_act", "gelu_pytorch_tanh", "gelu")
    return ACTIVATIONS[settings.one_of("hidden_activation", "gelu_pytorch_tanh")]
