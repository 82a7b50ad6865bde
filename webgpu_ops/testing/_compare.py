"""Compare results within a tolerance, and say how they differ."""

import tempfile
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import checks as check
from ..dtypes import Array
from ..errors import ArgumentError
from ..files import checked_path
from ..runtime.records import leaves, type_name
from ..runtime.tensor import Tensor
from ..runtime.textures.formats import FORMATS
from ..runtime.textures.texture import Texture
from ._patterns import locate
from ._picture import draw, draw_textures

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
    file in which to draw the error. If a texture fails, expected and actual are drawn beside the
    error, by default in a temporary file. Records are compared field by field.
    """
    __tracebackhide__ = True
    path = None if picture is None else checked_path(picture, "picture")
    got, wanted = elements(actual, "actual"), elements(expected, "expected")
    format = next((x.format for x in (actual, expected) if isinstance(x, Texture)), None)
    if isinstance(expected, Texture) and format != expected.format:
        raise AssertionError(f"actual is {format}, but expected is {expected.format}")
    compare(got, wanted, rtol, atol, equal_nan, path, format)


def compare(
    got: Array,
    wanted: Array,
    rtol: float | None,
    atol: float | None,
    equal_nan: bool,
    path: Path | None = None,
    format: str | None = None,
) -> None:
    """With the `format` of a texture, a failure is always drawn."""
    __tracebackhide__ = True
    if got.dtype.names or wanted.dtype.names:
        _compare_records(got, wanted, rtol, atol, equal_nan, path)
        return
    rtol, atol = _tolerances(got, wanted, rtol, atol)
    if got.shape != wanted.shape:
        raise AssertionError(f"actual has shape {got.shape}, but expected has {wanted.shape}")
    excess = _excess(got, wanted, rtol, atol, check.flag("assert_close", "equal_nan", equal_nan))
    failed = (excess > 1).any()
    if format and (path or failed):
        path = path or Path(tempfile.mkdtemp(prefix="webgpu-ops-"), "difference.png")
        draw_textures(path, wanted, got, excess, FORMATS[format])
    elif path and excess.size:
        draw(path, excess, ~np.isfinite(got))
    if failed:
        report = describe(got, wanted, excess, f"rtol={rtol:.3g}, atol={atol:.3g}")
        title = "Picture of expected, actual and difference" if format else "Picture"
        raise AssertionError(report + (f"\n{title}: {path}" if path else ""))


def _compare_records(
    got: Array,
    wanted: Array,
    rtol: float | None,
    atol: float | None,
    equal_nan: bool,
    path: Path | None,
) -> None:
    """Fields go by name, and padding plays no part. The picture is of the first that fails."""
    __tracebackhide__ = True
    ours, theirs = dict(leaves(got)), dict(leaves(wanted))
    if ours.keys() != theirs.keys():
        kinds = [
            f"the fields {list(fields)}" if fields else type_name(array.dtype)
            for fields, array in ((ours, got), (theirs, wanted))
        ]
        raise AssertionError(f"actual holds {kinds[0]}, but expected holds {kinds[1]}")
    if got.shape != wanted.shape:
        raise AssertionError(f"actual has shape {got.shape}, but expected has {wanted.shape}")
    reports: list[str] = []
    for name, field in ours.items():
        pair = numbers(field, f"actual['{name}']"), numbers(theirs[name], f"expected['{name}']")
        try:
            compare(*pair, rtol, atol, equal_nan, None if reports else path)
        except AssertionError as difference:
            reports.append(f"field '{name}': {difference}")
    if reports:
        raise AssertionError("\n".join(reports))


def elements(value: Any, name: str) -> Array:
    """As `numbers`, or records."""
    if isinstance(value, np.ndarray | np.void) and value.dtype.names:
        return np.asarray(value)
    return numbers(value, name)


def numbers(value: Any, name: str) -> Array:
    if isinstance(value, Tensor | Texture):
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
