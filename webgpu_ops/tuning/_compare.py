"""Decide whether values are right. NaN never is."""

from typing import Any

import numpy as np

from ..dtypes import FLOAT16, Array
from ..errors import ArgumentError


def expected_array(value: Any, shape: tuple[int, ...], name: str) -> Array:
    """A reference's value for an output of `shape`. Either of the two may be flat."""
    try:
        array = np.array(value)
    except (TypeError, ValueError):
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise ArgumentError(f"tune: reference must give numbers for {name}, not {value!r:.60}")
    if min(array.ndim, len(shape)) <= 1 and array.size == np.prod(shape):
        array = array.reshape(shape)
    if array.shape != shape:
        raise ArgumentError(f"tune: reference has shape {array.shape}, but {name} has {shape}")
    if np.isnan(array).any():
        raise ArgumentError(f"tune: reference holds NaN for {name}, which no result can match")
    return array


def close(actual: Array, expected: Array, tolerance: float | None = None) -> Array:
    """Floats may be off by `tolerance` times their own size plus the typical one."""
    if actual.dtype.kind != "f":
        return np.asarray(actual == expected)
    if tolerance is None:
        tolerance = 1e-2 if actual.dtype == FLOAT16 else 1e-4
    exact = expected.astype("float64", copy=False)
    sizes = np.abs(exact[np.isfinite(exact)])
    # The median, because one huge value, such as a mask's -1e30, must not excuse all the others.
    typical = np.median(sizes[sizes > 0]) if sizes.any() else 0.0
    return np.asarray(np.isclose(actual, exact, tolerance, tolerance * typical))


def mismatch(actual: Array, expected: Array, name: str, tolerance: float | None = None) -> str:
    """Empty if all is well."""
    if actual.shape != expected.shape:
        return f"{name} has shape {actual.shape}, not {expected.shape}"
    wrong = ~close(actual, expected, tolerance)
    if not wrong.any():
        return ""
    at = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    return (
        f"{name}{list(at)} is {actual[at]:.7g}, not {expected[at]:.7g} "
        f"({wrong.sum():,} of {wrong.size:,} differ)"
    )


def unlike(expected: Array, like: Array) -> Array:
    """Values of `like`'s type that are far from `expected`, yet tame: NaN could hang a loop."""
    if like.dtype.kind != "f":
        return np.asarray(expected == 0, like.dtype)
    far = np.abs(expected[np.isfinite(expected)].astype("float64")).max(initial=1)
    far = min(far, float(np.finfo(like.dtype).max))
    return np.where(expected > 0, -far, far).astype(like.dtype)
