"""Compare results within a tolerance, and say how they differ."""

from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import checks as check
from ..dtypes import Array
from ..errors import ArgumentError
from ..files import checked_path
from ..runtime.tensor import Tensor
from ._patterns import locate
from ._picture import draw

_RTOL, _FLOAT16_RTOL = 1e-5, 3e-3
_WORST_SHOWN = 5


def assert_close(
    actual: ArrayLike,
    expected: ArrayLike,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    picture: str | PathLike[str] | None = None,
) -> None:
    """Raise `AssertionError` unless |actual − expected| ≤ atol + rtol·|expected| everywhere.

    `rtol` defaults to 1e-5, to 3e-3 if either side is float16, and to 0 if `actual` holds integers.
    `atol` defaults to `rtol`, scaled down where the expected values are typically below 1.
    NaN fails, unless `equal_nan` is set and both sides have it. `picture` is the path of a PNG
    file in which to draw the error.
    """
    __tracebackhide__ = True
    path = None if picture is None else checked_path(picture, "picture")
    got, wanted = numbers(actual, "actual"), numbers(expected, "expected")
    rtol, atol = _tolerances(got, wanted, rtol, atol)
    if got.shape != wanted.shape:
        raise AssertionError(f"actual has shape {got.shape}, but expected has {wanted.shape}")
    excess = _excess(got, wanted, rtol, atol, check.flag("assert_close", "equal_nan", equal_nan))
    if path and excess.size:
        draw(path, excess, ~np.isfinite(got))
    if (excess > 1).any():
        report = describe(got, wanted, excess, f"rtol={rtol:.3g}, atol={atol:.3g}")
        raise AssertionError(report + (f"\nPicture: {path}" if path else ""))


def numbers(value: Any, name: str) -> Array:
    if isinstance(value, Tensor):
        return value.numpy()
    try:
        array = np.asarray(value.detach() if hasattr(value, "detach") else value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ArgumentError(f"{name} cannot be read as an array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ArgumentError(f"{name} must hold real numbers or booleans, not {array.dtype}")
    return array


def _root_mean_square(values: Array) -> float:
    """Of the finite values; 1 if they are all zero or there are none."""
    finite = values[np.isfinite(values)].astype("float64")
    with np.errstate(over="ignore"):
        return float(np.sqrt(np.mean(finite**2))) if finite.any() else 1.0


def describe(actual: Array, expected: Array, excess: Array, tolerance: str) -> str:
    """`excess` is each element's error over its tolerance."""
    wrong = excess > 1
    count = np.count_nonzero(wrong)
    lines = [f"{count:,} of {wrong.size:,} elements differ (shape {wrong.shape}, {tolerance})"]
    if wrong.size > 1:
        lines.append(f"Where: {locate(wrong)}")
    if nans := np.count_nonzero(np.isnan(actual[wrong])):
        lines.append(f"NaN in actual: {nans:,}")
    if nans := np.count_nonzero(np.isnan(expected[wrong])):
        lines.append(f"NaN in expected: {nans:,} (equal_nan=True lets NaN match NaN)")
    if count > 1 and not actual[wrong].any():
        lines.append("All of them are 0 in actual, as if nothing wrote them.")
    places = np.flatnonzero(wrong)
    with np.errstate(all="ignore"):
        errors = np.abs(actual[wrong].astype("float64") - expected[wrong])
    lines.append("Worst:")
    for rank in np.lexsort((-errors, ~np.isnan(errors), -excess[wrong]))[:_WORST_SHOWN]:
        index = np.unravel_index(places[rank], wrong.shape)
        lines.append(
            f"  [{', '.join(map(str, index))}]: {actual[index]!s}, expected {expected[index]!s}, "
            f"off by {errors[rank]:.3g}"
        )
    return "\n".join(lines)


def _tolerances(
    actual: Array, expected: Array, rtol: float | None, atol: float | None
) -> tuple[float, float]:
    if rtol is None:
        half = "float16" in (actual.dtype.name, expected.dtype.name)
        rtol = 0.0 if actual.dtype.kind != "f" else _FLOAT16_RTOL if half else _RTOL
    rtol = check.number("assert_close", "rtol", rtol, 0)
    if atol is None:
        # A fixed atol would pass any tensor of small values, such as most gradients.
        atol = rtol * min(1.0, _root_mean_square(expected))
        if rtol and actual.dtype.kind == "f":
            atol = max(atol, float(np.finfo(actual.dtype).smallest_subnormal))
    return rtol, check.number("assert_close", "atol", atol, 0)


def _excess(actual: Array, expected: Array, rtol: float, atol: float, equal_nan: bool) -> Array:
    same = actual == expected
    if equal_nan:
        same = same | (np.isnan(actual) & np.isnan(expected))
    wanted = expected.astype("float64")
    with np.errstate(all="ignore"):
        ratio = np.abs(actual - wanted) / (atol + rtol * np.abs(wanted))
    return np.where(same, 0.0, np.where(np.isnan(ratio), np.inf, ratio))
