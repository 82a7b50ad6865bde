"""Random numbers that are drawn on the device."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import checks as check
from .dtypes import FLOAT16, DType, resolve
from .errors import ArgumentError
from .kernels.map import Input
from .kernels.random import RandomStream, advance, draw
from .runtime.context import DeviceContext
from .runtime.dispatch.launch import Variable
from .runtime.tensor import Tensor

__all__: list[str] = []


def initial_state(op: str, seed: Any) -> list[int]:
    """The key and the counter for a seed, which may also be a NumPy generator or None."""
    if seed is None or isinstance(seed, np.random.Generator):
        seed = np.random.default_rng(seed).integers(2**64, dtype=np.uint64)
    key = check.integer(op, "seed", seed, least=0)
    if key >= 2**64:
        raise ArgumentError(f"{op}: seed must be below 2**64, not {key}")
    return [key % 2**32, key >> 32, 0, 0]


class Generator(RandomStream):
    """Made by `Context.random`. Its state is on the device, so a replay draws new numbers.

    A stream does not depend on how it is cut into draws, and its uniforms and integers have the
    same bits on every device.
    """

    def __init__(self, context: DeviceContext, seed: int | np.random.Generator | None) -> None:
        if not isinstance(seed, int | np.integer) and (trace := context._queue.trace()):
            trace.note_unrepeatable("it makes a generator with a new seed. Make that outside")
        super().__init__(context.tensor(initial_state("random", seed), "uint32"))

    @property
    def state(self) -> Tensor:
        """Four uint32s: the seed's low and high words, then the count's. Write it to resume."""
        return self._state

    def uniform(self, shape: int | Sequence[int] = (), dtype: DTypeLike = "float32") -> Tensor:
        """Floats in [0, 1)."""
        of = _dtype("uniform", dtype, "f")
        return self._draw("uniform", "half_uniform" if of == FLOAT16 else "uniform", shape, of)

    def normal(self, shape: int | Sequence[int] = (), dtype: DTypeLike = "float32") -> Tensor:
        """Floats of mean 0 and variance 1."""
        return self._draw("normal", "normal", shape, _dtype("normal", dtype, "f"))

    def integers(
        self, low: int, high: int, shape: int | Sequence[int] = (), dtype: DTypeLike = "int32"
    ) -> Tensor:
        """Integers from `low` up to, but not including, `high`."""
        op, of = "integers", _dtype("integers", dtype, "iu")
        low = check.integer(op, "low", low, least=np.iinfo(of).min)
        high = check.integer(op, "high", high, least=low + 1)
        if high - 1 > np.iinfo(of).max:
            raise ArgumentError(f"{op}: high is {high}, but {of} ends at {np.iinfo(of).max}")
        start, count = (Variable(each % 2**32, "u32") for each in (low, high - low))
        return self._draw(op, op, shape, of, low=start, count=count)

    def _draw(self, op: str, step: str, shape: Any, dtype: DType, **read: Input) -> Tensor:
        check.tensors(op, state=self._state)
        y = self._state._context._empty(check.integers(op, "shape", shape, least=0), dtype)
        with y._context._queue.held():  # Another thread must not draw the same numbers.
            draw(op, step, y, self._state, read)
            advance(op, self._state, y.size)
        return y


def _dtype(op: str, dtype: DTypeLike, kinds: str) -> DType:
    if (resolved := resolve(dtype)).kind not in kinds:
        wanted = "float32 or float16" if kinds == "f" else "int32 or uint32"
        raise ArgumentError(f"{op}: dtype must be {wanted}, not {resolved}")
    return resolved
