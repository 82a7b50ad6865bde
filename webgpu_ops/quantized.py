"""Weights in fewer bits than float32, which `linear`, `matmul` and `embedding` read in place."""

import math
import warnings
from collections.abc import Iterator
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import checks as check
from .dtypes import FLOAT16, FLOAT32, UINT32, Array, host_array
from .errors import ArgumentError
from .extras import require
from .kernels import formats
from .kernels.formats import GROUP, Format
from .kernels.gather import gather_rows
from .kernels.views import Shape, View, view
from .runtime.context import DeviceContext
from .runtime.tensor import Tensor

__all__ = ["Quantized", "quantize"]

_READ_IN_PLACE = {each.name: each for each in formats.QUANTIZED.values()}
_MADE_HERE = {each.name: each for each in (formats.Q8_0, formats.Q4_0)}
WEIGHT_TYPES = ("float32", "float16", *_MADE_HERE)
# Weights are converted about this many at a time, so a large matrix is never whole in float32.
_AT_ONCE = 1 << 18
_READ_AT_ONCE = 1 << 22


class Quantized:
    """A matrix in blocks of small integers that share a scale. Made by `quantize`, or by loading.

    It cannot change, and takes no gradient. Gradients flow through it to what it multiplies.
    """

    __slots__ = ("_context", "_format", "_stored", "_transposed")
    _not_a_tensor = (
        "quantised weights take no gradient, and only linear, matmul and embedding read them"
    )

    def __init__(self, words: Tensor, format: Format, shape: Shape, transposed: bool) -> None:
        self._context = words._context
        self._format = format
        self._stored = Tensor(words._context, words._storage, shape, format.dtype)
        self._transposed = transposed

    @property
    def shape(self) -> Shape:
        return self._stored.shape[:: -1 if self._transposed else 1]

    @property
    def dtype(self) -> str:
        """One of "q8_0", "q4_0", "q5_0", "q4_k" and "q6_k"."""
        return self._format.name

    @property
    def ndim(self) -> int:
        return 2

    @property
    def size(self) -> int:
        return self._stored.size

    @property
    def nbytes(self) -> int:
        return self._stored._storage.size

    @property
    def requires_grad(self) -> bool:
        return False

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted:
            raise ArgumentError(
                f"requires_grad: quantised weights ({self.dtype}) take no gradient; "
                "keep the weights to train in float32"
            )

    @property
    def grad(self) -> None:
        return None

    @grad.setter
    def grad(self, gradient: object) -> None:
        self.requires_grad = gradient is not None

    def numpy(self) -> Array:
        """The values that ops see, as float32."""
        context, (count, width) = self._context, self._stored.shape
        values = np.empty((count, width), FLOAT32)
        for rows in _runs_of_rows(count, width, _READ_AT_ONCE):
            ids, part = context.tensor(np.arange(count)[rows]), context.empty(values[rows].shape)
            gather_rows("numpy", view(part), view(self._stored), view(ids))
            values[rows] = part.numpy()
        return values.T.copy() if self._transposed else values

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ArgumentError("copy=False is impossible: quantised weights live on the device")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"Quantized(shape={self.shape}, dtype={self.dtype})"


Weight: TypeAlias = Tensor | Quantized


class Blocks(NamedTuple):
    """A tensor as a GGUF file holds it, in any of its types. `data` has the bytes of each row."""

    dtype: str  # such as "q4_k"
    shape: Shape
    data: Array

    def numpy(self, rows: slice | EllipsisType = ...) -> Array:
        gguf = require("gguf", "models")
        kind = gguf.GGMLQuantizationType[self.dtype.upper()]
        try:
            with np.errstate(all="ignore"):
                return np.asarray(gguf.dequantize(self.data[rows], kind))
        except NotImplementedError:
            raise ArgumentError(f"the gguf package cannot read {kind.name} weights") from None


