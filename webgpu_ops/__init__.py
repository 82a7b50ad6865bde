"""Write, test and run WebGPU compute kernels from Python."""

from . import llmc, models, nn, ops, optim
from .autograd import no_grad
from .backends.interface import Adapter
from .errors import ArgumentError, DeviceError, Error, LimitError, SanitizerError, ShaderError
from .runtime.adapters import adapters
from .runtime.context import Context
from .runtime.kernel import Kernel
from .runtime.tensor import Tensor

__all__ = [
    "Adapter",
    "ArgumentError",
    "Context",
    "DeviceError",
    "Error",
    "Kernel",
    "LimitError",
    "SanitizerError",
    "ShaderError",
    "Tensor",
    "adapters",
    "llmc",
    "models",
    "nn",
    "no_grad",
    "ops",
    "optim",
]
