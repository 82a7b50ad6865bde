"""One call of attention, as both of its variants see it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ...dtypes import BOOL
from ...runtime.tensor import Tensor
from ..matmul.product import Band
from ..reduce import reduce_axes, sums
from ..views import Shape, View, view


@dataclass(frozen=True)
class Attention:
    q: Tensor
    k: Tensor
    v: Tensor
    mask: Tensor | None
    band: Band  # of keys that a query may see
    scale: float
    softcap: float | None
    needs_backward: bool

    @property
    def group(self) -> int:
        """How many query heads share a key head."""
        return self.q.shape[1] // self.k.shape[1]

    @property
    def row_shape(self) -> Shape:
        return self.q.shape[0], self.k.shape[1], self.group, self.q.shape[2]

    @property
    def mask_needs_gradient(self) -> bool:
        return self.needs_backward and self.mask is not None and self.mask.requires_grad

    @property
    def score_values(self) -> dict[str, Any]:
        """The values for shaders/attention/scores.wgsl.j2."""
        kind = "none" if self.mask is None else "bool" if self.mask.dtype == BOOL else "float"
        return {"mask_kind": kind, "capped": self.softcap is not None}

    def by_query(self, x: Tensor | View) -> View:
        """(batch, heads, ...) as (batch, key heads, group, ...)."""
        return view(x).split(1, self.k.shape[1], self.group)

    def by_key(self, x: Tensor) -> View:
        """(batch, key heads, ...) repeated over each group."""
        return view(x).inserted(2, self.group)

    def over_scores(self, mask: Tensor) -> View:
        return self.by_query(view(mask).broadcast((*self.q.shape[:3], self.k.shape[2])))

    def find_delta(self, delta: View, dout: Tensor, out: Tensor) -> None:
        """The term that softmax's gradient takes away from each score of a query."""
        read = {"dout": self.by_query(dout), "out": self.by_query(out)}
        shape, write = read["out"].shape, {"delta": delta}
        reduce_axes(
            "attention", "attention/blocks", shape, [4], sums("delta"), read, write, step="delta"
        )


Gradients: TypeAlias = Sequence[Tensor | None]
# Fills `out`, and returns the rule from its gradient to those of q, k, v and mask.
Forward: TypeAlias = Callable[[Attention, Tensor], Callable[[Tensor], Gradients]]
