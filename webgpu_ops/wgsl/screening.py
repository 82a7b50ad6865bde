"""Refuse WGSL that would overflow a compiler's stack, or take it for ever, before one sees it."""

import graphlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from .syntax.declarations import Module, parse
from .syntax.tokens import (
    CLOSERS,
    OPENERS,
    Cursor,
    SourceError,
    Token,
    Tokens,
    template_lists,
    tokenize,
    without_members,
)

# With 8 MiB of stack, wgpu dies between 2,000 and 4,000 brackets, and 8,000 and 30,000 operators.
_DEEPEST = 200
_LONGEST_CHAIN = 4096
# With every function or struct that they use written out in place, as drivers do.
_MOST_INLINED_TOKENS = 4_000_000
_MOST_MEMBERS = 16_384

_LINKS = frozenset([*"+-*/%&|^!~<>.", "else"])


def screened(source: str, explain: Callable[[str], None] = lambda source: None) -> Module:
    """Parse a user's WGSL. On bad syntax, `explain` may raise a compiler's better error."""
    if odd := re.search("[\0\ud800-\udfff]", source):
        line = source.count("\n", 0, odd.start()) + 1
        raise SourceError(f"the character {odd[0]!r} cannot be in WGSL", line)
    tokens = tokenize(source)
    _check_nesting(tokens)
    try:
        module = parse(source, tokens)
    except SourceError:
        explain(source)
        raise
    _check_references(module)
    return module


@dataclass
class _Level:
    """Bounds the height of the syntax tree inside one pair of brackets."""

    links: int = 0  # of the present statement or argument
    below: int = 0  # its tallest pair of brackets
    tallest: int = 0  # of those before it

    def end_item(self) -> int:
        self.tallest, self.links, self.below = max(self.tallest, self.links + self.below), 0, 0
        return self.tallest


def _check_nesting(tokens: Tokens) -> None:
    angles = template_lists(tokens)
    ends, outer, level = set(angles.values()), [], _Level()
    for index, (text, _, line) in enumerate(tokens):
        if text in OPENERS or index in angles:
            level.links += 1
            outer.append(level)
            level = _Level()
            if len(outer) > _DEEPEST:
                raise SourceError(f"brackets can be nested {_DEEPEST} deep", line)
        elif outer and (text in CLOSERS or index in ends):
            height, level = level.end_item(), outer.pop()
            level.below = max(level.below, height)
        elif text in _LINKS:
            level.links += 1
        elif text not in ",;":
            continue
        if level.links + level.below > _LONGEST_CHAIN:
            raise SourceError(
                f"an expression or an else-if chain can have {_LONGEST_CHAIN:,} operators and "
                "brackets in a row; split it into statements",
                line,
            )
        if text in ",;" or (text == "}" and Cursor(tokens, index).peek(1) != "else"):
            level.end_item()


def _check_references(module: Module) -> None:
    tokens = {name: len(each.body) for name, each in module.functions.items()}
    _check_graph(module.calls, tokens, _MOST_INLINED_TOKENS, "tokens with all its calls inlined")

    groups = module.constants, module.overrides, module.aliases, module.variables
    declared = {name: [each] for group in groups for name, each in group.items()} | module.structs
    uses = {
        name: [x for each in parts for x in without_members(each.mentions) if x.text in declared]
        for name, parts in declared.items()
    }
    _check_graph(uses, {}, 0, "")

    types = {name: len(members) for name, members in module.structs.items()}
    types |= dict.fromkeys(module.aliases, 0)
    inside = {name: [token for token in uses[name] if token.text in types] for name in types}
    _check_graph(inside, types, _MOST_MEMBERS, "members, counting those of its members")


def _check_graph(
    uses: Mapping[str, list[Token]], own_sizes: Mapping[str, int], most: int, unit: str
) -> None:
    graph = {name: [token.text for token in used] for name, used in uses.items()}
    try:
        order = list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        used, name = error.args[1][:2]
        at = next(token.line for token in uses[name] if token.text == used)
        raise SourceError(f"'{name}' is recursive, which WGSL does not allow", at) from None
    depths: dict[str, int] = {}
    sizes: dict[str, int] = {}
    for name in order:
        line = uses[name][0].line if uses[name] else None
        depths[name] = 1 + max((depths[each] for each in graph[name]), default=0)
        sizes[name] = own_sizes.get(name, 0) + sum(sizes[each] for each in graph[name])
        if depths[name] > _DEEPEST:
            raise SourceError(f"declarations can use one another {_DEEPEST} deep", line)
        if sizes[name] > most:
            raise SourceError(f"'{name}' has more than {most:,} {unit}", line)
