"""Apply rules to values and numbers, by the one rule of promotion, to build a typed formula."""

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from ...dtypes import BOOL, FLOAT16, FLOAT32, INT32, UINT32, DType, host_array
from ...errors import ArgumentError
from ...runtime.dims import refuse_in_compile
from ...runtime.dispatch.launch import Variable
from ...runtime.sizes import Size
from ...runtime.tensor import Tensor
from .formula import Formula, Graph
from .rules import BITCASTS, OPERATORS, RULES, Composed, Rule
from .syntax import Apply, Number, Postfix, parse

DTYPES = {"bool": BOOL, "i32": INT32, "u32": UINT32, "f32": FLOAT32}
# Each function that a user's formula may call, with its arity.
FUNCTIONS = dict.fromkeys(DTYPES, 1) | {
    name: rule.arity for name, rule in RULES.items() if name[0].isalpha() and name != "if"
}


class Value(NamedTuple):
    node: int
    type: str


class Parameter(NamedTuple):
    """A number that comes with each call. Like a plain one, it takes the type of what it meets."""

    source: Hashable
    kind: type


Term: TypeAlias = Value | Parameter | Number

_LARGEST = float.fromhex("0x1.fffffep+127")
# Plain numbers are combined on the host, where 2 ** 32 does not wrap.
_ON_HOST: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "pow": lambda a, b: a**b if abs(b) <= 128 else float(a) ** b,
    "<<": lambda a, b: a << min(b, 1024),
}
_TAKES = {"logic": ["bool"], "shift": ["integer"], "bits": ["bool", "integer"]}
_parsed = cache(parse)


class Builder:
    """With `keeps_bools`, as in the ops, bools that meet only bools do not count as integers."""

    def __init__(self, *, keeps_bools: bool = False) -> None:
        self._graph = Graph()
        self._keeps_bools = keeps_bools

    def input(self, source: Hashable, of: str) -> Value:
        return Value(self._graph.input(source, of), of)

    def finish(self, result: Term, to: str) -> tuple[Formula, list[Any]]:
        """The formula, and its inputs' sources. That of a plain number is a `Variable`."""
        return self._graph.finish([self._converted(result, to).node])

    def evaluate(self, postfix: Postfix, names: Mapping[str, Term]) -> Term:
        stack: list[Term] = []
        for item in postfix:
            if isinstance(item, Apply):
                op = OPERATORS.get(item, item.name)
                stack[-item.arity :] = [self.apply(op, stack[-item.arity :])]
            else:
                stack.append(names[item] if isinstance(item, str) else item)
        return stack[0]

    def apply(self, op: str, terms: Sequence[Term]) -> Term:
        first, plain = terms[0], all(isinstance(term, Number) for term in terms)
        if op in DTYPES:
            if isinstance(first, float) or op == "bool":  # These convert as the device does.
                first = self._converted(first, common_type(op, terms))
            return self._converted(first, op)
        if isinstance(rule := RULES[op], Composed):
            names = dict(zip(rule.parameters.split(), terms, strict=True))
            return self.evaluate(_parsed(rule.formula), names)
        if plain and op in _ON_HOST:
            return _on_host(op, *terms)
        if op == "neg" and isinstance(first, Number):
            return -first
        if op == "pow" and terms[1] in (2, 3):
            return self.apply("_square" if terms[1] == 2 else "_cube", [first])
        types = self._argument_types(op, rule, terms)
        if op in BITCASTS and _kind(first) == "bool":
            raise ArgumentError(f"{op} takes a float or an integer, not a bool")
        if types == [BITCASTS.get(op)] and isinstance(first, Value):
            return first
        if rule.kind == "round" and types != ["f32"]:
            return first
        nodes = (self._converted(term, of).node for term, of in zip(terms, types, strict=True))
        result = "bool" if rule.kind in ("test", "compare") else BITCASTS.get(op, types[-1])
        return Value(self._graph.add(op, result, *nodes), result)

    def _argument_types(self, op: str, rule: Rule, terms: Sequence[Term]) -> list[str]:
        if rule.kind in ("float", "test"):
            return ["f32"] * len(terms)
        if rule.kind == "choice":
            if (found := common_type(op, terms[:1])) != "bool":
                raise ArgumentError(
                    f"a condition must be bool, not {found}; "
                    "the orders are select(no, yes, condition) and where(condition, yes, no)"
                )
            return ["bool"] + [common_type(op, terms[1:])] * 2
        if rule.kind in _TAKES:
            kinds, allowed = sorted({_kind(term) for term in terms}), _TAKES[rule.kind]
            if len(kinds) > 1 or kinds[0] not in allowed:
                wanted = " or ".join(f"{kind}s" for kind in allowed)
                hint = "; a power is written **" if op == "^" else ""
                raise ArgumentError(f"{op} takes {wanted}, not {' and '.join(kinds)}{hint}")
        of = common_type(op, terms[:1] if rule.kind == "shift" else terms)
        if of == "bool" and rule.kind == "number" and self._keeps_bools:
            if not rule.boolean:
                both = "a and b are both bool; cast one of them"
                raise ArgumentError(both if terms[1:] else "x must hold numbers, not bool")
        elif of == "bool" and rule.kind in ("number", "compare"):
            of = "i32"
        return [of] * len(terms)

    def _converted(self, term: Term, to: str) -> Value:
        if isinstance(term, Value):
            return Value(self._graph.converted(term.node, to), to)
        # Numbers travel in uniforms, where a compiler can neither refuse nor fold an infinity.
        source = term.source if isinstance(term, Parameter) else variable(term, to, "a number")
        return self.input(source, to)


