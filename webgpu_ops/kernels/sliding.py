"""The geometry of a window that slides over images, for convolution and pooling."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..errors import LimitError
from .elementwise.evaluate import materialized
from .tiles import room
from .views import View, contiguous_strides, view
from .windows import binding_limit, fits

# shaders/matmul/patches.wgsl.j2 divides through floats, which is exact for quotients up to this.
_LARGEST_QUOTIENT = 1 << 21


class Slide(NamedTuple):
    """Along one axis, tap t of output i reads the input at i · stride + t · dilation − padding."""

    taps: int
    stride: int
    dilation: int
    padding: int

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def outputs(self, size: int, *, ceil: bool = False) -> int:
        """With `ceil`, a last window may hang over the padding if it starts before that."""
        spare = size + 2 * self.padding - self.reach
        count = (spare + (self.stride - 1) * ceil) // self.stride + 1
        return count - (ceil and (count - 1) * self.stride >= size + self.padding)


STILL = Slide(1, 1, 1, 0)


class Piece(NamedTuple):
    """Ranges of images, rows and columns: some outputs, and the inputs that they read."""

    outputs: tuple[range, ...]
    inputs: tuple[range, ...]
    slides: tuple[Slide, ...]  # with the padding as seen from these ranges

    def of_output(self, y: View) -> View:
        return _part(y, self.outputs)

    def of_input(self, x: View) -> View:
        return _part(x, self.inputs)


def pieces(op: str, y: View, x: View, slides: tuple[Slide, ...]) -> Iterator[Piece]:
    """Cover y with pieces whose x fits a binding. Both are (images, channels, rows, columns)."""
    context, channels = x.base._context, x.shape[1]
    outputs, inputs = (tuple(range(each.shape[axis]) for axis in (0, 2, 3)) for each in (y, x))
    pending = [] if 0 in y.shape else [Piece(outputs, inputs, slides)]
    while pending:
        piece = pending.pop()
        counts = [len(each) for each in piece.outputs]
        size = max(channels * math.prod(map(len, piece.inputs)), math.prod(counts))
        rows = counts[0] * max(counts[1], channels * slides[0].taps)
        if size <= room(context) and rows <= _LARGEST_QUOTIENT:
            yield piece
            continue
        axis = next((axis for axis, count in enumerate(counts) if count > 1), None)
        if axis is not None:
            whole = piece.outputs[axis]
            for half in (whole[counts[axis] // 2 :], whole[: counts[axis] // 2]):
                own = (*piece.outputs[:axis], half, *piece.outputs[axis + 1 :])
                pending.append(_piece(own, x, slides))
        elif piece != (tight := _piece(piece.outputs, x, slides)):
            pending.append(tight)
        else:
            shape = (channels, *(each.reach for each in slides))
            raise LimitError(f"{op}: one window of shape {shape} is too large for a binding")


def packed(x: View) -> View:
    """The values in order in a tensor that one binding holds: a copy, unless they are so."""
    pairs = zip(x.shape, x.strides, contiguous_strides(x.shape), strict=True)
    in_order = all(n == 1 or a == b for n, a, b in pairs)
    whole = math.prod(x.shape) == x.base.size and fits(x, binding_limit(x.base._context))
    return x if in_order and whole else view(materialized(x))


def _piece(outputs: tuple[range, ...], x: View, slides: tuple[Slide, ...]) -> Piece:
    inputs, moved = [outputs[0]], []
    for own, size, slide in zip(outputs[1:], x.shape[2:], slides, strict=True):
        first, last = (each * slide.stride - slide.padding for each in (own[0], own[-1]))
        # A window may lie wholly in the padding, but a binding cannot be empty.
        start = min(max(first, 0), size - 1)
        inputs.append(range(start, max(min(last + slide.reach, size), start + 1)))
        moved.append(slide._replace(padding=start - first))
    return Piece(outputs, tuple(inputs), tuple(moved))


def _part(x: View, ranges: tuple[range, ...]) -> View:
    for axis, each in zip((0, 2, 3), ranges, strict=True):
        x = x.sliced(axis, each.start, len(each))
    return x
