"""Write, test, tune and ship WebGPU compute kernels from Python."""

from importlib import import_module
from typing import TYPE_CHECKING

# Names load on first use, because pytest imports this package into every suite for its plugin.
if TYPE_CHECKING:
    from . import distributed, llmc, models, nn, ops, optim, pytorch, testing
    from .autograd.custom import differentiable
    from .autograd.engine import no_grad
    from .backends.interface import Adapter
    from .compiler import compile
    from .context import Context
    from .errors import ArgumentError, DeviceError, Error, LimitError, SanitizerError, ShaderError
    from .quantized import Quantized, quantize
    from .recording import Recording
    from .runtime.adapters import adapters
    from .runtime.dispatch.kernel import Kernel
    from .runtime.dispatch.shader import Shader
    from .runtime.profile import Profile
    from .runtime.sizes import Size
    from .runtime.tensor import Tensor
    from .runtime.textures.texture import Sampler, Texture
    from .tensor_files import load, save
    from .tuning import tune

_MODULES = ("distributed", "llmc", "models", "nn", "ops", "optim", "pytorch", "testing")
_HOMES = {
    "Adapter": "backends.interface",
    "ArgumentError": "errors",
    "Context": "context",
    "DeviceError": "errors",
    "Error": "errors",
    "Kernel": "runtime.dispatch.kernel",
    "LimitError": "errors",
    "Profile": "runtime.profile",
    "Quantized": "quantized",
    "Recording": "recording",
    "Sampler": "runtime.textures.texture",
    "SanitizerError": "errors",
    "Shader": "runtime.dispatch.shader",
    "ShaderError": "errors",
    "Size": "runtime.sizes",
    "Tensor": "runtime.tensor",
    "Texture": "runtime.textures.texture",
    "adapters": "runtime.adapters",
    "compile": "compiler",
    "differentiable": "autograd.custom",
    "load": "tensor_files",
    "no_grad": "autograd",
    "quantize": "quantized",
    "save": "tensor_files",
    "tune": "tuning",
}

__all__ = [
    "Adapter",
    "ArgumentError",
    "Context",
    "DeviceError",
    "Error",
    "Kernel",
    "LimitError",
    "Profile",
    "Quantized",
    "Recording",
    "Sampler",
    "SanitizerError",
    "Shader",
    "ShaderError",
    "Size",
    "Tensor",
    "Texture",
    "adapters",
    "compile",
    "differentiable",
    "distributed",
    "llmc",
    "load",
    "models",
    "nn",
    "no_grad",
    "ops",
    "optim",
    "pytorch",
    "quantize",
    "save",
    "testing",
    "tune",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
            return globals()[name]
        if name in (*_MODULES, "autograd", "errors"):
            return import_module(f".{name}", __name__)
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return __all__
