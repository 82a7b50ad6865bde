"""Split WGSL into tokens, and walk over them."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_LINE_ENDS = r"\n\v\f\r\x85\u2028\u2029"
# Outside comments, all that is neither ASCII nor blank belongs to a name, as a vowel sign does.
_PIECE = re.compile(
    rf"""//[^{_LINE_ENDS}]* | /\*
    | 0[xX][\da-fA-F.]+ (?:[pP][+-]?\d+)? \w*
    | (?:\d+\.?\d* | \.\d+) (?:[eE][+-]?\d+)? \w*
    | (?:\w | [^\0-\x7f{_LINE_ENDS}\u200e\u200f])++ | [!-~]""",
    re.VERBOSE | re.ASCII,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")
OPENERS, CLOSERS = frozenset("([{"), frozenset(")]}")


class SourceError(Exception):
    """A fault in rendered WGSL, before it is traced to a template."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class Token(NamedTuple):
    text: str
    start: int
    line: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


Tokens = Sequence[Token]
Edit = tuple[int, int, str]


def tokenize(source: str, *, line_comments: bool = False) -> list[Token]:
    """Words, numbers and single signs. `>>` stays two tokens, since it may close two types."""
    tokens = []
    position = counted = 0
    line = 1
    while piece := _PIECE.search(source, position):
        text, start, position = piece.group(), piece.start(), piece.end()
        line += source.count("\n", counted, start)
        counted = start
        if text == "/*":
            position = _comment_end(source, position, line)
        elif line_comments or not text.startswith("//"):
            tokens.append(Token(text, start, line))
    return tokens


def _comment_end(source: str, position: int, line: int) -> int:
    depth = 1
    for edge in _COMMENT_EDGE.finditer(source, position):
        depth += 1 if edge.group() == "/*" else -1
        if depth == 0:
            return edge.end()
    raise SourceError("this comment is never closed", line)


def is_name(text: str) -> bool:
    return text[:1].isidentifier() or text > "\x7f"


def without_members(tokens: Tokens) -> list[Token]:
    """Less the names after a dot, which refer to no declaration."""
    return [each for at, each in enumerate(tokens) if not at or tokens[at - 1].text != "."]


def joined(tokens: Tokens, index: int) -> str:
    """A token with the next one, if nothing lies between them."""
    pair = tokens[index : index + 2]
    touching = len(pair) == 2 and pair[0].end == pair[1].start
    return "".join(token.text for token in pair[: 1 + touching])


def template_lists(tokens: Tokens) -> dict[int, int]:
    """Where each `<` that is no operator closes, by the specification's rule."""
    closes: dict[int, int] = {}
    pending: list[tuple[int, int]] = []
    index = depth = 0
    while index < len(tokens):
        text = tokens[index].text
        pair = joined(tokens, index) if text in "<>=!&|" else text
        if text == ">" and pending and pending[-1][1] == depth:
            closes[pending.pop()[0]] = index
        elif pair in ("<<", "<=", ">=", "==", "!="):
            index += 1
        elif text == "<" and index and is_name(tokens[index - 1].text):
            pending.append((index, depth))
        elif text in ("(", "["):
            depth += 1
        elif text in (")", "]") or pair in ("&&", "||"):
            while pending and pending[-1][1] >= depth:
                pending.pop()
            depth -= text in (")", "]")
        elif text in ("=", ";", "{", ":"):
            pending = []
        index += 1
    return closes


def apply_edits(source: str, edits: Iterable[Edit]) -> str:
    """Replace each (start, end) with its text, keeping every line at its number.

    Insertions at one place keep their order.
    """
    pieces, position = [], 0
    for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
        pieces += [source[position:start], text, "\n" * source.count("\n", start, end)]
        position = end
    return "".join(pieces) + source[position:]


def spell(tokens: Tokens) -> str:
    """The tokens on one line, without comments."""
    return "".join(
        (" " if index and tokens[index - 1].end < token.start else "") + token.text
        for index, token in enumerate(tokens)
    )


class Cursor:
    def __init__(self, tokens: Tokens, index: int = 0) -> None:
        self.tokens = tokens
        self.index = index

    def peek(self, ahead: int = 0) -> str:
        index = self.index + ahead
        return self.tokens[index].text if index < len(self.tokens) else ""

    def take(self) -> Token:
        if self.index >= len(self.tokens):
            raise self.error("the code ends too early")
        self.index += 1
        return self.tokens[self.index - 1]

    def accept(self, text: str) -> bool:
        found = self.peek() == text
        self.index += found
        return found

    def expect(self, text: str) -> Token:
        if self.peek() != text:
            raise self.error(f"expected '{text}', found '{self.peek()}'")
        return self.take()

    def until(self, *stops: str) -> Tokens:
        """The tokens before the next stop that is outside all brackets."""
        first, depth = self.index, 0
        while depth or self.peek() not in stops:
            text = self.take().text
            depth += (text in OPENERS) - (text in CLOSERS)
        return self.tokens[first : self.index]

    def list_until(self, closer: str) -> list[Tokens]:
        """Comma-separated expressions, up to and including `closer`."""
        items = []
        while not self.accept(closer):
            items.append(self.until(",", closer))
            self.accept(",")
        return items

    def error(self, message: str) -> SourceError:
        nearest = self.tokens[min(self.index, len(self.tokens) - 1)] if self.tokens else None
        return SourceError(message, nearest.line if nearest else None)
