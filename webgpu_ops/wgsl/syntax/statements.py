"""Parse a function's body into statements."""

from collections.abc import Iterator
from dataclasses import dataclass

from .declarations import take_attributes
from .expressions import Expression, ExpressionParser
from .tokens import Tokens

_BARE = ("break", "continue", "discard", "return")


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

    def walk(self) -> Iterator["Statement"]:
        yield self
        for part in self.parts:
            if isinstance(part, Statement):
                yield from part.walk()


def parse_body(tokens: Tokens) -> list[Statement]:
    """The statements of a `Function.body`."""
    return _Parser(tokens).statements("")


class _Parser(ExpressionParser):
    def statements(self, closer: str) -> list[Statement]:
        found = []
        while self.peek() != closer:
            if not self.accept(";"):
                found.append(self._statement())
        return found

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
