"""Read a formula, in WGSL's spelling or Python's, into postfix order."""

import re
from typing import NamedTuple, TypeAlias

from ...errors import ArgumentError

Number: TypeAlias = bool | int | float


class Apply(NamedTuple):
    """An operator or a function, which takes the last `arity` values."""

    name: str
    arity: int


# Text is an argument's name.
Postfix: TypeAlias = list[Number | str | Apply]

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")

# A function with a type, such as bitcast<f32>, which would otherwise read as two comparisons.
_GENERIC = r"[A-Za-z_]\w*\s*<\s*(?:f16|f32|i32|u32|bool|vec[234]\w?)\s*>(?=\s*\()"
_TOKEN = re.compile(
    rf"{_GENERIC}|"
    r"0[xX][0-9a-fA-F]+\w*|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?\w*|\w+"
    r"|\*\*|//|<<|>>|&&|\|\||[=!<>]=|\S"
)
_NUMBER = re.compile(r"(0x[0-9a-f]+|[0-9_]+)([iu]?)|([0-9_.e+-]+)(f?)")
_SUFFIXES = {"i": "i32", "u": "u32", "f": "f32"}
_SYNONYMS = {"and": "&&", "or": "||", "True": "true", "False": "false"}
_HINTS = {
    "=": "give only the right-hand side, or compare with ==",
    ";": "a formula is one expression",
    "?": "write select(no, yes, condition)",
    ".": "functions take no prefix, and elements have no fields",
    "[": "a name stands for one element, and takes no index",
}
# Python's order, loosest first. WGSL agrees wherever it allows two of these side by side.
_LEVELS = [
    *(["if"], ["||"], ["&&"], ["not"], list(COMPARISONS), ["|"], ["^"], ["&"], ["<<", ">>"]),
    *(["+", "-"], ["*", "/", "//", "%"], ["unary"], ["**"]),
]
_LEVEL = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs}
_INFIX = _LEVEL.keys() - {"not", "unary"}


def parse(formula: str) -> Postfix:
    reader = _Reader(formula)
    try:
        reader.expression()
    except RecursionError:
        raise ArgumentError("it is nested too deeply") from None
    reader.expect("")
    return reader.postfix


class _Reader:
    def __init__(self, formula: str) -> None:
        tokens = [_SYNONYMS.get(token, "".join(token.split())) for token in _TOKEN.findall(formula)]
        self._ahead = ["", *reversed(tokens)]
        self.postfix: Postfix = []

    def expression(self, loosest: int = 0) -> None:
        self._operand()
        compared = False
        while (sign := self._ahead[-1]) in _INFIX and _LEVEL[sign] >= loosest:
            self._ahead.pop()
            if compared and sign in COMPARISONS:
                raise ArgumentError("comparisons cannot be chained; join them with && or ||")
            compared = sign in COMPARISONS
            self.expression(_LEVEL["unary"] if sign == "**" else _LEVEL[sign] + 1)
            if sign == "if":
                self.expect("else")
                self.expression()
            self.postfix.append(Apply(sign, 3 if sign == "if" else 2))

    def expect(self, token: str) -> None:
        if not self._accept(token):
            raise self._unexpected(repr(token) if token else "an operator")

    def _accept(self, token: str) -> bool:
        if found := self._ahead[-1] == token:
            self._ahead.pop()
        return found

    def _unexpected(self, wanted: str) -> ArgumentError:
        found = repr(self._ahead[-1]) if self._ahead[-1] else "its end"
        hint = f"; {_HINTS[self._ahead[-1]]}" if self._ahead[-1] in _HINTS else ""
        return ArgumentError(f"expected {wanted}, but found {found}{hint}")

    def _operand(self) -> None:
        token = self._ahead[-1]
        if not re.match(r"[-+~!(]$|\.?\w", token) or token in ("if", "else"):
            raise self._unexpected("a name or a number")
        self._ahead.pop()
        if token in ("-", "+", "~", "!", "not"):
            self.expression(_LEVEL["not" if token == "not" else "unary"])
            self.postfix += [] if token == "+" else [Apply("!" if token == "not" else token, 1)]
        elif token == "(":
            self.expression()
            self.expect(")")
        elif token in ("true", "false"):
            self.postfix.append(token == "true")
        elif not token.partition("<")[0].isidentifier():
            self.postfix += _number(token)
        elif self._accept("("):
            self.postfix.append(Apply(token, self._arguments()))
        else:
            self.postfix.append(token)

    def _arguments(self) -> int:
        count = 0
        while not self._accept(")"):
            self.expression()
            count += 1
            if self._ahead[-1] != ")" and not self._accept(","):
                raise self._unexpected("',' or ')'")
        return count


def _number(token: str) -> Postfix:
    try:
        if not (found := _NUMBER.fullmatch(token.lower())):
            raise ValueError
        value = int(found[1], 0) if found[1] else float(found[3])
    except ValueError:
        raise ArgumentError(f"{token!r} is not a number") from None
    suffix = found[2] or found[4]
    return [value, Apply(_SUFFIXES[suffix], 1)] if suffix else [value]
