"""Give a formula's values their types, as the steps that shaders/formula/steps.wgsl.j2 spells."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...dtypes import BOOL, FLOAT32, INT32, UINT32, WGSL_SCALAR, host_array
from ...errors import ArgumentError
from ...runtime.tensor import Tensor
from ..map import Input
from .syntax import COMPARISONS, Apply, Number, Postfix, parse

DTYPES = {"bool": BOOL, "i32": INT32, "u32": UINT32, "f32": FLOAT32}


class Step(NamedTuple):
    """`op` of the earlier steps at `arguments`, or the operand "in<number>" if op is "input"."""

    op: str
    type: str
    arguments: tuple[int, ...] = ()


class Value(NamedTuple):
    step: int
    type: str


# A plain number takes its type from what it meets.
Term: TypeAlias = Value | Number

_ON_FLOATS = {"/": 2, "atan2": 2} | dict.fromkeys(
    ["sqrt", "exp", "log", "log2", "sin", "cos", "tanh", "sigmoid", "silu", "gelu"], 1
)
_ON_NUMBERS = dict.fromkeys(["+", "-", "*", "//", "%", "**", "min", "max"], 2)
_ON_NUMBERS |= {"abs": 1, "sign": 1}
_ROUNDINGS = ("floor", "ceil", "round", "trunc")
_TESTS = ("isnan", "isinf")
_DEFINED = {
    name: (parameters.split(), parse(body))
    for name, parameters, body in [
        ("pow", "x y", "x ** y"),
        ("minimum", "x y", "min(x, y)"),
        ("maximum", "x y", "max(x, y)"),
        ("where", "c a b", "a if c else b"),
        ("select", "a b c", "b if c else a"),
        ("relu", "x", "0 if x <= 0 else x"),
        ("clamp", "x a b", "b if x > b || a > b else a if x < a else x"),
        ("saturate", "x", "clamp(x, 0.0, 1.0)"),
        ("step", "edge x", "f32(edge <= x)"),
        ("smoothstep", "a b x", "saturate((x-a) / (b-a)) ** 2 * (3 - 2 * saturate((x-a) / (b-a)))"),
        ("mix", "a b t", "a * (1.0 - t) + f32(b) * t"),
        ("fma", "a b c", "a * b + c"),
        ("fract", "x", "x - floor(x)"),
        ("inverseSqrt", "x", "1 / sqrt(x)"),
        ("exp2", "x", "2.0 ** x"),
        ("tan", "x", "sin(x) / cos(x)"),
        ("atan", "x", "atan2(x, 1)"),
        ("asin", "x", "atan2(x, sqrt((1.0 - x) * (1.0 + x)))"),
        ("acos", "x", "atan2(sqrt((1.0 - x) * (1.0 + x)), x)"),
        ("cosh", "x", "exp(x) / 2 + exp(-f32(x)) / 2"),
        ("sinh", "x", "tanh(x) * cosh(x)"),
    ]
}
FUNCTIONS = {
    **{name: count for name, count in (_ON_FLOATS | _ON_NUMBERS).items() if name.isidentifier()},
    **dict.fromkeys([*_ROUNDINGS, *_TESTS, *DTYPES], 1),
    **{name: len(parameters) for name, (parameters, _) in _DEFINED.items()},
}
# Plain numbers are combined on the host, where 2 ** 32 does not wrap.
_ON_HOST: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": lambda a, b: a**b if abs(b) <= 128 else float(a) ** b,
    "<<": lambda a, b: a << min(b, 1024),
}


class Steps:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.inputs: dict[str, Input] = {}
        self._known: dict[Step, Value] = {}

    def input(self, source: Input, of: str) -> Value:
        self.inputs[f"in{len(self.steps)}"] = source
        self.steps.append(Step("input", of))
        return Value(len(self.steps) - 1, of)

    def tensor(self, source: Tensor) -> Value:
        kind = source.dtype.kind
        return self.input(source, {"b": "bool", "f": "f32"}.get(kind, WGSL_SCALAR[source.dtype]))

    def evaluate(self, postfix: Postfix, names: Mapping[str, Term]) -> Term:
        stack: list[Term] = []
        for item in postfix:
            if isinstance(item, Apply):
                stack[-item.arity :] = [self._apply(item.name, stack[-item.arity :])]
            else:
                stack.append(names[item] if isinstance(item, str) else item)
        return stack[0]

    def converted(self, term: Term, to: str) -> Value:
        if isinstance(term, Value):
            return term if term.type == to else self._add("convert", to, [term])
        # Numbers travel in uniforms, where a compiler can neither refuse nor fold an infinity.
        number = host_array(_as_float(term) if to == "f32" else term, DTYPES[to], "a number").item()
        return self.input(np.uint32(number) if to in ("u32", "bool") else number, to)

    def _add(self, op: str, result: str, terms: Sequence[Term], of: str | None = None) -> Value:
        """With `of`, the terms are first converted to that type."""
        values = [self.converted(term, of or common_type(op, [term])) for term in terms]
        step = Step(op, result, tuple(value.step for value in values))
        if step not in self._known:
            self._known[step] = Value(len(self.steps), result)
            self.steps.append(step)
        return self._known[step]

    def _apply(self, op: str, terms: list[Term]) -> Term:
        first, last = terms[0], terms[-1]
        if op in _DEFINED:
            parameters, body = _DEFINED[op]
            return self.evaluate(body, dict(zip(parameters, terms, strict=True)))
        if op in _ON_HOST and not isinstance(first, Value) and not isinstance(last, Value):
            return _on_host(op, first, last) if len(terms) == 2 else -first
        if op in DTYPES:
            by_device = isinstance(first, float) or op == "bool"
            return self.converted(
                self.converted(first, common_type(op, terms)) if by_device else first, op
            )
        if op == "if":
            if (found := common_type(op, [terms[1]])) != "bool":
                raise ArgumentError(
                    f"a condition must be bool, not {found}; "
                    "the orders are select(no, yes, condition) and where(condition, yes, no)"
                )
            of = common_type(op, [first, last])
            return self._add(
                op, of, [self.converted(last, of), self.converted(first, of), terms[1]]
            )
        if op in _ON_FLOATS or op in _TESTS:
            return self._add(op, "bool" if op in _TESTS else "f32", terms, "f32")
        of = common_type(op, terms[:1] if op in ("<<", ">>") else terms)
        if op in _ROUNDINGS:
            return self._add(op, of, terms) if of == "f32" else first
        if op in COMPARISONS:
            return self._add(op, "bool", terms, "i32" if of == "bool" else of)
        if op in _ON_NUMBERS:
            return self._arithmetic(op, "i32" if of == "bool" else of, terms)
        return self._bitwise(op, of, terms)

    def _arithmetic(self, op: str, of: str, terms: list[Term]) -> Value:
        if op == "**" and terms[1] in (2, 3):
            return self._add("square" if terms[1] == 2 else "cube", of, terms[:1], of)
        if (op, len(terms)) == ("-", 1):
            op, terms = ("negate", terms) if of == "f32" else ("-", [0, *terms])
        return self._add(op, of, terms, of)

    def _bitwise(self, op: str, of: str, terms: list[Term]) -> Value:
        kinds = {_kind(term) for term in terms}
        if op in ("&&", "||", "!"):
            wanted, fits = "bools", kinds == {"bool"}
        elif op in ("<<", ">>"):
            wanted, fits = "integers", kinds == {"integer"}
        else:
            wanted, fits = "bools or integers", kinds in ({"bool"}, {"integer"})
        if not fits:
            hint = "; a power is written **" if op == "^" else ""
            raise ArgumentError(f"{op} takes {wanted}, not {' and '.join(sorted(kinds))}{hint}")
        if of == "bool":
            op = {"&&": "&", "||": "|", "^": "differ", "~": "!"}.get(op, op)
        return self._add(op, of, terms, of)


def common_type(op: str, terms: Sequence[Term]) -> str:
    """The highest kind wins, and plain integers follow the tensors that they meet."""
    kinds = {_kind(term) for term in terms}
    if kinds == {"bool"} or "float" in kinds:
        return "f32" if "float" in kinds else "bool"
    types = {term.type for term in terms if isinstance(term, Value)} - {"bool"}
    if len(types) > 1:
        raise ArgumentError(f"{op} mixes int32 and uint32; convert one with i32() or u32()")
    return types.pop() if types else "i32"


def _kind(term: Term) -> str:
    if isinstance(term, Value):
        return {"f32": "float", "bool": "bool"}.get(term.type, "integer")
    return {float: "float", bool: "bool", int: "integer"}[type(term)]


def _as_float(number: Number) -> float:
    try:
        return float(number)
    except OverflowError:
        raise ArgumentError("a number is too large for float32") from None


def _on_host(op: str, a: Number, b: Number) -> Number:
    try:
        result: Number = _ON_HOST[op](a, b)
        float(result)  # Refuses what is complex or vast.
    except (ArithmeticError, TypeError, ValueError):
        raise ArgumentError(f"{_as_float(a):g} {op} {_as_float(b):g} has no value") from None
    return result
