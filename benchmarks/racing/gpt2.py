"""GPT-2 for the peers whose tensors work like PyTorch's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass
class GPT2:
    config: Mapping[str, Any]
    weights: Mapping[str, Any]
    # Each peer brings its own best form of these.
    layer_norm: Callable[[Any, Any, Any], Any]
    linear: Callable[[Any, Any, Any], Any]  # with a weight of (in, out)
    gelu: Callable[[Any], Any]

    def hidden(self, x: Any, attend: Callable[[int, Any, Any, Any], Any]) -> Any:
        """From the sum of the embeddings. `attend` takes a layer's number, q, k and v."""
        batch, time, width = x.shape
        for layer in range(self.config["n_layer"]):
            block = f"h.{layer}"
            packed = self._dense(f"{block}.attn.c_attn", self._norm(f"{block}.ln_1", x))
            q, k, v = (
                part.reshape(batch, time, self.config["n_head"], -1).transpose(1, 2)
                for part in packed.chunk(3, -1)
            )
            heads = attend(layer, q, k, v).transpose(1, 2).reshape(batch, time, width)
            x = x + self._dense(f"{block}.attn.c_proj", heads)
            inner = self.gelu(self._dense(f"{block}.mlp.c_fc", self._norm(f"{block}.ln_2", x)))
            x = x + self._dense(f"{block}.mlp.c_proj", inner)
        return self._norm("ln_f", x)

    def logits(self, hidden: Any) -> Any:
        return hidden @ self.weights["wte.weight"].T

    def _norm(self, name: str, x: Any) -> Any:
        return self.layer_norm(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def _dense(self, name: str, x: Any) -> Any:
        return self.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])
