"""Check a backward pass against finite differences of the forward pass, both on the device."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import checks as check
from ..autograd.custom import backward_from, leaves_of, tensors_in
from ..autograd.engine import no_grad
from ..dtypes import FLOAT16, Array
from ..errors import ArgumentError
from ..runtime.tensor import Tensor
from ._compare import describe

_OP = "check_gradients"
_RTOL, _FLOAT16_RTOL = 1e-3, 2e-2
_ALL_UP_TO = 256  # elements of one input; a larger one is sampled and searched
_SAMPLED, _SEARCHES = 128, 3
# Steps, relative to the element's size. Most elements agree at the first and need no other.
_STEPS = [2.0**-power for power in (8, 6, 10, 4, 12, 2, 14, 17, 20)]
_COARSEST = 0.1  # rounding noise, relative to the gradient, above which a check shows nothing


class _Slope(NamedTuple):
    value: float
    bend: float = 0.0  # how far the one-sided slopes are from it: large at a kink
    noise: float = 0.0  # how much of it may be the outputs' rounding


def check_gradients(
    function: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    *,
    rtol: float | None = None,
    seed: int = 0,
) -> None:
    """Raise `AssertionError` unless backward through `function(*inputs)` gives the right slopes.

    Each input with `requires_grad` is checked, in lists and dicts too. Values and grads are left
    as they were. `rtol` defaults to 1e-3, or to 2e-2 with float16.
    """
    __tracebackhide__ = True
    arguments = list(inputs) if isinstance(inputs, tuple | list) else [inputs]
    found = (each for i, value in enumerate(arguments) for each in tensors_in(str(i), value))
    checked = {label: x for label, x in found if x.requires_grad}
    if not callable(function):
        raise ArgumentError(f"{_OP}: function must be callable, not {type(function).__name__}")
    if not checked:
        raise ArgumentError(f"{_OP}: inputs must include a Tensor with requires_grad=True")
    if derived := [i for i, x in checked.items() if x._origin is not None]:
        raise ArgumentError(f"{_OP}: input {derived[0]} is an op's result, which never gets a grad")
    random = check.generator(_OP, seed)
    loss = _Loss(lambda: function(*arguments), list(checked.values()), random)
    rtol = check.number(_OP, "rtol", loss.default_rtol if rtol is None else rtol, 0, strict=True)
    overall = _typical(np.concatenate([gradient.reshape(-1) for gradient in loss.gradients]))
    for (position, x), gradient in zip(checked.items(), loss.gradients, strict=True):
        if x.size and (fault := _Input(loss, x, gradient, rtol).fault(random, overall)):
            raise AssertionError(f"the gradient of input {position} {fault}")


class _Loss:
    """A random weighting of all float outputs, which is summed on the host in float64."""

    def __init__(
        self, run: Callable[[], Any], inputs: list[Tensor], random: np.random.Generator
    ) -> None:
        self._run = run
        outputs = self._outputs()
        if not any(y.requires_grad for y in outputs):
            raise AssertionError(
                "no output has a gradient; give a kernel one with wo.differentiable"
            )
        half = any(each.dtype == FLOAT16 for each in (*inputs, *outputs))
        self.default_rtol = _FLOAT16_RTOL if half else _RTOL
        values = [y.numpy() for y in outputs]
        if any(np.isnan(y).any() for y in values):
            raise AssertionError("an output holds NaN, so it has no slope")
        # No weight is near zero, or an output's errors could hide. An infinity is a mask.
        draws = [
            random.uniform(0.5, 1.5, y.shape) * random.choice([-1, 1], y.shape) for y in values
        ]
        seeds = [
            np.asarray(draw * np.isfinite(y), y.dtype)
            for draw, y in zip(draws, values, strict=True)
        ]
        self._finite = np.isfinite(_joined(values))
        if not self._finite.any():
            raise AssertionError("the outputs hold no finite value, so they have no slope")
        self.weights = _joined(seeds)[self._finite]
        self.values = _joined(values)[self._finite]
        spacing = _joined([np.spacing(np.abs(np.where(np.isfinite(y), y, 0))) for y in values])
        self.rounding = 2 * spacing[self._finite] * np.abs(self.weights)
        self.gradients = _backward(outputs, seeds, inputs)

    def changes(self, x: Tensor, values: Array) -> Array:
        """How each output moves when `x` takes these values."""
        x.write(values)
        with no_grad():
            moved = _joined([y.numpy() for y in self._outputs()])
        return np.asarray(moved[self._finite] - self.values)

    def _outputs(self) -> list[Tensor]:
        result = self._run()
        outputs = result if isinstance(result, tuple | list) else [result]
        if not all(isinstance(y, Tensor) for y in outputs):
            raise ArgumentError(f"{_OP}: function must return a Tensor or a tuple of them")
        return [y for y in outputs if y.dtype.kind == "f"]


class _Input:
    def __init__(self, loss: _Loss, x: Tensor, gradient: Array, rtol: float) -> None:
        self._loss, self._x, self._rtol = loss, x, rtol
        self._original = x.numpy().reshape(-1)
        self._gradient = gradient.reshape(-1).astype("float64")
        self._floor = _typical(self._gradient)
        sizes = np.maximum(np.abs(self._original), _typical(self._original) or 1, dtype="float64")
        self._sizes = np.where(np.isfinite(sizes), 2 ** np.round(np.log2(sizes)), 0)

    def fault(self, random: np.random.Generator, overall: float) -> str | None:
        gradient, shape = self._gradient, self._x.shape
        if broken := np.count_nonzero(~np.isfinite(gradient)):
            return f"holds NaN or infinity in {broken:,} of {gradient.size:,} elements"
        try:
            with np.errstate(all="ignore"):
                slopes = {index: self._slope(index) for index in self._chosen(random)}
        finally:
            self._x.write(self._original.reshape(shape))
        expected, excess = gradient.copy(), np.zeros(gradient.size)
        for index, slope in slopes.items():
            allowed = self._tolerance(slope.value) + slope.bend + slope.noise
            error = abs(gradient[index] - slope.value)
            expected[index] = slope.value
            excess[index] = error and (error / allowed if allowed > 0 else math.inf)
        if (excess > 1).any():
            basis = f"rtol={self._rtol:.3g}, {len(slopes):,} compared with finite differences"
            actual, wanted = np.array([gradient, expected], "float32").reshape(2, *shape)
            return f"is wrong: {describe(actual, wanted, excess.reshape(shape), basis)}"
        if any(s.noise > _COARSEST * (abs(s.value) + overall) for s in slopes.values()):
            return (
                "cannot be checked: the outputs' rounding hides their slopes. Use float32, fewer "
                "elements, or values nearer to 1"
            )
        return None

    def _tolerance(self, slope: float) -> float:
        return self._rtol * (abs(slope) + self._floor)

    def _chosen(self, random: np.random.Generator) -> list[int]:
        size = self._gradient.size
        if size <= _ALL_UP_TO:
            return list(range(size))
        found = [self._search(random) for _ in range(_SEARCHES)]
        sampled = random.choice(size, _SAMPLED, replace=False)
        return sorted({0, size - 1, *map(int, [np.abs(self._gradient).argmax(), *found, *sampled])})

    def _search(self, random: np.random.Generator) -> int:
        """Follow the half that disagrees more, down to one element: a lone error is found too."""
        step = _STEPS[1 if self._x.dtype == FLOAT16 else 2]
        steps = step * self._sizes * random.choice([-1, 1], self._sizes.size)

        def disagreement(part: Array) -> float:
            (up, rise), (down, fall) = (self._moved(part, sign * steps[part]) for sign in (1, -1))
            predicted = np.nansum(self._gradient[part] * (up - down))
            return float(np.nan_to_num(abs(self._loss.weights @ (rise - fall) - predicted)))

        part = random.permutation(self._sizes.size)
        while len(part) > 1:
            part = max(np.array_split(part, 2), key=disagreement)
        return int(part[0])

    def _moved(self, where: Array | int, by: Any) -> tuple[Any, Array]:
        """The move as it came out after rounding, and the outputs' changes."""
        values = self._original.copy()
        values[where] += by
        move = values[where].astype("float64") - self._original[where]
        return move, self._loss.changes(self._x, values.reshape(self._x.shape))

    def _slope(self, index: int) -> _Slope:
        """The first estimate that confirms the gradient, or else the most certain one."""
        loss, measured = self._loss, {}
        affected = np.zeros(loss.values.size, bool)
        for step in _STEPS:
            size = step * self._sizes[index]
            (up, rise), (down, fall) = self._moved(index, size), self._moved(index, -size)
            right, left = loss.weights @ rise / up, loss.weights @ fall / down
            if not np.isfinite([right, left]).all():
                continue
            value = (right * up - left * down) / (up - down)
            # A slope of zero may only mean that rounding swallowed the step.
            if value and abs(self._gradient[index] - value) <= self._tolerance(value):
                return _Slope(value)
            measured[up - down] = (value, abs(right - left) / 2)
            affected |= (rise != 0) | (fall != 0)
        if not measured:
            return _Slope(math.nan if np.isfinite(self._original[index]) else self._gradient[index])
        # If no output moved, even the most precise of them may have been too coarse to.
        rounding = np.linalg.norm(loss.rounding[affected]) or loss.rounding.min()
        spans, estimates = sorted(measured), []
        for finer, span in zip([spans[0], *spans], spans, strict=False):
            value, bend = measured[span]
            # At an inflection the one-sided slopes agree however long the step; a finer one tells.
            drift = abs(value - measured[finer][0]) - rounding / finer
            estimates.append(_Slope(value, max(bend, drift), rounding / span))
        return min(estimates, key=lambda each: each.bend + each.noise)


def _backward(outputs: list[Tensor], seeds: list[Array], inputs: list[Tensor]) -> list[Array]:
    # The function may hold parameters of its own.
    context, earlier = inputs[0]._context, {x: x.grad for x in (*inputs, *leaves_of(outputs))}
    try:
        for x in earlier:
            x.grad = None
        backward_from(outputs, [context.tensor(seed) for seed in seeds])
        return [np.zeros(x.shape) if x.grad is None else x.grad.numpy() for x in inputs]
    finally:
        for x, gradient in earlier.items():
            x.grad = gradient


def _joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate([np.reshape(each, -1) for each in arrays], dtype="float64")


def _typical(values: Array) -> float:
    """A median, so that a few huge values loosen no tolerance."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if sizes.size else 0.0
