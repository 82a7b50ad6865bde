"""The record that describes one op to the tests."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Drawn:
    """An array that is drawn only when a test needs it: floats, or integers or bools if `dtype`."""

    shape: tuple[int, ...]
    low: float = -2.0
    high: float = 2.0
    dtype: str = "float64"

    def draw(self, random: np.random.Generator) -> Array:
        values = np.asarray(random.uniform(self.low, self.high, self.shape))
        if self.dtype == "float64":
            return values
        return np.asarray(values > 0 if self.dtype == "bool" else np.floor(values), self.dtype)

    def __repr__(self) -> str:
        return f"{'' if self.dtype == 'float64' else self.dtype}[{','.join(map(str, self.shape))}]"


def floats(*shape: int, low: float = -2.0, high: float = 2.0) -> Drawn:
    return Drawn(shape, low, high)


def integers(*shape: int, low: int = 0, high: int = 9, dtype: str = "int32") -> Drawn:
    return Drawn(shape, low, high, dtype)


def bools(*shape: int) -> Drawn:
    """Two thirds of them true."""
    return Drawn(shape, -1.0, 2.0, "bool")


class Call:
    """Arguments for an op. Arrays and `Drawn`s among them become tensors."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args = args
        self.kwargs = kwargs

    def __repr__(self) -> str:
        named = (f"{name}={value!r}" for name, value in self.kwargs.items())
        return " ".join(", ".join([*map(repr, self.args), *named]).split())


@dataclass(frozen=True)
class Reference:
    name: str
    function: Callable[..., Any]
    # The first sample also runs in float16.
    samples: Sequence[Call]
    # Each bad call, with a pattern that its ArgumentError must match.
    errors: Sequence[tuple[Call, str]]
    # In float32, relative to an element's size plus the typical size of the result.
    tolerance: float = 1e-5
