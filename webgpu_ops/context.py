"""The Context that users make: a device, and the methods that are built on ops."""

import functools
import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .ops import creation
from .ops.formula import UserFormula
from .random import Generator
from .recording import Recording
from .runtime.context import DeviceContext, Shape, _checked_shape
from .runtime.dispatch.shader import Shader
from .runtime.sharing import adapter_of, borrowed
from .runtime.tensor import Tensor
from .runtime.textures.creation import empty_texture, uploaded_texture
from .runtime.textures.texture import Sampler, Texture

__all__: list[str] = []


def _on_self(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The method for a function of ops/creation.py that takes a `device`."""

    @functools.wraps(function)
    def method(self: DeviceContext, /, *arguments: Any, **named: Any) -> Tensor:
        return function(*arguments, **named, device=self)

    signature = inspect.signature(function)
    own = [each for each in signature.parameters.values() if each.name != "device"]
    this = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    vars(method)["__signature__"] = signature.replace(parameters=[this, *own])
    return method


class Context(DeviceContext):
    """A device on which tensors live and kernels run.

    `adapter` is an entry of `adapters()` or part of its description; the default is the
    environment's WEBGPU_OPS_ADAPTER, else the best one. `limits="browser"` keeps to WebGPU's
    default limits. `features` lists the optional features to use; the default is all on offer.
    `sanitize=True` checks kernels for bad indices, races and reads of unwritten elements, and
    `sanitize="nan"` also for making a NaN.
    """

    arange = _on_self(creation.arange)
    asarray = _on_self(creation.asarray)
    empty_like = _on_self(creation.empty_like)
    eye = _on_self(creation.eye)
    from_dlpack = _on_self(creation.from_dlpack)
    full_like = _on_self(creation.full_like)
    linspace = _on_self(creation.linspace)
    ones = _on_self(creation.ones)
    ones_like = _on_self(creation.ones_like)
    zeros_like = _on_self(creation.zeros_like)
    meshgrid = staticmethod(creation.meshgrid)
    tril = staticmethod(creation.tril)
    triu = staticmethod(creation.triu)

    @classmethod
    def from_device(
        cls,
        device: Any,
        *,
        limits: str = "adapter",
        features: Iterable[str] | None = None,
        sanitize: bool | Literal["nan"] = False,
    ) -> Self:
        """A context on the application's `wgpu.GPUDevice`, which closing leaves as it is."""
        return cls(adapter_of(device), limits=limits, features=features, sanitize=sanitize)

    def from_buffer(self, buffer: Any, shape: Shape, dtype: DTypeLike = "float32") -> Tensor:
        """A tensor in the first bytes of a `wgpu.GPUBuffer` of this device. Nothing is copied."""
        return Tensor(self, *borrowed(self, buffer, _checked_shape(shape), dtype))

    def elementwise(self, formula: str, *, dtype: DTypeLike | None = None) -> Callable[..., Tensor]:
        """A function of the names in a WGSL formula, such as "a * x + y", that broadcasts them."""
        self._queue.check_open()
        return UserFormula(self, formula, dtype)

    def shader(self, *sources: str | Path) -> Shader:
        """Plain WGSL from one or more files or texts, which are joined. It is never Jinja."""
        return Shader(self, sources)

    def texture(
        self,
        array: ArrayLike,
        format: str | None = None,
        *,
        dimension: str = "2d",
        mip_levels: int = 1,
    ) -> Texture:
        """Upload texels, with or without a last axis of channels, to the first mip level.

        By default uint8 gives an 8unorm format, and float32 a 32float one. Three channels get an
        opaque alpha.
        """
        return uploaded_texture(self, array, format, dimension, mip_levels)

    def empty_texture(
        self, shape: Shape, format: str, *, dimension: str = "2d", mip_levels: int = 1
    ) -> Texture:
        """A texture of zeros. `dimension` is "1d", "2d", "2d-array" or "3d"; width comes last."""
        return empty_texture(self, shape, format, dimension, mip_levels)

    def sampler(self, filter: str = "linear", address: str = "clamp-to-edge") -> Sampler:
        """`filter` may also be "nearest", and `address` "repeat" or "mirror-repeat"."""
        self._queue.check_open()
        return Sampler(filter, address)

    def random(self, seed: int | np.random.Generator | None = None) -> Generator:
        """A generator whose state is on the device, with `uniform`, `normal` and `integers`."""
        return Generator(self, seed)

    def record(self) -> Recording:
        """For a `with` block, whose work runs and is kept to `replay` or `export`."""
        return Recording(self)
