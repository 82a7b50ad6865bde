"""Adding and counting by index. An index out of range raises at the next read."""

import math
from collections.abc import Sequence

import numpy as np

from .. import checks as check
from ..autograd.engine import Gradients, record, wants_gradient
from ..dtypes import BOOL, FLOAT32, INT32, Array, DType
from ..errors import ArgumentError
from ..kernels.elementwise.evaluate import apply_into, converted, materialized
from ..kernels.gather import gather_rows
from ..kernels.map import empty_like
from ..kernels.reduce import accumulator, sum_to
from ..kernels.scatter import add_rows, count_into, resolved, true_positions
from ..kernels.search import search_into
from ..kernels.views import coalesce, view
from ..runtime.tensor import Tensor

__all__ = ["bincount", "histogram", "nonzero", "scatter_add"]


def nonzero(x: Tensor) -> tuple[Tensor, ...]:
    """For each axis, the int32 indices of the elements that are not 0. Waits for the device."""
    check.tensors("nonzero", x=x)
    check.has_axes("nonzero", "x", x, 1)
    rest, found = true_positions("nonzero", x), list[Tensor]()
    for size in x.shape[:0:-1]:
        found.insert(0, empty_like(rest))
        apply_into("%", found[0], rest, size)
        apply_into("//", rest, rest, size)
    return rest, *found


def scatter_add(x: Tensor, indices: Tensor, values: Tensor | float) -> Tensor:
    """A copy of x with `values` added to its rows at `indices`, as by `np.add.at`."""
    op = "scatter_add"
    check.tensors(op, x=x, indices=indices)
    check.has_axes(op, "x", x, 1)
    check.indices(op, "indices", indices)
    if isinstance(values, int | float | np.generic):
        values = x._context.tensor(values, x.dtype)
    check.tensors(op, x=x, values=values)
    if x.dtype == BOOL or values.dtype != x.dtype:
        raise ArgumentError(
            f"{op}: x and values must have one type of numbers, not {x.dtype} and {values.dtype}"
        )
    shape, original = (*indices.shape, *x.shape[1:]), values.shape
    if check.broadcast(op, values=original, rows=shape) != shape:
        raise ArgumentError(f"{op}: values of shape {original} must broadcast to {shape}")
    table, rows = ((count, math.prod(x.shape[1:])) for count in (len(x), indices.size))
    spread = view(values).broadcast(shape)
    spread = coalesce(coalesce({"": spread}, indices.ndim, len(shape)), 0, indices.ndim)[""]
    if spread.shape != rows:
        spread = view(materialized(spread), rows)
    total, ids = materialized(view(x), accumulator(x.dtype)), view(indices, (indices.size,))
    add_rows(op, view(total, table), spread, ids)
    y, wanted = converted(total, x.dtype), wants_gradient(values)

    def backward(dy: Tensor) -> Gradients:
        if not wanted:
            return [dy, None]
        picked = empty_like(dy, shape)
        gather_rows(op, view(picked, rows), view(dy, table), resolved(op, ids, table[0]))
        return [dy, sum_to(picked, original, dy.dtype)]

    record(op, [y], [x, values], backward, [indices] if wanted else [])
    return y


def bincount(x: Tensor, length: int) -> Tensor:
    """How often each integer below `length` occurs in x, as int32."""
    op = "bincount"
    check.tensors(op, x=x)
    check.indices(op, "x", x)
    counts = empty_like(x, (check.integer(op, "length", length, least=0),), INT32)
    if x.size and not counts.size:
        raise ArgumentError(f"{op}: every value of x is out of range for a length of 0")
    count_into(op, counts, view(x, (x.size,)))
    return counts


def histogram(x: Tensor, bins: int, range: Sequence[float]) -> Tensor:
    """The int32 counts of `np.histogram`: equal bins over `range`, the last with its upper edge."""
    op = "histogram"
    check.tensors(op, x=x)
    counts = empty_like(x, (check.integer(op, "bins", bins, least=1),), INT32)
    if not isinstance(range, tuple | list | np.ndarray) or np.shape(np.array(range, object)) != (
        2,
    ):
        raise ArgumentError(f"{op}: range must be a pair (low, high), not {range!r}")
    low, high = (check.number(op, "range", each) for each in range)
    try:
        with np.errstate(all="raise", under="ignore"):
            like = np.empty(0, INT32 if x.dtype == BOOL else x.dtype)
            edges = np.histogram_bin_edges(like, counts.size, (low, high))
    except (ValueError, FloatingPointError) as error:
        raise ArgumentError(f"{op}: no {x.dtype} bins fit range {(low, high)}: {error}") from None
    starts, places = x._context.tensor(_starts(edges, x.dtype)), empty_like(x, (x.size,), INT32)
    search_into(op, view(places), view(starts), view(x, places.shape), right=True)
    count_into(op, counts, view(places), first=1)
    return counts


def _starts(edges: Array, dtype: DType) -> Array:
    """The least value of each bin, and the least above them all."""
    if dtype.kind == "f":
        # A driver may flush subnormals in arithmetic, but the search only looks at bits.
        return np.append(edges[:-1], np.nextafter(FLOAT32.type(edges[-1]), np.inf)).astype(FLOAT32)
    limits = np.iinfo(np.int32 if dtype == INT32 else np.uint32)
    starts = np.append(np.ceil(edges[:-1]), np.floor(edges[-1]) + 1)
    return np.asarray(np.maximum(starts[starts <= limits.max], limits.min), limits.dtype)
