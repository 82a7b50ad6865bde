"""The tensors and textures that an export's inputs and outputs name."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from ..backends.interface import TextureLayout
from ..dtypes import DType
from ..errors import ArgumentError
from ..runtime.context import DeviceContext
from ..runtime.dispatch.spans import overlap
from ..runtime.tensor import Tensor
from ..runtime.textures.formats import FORMATS
from ..runtime.textures.texture import Texture
from ..runtime.textures.transfer import level_size
from ..wgsl.layout import round_up

Resource: TypeAlias = Tensor | Texture
Named: TypeAlias = Mapping[str, Resource]

# The formats that take an image.
_IMAGE_FORMATS = re.compile(r"(r|rg|rgba|bgra)(8unorm(-srgb)?|16float|32float)")


def check_names(context: DeviceContext, inputs: Named, outputs: Named) -> None:
    for argument, tensors in (("inputs", inputs), ("outputs", outputs)):
        _check_mapping(context, argument, tensors)
    if not outputs:
        raise ArgumentError("export: outputs must name at least one tensor")
    for (first, a), (second, b) in itertools.combinations(inputs.items(), 2):
        if _overlap(a, b):
            raise ArgumentError(
                f"export: inputs[{second!r}] shares its memory with inputs[{first!r}]"
            )


def spans_in(resources: Iterable[Resource]) -> list[Tensor]:
    return [x for x in resources if isinstance(x, Tensor) and x._is_span]


def described(x: Resource) -> dict[str, Any]:
    """`size` is its bytes in the browser, where each tensor starts a buffer."""
    if isinstance(x, Tensor):
        size = round_up(x._count * x._itemsize, 4)
        return {**_element(x.dtype), "shape": x._shape, "length": x._count, "size": size}
    channels = FORMATS[x.format].channels
    shape = (*x._shape, channels) if channels > 1 else x._shape
    return {
        **_element(x.dtype),
        "shape": shape,
        "length": math.prod(shape),
        "size": math.prod(shape) * x.dtype.itemsize,
        "format": x.format,
        "dimension": x.dimension,
        "level": x._levels.first,
        "takesImage": x.dimension == "2d" and bool(_IMAGE_FORMATS.fullmatch(x.format)),
    }


def level_slices(layout: TextureLayout) -> list[slice]:
    """Where each mip level lies in a texture's contents."""
    texel = FORMATS[layout.format].texel_bytes
    sizes = (texel * math.prod(level_size(layout, n)) for n in range(layout.mip_levels))
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def _overlap(a: Resource, b: Resource) -> bool:
    if isinstance(a, Tensor):
        return isinstance(b, Tensor) and overlap(a._part(), b._part())
    return isinstance(b, Texture) and a._levels[:2] == b._levels[:2]


def _element(dtype: DType) -> dict[str, Any]:
    if not dtype.fields:
        return {"dtype": dtype.name}
    fields = [
        {"name": name, "offset": offset, "shape": of.shape, **_element(of.base)}
        for name, (of, offset, *_) in dtype.fields.items()
    ]
    return {"dtype": "record", "itemSize": dtype.itemsize, "fields": fields}


def _check_mapping(context: DeviceContext, argument: str, tensors: object) -> None:
    if not isinstance(tensors, Mapping):
        raise ArgumentError(
            f"export: {argument} must map names to tensors, not be a {type(tensors).__name__}"
        )
    for name, tensor in tensors.items():
        if not isinstance(name, str):
            raise ArgumentError(f"export: the names in {argument} must be text, not {name!r}")
        entry = f"export: {argument}[{name!r}]"
        if not isinstance(tensor, Resource):
            raise ArgumentError(
                f"{entry} must be a Tensor or a Texture, not {type(tensor).__name__}"
            )
        if tensor._context is not context:
            raise ArgumentError(f"{entry} belongs to another Context")
