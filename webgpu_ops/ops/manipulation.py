"""The array API standard's other ways to rearrange elements, built on those of movement.py."""

from collections.abc import Sequence

from .. import checks as check
from ..autograd.engine import record
from ..errors import ArgumentError
from ..kernels.elementwise.evaluate import copy, materialized
from ..kernels.map import empty_like
from ..kernels.reduce import sum_to
from ..kernels.views import View, view
from ..runtime.sizes import Size, same
from ..runtime.tensor import Tensor
from .data_types import promoted
from .movement import concat, flatten, reshape, take_views, transpose

__all__ = [
    "broadcast_arrays",
    "broadcast_to",
    "expand_dims",
    "flip",
    "matrix_transpose",
    "moveaxis",
    "permute_dims",
    "roll",
    "squeeze",
    "stack",
    "unstack",
]

permute_dims = transpose


def broadcast_to(x: Tensor, shape: int | Size | Sequence[int | Size]) -> Tensor:
    """A copy of x, repeated along new axes in front and along its axes of size 1."""
    check.elements("broadcast_to", x=x)
    sizes, original = check.shape("broadcast_to", shape), x.shape
    pairs = zip(original[::-1], sizes[::-1], strict=False)
    if len(sizes) < x.ndim or not all(same(own, 1) or same(own, size) for own, size in pairs):
        raise ArgumentError(f"broadcast_to: x of shape {original} does not broadcast to {sizes}")
    copy(y := empty_like(x, sizes), x)
    record("broadcast_to", [y], [x], lambda dy: [sum_to(dy, original, dy.dtype)])
    return y


def broadcast_arrays(*arrays: Tensor) -> list[Tensor]:
    """Copies of the tensors, at the shape to which they broadcast."""
    named = check.numbered("arrays", arrays)
    check.elements("broadcast_arrays", **named)
    shapes = {name: x.shape for name, x in named.items()}
    return [broadcast_to(x, check.broadcast("broadcast_arrays", **shapes)) for x in arrays]


def expand_dims(x: Tensor, axis: int | Sequence[int] = 0) -> Tensor:
    """The same memory, with axes of size 1 at these places in the result."""
    check.memory("expand_dims", x=x)
    places = check.integers("expand_dims", "axis", axis)
    added, own = check.axes("expand_dims", places, x.shape + (1,) * len(places)), iter(x.shape)
    return reshape(x, [1 if each in added else next(own) for each in range(x.ndim + len(added))])


def squeeze(x: Tensor, axis: int | Sequence[int] | None = None) -> Tensor:
    """The same memory without these axes, each of size 1. By default, without all such."""
    check.memory("squeeze", x=x)
    axes = check.axes("squeeze", axis, x.shape)
    if axis is not None and any(x.shape[each] != 1 for each in axes):
        raise ArgumentError(f"squeeze: axis {axis} of shape {x.shape} must have size 1")
    return reshape(x, [size for each, size in enumerate(x.shape) if each not in axes or size != 1])


def moveaxis(x: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """x with some axes moved, and the others in their order."""
    op = "moveaxis"
    check.tensors(op, x=x)
    moved, places = (
        check.axes(op, check.integers(op, name, axes), x.shape, name)
        for name, axes in (("source", source), ("destination", destination))
    )
    if len(moved) != len(places):
        raise ArgumentError(f"{op}: source {source} and destination {destination} differ in length")
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return transpose(x, order)


def matrix_transpose(x: Tensor) -> Tensor:
    """x with its last two axes swapped."""
    check.tensors("matrix_transpose", x=x)
    check.has_axes("matrix_transpose", "x", x, 2)
    return moveaxis(x, -1, -2)


def flip(x: Tensor, axis: int | Sequence[int] | None = None) -> Tensor:
    """x in reverse along one axis, several or all."""
    check.tensors("flip", x=x)
    axes = check.axes("flip", axis, x.shape)

    def reversed_view(source: View) -> list[View]:
        for each in axes:
            source = source.sliced(each, source.shape[each] - 1, source.shape[each], -1)
        return [source]

    return take_views("flip", x, reversed_view, covers_all=True)[0]


def roll(x: Tensor, shift: int | Sequence[int], axis: int | Sequence[int] | None = None) -> Tensor:
    """x shifted along axes, or as if flattened. What leaves at one end comes in at the other."""
    check.tensors("roll", x=x)
    if axis is None:
        return reshape(roll(flatten(x), shift, 0), x.shape)
    shifts = check.integers("roll", "shift", shift)
    axes = [check.axis("roll", each, x.shape) for each in check.integers("roll", "axis", axis)]
    if len(shifts) not in (1, len(axes)):
        raise ArgumentError(f"roll: shift {shift} and axis {axis} differ in length")
    moves = list(zip(axes, shifts * len(axes), strict=False))
    y = _rolled(x, moves, 1)
    record("roll", [y], [x], lambda dy: [_rolled(dy, moves, -1)])
    return y


def _rolled(x: Tensor, moves: list[tuple[int, int]], sign: int) -> Tensor:
    for axis, shift in moves:
        size, y = x.shape[axis], empty_like(x)
        late = sign * shift % max(size, 1)
        copy(view(y).sliced(axis, late, size - late), view(x).sliced(axis, 0, size - late))
        copy(view(y).sliced(axis, 0, late), view(x).sliced(axis, size - late, late))
        x = y
    return x if moves else materialized(view(x))


def stack(arrays: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Tensors of one shape, joined along a new axis."""
    check.several("stack", "arrays", arrays)
    for name, x in check.numbered("arrays", arrays).items():
        check.shape_is("stack", name, x, arrays[0].shape, "like the first")
    along = check.axis("stack", axis, (*arrays[0].shape, len(arrays)))
    return concat([expand_dims(x, along) for x in promoted(*arrays)], along)


def unstack(x: Tensor, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices of x along an axis."""
    check.tensors("unstack", x=x)
    along = check.axis("unstack", axis, x.shape)

    def slices(source: View) -> list[View]:
        return [source.picked(along, index) for index in range(source.shape[along])]

    return tuple(take_views("unstack", x, slices, covers_all=True))
