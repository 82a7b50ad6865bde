"""Rows of WGSL values as 32-bit words, a scalar to a word, in shaders/runtime/call.wgsl.j2's order.

Unlike a buffer's layout, this has room for bools and needs no padding.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import ArgumentError
from .layout import Repeated, Scalar, Struct, Type, spelling
from .records import NUMPY_SCALARS, dtype_of

Words = NDArray[np.uint32]


def words_in(of: Type) -> int:
    if isinstance(of, Struct):
        return sum(map(words_in, of.types.values()))
    return of.count * words_in(of.element) if isinstance(of, Repeated) else max(of.size // 4, 1)


def to_words(of: Type, given: Any, name: str) -> Words:
    """One row for each call; or for a single value, which serves all calls, just its words."""
    try:
        values = np.asarray(given)
    except (ValueError, TypeError) as error:
        raise ArgumentError(f"'{name}' cannot be read as an array: {error}") from None
    shape, _ = _shape_of(of)
    if values.ndim == len(shape):
        return to_words(of, values[None], name)[0]  # type: ignore[no-any-return]
    return _flattened(of, values, values.shape[:1], name)


def from_words(of: Type, words: Words) -> NDArray[Any]:
    shape, inner = _shape_of(of)
    flat = np.ascontiguousarray(words).reshape(-1, words_in(inner))
    if isinstance(inner, Scalar):
        values = flat.view(_carrier(inner)).astype(NUMPY_SCALARS[inner.name])
    else:
        values, at = np.zeros(len(flat), dtype_of(inner)), 0
        for name, member in inner.types.items():
            found = from_words(member, flat[:, at : (at := at + words_in(member))])
            values[name][tuple(map(slice, found.shape))] = found
    return np.reshape(values, (len(words), *shape))


def _shape_of(of: Type) -> tuple[tuple[int, ...], Scalar | Struct]:
    if not isinstance(of, Repeated):
        return (), of
    shape, inner = _shape_of(of.element)
    return (of.count, *shape), inner


def _carrier(scalar: Scalar) -> Any:
    return {"f16": np.float32, "bool": np.uint32}.get(scalar.name, NUMPY_SCALARS[scalar.name])


def _flattened(of: Type, values: NDArray[Any], outer: tuple[int, ...], name: str) -> Words:
    shape, inner = _shape_of(of)
    if len(outer) > 1 or "." in name:
        padded = dtype_of(of).shape  # as a field of the struct's own dtype has it
        if padded != shape and values.shape == outer + padded:
            values = values[..., :3]
    if values.shape != outer + shape or values.ndim == 0:
        wanted = str(("n", *outer[1:], *shape)).replace("'", "")
        raise ArgumentError(
            f"'{name}' is {spelling(of)}, so its shape must be {wanted}, not {values.shape}"
        )
    if isinstance(inner, Scalar):
        words = _converted(inner, values, name).astype(_carrier(inner), order="C").view(np.uint32)
    elif set(values.dtype.names or ()) != set(inner.types):
        raise ArgumentError(
            f"'{name}' takes a structured array with the fields {list(inner.types)}, not "
            f"{values.dtype}; make one with shader.dtype({inner.name!r})"
        )
    else:
        fields = (
            _flattened(x, values[n], values.shape, f"{name}.{n}") for n, x in inner.types.items()
        )
        words = np.concatenate(list(fields), axis=-1)
    return words.reshape(*outer, words_in(of))


def _converted(scalar: Scalar, values: NDArray[Any], name: str) -> NDArray[Any]:
    """Floats may round, but nothing may wrap or overflow."""
    if values.dtype.kind not in "biuf":
        raise ArgumentError(f"'{name}' takes numbers, not {values.dtype}")
    with np.errstate(all="ignore"):
        result = values.astype(NUMPY_SCALARS[scalar.name])
    lost = np.isinf(result) > np.isinf(values) if scalar.name[0] == "f" else result != values
    if lost.any():
        raise ArgumentError(f"'{name}' has type {scalar.name}, which cannot hold {values[lost][0]}")
    return result
