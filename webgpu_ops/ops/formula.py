"""One fused, differentiable kernel from a formula such as "a * x + y"."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from numpy.typing import DTypeLike

from .. import checks as check
from ..dtypes import resolve
from ..errors import ArgumentError, LimitError
from ..kernels.elementwise.builder import (
    DTYPES,
    FUNCTIONS,
    Builder,
    Parameter,
    Term,
    common_type,
    float_dtype,
    variable,
)
from ..kernels.elementwise.evaluate import evaluate
from ..kernels.elementwise.formula import TYPES
from ..kernels.elementwise.syntax import Apply, parse
from ..runtime.context import DeviceContext
from ..runtime.records import type_name
from ..runtime.sizes import Size
from ..runtime.tensor import Tensor
from .elementwise import number_kind, record_formula

_LONGEST = 4000
_CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}


class UserFormula:
    """Made by `Context.elementwise`. Call it with tensors and numbers, by name."""

    def __init__(
        self, context: DeviceContext, formula: str, dtype: DTypeLike | None = None
    ) -> None:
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
                if isinstance(item, Apply) and item.name[0].isidentifier() and item.name != "if":
                    _check_function(item)
        self._names = list(dict.fromkeys(item for item in self._postfix if isinstance(item, str)))

    def __repr__(self) -> str:
        return self._name

    def __call__(self, /, *unnamed: object, **named: Tensor | float | Size) -> Tensor:
        """A new tensor, of the shape to which the given ones broadcast."""
        builder = Builder()
        named = dict(zip(named, check.uploaded(self._name, [*named.values()]), strict=True))
        tensors = {name: value for name, value in named.items() if isinstance(value, Tensor)}
        with self._quoting():
            self._check_names(unnamed, named)
            terms = {name: self._term(builder, name, value) for name, value in named.items()}
            result = builder.evaluate(self._postfix, _CONSTANTS | terms)
            of = common_type("", [result])
            dtype = self._dtype or (float_dtype(tensors.values()) if of == "f32" else DTYPES[of])
            formula, sources = builder.finish(result, TYPES[dtype])
        shapes = {f"'{name}'": tensor.shape for name, tensor in tensors.items()}
        y = self._context._empty(check.broadcast(self._name, **shapes) if shapes else (), dtype)
        inputs: list[Any] = [
            variable(x, of, f"{self._name}: '{source}'") if type(x) is Size else x
            for source, of in zip(sources, formula.input_types, strict=True)
            for x in [named.get(source, source)]
        ]
        evaluate(self._name, formula, inputs, [y])
        record_formula(self._name, y, formula, inputs)
        return y

    def _check_names(self, unnamed: tuple[object, ...], named: Mapping[str, object]) -> None:
        takes = ", ".join(self._names) or "nothing"
        if unnamed:
            raise ArgumentError(f"arguments go by name; it takes {takes}")
        if unknown := named.keys() - set(self._names):
            raise ArgumentError(f"unknown argument '{min(unknown)}'; it takes {takes}")
        if missing := set(self._names) - named.keys() - _CONSTANTS.keys():
            raise ArgumentError(f"missing argument '{min(missing)}'")

    def _term(self, builder: Builder, name: str, value: object) -> Term:
        if isinstance(value, Tensor):
            if value._context is not self._context:
                raise ArgumentError(f"'{name}' belongs to another Context")
            if value._dtype.names:
                raise ArgumentError(f"'{name}' holds {type_name(value._dtype)}, not numbers")
            return builder.input(name, TYPES[value.dtype])
        if isinstance(value, Size):
            return Parameter(name, int)
        number: Term = number_kind(f"'{name}'", value)(value)
        return number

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
