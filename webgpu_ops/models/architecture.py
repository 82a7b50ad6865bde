"""What a family of models must say for itself: its parameters and its forward passes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from ..kernels.views import Shape
from ..ops.cross_entropy import linear_cross_entropy
from ..ops.dense import Dense, affine
from ..quantized import Weight
from ..runtime.tensor import Tensor
from .cache import Cache, Chunk, Heads

Weights: TypeAlias = Mapping[str, Weight]
HEAD = "lm_head.weight"


class DecodeStep(NamedTuple):
    """From one id for each row, (batch, 1), to the next token's logits.

    It only calls launchers, and the ids are known to be in range.
    """

    blocks: Callable[[Tensor], Tensor]  # all that fills the cache
    head: Callable[[Tensor], Tensor]

    def __call__(self, ids: Tensor) -> Tensor:
        return self.head(self.blocks(ids))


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
    heads: Heads

    def shapes(self) -> dict[str, Shape]:
        table = (self.vocabulary, self.width)
        return {self.embedding: table, **self.body_shapes(), **({} if self.tied else {HEAD: table})}

    def summed_axis(self, name: str) -> int:
        """The axis of a matrix that a product sums over, along which its blocks must lie."""
        return -1

    def logits(self, weights: Weights, hidden: Tensor) -> Tensor:
        return affine("linear", hidden, self._head(weights))

    def loss(self, weights: Weights, hidden: Tensor, targets: Tensor, reduction: str) -> Tensor:
        return linear_cross_entropy(hidden, self._head(weights), targets, reduction)

    def _head(self, weights: Weights) -> Dense:
        return Dense(weights[self.embedding if self.tied else HEAD], transposed=True)

    @abstractmethod
    def body_shapes(self) -> dict[str, Shape]: ...

    @abstractmethod
    def hidden(self, weights: Weights, ids: Tensor, chunk: Chunk) -> Tensor:
        """The last layer's normalised output, (batch, time, width)."""

    @abstractmethod
    def decode_step(self, weights: Weights, cache: Cache) -> DecodeStep:
        """It may hold tensors made from the weights as they are now."""


def vector(weights: Weights, name: str) -> Tensor:
    """Vectors are never quantised."""
    found = weights[name]
    assert isinstance(found, Tensor)
    return found
