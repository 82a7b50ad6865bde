"""Twins of the ops that scan, sort, search and count."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .record import Array, Call, Dice, Reference, bools, floats, integers

# Rounded to few values, so that there are ties.
_TIED = np.round(np.sin(np.arange(1500.0) ** 2) * 20).astype("int32")


def _along_an_axis(*options: str, **drawn: float) -> Callable[[Dice], Call]:
    def varied(dice: Dice) -> Call:
        shape, flags = dice.shape(), {name: dice.pick(False, True) for name in options}
        return Call(floats(*shape, **drawn), axis=dice.axis(shape), **flags)

    return varied


def _cumulative(fold: Any) -> Callable[..., Array]:
    def twin(
        x: Array, axis: int = 0, *, dtype: str | None = None, include_initial: bool = False
    ) -> Array:
        y = fold.accumulate(np.atleast_1d(x).astype(dtype or x.dtype) + 0, axis)
        margins = [(int(include_initial and each == axis % y.ndim), 0) for each in range(y.ndim)]
        return np.asarray(np.pad(y, margins, constant_values=fold.identity))

    return twin


def _argsort(x: Array, axis: int = -1, *, descending: bool = False) -> Array:
    if not descending:
        return np.argsort(x, axis, kind="stable")
    backwards = np.argsort(np.flip(x, axis), axis, kind="stable")
    return np.asarray(x.shape[axis] - 1 - np.flip(backwards, axis))


def _sort(x: Array, axis: int = -1, *, descending: bool = False) -> Array:
    return np.take_along_axis(x, _argsort(x, axis, descending=descending), axis)


def _top_k(x: Array, k: int, axis: int = -1) -> tuple[Array, Array]:
    indices = _argsort(x, axis, descending=True).take(np.arange(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def _varied_top_k(dice: Dice) -> Call:
    shape = dice.shape()
    axis = dice.axis(shape)
    return Call(floats(*shape), dice.randint(0, shape[axis]), axis)


def _scatter_add(x: Array, indices: Array, values: Array | float) -> Array:
    y = x.copy()
    np.add.at(y, indices, np.broadcast_to(values, (*indices.shape, *x.shape[1:])).copy())
    return y


def _varied_scatter_add(dice: Dice) -> Call:
    shape, ids = dice.shape(), dice.shape(0, 0)
    values = [dice.pick(1, size, size) for size in (*ids, *shape[1:])]
    return Call(floats(*shape), integers(*ids, low=-shape[0], high=shape[0]), floats(*values))


def _unique(*fields: int) -> Callable[[Array], tuple[Array, ...]]:
    def twin(x: Array) -> tuple[Array, ...]:
        values, first, inverse, counts = np.unique(x, True, True, True, equal_nan=False)
        return tuple((values, first, inverse.reshape(x.shape), counts)[field] for field in fields)

    return twin


def _unique_reference(name: str, *fields: int) -> Reference:
    return Reference(
        name,
        _unique(*fields),
        [Call(floats(5, 7)), Call(_TIED.reshape(3, -1)), Call(bools(9)), Call(floats())],
        [(Call([1, 2]), "x must be a Tensor")],
        varied=lambda dice: Call(integers(*dice.shape(0), low=-5)),
        sized=lambda m, n: Call(integers(m, n, high=200)),
        differentiable=False,
        own_kernel=name == "unique_all",
    )


_sorting = partial(
    Reference,
    errors=[(Call(floats(3), 1), "axis 1 is out of range"), (Call(floats()), "out of range")],
    varied=_along_an_axis("descending"),
    sized=lambda m, n: Call(floats(m, n)),
)

REFERENCES = [
    Reference(
        "cumulative_sum",
        _cumulative(np.add),
        [
            Call(floats(3, 70, low=0.5), 1),
            Call(floats(2, 300, 5), 1, include_initial=True),
            Call(integers(4099, low=-9)),
            Call(bools(37)),
            Call(floats()),
        ],
        [(Call(floats(2, 3)), "axis is needed"), (Call(floats(3), dtype="bool"), "not bool")],
        varied=_along_an_axis("include_initial"),
        sized=lambda m, n: Call(floats(m, n, low=0.5), int(n >= m)),
    ),
    Reference(
        "cumulative_prod",
        _cumulative(np.multiply),
        [
            Call(floats(3, 7, low=0.5), 1),
            Call(floats(270, 3, low=0.9, high=1.1), 0, include_initial=True),
            Call(np.array([[2.0, 0, 3, 0, 5], [0, -1, 2, 3, 4], [1, 2, 3, -4, 0]]), 1),
            Call(integers(9, low=-3, high=4)),
        ],
        [(Call(floats(2, 3)), "axis is needed")],
        varied=_along_an_axis("include_initial"),
        # Signs alone, since a long product of anything else rounds or overflows.
        sized=lambda m, n: Call(np.sign(np.cos(np.arange(m * n))).reshape(m, n), int(n >= m)),
    ),
    _sorting(
        "sort", _sort, [Call(floats(3, 37)), Call(floats(2100), descending=True), Call(bools(70))]
    ),
    _sorting(
        "argsort",
        _argsort,
        [
            Call(floats(37, 3), 0),
            Call(np.stack([_TIED, -_TIED]), descending=True),
            Call(integers(70, high=2**32, dtype="uint32")),
        ],
    ),
    Reference(
        "top_k",
        _top_k,
        [Call(floats(3, 37), 5), Call(floats(2, 4500), 40), Call(_TIED, 100), Call(_TIED, 1400)],
        [(Call(floats(3), 4), "k is 4"), (Call(floats(3), -1), "k must be at least 0")],
        varied=_varied_top_k,
        sized=lambda m, n: Call(floats(m, n), min(n, 9)),
    ),
    Reference(
        "searchsorted",
        np.searchsorted,
        [
            Call(np.arange(-20, 20) // 2 / 4, floats(3, 7)),
            Call(np.sort(_TIED), integers(99, low=-22, high=22), "right"),
            Call(_TIED, floats(9), sorter=np.argsort(_TIED)),
            Call(np.arange(5, dtype="uint32"), 3),
        ],
        [
            (Call(floats(2, 2), floats(2)), "x1 must have one axis"),
            (Call(floats(2), floats(2), "up"), "side must be"),
            (Call(integers(2), integers(2, dtype="uint32")), "cast one"),
        ],
        varied=lambda dice: Call(np.arange(dice.size()), integers(*dice.shape(0), low=-1)),
        sized=lambda m, n: Call(np.linspace(-2, 2, 20 * m), floats(20 * n)),
        awkward=Call(np.arange(-5, 5), floats(3, 7)),
        differentiable=False,
    ),
    Reference(
        "nonzero",
        np.nonzero,
        [
            Call(np.arange(35.0).reshape(5, 7) % 3),
            Call(bools(3, 5, 150)),
            Call(integers(9, high=1)),
        ],
        [(Call(floats()), "at least 1 axes")],
        varied=lambda dice: Call(integers(*dice.shape(), high=2)),
        sized=lambda m, n: Call(bools(m, n)),
    ),
    _unique_reference("unique_values", 0),
    _unique_reference("unique_counts", 0, 3),
    _unique_reference("unique_inverse", 0, 2),
    _unique_reference("unique_all", 0, 1, 2, 3),
    Reference(
        "scatter_add",
        _scatter_add,
        [
            Call(floats(7, 5), integers(3, 15, low=-7, high=7), floats(3, 15, 5)),
            Call(floats(3), integers(2100, high=3, dtype="uint32"), floats(2100)),
            Call(integers(1500), integers(99, high=1500), 2),
        ],
        [
            (Call(floats(3), floats(2), floats(2)), "indices must be int32"),
            (Call(floats(3), integers(2, high=3), integers(2)), "one type"),
            (Call(floats(3), integers(2, high=3), floats(4, 2)), "must broadcast"),
        ],
        varied=_varied_scatter_add,
        sized=lambda m, n: Call(floats(29, n), integers(m, high=29), floats(m, n, low=0.5)),
    ),
    Reference(
        "bincount",
        lambda x, length: np.bincount(x.ravel(), minlength=length),
        [Call(integers(3, 700), 12), Call(integers(999, high=3000, dtype="uint32"), 3000)],
        [(Call(floats(3), 2), "x must be int32"), (Call(integers(3), -1), "length must be")],
        varied=lambda dice: Call(integers(*dice.shape(0)), 9 + dice.size()),
        sized=lambda m, n: Call(integers(m * n, high=max(n, 1)), n),
    ),
    Reference(
        "histogram",
        lambda x, bins, range: np.histogram(x + 0, bins, range)[0],
        [
            Call(floats(9, 99), 8, (-1, 1)),
            Call(_TIED, 7, (-15, 20)),
            Call(integers(99, dtype="uint32"), 5, (-2.5, 1e10)),
            Call(np.arange(9.0), 4, (0, 8)),
        ],
        [
            (Call(floats(3), 0, (0, 1)), "bins must be at least 1"),
            (Call(floats(3), 2, (1, 0)), "no float32 bins fit"),
            (Call(floats(3), 2, 1), "range must be a pair"),
        ],
        varied=lambda dice: Call(floats(*dice.shape(0)), dice.size(), (-1.5, 1)),
        sized=lambda m, n: Call(floats(m, n), 16, (-2, 2)),
        own_kernel=False,
    ),
]
