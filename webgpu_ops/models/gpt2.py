"""GPT-2. Dropout is never applied."""

from collections.abc import Mapping
from typing import Any

from .. import ops
from ..errors import ArgumentError
from ..kernels.views import Shape, View
from ..ops.dense import Dense, affine, feed_forward
from ..ops.movement import take_views
from ..runtime.tensor import Tensor
from .architecture import Architecture, Cache, Weights
from .settings import Settings

_ACTIVATIONS = {"gelu_new": "gelu", "gelu_pytorch_tanh": "gelu", "gelu": "gelu_exact"}


class GPT2(Architecture):
    prefix = "transformer."
    embedding = "wte.weight"
    buffers = (".attn.bias", ".attn.masked_bias")

    def __init__(self, config: Mapping[str, Any]) -> None:
        settings = Settings(config)
        settings.require(add_cross_attention=False, scale_attn_by_inverse_layer_idx=False)
        self.config = config
        self.vocabulary = settings.size("vocab_size", 50257)
        self.positions = settings.size("n_positions", 1024)
        self.width = settings.size("n_embd", 768)
        self.tied = settings.flag("tie_word_embeddings", True)
        self._layers = settings.layers("n_layer", 12)
        self._heads = settings.size("n_head", 12)
        self._inner = settings.size("n_inner", 4 * self.width)
        self._eps = settings.positive("layer_norm_epsilon", 1e-5)
        self._scale = None if settings.flag("scale_attn_weights", True) else 1.0
        self._gelu = _ACTIVATIONS[settings.one_of("activation_function", *_ACTIVATIONS)]
        if self.width % self._heads:
            raise ArgumentError("config.json: n_embd must be a multiple of n_head")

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
            f"h.{i}.{name}": each for i in range(self._layers) for name, each in block.items()
        }
        shapes: dict[str, Shape] = {"wpe.weight": (self.positions, width)}
        for name, shape in (layers | {"ln_f": (width,)}).items():
            shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
        return shapes

    def hidden(self, weights: Weights, ids: Tensor, cache: Cache) -> Tensor:
        def norm(name: str, x: Tensor) -> Tensor:
            return ops.layer_norm(
                x, weights[f"{name}.weight"], weights[f"{name}.bias"], eps=self._eps
            )

        def dense(name: str) -> Dense:
            return Dense(weights[f"{name}.weight"], weights[f"{name}.bias"])

        places = weights["wpe.weight"][cache.length : cache.length + ids.shape[1]]
        x = ops.embedding(weights[self.embedding], ids) + places
        for layer in range(self._layers):
            block = f"h.{layer}"
            packed = affine("linear", norm(f"{block}.ln_1", x), dense(f"{block}.attn.c_attn"))
            q, k, v = take_views("split", packed, self._query_key_value, covers_all=True)
            attended = cache.attend(layer, q, k, v, self._scale)
            x = affine("linear", attended, dense(f"{block}.attn.c_proj"), residual=x)
            widen, narrow = dense(f"{block}.mlp.c_fc"), dense(f"{block}.mlp.c_proj")
            x = feed_forward(norm(f"{block}.ln_2", x), widen, self._gelu, narrow, residual=x)
        return norm("ln_f", x)

    def _query_key_value(self, packed: View) -> list[View]:
        split = packed.split(2, 3, self.width).split(3, self._heads, self.width // self._heads)
        return [split.picked(2, part).permuted([0, 2, 1, 3]) for part in range(3)]
