"""Attention as matmuls that skip masked tiles, over blocks of queries.

The scores of only one block exist at a time, so memory is linear in the sequence's length. When
one block holds every query, its weights are kept for the backward pass; otherwise they are redone.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

from ...dtypes import FLOAT32
from ...runtime.capture.launchers import launcher
from ...runtime.tensor import Tensor
from ...wgsl.layout import round_up
from ..elementwise.evaluate import converted, copy
from ..map import Input, empty_like, map_elements
from ..matmul.product import matmul_into
from ..reduce import SOFTMAX_FOLD, reduce_axes, summed
from ..rows import map_rows, plan_rows
from ..views import View, view
from .problem import Attention, Gradients

BLOCK_SCORES = 4 << 20
# Up to this many keys for each feature, the scores are no larger than q, k, v and out together.
FEW_KEYS = 4
_TILE_ROWS = 32
_OP, _TEMPLATE = "attention", "attention/blocks"


class _Block:
    """Some queries, the keys that any of them may see, and the weights between the two."""

    def __init__(self, problem: Attention, first_query: int, queries: int) -> None:
        self.problem = problem
        low, high = problem.band
        all_keys = problem.k.shape[2]
        first_key = min(max(first_query + low, 0), all_keys) // 4 * 4
        keys = min(first_query + queries + high, all_keys) - first_key
        self.query_span, self.key_span = (first_query, queries), (first_key, keys)
        self.band = problem.band.seen_from(first_query, first_key)
        self.shape = (*problem.row_shape[:3], queries, keys)

        products, self.weights = self._scratch(), self._scratch()
        q, k = self.queries(problem.by_query(problem.q)), self.keys(problem.by_key(problem.k))
        matmul_into(_OP, products, q, k.transposed(), alpha=problem.scale, wanted=self.band)
        read = self._score_inputs(products, problem.mask)
        _weigh(self.weights, products, read, **problem.score_values)
        self._products: Input = 0.0 if problem.softcap is None else products

    def queries(self, x: View) -> View:
        return x.sliced(-2, *self.query_span)

    def keys(self, x: View) -> View:
        return x.sliced(-2, *self.key_span)

    def product_gradients(self, dout: View, delta: View, dmask: Tensor | None) -> View:
        """Also adds this block's part to `dmask`."""
        gradient, v = self._scratch(), self.keys(self.problem.by_key(self.problem.v))
        matmul_into(_OP, gradient, dout, v.transposed(), wanted=self.band)
        # Masked weights are zero already, so the mask itself is not needed again.
        read = self._score_inputs(self._products, None) | {"weight": self.weights, "delta": delta}
        write = {} if dmask is None else {"dmask": self._scratch()}
        values = self.problem.score_values | {"mask_kind": "none", "step": "backward"}
        map_elements(_OP, _TEMPLATE, read, write, {"gradient": gradient}, **values)
        if dmask is not None:
            target = self._of_scores(dmask)
            repeated = [axis for axis, stride in enumerate(target.strides) if stride == 0]
            total = summed(_OP, write["dmask"], repeated)
            copy(target._replace(shape=total.shape), total, accumulate=True)
        return gradient

    def _scratch(self) -> View:
        # Padded rows can be read by the vec4, whatever the number of keys.
        padded = (*self.shape[:4], round_up(self.shape[4], 4))
        # The tiles that a banded product skips are loaded too, and discarded.
        return view(self.problem.q._context._scratch(padded, FLOAT32)).sliced(-1, 0, self.shape[4])

    def _of_scores(self, mask: Tensor) -> View:
        return self.queries(self.problem.over_scores(mask)).sliced(-1, *self.key_span)

    def _score_inputs(self, products: Input, mask: Tensor | None) -> dict[str, Input]:
        return {
            "product": products,
            "mask": 0.0 if mask is None else self._of_scores(mask),
            "distance": View(None, self.shape, (0, 0, 0, -1, 1)),
            "low": self.band.low,
            "high": self.band.high,
            "cap": self.problem.softcap or 1.0,
        }


