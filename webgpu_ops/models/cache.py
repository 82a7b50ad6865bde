"""The key-value cache, and attention for runs of positions with or without one."""

from copy import copy as shallow_copy
from typing import NamedTuple

from .. import ops
from ..context import Context
from ..kernels.decoding import HeadNorms, Scoring, attend_to_cache, piece_width
from ..kernels.elementwise.evaluate import copy, materialized
from ..kernels.map import empty_like
from ..kernels.matmul.product import Band
from ..kernels.views import View, view
from ..ops.attention import attend
from ..ops.rope import angle_table
from ..runtime.tensor import Tensor
from .rotary import Frequencies


class Heads(NamedTuple):
    layers: int
    queries: int
    keys: int
    size: int


class Cache:
    """Room for the keys and values of `capacity` positions, and each row's next position."""

    def __init__(self, context: Context, heads: Heads, batch: int, capacity: int) -> None:
        self.context, self.capacity, self._heads = context, capacity, heads
        self.positions = context.zeros((batch, 1), "int32")
        width = piece_width(heads.size)
        self._pieces = heads.size // width, width
        key_shape = batch, heads.keys, heads.size // width, capacity, width
        self._layers = [
            (context.zeros(key_shape), context.zeros((batch, heads.keys, capacity, heads.size)))
            for _ in range(heads.layers)
        ]
        self.angle_tables: dict[Frequencies, Tensor] = {}

    @property
    def tensors(self) -> list[Tensor]:
        return [x for pair in self._layers for x in pair]

    @property
    def nbytes(self) -> int:
        return sum(4 * x.size for x in self.tensors)

    def angles(self, frequencies: Frequencies) -> Tensor:
        """RoPE's table for every position."""
        if frequencies not in self.angle_tables:
            table = angle_table(frequencies, 0, self.capacity)
            self.angle_tables[frequencies] = self.context.tensor(table)
        return self.angle_tables[frequencies]

    def by_chunks(self, length: int) -> "Cache":
        """This cache of one row, for steps whose rows are `length` successive positions of it."""
        chunked = shallow_copy(self)
        chunked.positions = self.context.tensor([[position] for position in range(length)])
        return chunked

    def copy_from(self, smaller: "Cache") -> None:
        copy(self.positions, smaller.positions)
        for layer in range(self._heads.layers):
            parts = (each._stored(layer, 0, smaller.capacity) for each in (self, smaller))
            for target, source in zip(*parts, strict=True):
                copy(target, source)

    def store(self, layer: int, start: int, k: Tensor, v: Tensor) -> None:
        """Both are (batch, key heads, time, head size)."""
        for target, x in zip(self._stored(layer, start, k.shape[2]), (k, v), strict=True):
            copy(target, view(x, target.shape))

    def load(self, layer: int, start: int, count: int) -> list[Tensor]:
        parts = self._stored(layer, start, count)
        return [materialized(x)._reshaped((*x.shape[:3], self._heads.size)) for x in parts]

    def attend_next(
        self,
        layer: int,
        packed: Tensor,
        scoring: Scoring,
        angles: Tensor | None = None,
        norms: HeadNorms | None = None,
    ) -> Tensor:
        """For one position of each row, whose queries, keys and values lie side by side."""
        out = empty_like(packed, (*packed.shape[:-1], self._heads.queries * self._heads.size))
        attend_to_cache(out, packed, *self._layers[layer], self.positions, scoring, angles, norms)
        return out

    def _stored(self, layer: int, start: int, count: int) -> list[View]:
        """Keys and values, each as (batch, key heads, time, pieces, piece width)."""
        keys, values = map(view, self._layers[layer])
        parts = keys.permuted([0, 1, 3, 2, 4]), values.split(3, *self._pieces)
        return [each.sliced(2, start, count) for each in parts]


class Chunk(NamedTuple):
    """Where a run of positions starts. The cache holds those before it, and takes these."""

    start: int = 0
    cache: Cache | None = None

    def attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scoring: Scoring) -> Tensor:
        """Causal attention over earlier and new positions, with the heads merged again."""
        scale, window, cap = scoring
        earlier = self.start if window is None else min(self.start, window - 1)
        if self.cache is not None:
            self.cache.store(layer, self.start, k, v)
            if earlier:
                k, v = self.cache.load(layer, self.start - earlier, earlier + q.shape[2])
        band = Band(high=earlier)
        if window is not None and window < k.shape[2]:
            band = Band(earlier + 1 - window, earlier)
        heads = attend(q, k, v, band, scale=scale, softcap=cap)
        return ops.flatten(ops.transpose(heads, (0, 2, 1, 3)), 2)
