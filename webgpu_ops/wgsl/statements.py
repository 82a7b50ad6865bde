"""Parse a function's body into statements and expressions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from .declarations import take_attributes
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
_BARE = ("break", "continue", "discard", "return")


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

    def walk(self) -> Iterator["Expression"]:
        yield self
        for part in self.parts:
            yield from part.walk()


@dataclass(frozen=True, eq=False)
class Statement:
    """`kind` is the keyword, or "block", "assign" or "call". `parts` are in the source's order.

    An "if" holds the conditions and blocks of its whole chain, and a "switch" its value and blocks.
    `text` is the name declared, or an assignment's sign, such as "=", "+=" or "++". The `tokens`
    of a simple statement leave out its semicolon.
    """

    kind: str
    tokens: Tokens
    parts: tuple["Statement | Expression", ...] = ()
    text: str = ""
    type: Tokens = ()

    @property
    def expressions(self) -> list[Expression]:
        return [part for part in self.parts if isinstance(part, Expression)]


def parse_body(tokens: Tokens) -> list[Statement]:
    """The statements of a `Function.body`."""
    return _Parser(tokens).statements("")


def parse_expression(tokens: Tokens) -> Expression:
    return _Parser(tokens).expression()


class _Parser(Cursor):
    def __init__(self, tokens: Tokens) -> None:
        super().__init__(tokens)
        self._closes = template_lists(tokens)

    def statements(self, closer: str) -> list[Statement]:
        found = []
        while self.peek() != closer:
            if not self.accept(";"):
                found.append(self._statement())
        return found

    def _since(self, first: int) -> Tokens:
        return self.tokens[first : self.index]

    def _block(self) -> Statement:
        take_attributes(self)
        first = self.index
        self.expect("{")
        inside = self.statements("}")
        self.take()
        return Statement("block", self._since(first), tuple(inside))

    def _statement(self) -> Statement:
        take_attributes(self)
        first, keyword = self.index, self.peek()
        parts: list[Statement | Expression] = []
        if keyword == "{":
            return self._block()
        if self.accept("if"):
            parts = [self.expression(), self._block()]
            while self.accept("else"):
                parts += (
                    [self.expression(), self._block()] if self.accept("if") else [self._block()]
                )
        elif self.accept("switch"):
            parts = [self.expression()]
            take_attributes(self)
            self.expect("{")
            while not self.accept("}"):
                self.until("{")
                parts.append(self._block())
        elif self.accept("for"):
            self.expect("(")
            for part, end in ((self._simple, ";"), (self.expression, ";"), (self._simple, ")")):
                parts += [] if self.peek() == end else [part()]
                self.expect(end)
            parts.append(self._block())
        elif self.accept("while"):
            parts = [self.expression(), self._block()]
        elif self.accept("loop") or self.accept("continuing"):
            parts = [self._block()]
        else:
            simple = self._simple()
            self.expect(";")
            return simple
        return Statement(keyword, self._since(first), tuple(parts))

    def _simple(self) -> Statement:
        first, keyword = self.index, self.peek()
        if keyword in ("let", "var", "const"):
            self._named()
            name = self.take().text
            declared = self._named() if self.accept(":") else ()
            value = (self.expression(),) if self.accept("=") else ()
            return Statement(keyword, self._since(first), value, name, declared)
        if keyword in (*_BARE, "const_assert"):
            self.take()
            self.accept("if")
            value = () if self.peek() == ";" else (self.expression(),)
            return Statement(keyword, self._since(first), value)
        target = self._unary()
        if target.kind == "call":
            return Statement("call", self._since(first), (target,))
        sign = self.take().text
        while sign not in ("++", "--") and not sign.endswith("="):
            sign += self.take().text
        value = (self.expression(),) if sign.endswith("=") else ()
        return Statement("assign", self._since(first), (target, *value), sign)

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
