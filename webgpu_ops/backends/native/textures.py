"""Textures, their views and samplers."""

from dataclasses import dataclass
from typing import Any

from wgpu import TextureUsage

from ..interface import Sampler, TextureLayout
from . import direct, headroom

_USAGE = TextureUsage.TEXTURE_BINDING | TextureUsage.COPY_SRC | TextureUsage.COPY_DST


@dataclass(eq=False)
class Texture:
    handle: direct.Handle
    dimension: str


def create_texture(device: Any, layout: TextureLayout) -> Texture:
    made = device.create_texture(
        size=layout.size,
        mip_level_count=layout.mip_levels,
        dimension=layout.dimension.removesuffix("-array"),
        format=layout.format,
        usage=_USAGE | (TextureUsage.STORAGE_BINDING if layout.storable else 0),
    )
    texture = Texture(direct.take(made), layout.dimension)
    headroom.require(headroom.AFTER_A_BUFFER)
    return texture


def create_sampler(device: Any, sampler: Sampler) -> direct.Handle:
    filters = dict.fromkeys(("mag_filter", "min_filter", "mipmap_filter"), sampler.filter)
    modes = {f"address_mode_{axis}": sampler.address for axis in "uvw"}
    return direct.take(device.create_sampler(**filters, **modes))


def destroy(resource: Texture | direct.Handle) -> None:
    """Free the memory of a texture or a buffer, once submitted work has no use for it."""
    if type(resource) is Texture:
        direct.destroy_texture(resource.handle)
    else:
        direct.destroy_buffer(resource)
