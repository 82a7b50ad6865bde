"""Awkward inputs, and a comparison that allows for how ill-conditioned they are."""

import itertools

import numpy as np


def with_one(value):
    def change(x):
        changed = x.copy()
        changed.flat[x.size // 3] = value
        return changed

    return change


# By type: ways to change an array of values near 1.
CHANGES = {
    "float32": {
        "large": lambda x: x * 1e15,
        "vast": lambda x: x * 1e30,
        "tiny": lambda x: x * 1e-30,
        "far from zero": lambda x: x + 1e4,
        "NaN": with_one(np.nan),
        "inf": with_one(np.inf),
        "-inf": with_one(-np.inf),
    },
    "float16": {
        "full range": lambda x: x / abs(x).max() * 65504,
        "subnormal": lambda x: x * 2e-5,
        "far from zero": lambda x: x * 50 + 6e4,
        "inf": with_one(np.inf),
    },
}


def each_change(arrays, dtype):
    """Changes each array in each way, in place, and yields a note of what it did."""
    for (label, change), (name, array) in itertools.product(CHANGES[dtype].items(), arrays.items()):
        if array.size:
            original = array.copy()
            array[...] = change(array)
            yield f"input {name} {label}:"
            array[...] = original


def assert_agrees(ours, single, double, note, *, floor=0, alone=False, either_kind=False):
    """Each element is near the result in float32 or in float64, or the same NaN or infinity.

    Errors count against an element's size plus `floor`, plus the typical size unless each stands
    `alone`. The gap between the two results shows what rounding does to this input, and is allowed
    too. With `either_kind`, NaN and infinity can stand for each other.
    """
    assert ours.shape == double.shape, note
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
    assert agrees.all(), f"{note}: {(~agrees).sum()} differ; (place, ours, expected): {found}"


def lower_limits(ctx, monkeypatch):
    """So that small inputs need their grids in parts and their tensors in windows."""
    monkeypatch.setitem(ctx._limits, "max-compute-workgroups-per-dimension", 1)
    monkeypatch.setitem(ctx._limits, "max-storage-buffer-binding-size", 4096)


def assert_same_bits(first, second):
    assert [x.tobytes() for x in first] == [x.tobytes() for x in second]
