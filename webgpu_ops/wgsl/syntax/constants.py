"""Evaluate the constant and override expressions that give sizes and binding numbers.

Python's numbers stand for WGSL's abstract types and NumPy's scalars for its concrete ones: they
meet by the same rules, and round and wrap alike.
"""

import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .declarations import Declaration, Module, take_type
from .expressions import Expression, parse_expression
from .tokens import Cursor, SourceError, Token, Tokens, spell

SCALARS: dict[str, Any] = {"i32": np.int32, "u32": np.uint32, "f32": np.float32, "f16": np.float16}
SCALARS["bool"] = np.bool_
SUFFIXES = {"f": "f32", "i": "i32", "u": "u32", "h": "f16"}


def _type_of(*values: Any) -> Any:
    return type(sum(values))


def _divide(a: Any, b: Any) -> Any:
    return type(a + b)(int(a) / int(b)) if isinstance(a + b, int | np.integer) else a / b


def _in_common_type(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: _type_of(*arguments)(function(*arguments))


def _in_floats(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: _type_of(*arguments, 0.0)(function(*arguments))


_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    **{"||": operator.or_, "&&": operator.and_},
    **{"|": operator.or_, "&": operator.and_, "^": operator.xor},
    **{"==": operator.eq, "!=": operator.ne, "<=": operator.le, ">=": operator.ge},
    **{"<": operator.lt, ">": operator.gt},
    **{"<<": lambda a, b: a << min(int(b), 64), ">>": lambda a, b: a >> int(b)},
    **{"+": operator.add, "-": operator.sub},
    **{"*": operator.mul, "/": _divide, "%": _in_common_type(math.fmod)},
}
_UNARY: dict[str, Callable[[Any], Any]] = {
    "-": operator.neg,
    "!": operator.not_,
    "~": operator.invert,
}
_FLOAT_FUNCTIONS = ("ceil", "floor", "trunc", "sqrt", "log", "log2", "exp", "exp2", "pow")
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _in_floats(getattr(math, name)) for name in _FLOAT_FUNCTIONS},
    "round": _in_floats(round),
    "abs": abs,
    "min": _in_common_type(min),
    "max": _in_common_type(max),
    "clamp": _in_common_type(lambda x, low, high: min(max(x, low), high)),
    "select": lambda no, yes, condition: type(no + yes)(yes if condition else no),
}
_INTEGER = re.compile(r"(0[xX][\da-fA-F]+|\d+)([iu]?)")
_FLOAT = re.compile(r"(0[xX][\da-fA-F.]+(?:[pP][+-]?\d+)?|[\d.][\d.eE+-]*)([fh]?)")
_COMPOSITE = re.compile(r"vec([234])([iufh]?)|array")
COMPONENTS = {letter: index % 4 for index, letter in enumerate("xyzwrgba")}


class Constants:
    """A module's constants, under one choice of values for its overrides."""

    def __init__(self, module: Module, overrides: Mapping[str, Any]) -> None:
        self.module = module
        self._known: dict[str, Any] = dict(overrides)
        self._local: dict[str, Declaration] = {}
        self.types: dict[str, Any] = {}  # of structs and globals, for the passes that work them out

    def define(self, of: Tokens, value: Tokens) -> Token:
        """A name, unlike any in the source, for a function's own constant."""
        name = f"local constant {len(self._local)}"
        self._local[name] = Declaration(name, value[0].line, {}, of, value)
        return value[0]._replace(text=name)

    def integer(self, tokens: Tokens) -> int:
        return int(self.value(tokens, int | np.integer))

    def value(self, tokens: Tokens, expected: Any = object) -> Any:
        try:
            with np.errstate(all="ignore"):
                value = self._evaluated(parse_expression(tokens))
            if isinstance(value, expected):
                return value
        except (ArithmeticError, LookupError, TypeError, ValueError, RecursionError, SourceError):
            pass
        raise SourceError(
            f"cannot evaluate '{spell(tokens)}'; write it with numbers, constants and arithmetic",
            tokens[0].line if tokens else None,
        )

    def _evaluated(self, expression: Expression) -> Any:
        kind, text, module = expression.kind, expression.text, self.module
        if kind == "literal":
            return _literal(text)
        if kind == "name":
            return self._named(text)
        parts = list(map(self._evaluated, expression.parts))
        if kind == "call":
            is_named_type = text in module.aliases or text in module.structs
            if text in SCALARS or is_named_type or _COMPOSITE.fullmatch(text):
                return self._construct(expression.callee, parts)
            return _FUNCTIONS[text](*parts)
        value = parts[0]
        if kind == "unary":
            return _UNARY[text](value)
        if kind == "index":
            return value[parts[1]]
        if kind == "member":
            return value[text if isinstance(value, dict) else COMPONENTS[text]]
        for sign, right in zip(expression.signs, parts[1:], strict=True):  # A group has none.
            if isinstance(value, tuple | dict) or isinstance(right, tuple | dict):
                raise TypeError
            value = _BINARY[sign](value, right)
        return value

    def _named(self, name: str) -> Any:
        if name not in self._known:
            module = self.module
            declared = self._local.get(name) or module.constants.get(name) or module.overrides[name]
            value = self._evaluated(parse_expression(declared.value))
            if name in module.overrides and not declared.type:
                value = SCALARS[concrete_type(value)](value)
            self._known[name] = self._converted(declared.type, value)
        return self._known[name]

    def _converted(self, to: Tokens, value: Any) -> Any:
        if not to or isinstance(value, dict):
            return value
        return self._construct(to, list(value) if isinstance(value, tuple) else [value])

    def _construct(self, of: Tokens, parts: list[Any]) -> Any:
        name = of[0].text
        if name in self.module.aliases:
            return self._construct(self.module.aliases[name].value, parts)
        if name in self.module.structs and not parts:
            return {each.name: self._construct(each.type, []) for each in self.module.structs[name]}
        if name in self.module.structs:
            members = zip(self.module.structs[name], parts, strict=True)
            return {member.name: self._converted(member.type, part) for member, part in members}
        if not (composite := _COMPOSITE.fullmatch(name)):
            return SCALARS[name](*parts)
        if composite[1]:
            parts = parts or [0]
            parts = [x for part in parts for x in (part if isinstance(part, tuple) else [part])]
            parts *= int(composite[1]) if len(parts) == 1 else 1
        if len(of) > 1:
            return tuple(self._converted(take_type(Cursor(of, 2)), part) for part in parts)
        if isinstance(parts[0], tuple | dict):
            return tuple(parts)
        return tuple(
            map(SCALARS[SUFFIXES[composite[2]]] if composite[2] else _type_of(*parts), parts)
        )


def concrete_type(value: Any) -> str:
    """The scalar type of a variable that `value` initialises."""
    names = {int: "i32", float: "f32", bool: "bool"} | {of: name for name, of in SCALARS.items()}
    return names[type(value)]


def _literal(text: str) -> Any:
    if text in ("true", "false"):
        return text == "true"
    value: float
    if found := _INTEGER.fullmatch(text):
        value = int(found[1], 0)
    elif found := _FLOAT.fullmatch(text):
        value = float.fromhex(found[1]) if text[1:2] in ("x", "X") else float(found[1])
    else:
        raise ValueError
    return SCALARS[SUFFIXES[found[2]]](value) if found[2] else value
