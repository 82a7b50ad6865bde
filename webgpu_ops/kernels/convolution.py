"""Launch convolutions as matrix products, whose kernels read the patches where they lie.

Images are (images, channels, rows, columns), and filters (outputs, channels of a group, rows,
columns).
"""

import itertools
import math

from ..dtypes import FLOAT32
from ..runtime.capture.launchers import launcher
from ..runtime.tensor import Tensor
from .elementwise.evaluate import copy, materialized
from .map import empty_like
from .matmul.patches import Grid, Patches
from .matmul.product import matmul_into
from .sliding import STILL, Slide, packed, pieces
from .views import View, coalesce, view

# Smaller images would leave much of their last tile idle, so several share the product's columns.
_FILLS_TILES = 1024


@launcher
def convolve(
    op: str, y: View, x: View, weight: View, bias: View | None, slides: tuple[Slide, ...]
) -> None:
    """y is each filter's sum of products with each patch of its group's channels, plus its bias."""
    filters, channels = weight.shape[:2]
    groups, depth = x.shape[1] // channels, math.prod(weight.shape[1:])
    a = view(weight.base, (groups, filters // groups, depth))
    addend = None if bias is None else bias.split(0, *a.shape[:2]).inserted(-1)
    for piece in pieces(op, y, x, slides):
        target, image = piece.of_output(y), packed(piece.of_input(x))
        images, _, rows, columns = target.shape
        together = images > 1 and rows * columns < _FILLS_TILES
        c, stage = coalesce({"c": target}, 2, 4)["c"], None
        if together or len(c.shape) > 3:
            # The product's columns need a single stride, which the target does not give.
            target = target.permuted([1, 0, 2, 3]) if together else target
            stage = empty_like(y.base, target.shape)
            batch = 1 if together else images
            c = view(stage, (batch, filters, stage.size // (batch * filters)))
        c = c.split(1, *a.shape[:2])
        shape = (*c.shape[:2], depth, c.shape[-1])
        if piece.slides == (STILL, STILL) and image.shape[2:] == (rows, columns) and not together:
            matmul_into(op, c, a, view(image.base, shape), addend=addend)
        else:
            b = View(image.base, shape, (groups * depth, depth, 1, 0))
            patches = _patches(piece.slides, image, rows, columns)
            matmul_into(op, c, a, b, addend=addend, patches=patches)
        if stage is not None:
            copy(target, stage)


@launcher
def input_gradient(op: str, dx: View, dy: View, weight: View, slides: tuple[Slide, ...]) -> None:
    """Inputs a stride apart meet the same taps, so each such phase is a convolution of dy."""
    filters, channels = weight.shape[:2]
    groups = dx.shape[1] // channels
    turned = weight.split(0, groups, filters // groups).permuted([0, 2, 1, 3, 4])
    phases = [_phases(slide, size) for slide, size in zip(slides, dx.shape[2:], strict=True)]
    if any(
        len(own) < min(s.stride, n) for own, s, n in zip(phases, slides, dx.shape[2:], strict=True)
    ):
        copy(dx, 0.0)
    for phase in itertools.product(*phases):
        target, taps = dx, turned
        for axis, (inputs, own, _) in enumerate(phase, 2):
            target = target.sliced(axis, inputs.start, len(inputs), inputs.step)
            taps = taps.sliced(axis + 1, own.start, len(own), own.step)
        flipped = view(materialized(taps), (dx.shape[1], *taps.shape[2:]))
        convolve(op, target, dy, flipped, None, tuple(slide for *_, slide in phase))


def _phases(slide: Slide, size: int) -> list[tuple[range, range, Slide]]:
    """Each phase that any tap reaches: its inputs, those taps from the last, and their slide."""
    common, found = math.gcd(slide.stride, slide.dilation), []
    step = slide.stride // common
    for first_tap in range(min(step, slide.taps)):
        taps = range(first_tap, slide.taps, step)[::-1]
        padding, first = divmod(taps[0] * slide.dilation - slide.padding, slide.stride)
        if inputs := range(first, size, slide.stride):
            found.append((inputs, taps, Slide(len(taps), 1, slide.dilation // common, padding)))
    return found


@launcher
def weight_gradient(op: str, dweight: Tensor, dy: View, x: View, slides: tuple[Slide, ...]) -> None:
    """dy times the patches, summed over all outputs."""
    filters, channels = dweight.shape[:2]
    groups, depth = x.shape[1] // channels, math.prod(dweight.shape[1:])
    parts = list(pieces(op, dy, x, slides))
    total = (
        dweight
        if len(parts) == 1 or dweight.dtype == FLOAT32
        else empty_like(dweight, dtype=FLOAT32)
    )
    if not parts:
        copy(total, 0.0)
    c = view(total, (groups, filters // groups, depth))
    for number, piece in enumerate(parts):
        own, image = piece.of_output(dy), piece.of_input(x)
        # With the groups outermost, each one's outputs follow the last one's along k.
        by_group = packed(image.split(1, groups, channels).permuted([1, 0, 2, 3, 4])).base
        image = view(by_group, (groups * image.shape[0], channels, *image.shape[2:]))
        count = math.prod(own.shape) // filters
        a = view(packed(own.permuted([1, 0, 2, 3])).base, (*c.shape[:2], count))
        b = View(by_group, (groups, count, depth), (count, 1, 0))
        patches = _patches(piece.slides, image, *own.shape[2:]).transposed()
        matmul_into(op, c, a, b, accumulate=number > 0, patches=patches)
    if total is not dweight:
        copy(dweight, total)


def _patches(slides: tuple[Slide, ...], image: View, rows: int, columns: int) -> Patches:
    """A column for each output, of which an image has `rows` by `columns`."""
    (down, across), (_, channels, height, width) = slides, image.shape
    taps = Grid(down.taps, across.taps, height * width, down.dilation, across.dilation)
    outputs = Grid(rows, columns, channels * height * width, down.stride, across.stride)
    return Patches(taps, outputs, height, width, down.padding, across.padding)
