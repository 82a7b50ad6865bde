"""Work out how deep a driver nests a shader's branches.

Drivers have no early exit: the code after `if done { return; }` becomes that `if`'s `else`.
"""

from collections.abc import Sequence
from graphlib import TopologicalSorter
from typing import NamedTuple

from .syntax.declarations import Module
from .syntax.expressions import Expression
from .syntax.statements import Statement, parse_body
from .syntax.tokens import SourceError

# Lavapipe ignores the conditions of branches more than 80 deep. The runtime adds a few of its own.
_DEEPEST = 72
_LOOPS = ("for", "while", "loop")
_BRANCHING = frozenset(("if", "case", "default", *_LOOPS))


def check_branches(module: Module, entry_point: str) -> None:
    """Refuse what lavapipe would run wrongly."""
    bodies = (function.body for function in module.functions.values())
    if sum(token.text in _BRANCHING for body in bodies for token in body) <= _DEEPEST:
        return
    found = _Depths(module).of_function[entry_point]
    if found.depth > _DEEPEST:
        raise SourceError(
            f"lavapipe gives wrong results for branches nested more than {_DEEPEST} deep, and "
            f"these are {found.depth} deep, counting each `else if`, early `return` and "
            "`continue`. Use a table, `select`, or a `switch` that sets a variable",
            found.line,
        )


class _Deepest(NamedTuple):
    depth: int = 0
    line: int = 0

    def under(self, branches: int) -> "_Deepest":
        return _Deepest(self.depth + branches, self.line)


class _Depths:
    def __init__(self, module: Module) -> None:
        self._module = module
        self.of_function: dict[str, _Deepest] = {}
        callees = {name: [call.text for call in calls] for name, calls in module.calls.items()}
        for name in TopologicalSorter(callees).static_order():
            self.of_function[name] = self._run(parse_body(module.functions[name].body))[0]

    def _run(self, parts: Sequence[Statement | Expression]) -> tuple[_Deepest, set[str]]:
        """Of parts that follow one another. Also gives the kinds of exit that can leave them."""
        deepest, branches = _Deepest(), 0
        exits: set[str] = set()
        for part in parts:
            found, leaving = self._part(part)
            deepest = max(deepest, found.under(branches))
            branches += bool(leaving)
            exits |= leaving
        return deepest, exits

    def _part(self, part: Statement | Expression) -> tuple[_Deepest, set[str]]:
        here = _Deepest(0, part.tokens[0].line)
        if isinstance(part, Expression):
            called = (self.of_function[call.text] for call in self._module.calls_in(part.tokens))
            return max([here, *called]), set()
        if part.kind == "if":
            deepest = here
            exits: set[str] = set()
            for position, each in enumerate(part.parts):  # a condition, then its block
                found, leaving = self._part(each)
                deepest, exits = max(deepest, found.under(position // 2 + 1)), exits | leaving
            return deepest, exits
        deepest, exits = self._run(part.parts)
        if part.kind in ("return", "continue"):
            exits.add(part.kind)
        elif part.kind in _LOOPS:
            exits.discard("continue")
        return max(here, deepest).under(part.kind in (*_LOOPS, "switch")), exits
