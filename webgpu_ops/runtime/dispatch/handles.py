"""Match textures and samplers to a shader's declarations, and check them."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from ...backends.interface import Sampler as Sampling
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


def bound(
    interface: Interface, context: "DeviceContext", features: Collection[str], values: list[Any]
) -> list[Levels | Sampling]:
    """`values` are the arguments for the interface's handles."""
    given = {
        handle.name: _sampler(handle, value, interface)
        if handle.kind == "sampler"
        else _levels(handle, value, context)
        for handle, value in zip(interface.handles, values, strict=True)
    }
    for texture, sampler, _ in interface.samplings:
        levels, sampling = given[texture], given[sampler]
        if isinstance(levels, Levels) and isinstance(sampling, Sampling):
            _check_filter(texture, levels, sampler, sampling, features)
    _check_aliasing(interface.handles, list(given.values()))
    return list(given.values())


def unfiltered(interface: Interface, textures: Sequence[Levels | Sampling]) -> tuple[str, ...]:
    """The samplers that could blend texels, but are set not to. A pipeline depends on them."""
    return tuple(
        handle.name
        for handle, each in zip(interface.handles, textures, strict=True)
        if isinstance(each, Sampling)
        and each.filter == "nearest"
        and _may_filter(interface, handle)
    )


def handle_slots(interface: Interface, nearest: Collection[str]) -> list[Slot]:
    """A slot that asks for no filtering takes any texture of floats."""
    filtering = {x.name for x in interface.handles if _may_filter(interface, x)} - {*nearest}
    filtered = {each.texture for each in interface.samplings if each.sampler in filtering}

    def layout(handle: Handle) -> dict[str, str]:
        if handle.kind == "sampler":
            return {"type": "filtering" if handle.name in filtering else "non-filtering"}
        view = {"viewDimension": handle.dimension}
        if handle.kind == "storageTexture":
            return {"access": _ACCESSES[handle.access], "format": handle.format, **view}
        sample_type = "float" if handle.name in filtered else _SAMPLE_TYPES[handle.scalar]
        return {"sampleType": sample_type, **view}

    return [Slot(x.group, x.number, x.kind, tuple(layout(x).items())) for x in interface.handles]


def _may_filter(interface: Interface, handle: Handle) -> bool:
    """Whether it is a sampler through which the shader blends texels, all of them floats."""
    uses = [each for each in interface.samplings if each.sampler == handle.name]
    integers = {each.name for each in interface.handles if each.scalar in ("u32", "i32")}
    return any(x.filters for x in uses) and integers.isdisjoint(x.texture for x in uses)


def _sampler(handle: Handle, value: Any, interface: Interface) -> Sampling:
    if not isinstance(value, Sampler):
        raise ArgumentError(
            f"'{handle.name}' takes a Sampler, not a {type(value).__name__}; "
            "make one with ctx.sampler"
        )
    # textureGather blends nothing, but WebGPU refuses it a linear sampler on some formats.
    blends = any(each.filters for each in interface.samplings if each.sampler == handle.name)
    return Sampling(value.filter if blends else "nearest", value.address)


def _levels(handle: Handle, value: Any, context: "DeviceContext") -> Levels:
    name, described = handle.name, f"'{handle.name}' is {handle.spelling}"
    if not isinstance(value, Texture):
        raise ArgumentError(
            f"{described} and takes a Texture, not a {type(value).__name__}; "
            "make one with ctx.texture"
        )
    if value._context is not context:
        raise ArgumentError(f"'{name}' belongs to another Context")
    if value.dimension != handle.dimension:
        raise ArgumentError(
            f"{described}, but the texture is {value.dimension}; "
            f"make it with dimension={handle.dimension!r}"
        )
    format = FORMATS[value.format]
    if handle.kind == "storageTexture":
        if format.name != handle.format:
            only = "" if format.storable else ", which can only be sampled"
            raise ArgumentError(f"{described}, but the texture is {format.name}{only}")
        return Levels(value._storage, value._levels.first, 1)
    if format.scalar != handle.scalar:
        raise ArgumentError(
            f"{described}, but the texture is {format.name}, whose texels are {format.scalar}"
        )
    return value._levels


def _check_filter(
    texture: str, levels: Levels, sampler: str, sampling: Sampling, features: Collection[str]
) -> None:
    assert levels.storage.layout is not None
    format = FORMATS[levels.storage.layout.format]
    if sampling.filter == "nearest" or format.filterable:
        return
    if format.scalar != "f32" or "float32-filterable" not in features:
        cause = "without the feature 'float32-filterable'" if format.scalar == "f32" else "at all"
        raise ArgumentError(
            f"'{texture}' is {format.name}, which '{sampler}' cannot filter {cause}; "
            'use a sampler with filter="nearest"'
        )


def _check_aliasing(handles: Sequence[Handle], given: Sequence[Levels | Sampling]) -> None:
    textures = [(x, each) for x, each in zip(handles, given, strict=True) if type(each) is Levels]
    for handle, written in textures:
        for other, each in textures if handle.writable else ():
            same = other is not handle and each.storage.buffer is written.storage.buffer
            if same and each.first <= written.first < each.first + each.length:
                raise ArgumentError(
                    f"'{handle.name}' is written and shares mip level {written.first} of its "
                    f"texture with '{other.name}', which WebGPU forbids; use another texture, or "
                    "bind each to a level(n) of its own"
                )