@launcher
def _weigh(
    weights: View, products: View, read: dict[str, Input], mask_kind: str, capped: bool
) -> None:
    """The softmax of a block's scores: in one pass, if its rows fit in registers."""
    shape, write = weights.shape, {"weight": weights}
    if mask_kind == "none" and (plan := plan_rows("softmax", products, weights)).pieces == 1:
        _, heads, group, queries, _ = shape
        numbers = View(None, shape, (heads * group * queries, group * queries, queries, 1, 0))
        read = {name: read[name] for name in ("product", "low", "high", "cap")}
        read |= {"row_number": numbers, "queries": queries}
        map_rows(_OP, "attention/rows", plan, read, write, capped=capped)
        return
    rows = {name: empty_like(weights.base, (*shape[:4], 1)) for name in ("peak", "total")}
    values: dict[str, Any] = {"mask_kind": mask_kind, "capped": capped}
    reduce_axes(
        _OP, _TEMPLATE, shape, [4], (SOFTMAX_FOLD,), read, rows, step="statistics", **values
    )
    map_elements(_OP, _TEMPLATE, read | rows, write, step="probabilities", **values)


def _block_rows(problem: Attention) -> int:
    scores_per_query = math.prod(problem.q.shape[:2]) * round_up(problem.k.shape[2], 4)
    rows, few_keys = problem.q.shape[2], problem.k.shape[2] <= FEW_KEYS * problem.q.shape[3]
    if scores_per_query * rows > BLOCK_SCORES and not few_keys:
        rows = max(BLOCK_SCORES // scores_per_query // _TILE_ROWS, 1) * _TILE_ROWS
    largest = problem.q._context.limits["max-buffer-size"] // 4
    return max(min(rows, largest // scores_per_query), 1)


def _blocks(problem: Attention) -> Iterator[_Block]:
    queries, rows = problem.q.shape[2], _block_rows(problem)
    return (_Block(problem, first, min(rows, queries - first)) for first in range(0, queries, rows))


def forward(problem: Attention, out: Tensor) -> Callable[[Tensor], Gradients]:
    single = _block_rows(problem) >= problem.q.shape[2]
    kept = list(_blocks(problem)) if single else []
    for block in kept or _blocks(problem):
        v = block.keys(problem.by_key(problem.v))
        matmul_into(_OP, block.queries(problem.by_query(out)), block.weights, v, nonzero=block.band)
        del block  # so that the next one can reuse its memory
    return lambda dout: _backward(problem, out, dout, kept)


def _backward(problem: Attention, out: Tensor, dout: Tensor, kept: list[_Block]) -> Gradients:
    q, k, v, mask = problem.q, problem.k, problem.v, problem.mask
    context = q._context
    delta = view(empty_like(q, (*problem.row_shape, 1), FLOAT32))
    problem.find_delta(delta, dout, out)
    # Unless one product gives a key's whole gradient, several add up in float32.
    adds = not (kept and problem.group == 1 and kept[0].key_span == (0, k.shape[2]))
    dk, dv = (context.zeros(x.shape, FLOAT32) if adds else empty_like(x) for x in (k, v))
    dq = empty_like(q)
    dmask = context.zeros(mask.shape) if mask is not None and problem.mask_needs_gradient else None

    for block in kept or _blocks(problem):
        block_dout, block_q = (block.queries(problem.by_query(x)) for x in (dout, q))
        slopes = block.product_gradients(block_dout, block.queries(delta), dmask)
        block_dq, block_k = block.queries(problem.by_query(dq)), block.keys(problem.by_key(k))
        matmul_into(_OP, block_dq, slopes, block_k, alpha=problem.scale, nonzero=block.band)
        for head in range(problem.group):
            for result, weights, rows, alpha in (
                (dk, slopes, block_q, problem.scale),
                (dv, block.weights, block_dout, 1.0),
            ):
                matmul_into(
                    _OP,
                    block.keys(view(result)),
                    weights.picked(2, head).transposed(),
                    rows.picked(2, head),
                    alpha=alpha,
                    accumulate=adds,
                    nonzero=block.band.transposed(),
                )
        del block, slopes, weights
    if mask is not None and dmask is not None:
        dmask = converted(dmask, mask.dtype)
    return [dq, converted(dk, k.dtype), converted(dv, v.dtype), dmask]
