"""Look values up by index. An index out of range raises at the next read."""

from .. import checks as check
from ..autograd.engine import Gradients, Term, record
from ..dtypes import FLOAT32, DType
from ..errors import ArgumentError
from ..kernels.elementwise.evaluate import converted, materialized
from ..kernels.gather import gather_rows, scatter_rows
from ..kernels.map import empty_like
from ..kernels.reduce import sum_to
from ..kernels.views import Shape, View, view
from ..quantized import Weight, as_tensor, weight_view
from ..runtime.tensor import Tensor

__all__ = ["embedding", "take_along_axis"]


def embedding(table: Weight, ids: Tensor) -> Tensor:
    """The rows of a (count, width) table at `ids`, of any shape; float32 if it is quantised."""
    return looked_up(table, ids, table.dtype if isinstance(table, Tensor) else FLOAT32)


def looked_up(table: Weight, ids: Tensor, dtype: DType, *, reports: bool = True) -> Tensor:
    """`embedding`, with a result of another float type than the table's. See `gather_rows`."""
    check.tensors("embedding", table=as_tensor(table), ids=ids)
    check.indices("embedding", "ids", ids)
    if table.ndim != 2:
        raise ArgumentError(f"embedding: table must be (count, width), not {table.shape}")
    shape, stored = table.shape, as_tensor(table).dtype
    y = empty_like(ids, (*ids.shape, shape[1]), dtype)
    flat_ids, rows = view(ids, (ids.size,)), (ids.size, shape[1])
    gather_rows("embedding", view(y, rows), weight_view(table), flat_ids, reports=reports)

    def backward(dy: Tensor) -> Gradients:
        def added_to(earlier: Tensor | None, in_place: bool) -> Tensor:
            if earlier is None:
                total = dy._context.zeros(shape, FLOAT32)
            else:
                reused = in_place and earlier.dtype == FLOAT32
                total = earlier if reused else materialized(view(earlier), FLOAT32)
            scatter_rows("embedding", view(total), view(dy, rows), flat_ids)
            return converted(total, stored)

        return [Term(added_to)]

    record("embedding", [y], [table], backward, [ids])
    return y


def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Elements of x at `indices` along an axis, as in NumPy: the other axes broadcast."""
    op = "take_along_axis"
    check.tensors(op, x=x, indices=indices)
    check.indices(op, "indices", indices)
    original, along = x.shape, check.axis(op, axis, x.shape)
    if indices.ndim != x.ndim or any(
        each != along and 1 not in sizes and sizes[0] != sizes[1]
        for each, sizes in enumerate(zip(original, indices.shape, strict=True))
    ):
        raise ArgumentError(
            f"{op}: x {original} and indices {indices.shape} must broadcast but for axis {along}"
        )
    shape = check.broadcast(op, x=(*original[:along], 1, *original[along + 1 :]), i=indices.shape)
    spread = (*shape[:along], original[along], *shape[along + 1 :])
    order = [*(each for each in range(x.ndim) if each != along), along]

    def as_rows(tensor: Tensor, full: Shape) -> View:
        return view(tensor).broadcast(full).permuted(order).inserted(-1)

    y, ids = empty_like(x, shape), view(indices).broadcast(shape).permuted(order)
    gather_rows(op, as_rows(y, shape), as_rows(x, spread), ids)

    def backward(dy: Tensor) -> Gradients:
        dx = dy._context.zeros(spread, FLOAT32)
        scatter_rows(op, as_rows(dx, spread), as_rows(dy, shape), ids)
        return [sum_to(dx, original, dy.dtype)]

    record(op, [y], [x], backward, [indices])
    return y
