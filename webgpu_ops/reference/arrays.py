"""Twins of the array API standard's functions that create, rearrange and summarise tensors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .elementwise import cast
from .record import CONTEXT, Array, Call, Dice, Made, Reference, bools, floats, integers, positive
from .rows import any_axes, one_axis

_NOT_A_TENSOR = Call("text"), "must be a Tensor"
_BAD_AXIS = Call(floats(2, 3), axis=2), "axis 2 is out of range"


def _composed(
    name: str,
    sized: Callable[[int, int], Call],
    error: tuple[Call, str],
    *samples: Call,
    twin: Callable[..., Any] | None = None,
    **options: Any,
) -> Reference:
    """By default the twin is NumPy's function, and random calls are of the form of `sized`."""
    options.setdefault("varied", lambda dice: sized(dice.size(), dice.size()))
    options.setdefault("own_kernel", False)
    function = twin or getattr(np, name)
    return Reference(name, function, [sized(5, 7), *samples], [error], sized=sized, **options)


def _matrix(*arguments: Any, **named: Any) -> Callable[[int, int], Call]:
    return lambda m, n: Call(floats(m, n), *arguments, **named)


def _spread(function: Callable[..., Any], x: Array, axis: Any = None, **named: Any) -> Any:
    """NumPy warns where there is nothing to average."""
    return function(x, axis, **named) if x.size else x.sum(axis) * np.nan


def _varied_roll(dice: Dice) -> Call:
    shape = dice.shape()
    axes = dice.axes(shape) or (0,)
    return Call(floats(*shape), tuple(dice.randint(-20, 20) for _ in axes), axes)


def _varied_take(dice: Dice) -> Call:
    shape = dice.shape()
    size = shape[axis := dice.axis(shape)]
    return Call(floats(*shape), integers(*dice.shape(0), low=-size, high=size), axis)


def _on_host(m: int, n: int) -> Call:
    array = np.arange(m * n, dtype="float32").reshape(m, n)
    return Call(Made(lambda ctx: array, array), device=CONTEXT)


_new = partial(Call, device=CONTEXT)
_BAD_SHAPE = _new(-1), "shape"
_like = partial(_composed, differentiable=False)

REFERENCES = [
    _composed("zeros", lambda m, n: _new((m, n)), _BAD_SHAPE),
    _composed("ones", lambda m, n: _new((m, n), "int32"), _BAD_SHAPE),
    _composed("full", lambda m, n: _new((m, n), 1.5), (_new(2, "a"), "fill_value"), _new(3, True)),
    _composed("asarray", _on_host, (Call([1.0]), "device must be a Context")),
    _composed("from_dlpack", _on_host, (_new([1.0]), "no __dlpack__")),
    _composed("eye", lambda m, n: _new(m, n, 1), (_new(-1), "n_rows"), _new(3, dtype="bool")),
    _composed(
        "arange",
        lambda m, n: _new(-0.3, m * n, 0.7),
        (_new(0, 5, 0), "step must not be 0"),
        _new(9),
        _new(9, -9, -4),
        _new(2**32 - 3, 2**32, dtype="uint32"),
    ),
    _composed(
        "linspace",
        lambda m, n: _new(-1, 2, m * n),
        (_new(0, 1, 5, dtype="int32"), "float type"),
        _new(5, 1, 8, endpoint=False),
    ),
    _like("zeros_like", _matrix(), _NOT_A_TENSOR),
    _like("ones_like", _matrix(), _NOT_A_TENSOR),
    _like("full_like", _matrix(2.5), (Call(integers(2), 2.5), "does not fit")),
    _like("imag", _matrix(), _NOT_A_TENSOR),
    _composed("astype", _matrix("int32"), (Call(floats(2), "int64"), "not supported"), twin=cast),
    _composed("tril", _matrix(1), (Call(floats(3)), "at least 2 axes"), Call(bools(2, 3, 3))),
    _composed("triu", _matrix(-1), (Call(floats(3, 3), 0.5), "k must be an integer")),
    _composed(
        "meshgrid",
        lambda m, n: Call(floats(m), floats(n)),
        (Call(floats(2), indexing="yx"), "indexing must be"),
        Call(floats(2), floats(3), floats(4), indexing="ij"),
    ),
    _composed(
        "broadcast_to",
        lambda m, n: Call(floats(m, 1), (2, m, n)),
        (Call(floats(3), 1), "does not broadcast"),
    ),
    _composed(
        "broadcast_arrays",
        lambda m, n: Call(floats(m, 1), floats(n)),
        (Call(floats(2), floats(3)), "do not broadcast"),
    ),
    _composed("expand_dims", _matrix(-2), (Call(floats(2), 2), "out of range")),
    _composed(
        "squeeze",
        lambda m, n: Call(floats(m, 1, n), 1),
        (Call(floats(2), 0), "must have size 1"),
        Call(floats(1, 3, 1)),
    ),
    _composed(
        "moveaxis",
        lambda m, n: Call(floats(m, 2, n), (0, 1), (-1, 0)),
        (Call(floats(2, 3), (0, 1), 0), "differ in length"),
    ),
    _composed("matrix_transpose", _matrix(), (Call(floats(3)), "at least 2 axes")),
    _composed("flip", _matrix(), _BAD_AXIS, varied=one_axis),
    _composed(
        "roll",
        _matrix(3),
        (Call(floats(2, 3), (1, 2, 3), (0, 1)), "differ in length"),
        varied=_varied_roll,
    ),
    _composed(
        "stack",
        lambda m, n: Call([floats(m, n)] * 2, -1),
        (Call([floats(2), floats(3)]), r"arrays\[1\] must have shape"),
    ),
    _composed("unstack", lambda m, n: Call(floats(m, 2, n), axis=1), _BAD_AXIS),
    _composed(
        "repeat",
        _matrix(2, 1),
        (Call(floats(2), np.array([1, -1])), "repeats must be at least 0"),
        Call(floats(5, 3), integers(5, high=4), 0),
    ),
    _composed(
        "take",
        lambda m, n: Call(floats(2, m + 1), integers(n, low=-m - 1, high=m + 1), 1),
        (Call(floats(3), floats(3)), "indices must be int32"),
        Call(floats(9, 13), integers(4, 5, high=9, dtype="uint32"), 0),
        varied=_varied_take,
        peer=lambda x, indices, axis: x[:, indices],
        own_kernel=True,
    ),
    _composed("diff", _matrix(), _BAD_AXIS, Call(integers(5, 3), 2, 0, prepend=integers(1, 3))),
    *(
        _composed(
            name, lambda m, n: Call(integers(m, n, high=3), axis=1), _BAD_AXIS, Call(floats(7))
        )
        for name in ("all", "any", "count_nonzero")
    ),
    *(
        _composed(
            name,
            _matrix(axis=1),
            _BAD_AXIS,
            Call(integers(9), correction=1),
            twin=partial(_spread, getattr(np, name)),
            varied=any_axes,
        )
        for name in ("var", "std")
    ),
    _composed(
        "tensordot",
        lambda m, n: Call(positive(n, m, 2), positive(2, 3, n), ((0, 2), (2, 0))),
        (Call(floats(2, 3), floats(2, 3), 1), "differ in size"),
        Call(integers(3, 4, 5, low=-9), integers(4, 5, 6)),
    ),
    _composed(
        "vecdot",
        lambda m, n: Call(positive(m, n), positive(n)),
        (Call(floats(2), floats(1)), "differ in size"),
        Call(integers(3, 4), integers(3, 1), axis=-2),
    ),
]
