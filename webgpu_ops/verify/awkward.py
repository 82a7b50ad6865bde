"""Awkward inputs, and a comparison that allows for how ill-conditioned they are."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from ..dtypes import Array
from ..reference import REFERENCES
from ..reference.record import Call, Drawn
from .compare import Arguments, as_tuple, made, map_arrays, require

_Change: TypeAlias = Callable[[Array], Array]

_SIZES = (
    0,
    1e-37,
    1e-20,
    1e-7,
    0.3,
    0.5,
    0.999,
    1,
    2,
    3,
    9.9,
    10,
    33,
    87,
    88.7,
    89,
    1e7,
    1e20,
    2e38,
)
EDGES = np.array([*_SIZES, np.inf, *(-size for size in _SIZES), -np.inf, np.nan])


def _with_one(value: float) -> _Change:
    def change(x: Array) -> Array:
        changed = x.copy()
        changed.flat[x.size // 3] = value
        return changed

    return change


# By type: ways to change an array of values near 1.
CHANGES: dict[str, dict[str, _Change]] = {
    "float32": {
        "large": lambda x: x * 1e15,
        "vast": lambda x: x * 1e30,
        "tiny": lambda x: x * 1e-30,
        "far from zero": lambda x: x + 1e4,
        "NaN": _with_one(np.nan),
        "inf": _with_one(np.inf),
        "-inf": _with_one(-np.inf),
    },
    "float16": {
        "full range": lambda x: x / abs(x).max() * 65504,
        "subnormal": lambda x: x * 2e-5,
        "far from zero": lambda x: x * 50 + 6e4,
        "inf": _with_one(np.inf),
    },
}


def each_change(arrays: Mapping[Any, Array], dtype: str) -> Iterator[str]:
    """Changes each array in each way, in place, and yields a note of what it did."""
    for (label, change), (name, array) in itertools.product(CHANGES[dtype].items(), arrays.items()):
        if array.size:
            original = array.copy()
            array[...] = change(array)
            yield f"input {name} {label}:"
            array[...] = original


def assert_agrees(
    ours: Array,
    single: Array,
    double: Array,
    note: str,
    *,
    floor: Any = 0,
    alone: bool = False,
    either_kind: bool = False,
) -> None:
    """Each element is near the result in float32 or in float64, or the same NaN or infinity.

    Errors count against an element's size plus `floor`, plus the typical size unless each stands
    `alone`. The gap between the two results shows what rounding does to this input, and is allowed
    too. With `either_kind`, NaN and infinity can stand for each other.
    """
    require(ours.shape == double.shape, f"{note} has shape {ours.shape}, not {double.shape}")
    if ours.dtype.kind != "f":
        np.testing.assert_array_equal(ours, double, note)
        return
    tolerance, least = (3e-5, 1e-35) if ours.dtype == "float32" else (3e-3, 1e-7)
    with np.errstate(all="ignore"):
        gap = np.nan_to_num(abs(single - double), nan=0, posinf=0)
        if not alone:
            finite = abs(double[np.isfinite(double)])
            floor, gap = floor + (finite.mean() if finite.size else 0), gap.max(initial=0)
        agrees = np.zeros(ours.shape, bool)
        for theirs in (single.astype("float64"), double):
            near = abs(ours - theirs) <= tolerance * (abs(theirs) + floor) + 4 * gap + least
            rounded = theirs.astype(ours.dtype)
            agrees |= (near & np.isfinite(theirs)) | (ours == rounded)
            agrees |= np.isnan(ours) & np.isnan(theirs)
            agrees |= either_kind & ~np.isfinite(ours) & ~np.isfinite(rounded)
    places = np.argwhere(~agrees)[:4]
    found = [(place.tolist(), ours[*place].item(), double[*place].item()) for place in places]
    require(agrees.all(), f"{note}: {(~agrees).sum()} differ; (place, ours, expected): {found}")


def drawn(call: Call) -> tuple[Arguments, list[Array]]:
    """The arguments, and the float arrays among them."""
    random, arrays = np.random.default_rng(0), list[Array]()
    arguments = map_arrays(lambda each: each.draw(random), (call.args, call.kwargs), Drawn)
    map_arrays(arrays.append, arguments)
    return arguments, [array for array in arrays if array.dtype.kind == "f"]


def floats_as(dtype: str, arguments: Arguments) -> Arguments:
    found: Arguments = map_arrays(
        lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, arguments
    )
    return found


def by_twin(name: str, arguments: Arguments, precision: str) -> list[Array]:
    args, kwargs = made(None, floats_as(precision, arguments))
    with np.errstate(all="ignore"):
        return [np.asarray(y) for y in as_tuple(REFERENCES[name].function(*args, **kwargs))]


def edges_of(name: str) -> tuple[Arguments, dict[str, Any]]:
    """For a function of each element: all its edges, and the options of `assert_agrees`."""
    arity, floor = REFERENCES[name].arity, REFERENCES[name].floor
    args = tuple(np.meshgrid(*[EDGES] * arity))
    size = np.fmax(abs(args[-1]), 1) if arity > 1 else 1
    options = {"floor": floor * size, "either_kind": arity > 1} if floor else {}
    return (args, {}), {"alone": True, **options}
