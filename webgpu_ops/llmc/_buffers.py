"""Bring a call's buffers to the device in their shapes, and its outputs back."""

import itertools
import math
import operator
from typing import Any, Self, TypeAlias

import numpy as np

from .. import checks as check
from ..context import Context
from ..dtypes import FLOAT32, INT32, Array, host_array
from ..errors import ArgumentError
from ..kernels.elementwise.evaluate import copy, materialized
from ..kernels.map import empty_like
from ..kernels.views import Shape, view
from ..runtime.dispatch import spans
from ..runtime.tensor import Tensor

Buffer: TypeAlias = Tensor | Array


class Buffers:
    """Declare the outputs first. NumPy outputs change only if the whole block succeeds.

    One size in a shape may be −1, for however many rows the buffer holds.
    """

    def __init__(self, op: str, ctx: Context, **sizes: int) -> None:
        check.context(op, ctx)
        for name, size in sizes.items():
            check.integer(op, name, size, least=0)
        self.op = op
        self._context = ctx
        self._outputs: list[tuple[str, Buffer, Tensor]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        if failure is None:
            for _, to, result in self._outputs:
                if isinstance(to, Tensor) and to._is_span:
                    copy(view(to, result.shape), result)
            arrays = [(to, t.read()) for _, to, t in self._outputs if isinstance(to, np.ndarray)]
            for array, values in [(array, read.result()) for array, read in arrays]:
                array[...] = values.reshape(array.shape)

    def output(self, name: str, buffer: Buffer, *shape: int, adds: bool = False) -> Tensor:
        shape = self._checked_shape(name, buffer, shape, "f")
        for other_name, other, _ in self._outputs:
            if overlap(buffer, other):
                raise ArgumentError(f"{self.op}: the outputs {other_name} and {name} share memory")
        if isinstance(buffer, Tensor) and buffer._is_span:
            # llm.c cuts its buffers from one, which a kernel could not bind twice.
            tensor = materialized(view(buffer, shape)) if adds else empty_like(buffer, shape)
        elif isinstance(buffer, Tensor):
            tensor = buffer._reshaped(shape)
        elif not buffer.flags.writeable:
            raise ArgumentError(f"{self.op}: {name} is an output, but the array is read-only")
        else:
            tensor = self._upload(name, buffer, shape) if adds else self._context.empty(shape)
        self._outputs.append((name, buffer, tensor))
        return tensor

    def input(self, name: str, buffer: Buffer, *shape: int, kinds: str = "f") -> Tensor:
        shape = self._checked_shape(name, buffer, shape, kinds)
        if not isinstance(buffer, Tensor):
            return self._upload(name, buffer, shape)
        tensor = buffer._reshaped(shape)
        in_place = any(overlap(buffer, output) for _, output, _ in self._outputs)
        return materialized(view(tensor)) if in_place else tensor

    def ids(self, name: str, buffer: Buffer, *shape: int) -> Tensor:
        return self.input(name, buffer, *shape, kinds="iu")

    def _upload(self, name: str, array: Array, shape: Shape) -> Tensor:
        dtype = FLOAT32 if array.dtype.kind == "f" else INT32
        return self._context.tensor(host_array(array, dtype, f"{self.op}: {name}").reshape(shape))

    def _checked_shape(self, name: str, buffer: Any, shape: Shape, kinds: str) -> Shape:
        if not isinstance(buffer, Tensor | np.ndarray):
            raise ArgumentError(
                f"{self.op}: {name} must be a Tensor or a NumPy array, not {type(buffer).__name__}"
            )
        if isinstance(buffer, Tensor) and buffer._context is not self._context:
            raise ArgumentError(f"{self.op}: {name} belongs to another Context")
        if buffer.dtype.kind not in kinds:
            wanted = "floats" if kinds == "f" else "integers"
            raise ArgumentError(f"{self.op}: {name} must hold {wanted}, not {buffer.dtype}")
        row = max(math.prod(size for size in shape if size != -1), 1)
        full = tuple(buffer.size // row if size == -1 else int(size) for size in shape)
        if buffer.size != math.prod(full) or not _regroups(buffer.shape, full):
            expected = str(shape).replace("-1", "any")
            raise ArgumentError(
                f"{self.op}: {name} must be {expected} or that flattened, not {buffer.shape}"
            )
        return full


def overlap(first: object, second: object) -> bool:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return spans.overlap(first._part(), second._part())
    arrays = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    return arrays and np.shares_memory(first, second)


def _regroups(first: Shape, second: Shape) -> bool:
    """Whether one shape only merges axes of the other, which a transposed one does not."""
    ends = [{1, *itertools.accumulate(shape, operator.mul)} for shape in (first, second)]
    return 0 in first or ends[0] <= ends[1] or ends[1] <= ends[0]
