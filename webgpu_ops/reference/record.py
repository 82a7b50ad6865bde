"""The record that describes one op to the tests."""

import random
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from importlib import import_module
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
_T = TypeVar("_T")


class _Torch:
    def __getattr__(self, name: str) -> Any:
        return getattr(import_module("torch"), name)


# For use inside peers. PyTorch loads only when one is called.
torch: Any = _Torch()


@dataclass(frozen=True)
class Drawn:
    """An array that is drawn only when a test needs it: floats, or integers or bools if `dtype`."""

    shape: Shape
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


def positive(*shape: int) -> Drawn:
    """For sums that must not cancel, and functions that need x above 0."""
    return floats(*shape, low=0.5)


def integers(*shape: int, low: int = 0, high: int = 9, dtype: str = "int32") -> Drawn:
    return Drawn(shape, low, high, dtype)


def bools(*shape: int) -> Drawn:
    """Two thirds of them true."""
    return Drawn(shape, -1.0, 2.0, "bool")


@dataclass(frozen=True, repr=False)
class Made:
    """An argument that `make` gives from the Context. The twin and the peer get `host`."""

    make: Callable[[Any], Any]
    host: Any = None

    def __repr__(self) -> str:
        return "made"


CONTEXT = Made(lambda ctx: ctx)


class Call:
    """Arguments for an op. Arrays and `Drawn`s among them become tensors."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args = args
        self.kwargs = kwargs

    def __repr__(self) -> str:
        named = (f"{name}={value!r}" for name, value in self.kwargs.items())
        return " ".join(", ".join([*map(repr, self.args), *named]).split())


class Dice(random.Random):
    """Seeded choices of shapes and options."""

    def size(self) -> int:
        return self.randint(1, 13)

    def pick(self, *options: _T) -> _T:
        return self.choice(options)

    def shape(self, fewest_axes: int = 1, least: int = 1, most: int = 9) -> Shape:
        return tuple(self.randint(least, most) for _ in range(self.randint(fewest_axes, 3)))

    def axis(self, shape: Shape) -> int:
        return self.randrange(-len(shape), len(shape))

    def axes(self, shape: Shape) -> Shape:
        chosen = self.sample(range(len(shape)), self.randint(0, len(shape)))
        return tuple(axis - self.pick(0, len(shape)) for axis in chosen)

    def broadcasting(self, count: int, least: int = 0) -> list[Shape]:
        whole = self.shape(0, least, 5)
        return [
            tuple(self.pick(1, size, size) for size in whole[self.pick(0, 0, 1, 2) :])
            for _ in range(count)
        ]


@dataclass(frozen=True)
class Reference:
    name: str
    # The twin. Its finite differences check the op's gradients.
    function: Callable[..., Any]
    # The first sample also runs in float16, at awkward values, and with junk for each argument.
    samples: Sequence[Call]
    # Each bad call, with a pattern that its ArgumentError must match.
    errors: Sequence[tuple[Call, str]]
    # In float32, relative to an element's size plus the typical size of the result.
    tolerance: float = 1e-5
    _: KW_ONLY
    # A call at random shapes.
    varied: Callable[[Dice], Call]
    # A call on two sizes. Each may be 0, 1, or past the limits of a grid, a binding or a loop.
    sized: Callable[[int, int], Call]
    # The op in PyTorch, or its name under `torch`, for values and gradients at awkward inputs.
    # Without one, those tests compare values with the twin.
    peer: Callable[..., Any] | str | None = None
    # The call to run at awkward values, where the first sample does not suit.
    awkward: Call | None = None
    # The error for `sized(3, 0)`, where that has no result.
    refuses_empty: str = ""
    differentiable: bool = True
    # False for a composition of other ops or a further rule, which then runs on fewer devices.
    own_kernel: bool = True
    # For a function of each element of this many floats: it is tried at each pair of edge values.
    arity: int = 0
    # At those edges, an error this small is none.
    floor: float = 0.0