def common_type(op: str, terms: Sequence[Term]) -> str:
    """The highest kind wins, and plain integers follow the tensors that they meet."""
    kinds = {_kind(term) for term in terms}
    if kinds == {"bool"} or "float" in kinds:
        return "f32" if "float" in kinds else "bool"
    types = {term.type for term in terms if isinstance(term, Value)} - {"bool"}
    if len(types) > 1:
        raise ArgumentError(f"{op} mixes int32 and uint32; cast one of them, as i32() does")
    return types.pop() if types else "i32"


def float_dtype(tensors: Iterable[Tensor]) -> DType:
    """How a float result is stored. As in PyTorch, tensors with axes outrank those without."""
    floats = [(x.ndim > 0, x.dtype.itemsize) for x in tensors if x.dtype.kind == "f"]
    return FLOAT16 if floats and max(floats)[1] == 2 else FLOAT32


def variable(number: Any, of: str, name: str) -> Variable:
    """Raises unless the type can hold the number."""
    if type(number) is Size:
        refuse_in_compile(number)
        if of == "bool":
            number._refuse(f"{name}, as a bool,")
        return replace(variable(number.value, of, name), size=number)
    if of != "f32":
        held = int(host_array(number, DTYPES[of], name))
        return Variable(held, "i32" if of == "i32" else "u32")
    if not -_LARGEST <= number <= _LARGEST:
        number = host_array(_as_float(number), FLOAT32, name)
    return Variable(float(number), of)


def _kind(term: Term) -> str:
    if isinstance(term, Value):
        return {"f32": "float", "bool": "bool"}.get(term.type, "integer")
    kind = term.kind if isinstance(term, Parameter) else type(term)
    return {float: "float", bool: "bool", int: "integer"}[kind]


def _as_float(number: Number) -> float:
    try:
        return float(number)
    except OverflowError:
        raise ArgumentError("a number is too large for float32") from None


def _on_host(op: str, *numbers: Any) -> Number:
    try:
        result: Number = _ON_HOST[op](*numbers)
        math.isnan(result)  # Refuses what is complex or vast.
    except (ArithmeticError, TypeError, ValueError):
        sign = next((sign for (sign, _), name in OPERATORS.items() if name == op), op)
        a, b = map(_as_float, numbers)
        raise ArgumentError(f"{a:g} {sign} {b:g} has no value") from None
    return result
