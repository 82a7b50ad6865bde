"""The Context that users make: a device, and the methods that are built on ops."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from .ops.formula import UserFormula
from .random import Generator
from .recording import Recording
from .runtime.context import DeviceContext
from .runtime.tensor import Tensor

__all__: list[str] = []


class Context(DeviceContext):
    """A device on which tensors live and kernels run.

    `adapter` is an entry of `adapters()` or part of its description; the default is the
    environment's WEBGPU_OPS_ADAPTER, else the best one. `limits="browser"` keeps to WebGPU's
    default limits. `features` lists the optional features to use; the default is all on offer.
    `sanitize=True` checks kernels for bad indices, races and reads of unwritten elements, and
    `sanitize="nan"` also for making a NaN.
    """

    def elementwise(self, formula: str, *, dtype: DTypeLike | None = None) -> Callable[..., Tensor]:
        """A function of the names in a WGSL formula, such as "a * x + y", that broadcasts them."""
        self._queue.check_open()
        return UserFormula(self, formula, dtype)

    def random(self, seed: int | np.random.Generator | None = None) -> Generator:
        """A generator whose state is on the device, with `uniform`, `normal` and `integers`."""
        return Generator(self, seed)

    def record(self) -> Recording:
        """For a `with` block, whose work runs and is kept to `replay` or `export`."""
        return Recording(self)
