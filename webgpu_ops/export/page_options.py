"""Checks of the arguments of `export` that only a page takes."""

from collections.abc import Collection, Mapping

import numpy as np

from .. import checks as check
from ..errors import ArgumentError
from .named import Named, described


def checked_ranges(ranges: object, inputs: Named) -> dict[str, tuple[float, float]]:
    if ranges is None:
        return {}
    if not isinstance(ranges, Mapping):
        raise ArgumentError(
            f"export: ranges must map inputs' names to (low, high), "
            f"not be a {type(ranges).__name__}"
        )
    return {name: _checked_range(name, ends, inputs) for name, ends in ranges.items()}


def checked_outputs(unchecked: object, outputs: Named) -> set[str]:
    if isinstance(unchecked, np.ndarray):
        unchecked = unchecked.tolist()
    if isinstance(unchecked, str) or not isinstance(unchecked, Collection):
        raise ArgumentError(
            f"export: unchecked must be a list of outputs' names, not {unchecked!r}"
        )
    for name in unchecked:
        if not isinstance(name, str) or name not in outputs:
            raise ArgumentError(
                f"export: unchecked has {name!r}, which is none of the outputs, {list(outputs)}"
            )
    return set(unchecked)


def _checked_range(name: str, ends: object, inputs: Named) -> tuple[float, float]:
    argument = f"ranges[{name!r}]"
    if name not in inputs:
        raise ArgumentError(f"export: {argument} is for none of the inputs, {list(inputs)}")
    entry = described(inputs[name])
    dtype = entry["dtype"]
    if entry["length"] != 1 or dtype in ("bool", "record"):
        raise ArgumentError(
            f"export: {argument} needs an input of one number, "
            f"not of type {dtype} and shape {entry['shape']}"
        )
    if isinstance(ends, np.ndarray):
        ends = ends.tolist()
    if not isinstance(ends, tuple | list) or len(ends) != 2:
        raise ArgumentError(f"export: {argument} must be (low, high), not {ends!r}")
    low = check.number("export", f"{argument}[0]", ends[0])
    high = check.number("export", f"{argument}[1]", ends[1], low, strict=True)
    whole = np.dtype(dtype).kind != "f"
    limits = np.iinfo(dtype) if whole else np.finfo(dtype)
    fits = float(limits.min) <= low and high <= float(limits.max)
    if not fits or (whole and not (low.is_integer() and high.is_integer())):
        raise ArgumentError(f"export: {argument} is {tuple(ends)}, which {dtype} cannot hold")
    return low, high
