"""One fused, differentiable kernel from a formula such as "a * x + y"."""

import math
import numbers
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import checks as check
from ..autograd.engine import Gradients, record, wants_gradient
from ..dtypes import FLOAT16, FLOAT32, DType, resolve
from ..errors import ArgumentError, LimitError
from ..kernels.elementwise.builder import DTYPES, FUNCTIONS, Steps, Term, common_type
from ..kernels.elementwise.syntax import Apply, parse
from ..kernels.map import map_elements
from ..kernels.reduce import map_gradient
from ..runtime.context import Context
from ..runtime.tensor import Tensor

_TEMPLATE = "formula/steps"
_LONGEST = 4000
_CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}
_TYPES = {dtype: name for name, dtype in DTYPES.items()} | {FLOAT16: "f32"}


class Formula:
    """Made by `Context.elementwise`. Call it with tensors and numbers, by name."""

    def __init__(self, context: Context, formula: str, dtype: DTypeLike | None = None) -> None:
        if not isinstance(formula, str):
            raise ArgumentError(f"elementwise: formula must be text, not {type(formula).__name__}")
        if len(formula) > _LONGEST:
            raise LimitError(f"elementwise: a formula can have at most {_LONGEST} characters")
        context._queue.check_open()
        self._context = context
        self._name = f"elementwise({' '.join(formula.split())!r})"
        with self._quoting():
            self._dtype = None if dtype is None else resolve(dtype)
            self._postfix = parse(formula)
            for item in self._postfix:
                if isinstance(item, Apply) and item.name.isidentifier() and item.name != "if":
                    _check_function(item)
        self._names = list(dict.fromkeys(item for item in self._postfix if isinstance(item, str)))

    def __repr__(self) -> str:
        return self._name

    def __call__(self, /, *unnamed: object, **named: Tensor | float) -> Tensor:
        """A new tensor, of the shape to which the given ones broadcast."""
        steps = Steps()
        with self._quoting():
            self._check_names(unnamed, named)
            terms = {name: self._term(steps, name, value) for name, value in named.items()}
            result = steps.evaluate(self._postfix, _CONSTANTS | terms)
            tensors = {name: value for name, value in named.items() if isinstance(value, Tensor)}
            dtype = self._dtype or _result_dtype(result, tensors)
            last = steps.converted(result, _TYPES[dtype]).step
        shapes = {f"'{name}'": tensor.shape for name, tensor in tensors.items()}
        shape = check.broadcast(self._name, **shapes) if shapes else ()
        y = self._context._empty(shape, dtype)
        values: dict[str, Any] = {"steps": tuple(steps.steps), "last": last}
        map_elements(self._name, _TEMPLATE, steps.inputs, {"y": y}, against=None, **values)
        if dtype.kind == "f" and any(map(wants_gradient, tensors.values())):
            self._record_gradient(y, steps, values)
        return y

    def _record_gradient(self, y: Tensor, steps: Steps, values: dict[str, Any]) -> None:
        name, read = self._name, steps.inputs
        wanted = {key: x for key, x in read.items() if isinstance(x, Tensor) and wants_gradient(x)}

        def backward(dy: Tensor) -> Gradients:
            return [
                map_gradient(name, _TEMPLATE, dy, read, x.shape, x.dtype, against=key, **values)
                for key, x in wanted.items()
            ]

        record(name, [y], list(wanted.values()), backward, list(read.values()))

    def _check_names(self, unnamed: tuple[object, ...], named: Mapping[str, object]) -> None:
        takes = ", ".join(self._names) or "nothing"
        if unnamed:
            raise ArgumentError(f"arguments go by name; it takes {takes}")
        if unknown := named.keys() - set(self._names):
            raise ArgumentError(f"unknown argument '{min(unknown)}'; it takes {takes}")
        if missing := set(self._names) - named.keys() - _CONSTANTS.keys():
            raise ArgumentError(f"missing argument '{min(missing)}'")

    def _term(self, steps: Steps, name: str, value: object) -> Term:
        if isinstance(value, Tensor):
            if value._context is not self._context:
                raise ArgumentError(f"'{name}' belongs to another Context")
            return steps.tensor(value)
        if isinstance(value, bool | np.bool_):
            return bool(value)
        if isinstance(value, numbers.Real):
            return int(value) if isinstance(value, numbers.Integral) else float(value)
        raise ArgumentError(
            f"'{name}' must be a Tensor or a number, not {type(value).__name__}; use ctx.tensor"
        )

    @contextmanager
    def _quoting(self) -> Iterator[None]:
        try:
            yield
        except ArgumentError as error:
            raise ArgumentError(f"{self._name}: {error}") from None


def _check_function(call: Apply) -> None:
    if call.name not in FUNCTIONS:
        known = ", ".join(sorted(FUNCTIONS))
        raise ArgumentError(f"there is no function '{call.name}'; the functions are {known}")
    if call.arity != FUNCTIONS[call.name]:
        raise ArgumentError(
            f"{call.name} takes {FUNCTIONS[call.name]} argument(s), not {call.arity}"
        )


def _result_dtype(result: Term, tensors: Mapping[str, Tensor]) -> DType:
    """As in the ops, floats with axes outrank those without."""
    dtype = DTYPES[common_type("", [result])]
    floats = [(x.ndim > 0, x.dtype.itemsize) for x in tensors.values() if x.dtype.kind == "f"]
    return FLOAT16 if dtype == FLOAT32 and floats and max(floats)[1] == 2 else dtype
