"""Evaluate the constant and override expressions that give sizes and binding numbers."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from .declarations import Declaration, Module, take_type
from .tokens import Cursor, SourceError, Tokens, spell


def _divide(a: Any, b: Any) -> Any:
    return math.trunc(a / b) if isinstance(a, int) and isinstance(b, int) else a / b


_BINARY_LEVELS: list[dict[str, Callable[[Any, Any], Any]]] = [
    {"||": operator.or_, "&&": operator.and_},
    {"|": operator.or_, "&": operator.and_, "^": operator.xor},
    {"==": operator.eq, "!=": operator.ne, "<=": operator.le, ">=": operator.ge}
    | {"<": operator.lt, ">": operator.gt},
    {"<<": lambda a, b: a << min(b, 64), ">>": operator.rshift},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _divide, "%": lambda a, b: a - b * math.trunc(a / b)},
]
_BINARY = {
    sign: (level, function)
    for level, signs in enumerate(_BINARY_LEVELS)
    for sign, function in signs.items()
}
_UNARY: dict[str, Callable[[Any], Any]] = {
    "-": operator.neg,
    "!": operator.not_,
    "~": operator.invert,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "i32": int,
    "u32": lambda x=0: int(x) % 2**32,
    "f32": float,
    "f16": float,
    "bool": bool,
    "abs": abs,
    "min": min,
    "max": max,
    "clamp": lambda x, low, high: min(max(x, low), high),
    "select": lambda no, yes, condition: yes if condition else no,
    "ceil": lambda x: float(math.ceil(x)),
    "floor": lambda x: float(math.floor(x)),
    "round": lambda x: float(round(x)),
    "sqrt": math.sqrt,
    "log2": math.log2,
    "exp2": math.exp2,
    "pow": math.pow,
}
_INTEGER = re.compile(r"(0[xX][\da-fA-F]+|\d+)[iu]?")
_COMPONENTS = {letter: index % 4 for index, letter in enumerate("xyzwrgba")}


class Constants:
    """A module's constants, under one choice of values for its overrides."""

    def __init__(self, module: Module, overrides: Mapping[str, float]) -> None:
        self.module = module
        self._known: dict[str, Any] = dict(overrides)

    def integer(self, tokens: Tokens) -> int:
        return operator.index(self.value(tokens, int))

    def value(self, tokens: Tokens, expected: type = object) -> Any:
        try:
            value = self._whole(tokens)
            if isinstance(value, expected):
                return value
        except (ArithmeticError, LookupError, TypeError, ValueError, RecursionError):
            pass
        raise SourceError(
            f"cannot evaluate '{spell(tokens)}'; write it with numbers, constants and arithmetic",
            tokens[0].line if tokens else None,
        )

    def _whole(self, tokens: Tokens) -> Any:
        cursor = Cursor(tokens)
        value = self._binary(cursor, 0)
        cursor.accept(",")
        if cursor.peek():
            raise ValueError
        return value

    def _binary(self, cursor: Cursor, lowest: int) -> Any:
        value = self._unary(cursor)
        while True:
            pair = cursor.peek() + cursor.peek(1)
            sign = pair if pair in _BINARY else cursor.peek()
            if sign not in _BINARY or _BINARY[sign][0] < lowest:
                return value
            level, function = _BINARY[sign]
            cursor.index += len(sign)
            right = self._binary(cursor, level + 1)
            if isinstance(value, tuple | dict) or isinstance(right, tuple | dict):
                raise TypeError
            value = function(value, right)

    def _unary(self, cursor: Cursor) -> Any:
        if cursor.peek() in _UNARY:
            return _UNARY[cursor.take().text](self._unary(cursor))
        value = self._primary(cursor)
        while cursor.peek() in (".", "["):
            if cursor.take().text == "[":
                value = value[self._whole(cursor.list_until("]")[0])]
            else:
                member = cursor.take().text
                value = value[member if isinstance(value, dict) else _COMPONENTS[member]]
        return value

    def _primary(self, cursor: Cursor) -> Any:
        if re.fullmatch(r"vec[234][iufh]?|array", cursor.peek()):
            kind = take_type(cursor)[0].text
            parts = self._arguments(cursor)
            if kind == "array":
                return tuple(parts)
            flat = [x for part in parts for x in (part if isinstance(part, tuple) else [part])]
            return tuple(flat * int(kind[3]) if len(flat) == 1 else flat)
        text = cursor.take().text
        if text == "(":
            return self._whole(cursor.list_until(")")[0])
        if text in ("true", "false"):
            return text == "true"
        if integer := _INTEGER.fullmatch(text):
            return int(integer[1], 0)
        if text[0] in "0123456789.":
            return float(text.rstrip("fh"))
        if text in self.module.structs:
            names = [member.name for member in self.module.structs[text]]
            return dict(zip(names, self._arguments(cursor), strict=True))
        if cursor.peek() == "(":
            return _FUNCTIONS[text](*self._arguments(cursor))
        if text not in self._known:
            declaration = self.module.constants.get(text) or self.module.overrides[text]
            self._known[text] = self._initial_value(declaration)
        return self._known[text]

    def _arguments(self, cursor: Cursor) -> list[Any]:
        cursor.expect("(")
        return [self._whole(argument) for argument in cursor.list_until(")")]

    def _initial_value(self, declaration: Declaration) -> Any:
        if not declaration.value:
            raise LookupError
        value = self._whole(declaration.value)
        return float(value) if spell(declaration.type) in ("f32", "f16") else value
