"""The names in sight inside a function, and the types of its expressions.

The code is taken to be valid.
"""

import re
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from ..layout import Repeated, Type, resolve_type
from . import type_rules as rules
from .constants import SUFFIXES, Constants
from .declarations import Function, take_type
from .expressions import Expression, parse_expression
from .statements import Statement
from .tokens import Cursor, SourceError, Token, Tokens, tokenize
from .type_rules import Pointer, concrete, part_of, plain, pointee


@dataclass(frozen=True)
class Local:
    type: Type | Pointer | None
    constant: Token | None = None  # for a `const`, its name to `Constants`
    note: Any = None  # for the pass that declared it


class Scope:
    def __init__(self, constants: Constants) -> None:
        self._constants = constants
        self._module = constants.module
        self.locals: ChainMap[str, Local] = ChainMap()

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.locals = self.locals.new_child()
        try:
            yield
        finally:
            self.locals = self.locals.parents

    @contextmanager
    def inside(self, function: Function) -> Iterator[None]:
        """With the function's parameters in sight."""
        types = {each.name: self.resolve(each.type) for each in function.parameters}
        with self.nested():
            self.locals.update({name: Local(of) for name, of in types.items()})
            yield

    def declare(self, statement: Statement, note: Any = None) -> None:
        """Bring a `let`, `var` or `const` into sight."""
        values = statement.expressions
        of = self.resolve(statement.type) if statement.type else self.type_of(values[0])
        if statement.kind == "const":
            declared, value = map(self._expanded, (statement.type, values[0].tokens))
            self.locals[statement.text] = Local(of, self._constants.define(declared, value))
        else:
            self.locals[statement.text] = Local(concrete(of), note=note)

    def resolve(self, tokens: Tokens) -> Type | Pointer | None:
        """The type that `tokens` spell."""
        if alias := self._module.aliases.get(tokens[0].text):
            of = Scope(self._constants).resolve(alias.value)
            return replace(of, written=alias.name) if isinstance(of, Repeated) else of
        if tokens[0].text == "ptr":
            return Pointer(plain(self.resolve(take_type(Cursor(tokens, 4)))))
        try:
            return resolve_type(self._expanded(tokens), self._constants)
        except SourceError:
            return None

    def is_constant(self, expression: Expression) -> bool:
        """Whether the compiler evaluates it, and so checks it."""
        for part in expression.walk():
            if part.kind == "call" and (part.text in self._module.functions or not part.parts):
                return False
            if part.kind == "name":
                local = self.locals.get(part.text)
                if not (local.constant if local else part.text in self._module.constants):
                    return False
        return True

    def type_of(self, expression: Expression) -> Type | Pointer | None:
        kind, text, parts = expression.kind, expression.text, expression.parts
        if kind == "literal":
            return self._literal(text)
        if kind == "name":
            return self.locals[text].type if text in self.locals else self.of_global(text)
        if kind == "call":
            return self._call(expression)
        first = self.type_of(parts[0])
        if kind == "binary":
            for sign, part in zip(expression.signs, parts[1:], strict=True):
                first = rules.of_binary(sign, plain(first), plain(self.type_of(part)))
            return first
        if kind == "group":
            return first
        if kind == "unary":
            return Pointer(plain(first)) if text == "&" else pointee(first)
        return part_of(pointee(first), text)

    def _expanded(self, tokens: Tokens) -> Tokens:
        """With the function's constants under names that the module's evaluator knows."""
        expanded = []
        for index, token in enumerate(tokens):
            local = None if index and tokens[index - 1].text == "." else self.locals.get(token.text)
            expanded.append(local.constant if local and local.constant else token)
        return expanded

    def _spelled(self, text: str) -> Type | None:
        return plain(self.resolve(tokenize(text)))

    def _literal(self, text: str) -> Type | None:
        if text in ("true", "false"):
            return rules.BOOL
        if whole := re.fullmatch(r"(?:0[xX][\da-fA-F]+|\d+)(l?)([iu]?)", text):
            return self._spelled(whole[2] + ("64" if whole[1] else "32")) or rules.ABSTRACT_INT
        return self._spelled(SUFFIXES[text[-1]]) if text[-1] in "fh" else rules.ABSTRACT_FLOAT

    def of_global(self, name: str) -> Type | Pointer | None:
        module, outside = self._module, Scope(self._constants)
        found = module.variables.get(name) or module.constants.get(name)
        if not (found := found or module.overrides.get(name)):
            return None
        known: dict[str, Type | Pointer | None] = self._constants.types
        if name not in known and found.type:
            known[name] = outside.resolve(found.type)
        elif name not in known:
            of = outside.type_of(parse_expression(found.value))
            known[name] = of if name in module.constants else concrete(of)
        return known[name]

    def _call(self, call: Expression) -> Type | Pointer | None:
        name, callee = call.text, call.callee
        if function := self._module.functions.get(name):
            return Scope(self._constants).resolve(function.result) if function.result else None
        if name == "bitcast":
            return self.resolve(callee[2:-1])
        inferring = rules.INFERRING.fullmatch(name) if len(callee) == 1 else None
        if not inferring and (constructed := self.resolve(callee)):
            return constructed
        for pattern, result in rules.FIXED_RESULTS.items():
            if re.fullmatch(pattern, name):
                return self._spelled(result)
        arguments = [pointee(self.type_of(part)) for part in call.parts]
        return (
            rules.of_constructor(inferring, arguments)
            if inferring
            else rules.of_built_in(name, arguments)
        )
