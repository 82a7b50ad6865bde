"""The best rates of multiply-adds and of copying that plain kernels reach on a device."""

from functools import partial

import numpy as np

from ..context import Context
from ..dtypes import Array
from ..errors import DeviceError
from ..kernels.elementwise.evaluate import copy
from ..runtime.tensor import Tensor
from ..wgsl.template.render import SHADERS
from .cases import Scale, Unit
from .measure import best_seconds

_TEMPLATE = SHADERS / "bench" / "peaks.wgsl.j2"
_UNROLLED, _ITERATIONS = 16, 64


def peaks(context: Context, scale: Scale) -> dict[Unit, float]:
    # Few chains suit a CPU's registers, and many hide a GPU's latency.
    arithmetic = max(_multiply_adds(context, scale.side**2 // 32, width) for width in (3, 8))
    return {"GFLOP/s": arithmetic / 1e9, "GB/s": _copying(context, scale.elements) / 1e9}


def _multiply_adds(context: Context, threads: int, width: int) -> float:
    kernel = context.kernel(_TEMPLATE, peak="multiply-add", width=width, unrolled=_UNROLLED)
    y, steps = context.zeros((threads, 4)), _UNROLLED * _ITERATIONS
    seconds = best_seconds(
        context, partial(kernel, y, factor=1, addend=1, iterations=_ITERATIONS, threads=threads)
    )
    starts = np.arange(threads)[:, None] % 64 + np.arange(4)
    _verify(y, sum(starts + 4 * chain + steps for chain in range(width)))
    return 2 * y.size * width * steps / seconds


def _copying(context: Context, elements: int) -> float:
    """The ops' own copy takes part, since it knows which loads a driver likes."""
    values = np.random.default_rng(0).random(elements, "float32")
    x, y = context.tensor(values), context.empty(elements)
    runs = [partial(copy, y, x)]
    for width in (1, 4):
        kernel = context.kernel(_TEMPLATE, peak="copy", width=width)
        runs.append(partial(kernel, y, x, threads=elements // (4 * width)))
    times = []
    for run in runs:
        copy(y, 0.0)
        times.append(best_seconds(context, run))
        _verify(y, values)
    return 8 * elements / min(times)


def _verify(result: Tensor, expected: Array | int) -> None:
    if not np.array_equal(result.numpy(), expected):
        raise DeviceError("a kernel that measures this adapter's peak gave wrong values")
