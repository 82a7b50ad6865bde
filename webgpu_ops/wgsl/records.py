"""WGSL's types as NumPy's."""

from typing import Any

import numpy as np

from ..errors import ArgumentError
from .layout import Scalar, Struct, Type, resolve_type
from .syntax.constants import SCALARS, Constants
from .syntax.declarations import Module
from .syntax.tokens import tokenize

NUMPY_SCALARS: dict[str, type[np.generic]] = {**SCALARS, "u64": np.uint64, "i64": np.int64}


def dtype_named(module: Module, name: str) -> np.dtype[Any]:
    aliases = (
        x
        for x, to in module.aliases.items()
        if module.unaliased(to.value)[0].text in module.structs
    )
    if not isinstance(name, str) or name not in [*module.structs, *aliases]:
        raise ArgumentError(f"name must be one of the structs {list(module.structs)}, not {name!r}")
    return dtype_of(resolve_type(tokenize(name), Constants(module, {})))


def dtype_of(of: Type) -> np.dtype[Any]:
    """In a matrix or an array, a vec3 has a fourth number, which is padding."""
    if isinstance(of, Scalar):
        return np.dtype(NUMPY_SCALARS[of.name])
    if isinstance(of, Struct):
        fields: Any = {
            "names": [member.name for member in of.members],
            "formats": [dtype_of(member.type) for member in of.members],
            "offsets": [member.offset for member in of.members],
            "itemsize": of.size,
        }
        record: np.dtype[np.void] = np.dtype(fields)
        return record
    if of.kind == "runtime array":
        raise ArgumentError(
            "a struct that ends in a runtime-sized array has no one size; name its element"
        )
    element = dtype_of(of.element)
    shape = (
        (4,)
        if element.shape == (3,) and getattr(of.element, "kind", "") == "vector"
        else element.shape
    )
    return np.dtype((element.base, (of.count, *shape)))
