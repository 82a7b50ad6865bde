"""Mark the lines of a shader that run, for coverage.

Each invocation keeps a bit for each line and function, which shaders/runtime/lines.wgsl.j2 gathers.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ..syntax.declarations import Function
from ..syntax.statements import Statement, parse_body
from ..syntax.tokens import Edit

# Neither a brace nor a constant runs. A `continuing` must stay last in its loop.
_NO_CODE = ("block", "const", "const_assert", "continuing")
_COPY = re.compile(r"^wo_copy\d+_")  # how mending names its copies of a function
# For a rendered line, the number of its bit. That of a function has its name too.
Bits = Mapping[tuple[int, str], int]


class _Spot(NamedTuple):
    """Where a mark goes: in a statement of its own, or around a condition."""

    line: int
    start: int
    end: int | None = None
    function: str = ""


def code_in(functions: Iterable[Function]) -> set[tuple[int, str]]:
    """The keys of `Bits`: lines on which a function, a statement or an `else if` starts."""
    return {(spot.line, spot.function) for each in functions for spot in _spots(each)}


def marks(function: Function, bits: Bits) -> Iterator[Edit]:
    for line, start, end, name in _spots(function):
        if (number := bits.get((line, name))) is None:
            continue
        word, bit = number // 32, 1 << number % 32
        if end is None:
            yield start, start, f" wo_lines_{word} |= {bit}u; "
        else:
            yield start, start, f" wo_reach_{word}({bit}u) & ("
            yield end, end, ")"


def _spots(function: Function) -> Iterator[_Spot]:
    # Attributes may lie between the end of one statement and the first word of the next.
    gaps, gap = {}, 0
    for token in function.tokens:
        gaps[token.start] = gap
        gap = token.end if token.text in ";{}" else gap
    opened = function.tokens[-len(function.body) - 2].end
    yield _Spot(function.line, opened)
    yield _Spot(function.line, opened, function=_COPY.sub("", function.name))
    body = Statement("block", function.body, tuple(parse_body(function.body)))
    blocks = (each for each in body.walk() if each.kind == "block")
    for statement in (each for block in blocks for each in block.parts):
        assert isinstance(statement, Statement)
        if statement.kind not in _NO_CODE:
            yield _Spot(statement.tokens[0].line, gaps[statement.tokens[0].start])
        for condition in statement.expressions[1:] if statement.kind == "if" else ():
            yield _Spot(
                condition.tokens[0].line, condition.tokens[0].start, condition.tokens[-1].end
            )
