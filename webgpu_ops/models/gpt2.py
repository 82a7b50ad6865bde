"""GPT-2. Dropout is never applied."""

from collections.abc import Callable, Mapping
from typing import Any

from .. import ops
from ..dtypes import FLOAT32
from ..errors import ArgumentError
from ..kernels.decoding import Scoring
from ..kernels.views import Shape, View
from ..ops.dense import Dense, affine, feed_forward
from ..ops.gather import looked_up
from ..ops.movement import take_views
from ..runtime.tensor import Tensor
from .architecture import Architecture, DecodeStep, Weights, vector
from .cache import Cache, Chunk, Heads
from .settings import Settings

DEFAULTS = {
    "vocab_size": 50257,
    "n_positions": 1024,
    "n_embd": 768,
    "n_layer": 12,
    "n_head": 12,
    "n_inner": None,
    "layer_norm_epsilon": 1e-5,
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "tie_word_embeddings": True,
}
FIXED = {
    "add_cross_attention": False,
    "scale_attn_by_inverse_layer_idx": False,
    "sliding_window": None,
    "layer_types": None,
}
# Other names for settings. As in transformers, they win over the settings' own.
ALIASES = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}


class GPT2(Architecture):
    prefix = "transformer."
    embedding = "wte.weight"
    buffers = (".attn.bias", ".attn.masked_bias")

    def __init__(self, config: Mapping[str, Any]) -> None:
        settings = Settings(config, DEFAULTS)
        settings.require(**FIXED)
        key = {own: alias if settings.has(alias) else own for alias, own in ALIASES.items()}
        self.config = config
        self.vocabulary = settings.size("vocab_size")
        self.positions = settings.size(key["n_positions"])
        self.width = settings.size(key["n_embd"])
        self.tied = settings.flag("tie_word_embeddings")
        count = settings.size(key["n_head"])
        if self.width % count:
            raise ArgumentError(
                f"config.json: {key['n_embd']} must be a multiple of {key['n_head']}"
            )
        self.heads = Heads(settings.layers(key["n_layer"]), count, count, self.width // count)
        self._inner = settings.size("n_inner", 4 * self.width)
        self._eps = settings.positive("layer_norm_epsilon")
        self._scoring = Scoring(
            self.heads.size**-0.5 if settings.flag("scale_attn_weights") else 1.0
        )
        self._activation = settings.activation("activation_function")

    def body_shapes(self) -> dict[str, Shape]:
        width = self.width
        block = {
            "ln_1": (width,),
            "attn.c_attn": (width, 3 * width),
            "attn.c_proj": (width, width),
            "ln_2": (width,),
            "mlp.c_fc": (width, self._inner),
            "mlp.c_proj": (self._inner, width),
        }
        layers = {
            f"h.{i}.{name}": each for i in range(self.heads.layers) for name, each in block.items()
        }
        shapes: dict[str, Shape] = {"wpe.weight": (self.positions, width)}
        for name, shape in (layers | {"ln_f": (width,)}).items():
            shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
        return shapes

    def summed_axis(self, name: str) -> int:
        return 0 if name.startswith("h.") else -1

    def hidden(self, weights: Weights, ids: Tensor, chunk: Chunk) -> Tensor:
        def attention(layer: int, packed: Tensor) -> Tensor:
            q, k, v = take_views("split", packed, self._query_key_value, covers_all=True)
            return chunk.attend(layer, q, k, v, self._scoring)

        positions = ids._context.tensor(range(chunk.start, chunk.start + ids.shape[1]))
        x = self._embedded(weights, ids, positions, reports=True)
        return self._blocks(weights, x, attention)

    def decode_step(self, weights: Weights, cache: Cache) -> DecodeStep:
        def attention(layer: int, packed: Tensor) -> Tensor:
            return cache.attend_next(layer, packed, self._scoring)

        def blocks(ids: Tensor) -> Tensor:
            x = self._embedded(weights, ids, cache.positions, reports=False)
            return self._blocks(weights, x, attention)

        return DecodeStep(blocks, lambda hidden: self.logits(weights, hidden))

    def _embedded(self, weights: Weights, ids: Tensor, positions: Tensor, reports: bool) -> Tensor:
        places = looked_up(weights["wpe.weight"], positions, FLOAT32, reports=False)
        return looked_up(weights[self.embedding], ids, FLOAT32, reports=reports) + places

    def _blocks(
        self, weights: Weights, x: Tensor, attention: Callable[[int, Tensor], Tensor]
    ) -> Tensor:
        def norm(name: str, x: Tensor) -> Tensor:
            weight, bias = vector(weights, f"{name}.weight"), vector(weights, f"{name}.bias")
            return ops.layer_norm(x, weight, bias, eps=self._eps)

        def dense(name: str) -> Dense:
            return Dense(weights[f"{name}.weight"], vector(weights, f"{name}.bias"))

        for layer in range(self.heads.layers):
            block = f"h.{layer}"
            packed = affine("linear", norm(f"{block}.ln_1", x), dense(f"{block}.attn.c_attn"))
            x = affine("linear", attention(layer, packed), dense(f"{block}.attn.c_proj"), x)
            widen, narrow = dense(f"{block}.mlp.c_fc"), dense(f"{block}.mlp.c_proj")
            x = feed_forward(norm(f"{block}.ln_2", x), widen, self._activation, narrow, residual=x)
        return norm("ln_f", x)

    def _query_key_value(self, packed: View) -> list[View]:
        split = packed.split(2, 3, self.width).split(3, self.heads.queries, self.heads.size)
        return [split.picked(2, part).permuted([0, 2, 1, 3]) for part in range(3)]
