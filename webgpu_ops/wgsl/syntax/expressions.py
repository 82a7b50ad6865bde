"""Parse expressions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from .tokens import Cursor, Tokens, is_name, joined, template_lists

# Loosest first. Only wgpu accepts most mixtures of these without parentheses.
_LEVELS = (
    ("||",),
    ("&&",),
    ("|",),
    ("^",),
    ("&",),
    ("==", "!=", "<", ">", "<=", ">="),
    ("<<", ">>"),
    ("+", "-"),
    ("*", "/", "%"),
)
_LEVEL_OF = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs}


@dataclass(frozen=True, eq=False)
class Expression:
    """`text` is the name, the literal, the member, the function or the unary sign.

    A run of binary operators of one level is one expression, with a sign between each two `parts`.
    An "index" has two parts, what is indexed and the index. `callee` is a call's function or type,
    with any arguments in angle brackets.
    """

    kind: Literal["name", "literal", "call", "index", "member", "unary", "binary", "group"]
    tokens: Tokens
    text: str = ""
    parts: tuple["Expression", ...] = ()
    signs: tuple[str, ...] = ()
    callee: Tokens = ()

    @property
    def root(self) -> "Expression":
        """What is left without members, indices, brackets, `*` and `&`."""
        found = self
        while found.kind in ("member", "index", "group") or found.text in ("*", "&"):
            found = found.parts[0]
        return found

    def walk(self) -> Iterator["Expression"]:
        yield self
        for part in self.parts:
            yield from part.walk()


def parse_expression(tokens: Tokens) -> Expression:
    """A comma may follow, as it may the last argument of a type."""
    parser = ExpressionParser(tokens)
    expression = parser.expression()
    parser.accept(",")
    if parser.peek():
        raise parser.error(f"expected the end of the expression, found '{parser.peek()}'")
    return expression


class ExpressionParser(Cursor):
    def __init__(self, tokens: Tokens) -> None:
        super().__init__(tokens)
        self._closes = template_lists(tokens)

    def _since(self, first: int) -> Tokens:
        return self.tokens[first : self.index]

    def _named(self) -> Tokens:
        first = self.index
        self.take()
        self.index = self._closes.get(self.index, first) + 1
        return self._since(first)

    def expression(self) -> Expression:
        operands, starts = [], []
        signs: list[str] = []
        while True:
            starts.append(self.index)
            operands.append(self._unary())
            pair = joined(self.tokens, self.index)
            sign = pair if pair in _LEVEL_OF else self.peek()
            if sign not in _LEVEL_OF:
                return self._grouped(operands, signs, starts)
            signs.append(sign)
            self.index += len(sign)

    def _grouped(self, operands: list[Expression], signs: list[str], at: list[int]) -> Expression:
        if not signs:
            return operands[0]
        loosest = min(_LEVEL_OF[sign] for sign in signs)
        cuts = [place + 1 for place, sign in enumerate(signs) if _LEVEL_OF[sign] == loosest]
        parts = tuple(
            self._grouped(operands[begin:end], signs[begin : end - 1], at[begin:end])
            for begin, end in zip([0, *cuts], [*cuts, len(operands)], strict=True)
        )
        tokens = self.tokens[at[0] : at[-1] + len(operands[-1].tokens)]
        return Expression("binary", tokens, "", parts, tuple(signs[cut - 1] for cut in cuts))

    def _unary(self) -> Expression:
        first = self.index
        if self.peek() in ("-", "!", "~", "*", "&"):
            sign, operand = self.take().text, self._unary()
            return Expression("unary", self._since(first), sign, (operand,))
        found = self._primary()
        while self.peek() in (".", "["):
            if self.take().text == ".":
                member = self.take().text
                found = Expression("member", self._since(first), member, (found,))
            else:
                index = self.expression()
                self.expect("]")
                found = Expression("index", self._since(first), "", (found, index))
        return found

    def _primary(self) -> Expression:
        first, text = self.index, self.peek()
        if self.accept("("):
            inside = self.expression()
            self.expect(")")
            return Expression("group", self._since(first), "", (inside,))
        if text in ("true", "false") or text.lstrip(".")[:1].isdigit():
            return Expression("literal", [self.take()], text)
        if not is_name(text):
            raise self.error(f"expected a value, found '{text}'")
        callee = self._named()
        if not self.accept("("):
            return Expression("name", callee, text)
        arguments = []
        while not self.accept(")"):
            arguments.append(self.expression())
            if self.peek() != ")":
                self.expect(",")
        return Expression("call", self._since(first), text, tuple(arguments), callee=callee)
