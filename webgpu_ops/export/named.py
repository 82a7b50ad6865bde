"""The tensors and textures that an export's inputs and outputs name."""

import itertools
from collections.abc import Mapping
from typing import Any, TypeAlias

from ..dtypes import DType
from ..errors import ArgumentError
from ..runtime.context import DeviceContext
from ..runtime.dispatch.spans import overlap
from ..runtime.tensor import Tensor
from ..wgsl.layout import round_up

Named: TypeAlias = Mapping[str, Tensor]


def check_names(context: DeviceContext, inputs: Named, outputs: Named) -> None:
    for argument, tensors in (("inputs", inputs), ("outputs", outputs)):
        _check_mapping(context, argument, tensors)
    if not outputs:
        raise ArgumentError("export: outputs must name at least one tensor")
    for (first, a), (second, b) in itertools.combinations(inputs.items(), 2):
        if overlap(a._part(), b._part()):
            raise ArgumentError(
                f"export: inputs[{second!r}] shares its memory with inputs[{first!r}]"
            )


def is_span(x: Tensor) -> bool:
    return x._is_span


def described(x: Tensor) -> dict[str, Any]:
    """`size` is its bytes in the browser, where each starts a buffer."""
    size = round_up(x.size * x._itemsize, 4)
    return {**_element(x.dtype), "shape": x._shape, "length": x.size, "size": size}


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
        if not isinstance(tensor, Tensor):
            raise ArgumentError(f"{entry} must be a Tensor, not {type(tensor).__name__}")
        if tensor._context is not context:
            raise ArgumentError(f"{entry} belongs to another Context")
