"""What a family of models must say for itself: its parameters and its forward pass."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, TypeAlias

from .. import ops
from ..kernels.matmul.product import Band
from ..kernels.views import Shape
from ..ops.attention import attend
from ..ops.cross_entropy import linear_cross_entropy
from ..ops.dense import Dense, affine
from ..runtime.tensor import Tensor

Weights: TypeAlias = Mapping[str, Tensor]
HEAD = "lm_head.weight"


class Cache:
    """The keys and values of the `length` positions that a model has seen."""

    def __init__(self, *, keeps: bool) -> None:
        self.length = 0
        self._keeps = keeps
        self._layers: dict[int, tuple[Tensor, Tensor]] = {}

    def attend(
        self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float | None = None
    ) -> Tensor:
        """Causal attention over earlier and new positions, with the heads merged again."""
        if layer in self._layers:
            k, v = (
                ops.concat(pair, axis=2) for pair in zip(self._layers[layer], (k, v), strict=True)
            )
        if self._keeps:
            self._layers[layer] = k, v
        heads = attend(q, k, v, Band(high=self.length), scale=scale)
        return ops.flatten(ops.transpose(heads, (0, 2, 1, 3)), 2)


class Architecture(ABC):
    """Parameters go by their names without `prefix`, which some checkpoints have and some lack."""

    prefix: str
    embedding: str
    # Endings of the names of stored tensors that are not parameters.
    buffers: tuple[str, ...]

    config: Mapping[str, Any]
    vocabulary: int
    positions: int
    width: int
    tied: bool

    def shapes(self) -> dict[str, Shape]:
        table = (self.vocabulary, self.width)
        return {self.embedding: table, **self.body_shapes(), **({} if self.tied else {HEAD: table})}

    def logits(self, weights: Weights, hidden: Tensor) -> Tensor:
        return affine("linear", hidden, self._head(weights))

    def loss(self, weights: Weights, hidden: Tensor, targets: Tensor, reduction: str) -> Tensor:
        return linear_cross_entropy(hidden, self._head(weights), targets, reduction)

    def _head(self, weights: Weights) -> Dense:
        return Dense(weights[self.embedding if self.tied else HEAD], transposed=True)

    @abstractmethod
    def body_shapes(self) -> dict[str, Shape]: ...

    @abstractmethod
    def hidden(self, weights: Weights, ids: Tensor, cache: Cache) -> Tensor:
        """The last layer's normalised output, (batch, time, width)."""
