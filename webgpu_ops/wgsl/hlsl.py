"""Refuse what naga's HLSL, for DX12, would get wrong in silence."""

import re

from .interface import Interface
from .layout import Repeated
from .syntax.constants import Constants
from .syntax.declarations import Module
from .syntax.expressions import Expression
from .syntax.scopes import Scope
from .syntax.statements import Statement, parse_body
from .syntax.tokens import SourceError, spell, tokenize
from .syntax.type_rules import Pointer, pointee


def check_for_dx12(interface: Interface) -> None:
    if (name := "textureNumLayers") in interface.words:
        line = next(each.line for each in tokenize(interface.module.source) if each.text == name)
        cause = f"on DX12, wgpu's {name} gives the number of mip levels"
        raise SourceError(f"{cause}; pass the number of layers as a uniform", line)
    if re.search(r"\b(ptr|mat[234]x2)", interface.module.source):
        _check_stores(interface)


def _check_stores(interface: Interface) -> None:
    module = interface.module
    scope = Scope(Constants(module, {}))
    for name in sorted(interface.words.intersection(module.functions)):
        with scope.inside(function := module.functions[name]):
            for statement in parse_body(function.body):
                _statement(statement, scope, module)


def _statement(statement: Statement, scope: Scope, module: Module) -> None:
    with scope.nested():
        for part in statement.parts:
            if isinstance(part, Statement):
                _statement(part, scope, module)
                continue
            for each in part.walk():
                if each.kind == "call" and each.text in module.functions:
                    _check_pointers(each, scope)
                elif each.text == "&" and len(each.parts) == 1:
                    _check_place(each.parts[0], scope, module)
    if statement.kind == "assign":
        _check_place(statement.expressions[0], scope, module)
    elif statement.kind in ("let", "var", "const"):
        scope.declare(statement, None)


def _check_place(place: Expression, scope: Scope, module: Module) -> None:
    """Such a member's columns are separate fields, and naga's setters change a copy."""
    name = place.root.text
    variable = None if name in scope.locals else module.variables.get(name)
    if variable and variable.space in ("storage", "uniform"):
        return
    step, numbered = place, False
    while step.kind in ("member", "index", "group"):
        of = pointee(scope.type_of(step))
        column = of.element if isinstance(of, Repeated) and of.kind == "matrix" else None
        short = isinstance(column, Repeated) and column.count == 2
        if short and step.kind == "member" and not numbered:
            raise SourceError(
                f"on DX12, wgpu loses a store to `{spell(place.tokens)}`, as it does for any "
                f"matrix of two rows in a struct; store to `{spell(step.tokens)}[0]` and each "
                "other column by its number",
                place.tokens[0].line,
            )
        if step.kind != "group":
            numbered = step.kind == "index" and step.parts[1].text.rstrip("ui").isdigit()
        step = step.parts[0]


def _check_pointers(call: Expression, scope: Scope) -> None:
    """HLSL copies each argument in and out, so the last would overwrite the others."""
    roots = [x.root.text for x in call.parts if isinstance(scope.type_of(x), Pointer)]
    if twice := next((root for root in roots if roots.count(root) > 1), None):
        raise SourceError(
            f"on DX12, a call cannot take two pointers into '{twice}'; pass one, with indices",
            call.tokens[0].line,
        )
