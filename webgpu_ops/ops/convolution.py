"""Convolution and pooling, with the arguments of torch.nn.functional. A batch axis is optional."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias, overload

from .. import checks as check
from ..autograd.engine import Gradients, record, wants_gradient
from ..dtypes import FLOAT32, INT32, DType
from ..errors import ArgumentError, LimitError
from ..kernels.convolution import convolve, input_gradient, weight_gradient
from ..kernels.elementwise.evaluate import converted
from ..kernels.map import empty_like
from ..kernels.pooling import Pool, pool_gradient, pool_into
from ..kernels.reduce import summed
from ..kernels.sliding import STILL, Slide
from ..kernels.tiles import check_countable
from ..kernels.views import Shape, View, view
from ..runtime.tensor import Tensor

__all__ = ["avg_pool2d", "conv1d", "conv2d", "max_pool2d"]

Sizes: TypeAlias = int | Sequence[int]

# Kernels add a few sizes and steps in i32.
_LARGEST_STEP = 1 << 28
# A larger window is pooled along its rows and then down, which keeps loops short.
_LARGEST_WINDOW = 1024


def per_axis(op: str, name: str, value: Sizes, axes: int, least: int) -> Shape:
    sizes = check.integers(op, name, value, least)
    if len(sizes) not in (1, axes):
        raise ArgumentError(f"{op}: {name} must be one integer or {axes}, not {value!r}")
    if max(sizes) > _LARGEST_STEP:
        raise LimitError(f"{op}: {name} can be at most {_LARGEST_STEP:,}, not {value!r}")
    return sizes * (axes // len(sizes))


def _check_images(op: str, x: Tensor, axes: int) -> None:
    if x.ndim - axes not in (1, 2) or 0 in x.shape[-axes:]:
        layout = "length" if axes == 1 else "height, width"
        raise ArgumentError(
            f"{op}: input must be (batch, channels, {layout}) or (channels, {layout}), "
            f"with no empty image, not {x.shape}"
        )


def _check_outputs(op: str, x: Tensor, slides: Sequence[Slide], sizes: Sequence[int]) -> None:
    if min(sizes) < 1:
        reach = tuple(slide.reach for slide in slides)
        raise ArgumentError(f"{op}: a window of {reach} is larger than the padded input {x.shape}")


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | Literal["valid", "same"] = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`conv2d` along one axis."""
    return _convolution("conv1d", 1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | Literal["valid", "same"] = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Slide filters (outputs, channels / groups, rows, columns) over the images, unflipped."""
    return _convolution("conv2d", 2, input, weight, bias, stride, padding, dilation, groups)


def _convolution(
    op: str,
    axes: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    check.floats(op, input=x, weight=weight, **check.given(bias=bias))
    _check_images(op, x, axes)
    if weight.ndim != axes + 2 or 0 in weight.shape:
        raise ArgumentError(f"{op}: weight needs {axes + 2} axes, none empty, not {weight.shape}")
    groups, (filters, depth, *taps) = check.integer(op, "groups", groups, least=1), weight.shape
    batch, (channels, *sizes) = x.shape[: -axes - 1], x.shape[-axes - 1 :]
    if filters % groups or depth * groups != channels:
        raise ArgumentError(
            f"{op}: weight {weight.shape} in {groups} group(s) does not fit the {channels} "
            f"channels of input {x.shape}"
        )
    if bias is not None:
        check.shape_is(op, "bias", bias, (filters,), f"for weight of shape {weight.shape}")
    strides = per_axis(op, "stride", stride, axes, 1)
    dilations = per_axis(op, "dilation", dilation, axes, 1)
    if isinstance(padding, str):
        check.choice(op, "padding", padding, ("valid", "same"))
        same, paddings = padding == "same", (0,) * axes
    else:
        same, paddings = False, per_axis(op, "padding", padding, axes, 0)
    if same and max(strides) > 1:
        raise ArgumentError(f"{op}: padding='same' needs a stride of 1, not {stride!r}")
    own = list(map(Slide, taps, strides, dilations, paddings))
    if same:
        own = [slide._replace(padding=(slide.reach - 1) // 2) for slide in own]
    outputs = sizes if same else list(map(Slide.outputs, own, sizes))
    _check_outputs(op, x, own, outputs)
    slides = (*[STILL] * (2 - axes), *own)

    def planar(tensor: Tensor) -> View:
        *leading, count = tensor.shape[:-axes]
        return view(tensor, (math.prod(leading), count, *[1] * (2 - axes), *tensor.shape[-axes:]))

    y = empty_like(x, (*batch, filters, *outputs))
    convolve(op, planar(y), planar(x), planar(weight), None if bias is None else view(bias), slides)
    wanted = [wants_gradient(each) for each in (x, weight, bias)]

    def backward(dy: Tensor) -> Gradients:
        dx = dweight = dbias = None
        if wanted[0]:
            dx = empty_like(x)
            input_gradient(op, planar(dx), planar(dy), planar(weight), slides)
        if wanted[1]:
            dweight = empty_like(weight)
            weight_gradient(
                op, dweight._reshaped(planar(weight).shape), planar(dy), planar(x), slides
            )
        if wanted[2]:
            dbias = converted(summed(op, planar(dy), (0, 2, 3)), dy.dtype)._reshaped((filters,))
        return [dx, dweight, dbias]

    record(op, [y], [x, weight, bias], backward, [x, weight])
    return y


@overload
def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Tensor: ...


@overload
def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]: ...


def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Each window's largest value, and if asked its int32 index in the flattened image."""
    op = "max_pool2d"
    slides = _pool_slides(op, input, kernel_size, stride, padding, dilation, ceil_mode)
    if check.flag(op, "return_indices", return_indices):
        y, place = _pooled(op, input, Pool("max", slides), ceil_mode, input.dtype, placed=True)
        assert place is not None
        return y, place
    return _pool(op, input, Pool("max", slides), ceil_mode)


def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Each window's mean."""
    op = "avg_pool2d"
    slides = _pool_slides(op, input, kernel_size, stride, padding, 1, ceil_mode)
    pool = Pool("avg", slides, check.flag(op, "count_include_pad", count_include_pad))
    if divisor_override is not None:
        divisor = check.integer(op, "divisor_override", divisor_override)
        if divisor == 0:
            raise ArgumentError(f"{op}: divisor_override must not be 0")
        pool = pool._replace(divisor=check.number(op, "divisor_override", divisor))
    return _pool(op, input, pool, ceil_mode)


def _pool_slides(
    op: str,
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> tuple[Slide, ...]:
    check.floats(op, input=x)
    _check_images(op, x, 2)
    check_countable(op, math.prod(x.shape[-2:]))
    taps = per_axis(op, "kernel_size", kernel_size, 2, 1)
    strides = taps if stride is None else per_axis(op, "stride", stride, 2, 1)
    dilations, paddings = (
        per_axis(op, "dilation", dilation, 2, 1),
        per_axis(op, "padding", padding, 2, 0),
    )
    slides = tuple(map(Slide, taps, strides, dilations, paddings))
    if any(slide.padding > slide.taps // 2 for slide in slides):
        raise ArgumentError(f"{op}: padding {paddings} can be at most half of kernel_size {taps}")
    _check_outputs(op, x, slides, _pooled_sizes(x, slides, check.flag(op, "ceil_mode", ceil_mode)))
    return slides


def _pooled_sizes(x: Tensor, slides: Sequence[Slide], ceil: bool) -> list[int]:
    pairs = zip(slides, x.shape[-2:], strict=True)
    return [slide.outputs(size, ceil=bool(ceil)) for slide, size in pairs]


def _pool(op: str, x: Tensor, pool: Pool, ceil: bool) -> Tensor:
    (down, across), dtype = pool.slides, x.dtype
    if down.taps * across.taps > _LARGEST_WINDOW and 1 not in (down.taps, across.taps):
        rows = pool._replace(slides=(STILL, across), divisor=float(pool.divisor != 0))
        x, pool = _pooled(op, x, rows, ceil, FLOAT32)[0], pool._replace(slides=(down, STILL))
    return _pooled(op, x, pool, ceil, dtype)[0]


def _pooled(
    op: str, x: Tensor, pool: Pool, ceil: bool, dtype: DType, *, placed: bool = False
) -> tuple[Tensor, Tensor | None]:
    def planes(tensor: Tensor) -> View:
        return view(tensor, (math.prod(tensor.shape[:-2]), 1, *tensor.shape[-2:]))

    y = empty_like(x, (*x.shape[:-2], *_pooled_sizes(x, pool.slides, ceil)), dtype)
    placed = placed or (pool.kind == "max" and wants_gradient(x))
    place, shape, original = empty_like(y, dtype=INT32) if placed else None, x.shape, x.dtype
    places = None if place is None else planes(place)
    pool_into(op, pool, planes(y), places, planes(x))

    def backward(dy: Tensor) -> Gradients:
        dx = empty_like(dy, shape, original)
        pool_gradient(op, pool, planes(dx), planes(dy), places)
        return [dx]

    record(op, [y], [x], backward, [place])
    return y, place