def quantize(ctx: DeviceContext, weight: ArrayLike, dtype: str, *, axis: int = -1) -> Quantized:
    """A matrix as "q8_0" or "q4_0": 8.5 or 4.5 bits for each weight, in blocks of 32 along `axis`.

    Products are fastest where they sum along that axis: the last for `linear`, and 0 for `matmul`.
    """
    op = "quantize"
    check.context(op, ctx)
    dtype = dtype.lower() if isinstance(dtype, str) else dtype
    check.choice(op, "dtype", dtype, tuple(_MADE_HERE))
    values = weight if isinstance(weight, np.ndarray) else host_array(weight, name=f"{op}: weight")
    if values.ndim != 2:
        raise ArgumentError(f"{op}: weight must be a matrix, not of shape {values.shape}")
    along, format = check.axis(op, axis, values.shape), _MADE_HERE[dtype]
    if values.shape[along] % format.block:
        raise ArgumentError(
            f"{op}: axis {along} of weight {values.shape} must be a multiple of {format.block}"
        )
    return _uploaded(ctx, values if along else values.T, format, f"{op}: weight", not along)


def stored_weight(
    ctx: DeviceContext, source: Array | Blocks, dtype: str | None, name: str, *, along: int = -1
) -> Weight:
    """A checkpoint's tensor as one of WEIGHT_TYPES. None keeps blocks and float16 as they are.

    Only matrices are stored in fewer bits, and as float16 if blocks along that axis do not fit.
    """
    if len(source.shape) != 2:
        return ctx.tensor(_floats(source, ..., name))
    if isinstance(source, Blocks) and dtype in (None, source.dtype):
        if source.dtype in _READ_IN_PLACE:
            return _uploaded(ctx, source, _READ_IN_PLACE[source.dtype], name, False)
        dtype = "float16"
        warnings.warn(
            f"{source.dtype.upper()} weights are stored as float16, at 16 bits each; only "
            f"{', '.join(_READ_IN_PLACE).upper()} stay as they are",
            stacklevel=1,  # So that it shows once for each type.
        )
    format = _MADE_HERE.get(dtype or "")
    if format and source.shape[along] % format.block == 0:
        if along == 0:
            source = (source.numpy() if isinstance(source, Blocks) else source).T
        return _uploaded(ctx, source, format, name, along == 0)
    half = dtype != "float32" if dtype else source.dtype == FLOAT16
    values = np.empty(source.shape, FLOAT16 if half else FLOAT32)
    for rows in _runs_of_rows(*source.shape):
        values[rows] = host_array(_floats(source, rows, name), values.dtype, name)
    return ctx.tensor(values)


def weight_view(weight: Weight) -> View:
    """For launchers. Any kernel can read it as it reads floats, and none can write it."""
    if isinstance(weight, Tensor):
        return view(weight)
    return view(weight._stored).transposed() if weight._transposed else view(weight._stored)


def as_tensor(weight: Any) -> Any:
    """For the checks that ask only where a tensor lives."""
    return weight._stored if isinstance(weight, Quantized) else weight


def _runs_of_rows(count: int, width: int, size: int = _AT_ONCE) -> Iterator[slice]:
    """Each starts a group."""
    step = max(size // max(width, 1) // 16, 1) * 16
    return (slice(first, first + step) for first in range(0, count if width else 0, step))


def _floats(source: Array | Blocks, rows: slice | EllipsisType, name: str) -> Array:
    part = source.numpy(rows) if isinstance(source, Blocks) else source[rows]
    return host_array(part, FLOAT32, name)


def _uploaded(
    ctx: DeviceContext, source: Array | Blocks, format: Format, name: str, transposed: bool
) -> Quantized:
    count, width = source.shape
    group_words = format.group_bytes // 4
    words = np.empty(math.ceil(count * width / GROUP) * group_words, UINT32)
    for rows in _runs_of_rows(count, width):
        try:
            if isinstance(source, Blocks) and source.dtype == format.name:
                data = source.data[rows]
                split = formats.from_gguf(
                    format, data.reshape(len(data) * width // format.block, -1)
                )
            else:
                split = formats.quantized(format, _floats(source, rows, name))
        except OverflowError:
            raise ArgumentError(
                f"{name} holds values that are not finite, or too large for {format.name}"
            ) from None
        part, start = formats.packed(format, *split), rows.start * width // GROUP * group_words
        words[start : start + len(part)] = part
    return Quantized(ctx.tensor(words), format, source.shape, transposed)
