"""Put into words where wrong elements lie, which often points at the bug."""

import numpy as np

from ..dtypes import Array

# A pattern is named only if randomly placed errors would show it less often than this.
_BY_CHANCE = 1e-3
_WORKGROUP_SIZES = [1 << power for power in range(2, 11)]


def has_channels(array: Array) -> bool:
    """Whether it has the shape of a picture, or of a batch of them."""
    return array.ndim >= 3 and array.shape[-1] <= 4 < min(array.shape[-3:-1])


def locate(wrong: Array) -> str:
    if wrong.all():
        return "everywhere"
    found, nouns = [], ("row", "column", "channel") if has_channels(wrong) else ("row", "column")
    for axis in range(wrong.ndim if wrong.ndim > 1 else 0):
        along = wrong.any(tuple(other for other in range(wrong.ndim) if other != axis))
        noun = dict(enumerate(reversed(nouns), 1)).get(wrong.ndim - axis)
        if pattern := _pattern(np.asarray(along), noun or "slice"):
            found.append(pattern if noun else f"{pattern} along axis {axis}")
    if pattern := _pattern(wrong.reshape(-1), "element"):
        found.append(pattern if wrong.ndim == 1 else f"in memory order, {pattern}")
    return "; ".join(found) or "scattered"


def _pattern(wrong: Array, noun: str) -> str | None:
    places = np.flatnonzero(wrong)
    count, first, last = len(places), places[0], places[-1]
    if count == wrong.size:
        return None
    if last - first + 1 == count:
        if first == 0 or last == wrong.size - 1:
            end = "last" if first else "first"
            return f"only the {end} {noun}" if count == 1 else f"only the {end} {count} {noun}s"
        return f"only {noun} {first}" if count == 1 else f"only {noun}s {first} to {last}"
    step = int(np.gcd.reduce(np.diff(places)))
    if step > 1 and count > 2 and last - first == step * (count - 1):
        return f"every {_ordinal(step)} {noun}, from {first} to {last}"
    if step > 1 and (1 / step) ** (count - 2) < _BY_CHANCE:
        return f"only some of every {_ordinal(step)} {noun}, from {first} to {last}"
    return _band(places, wrong.size, noun)


def _band(places: Array, size: int, noun: str) -> str | None:
    """The narrowest stretch, of each block or of the whole, that holds all of `places`."""
    bands = [(size, places[0], places[-1])]
    for period in (each for each in _WORKGROUP_SIZES if each < places[-1] - places[0]):
        offsets = places % period
        bands.append((period, offsets.min(), offsets.max()))
    period, low, high = min(bands, key=lambda band: (band[2] - band[1] + 1) / band[0])
    share = (high - low + 1) / period
    if share > 0.75 or share ** (len(places) - 2) >= _BY_CHANCE:
        return None
    return f"only among {noun}s {low} to {high}" + (f" of every {period}" if period < size else "")


def _ordinal(number: int) -> str:
    teen = number % 100 in (11, 12, 13)
    return f"{number}{'th' if teen else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"
