"""Match textures and samplers to a shader's declarations, and check them."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ...backends.interface import Sampler as Settings
from ...backends.interface import Slot
from ...errors import ArgumentError
from ...wgsl.handles import Handle
from ...wgsl.interface import Interface
from ...wgsl.syntax.tokens import SourceError
from ..storage import Levels
from ..textures.formats import FORMATS
from ..textures.texture import Sampler, Texture

if TYPE_CHECKING:
    from ..context import DeviceContext

Names: TypeAlias = tuple[str, ...]

_SAMPLE_TYPES = {"f32": "unfilterable-float", "u32": "uint", "i32": "sint"}
_ACCESSES = {"read": "read-only", "write": "write-only", "read_write": "read-write"}
_READ_AND_WRITTEN = ("r32float", "r32sint", "r32uint")


def check_declarations(handles: Sequence[Handle]) -> None:
    """wgpu's compiler accepts more than core WebGPU can bind."""
    storable = [name for name, format in FORMATS.items() if format.storable]
    for handle in handles:
        if handle.kind != "storageTexture":
            continue
        if handle.access not in _ACCESSES:
            raise SourceError(f"'{handle.name}' must be read, write or read_write", handle.line)
        allowed = _READ_AND_WRITTEN if handle.access == "read_write" else storable
        if handle.format not in allowed:
            raise SourceError(
                f"'{handle.name}' is {handle.spelling}, but core WebGPU gives {handle.access} "
                f"access only to storage textures of {', '.join(allowed)}",
                handle.line,
            )


class Handles:
    def __init__(
        self, interface: Interface, context: "DeviceContext", features: Collection[str]
    ) -> None:
        self.names = [handle.name for handle in interface.handles]
        self._handles = interface.handles
        self._context = context
        self._features = features
        self._samplings = interface.samplings
        self._dx12 = context.adapter.backend == "dx12"
        integers = {each.name for each in self._handles if each.scalar in ("u32", "i32")}
        # Samplers through which the shader blends texels, and those of them that can be linear.
        self._blending = {each.sampler for each in self._samplings if each.blends}
        self._filtering = self._blending - {
            each.sampler for each in self._samplings if each.texture in integers
        }

    def bind(self, values: Sequence[Any]) -> list[Levels | Settings]:
        """`values` are the arguments for `names`."""
        given: dict[str, Any] = {
            each.name: self._settings(each, x) if each.kind == "sampler" else self._levels(each, x)
            for each, x in zip(self._handles, values, strict=True)
        }
        for texture, sampler, _ in self._samplings:
            if given[sampler].filter == "linear":
                self._check_filterable(texture, given[texture].storage.layout.format, sampler)
        for handle in self._handles:
            if handle.writable and (other := _sharing(handle.name, given, self.names)):
                raise _shared(handle.name, "is written", other, given, "WebGPU forbids")
            # wgpu would put the texture in two states at once, and lose the device.
            if self._dx12 and handle.kind == "storageTexture":
                sampled = [each.name for each in self._handles if each.kind == "texture"]
                if other := _sharing(handle.name, given, sampled):
                    raise _shared(handle.name, "is storage", other, given, "DX12 forbids")
        return list(given.values())

    def unfiltered(self, bound: Sequence[Any]) -> Names:
        """The samplers that could be linear, but are not. A pipeline depends on them."""
        pairs = zip(self.names, bound, strict=True)
        return tuple(
            [name for name, x in pairs if name in self._filtering and x.filter != "linear"]
        )

    def slots(self, unfiltered: Names) -> list[Slot]:
        """A slot that asks for no filtering takes any texture of floats."""
        filtering = self._filtering.difference(unfiltered)
        filtered = {each.texture for each in self._samplings if each.sampler in filtering}

        def layout(handle: Handle) -> dict[str, str]:
            if handle.kind == "sampler":
                return {"type": "filtering" if handle.name in filtering else "non-filtering"}
            view = {"viewDimension": handle.dimension}
            if handle.kind == "storageTexture":
                return {"access": _ACCESSES[handle.access], "format": handle.format, **view}
            sample_type = "float" if handle.name in filtered else _SAMPLE_TYPES[handle.scalar]
            return {"sampleType": sample_type, **view}

        return [Slot(x.group, x.number, x.kind, tuple(layout(x).items())) for x in self._handles]

    def _settings(self, handle: Handle, value: Any) -> Settings:
        if not isinstance(value, Sampler):
            raise ArgumentError(
                f"'{handle.name}' takes a Sampler, not a {type(value).__name__}; "
                "make one with ctx.sampler"
            )
        # textureGather blends nothing, but WebGPU refuses it a linear sampler on some formats.
        return Settings(value.filter if handle.name in self._blending else "nearest", value.address)

    def _levels(self, handle: Handle, value: Any) -> Levels:
        if not isinstance(value, Texture):
            fault = f"it takes a Texture, not a {type(value).__name__}; make one with ctx.texture"
        elif value._context is not self._context:
            raise ArgumentError(f"'{handle.name}' belongs to another Context")
        elif value.dimension != handle.dimension:
            fault = f"the texture is {value.dimension}; make it with dimension={handle.dimension!r}"
        elif (format := FORMATS[value.format]).name == handle.format:
            return Levels(value._storage, value._levels.first, 1)
        elif handle.kind == "storageTexture":
            only = "" if format.storable else ", which can only be sampled"
            fault = f"the texture is {format.name}{only}"
        elif format.scalar != handle.scalar:
            fault = f"the texture is {format.name}, whose texels are {format.scalar}"
        else:
            return value._levels
        raise ArgumentError(f"'{handle.name}' is {handle.spelling}, but {fault}")

    def _check_filterable(self, texture: str, format: str, sampler: str) -> None:
        floats = FORMATS[format].scalar == "f32"
        if not (FORMATS[format].filterable or (floats and "float32-filterable" in self._features)):
            cause = " without the feature 'float32-filterable'" if floats else ""
            raise ArgumentError(
                f"'{texture}' is {format}, which '{sampler}' cannot filter{cause}; "
                'use a sampler with filter="nearest"'
            )


def _sharing(name: str, given: dict[str, Any], among: Sequence[str]) -> str | None:
    """Another binding that has the same mip level of the same texture."""
    storage, level, _ = given[name]
    for other in among:
        each = given[other]
        same = type(each) is Levels and each.storage.buffer is storage.buffer and other != name
        if same and each.first <= level < each.first + each.length:
            return other
    return None


def _shared(name: str, use: str, other: str, given: dict[str, Any], rule: str) -> ArgumentError:
    return ArgumentError(
        f"'{name}' {use} and shares mip level {given[name].first} of its texture with '{other}', "
        f"which {rule}; use another texture, or bind each to a level(n) of its own"
    )
