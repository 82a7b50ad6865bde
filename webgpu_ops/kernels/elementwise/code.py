"""Spell a formula as WGSL, with only the functions that it calls."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from ...runtime.traits import Traits
from ...wgsl.template.render import Template
from .formula import INPUT, Formula, Node
from .gradient import mentioned

# A function with the comment above it. Its last line is its first, or a lone brace.
_FUNCTION = re.compile(r"^(?://.*\n)*fn (\w+)(?:.*}$|(?s:.*?)^})", re.MULTILINE)
_CALL = re.compile(r"(\w+)\(")


class Code(NamedTuple):
    """For a template that also declares lib/math's functions."""

    functions: str
    statements: tuple[str, ...]
    results: tuple[str, ...]


def spelled(
    formula: Formula, inputs: Sequence[str], traits: Traits, declared: Code | None = None
) -> Code:
    """`inputs` are the names of vec4s. `declared` is other code in the same shader."""
    names, statements = iter(inputs), []
    for number, node in enumerate(formula.nodes):
        value = f"vec4<{node.type}>({next(names)})" if node.op == INPUT else _value(formula, node)
        statements.append(f"let v{number} = {value};")
    library = _library(traits.overflows_to_infinity)
    called, unread = set[str](), list(statements)
    while unread:
        found = {*_CALL.findall(unread.pop())} & library.keys() - called
        called |= found
        unread += map(library.__getitem__, found)
    called -= {*_FUNCTION.findall(declared.functions if declared else "")}
    functions = "\n\n".join(text for name, text in library.items() if name in called)
    return Code(functions, tuple(statements), tuple(f"v{n}" for n in formula.outputs))


def _value(formula: Formula, node: Node) -> str:
    rule, arguments = node.rule, [f"v{number}" for number in node.arguments]
    if node.gradient is not None:
        code = rule.gradients[node.gradient]
        return code.format(**dict(zip(mentioned(code), arguments, strict=True)))
    of = formula.nodes[node.arguments[0]].type if arguments else "f32"
    special = {"f32": "", "bool": rule.boolean}.get(of, rule.integer)
    return (special or rule.value).format(T=of, **dict(zip("abc", arguments, strict=False)))


@cache
def _library(ieee_overflow: bool) -> dict[str, str]:
    text = Template.built_in("elementwise/functions").render({"ieee_overflow": ieee_overflow})
    return {found[1]: found[0] for found in _FUNCTION.finditer(text)}
