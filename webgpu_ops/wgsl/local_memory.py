"""Refuse values so large that a driver would compile for minutes, or run out of memory.

Drivers zero, copy and fill an invocation's own arrays with one instruction for each number.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

from .interface import Interface
from .layout import Type, numbers_in
from .mending.paths import LOCAL_SPACES
from .syntax.constants import Constants
from .syntax.declarations import Function
from .syntax.expressions import Expression
from .syntax.scopes import Scope
from .syntax.statements import Statement, parse_body
from .syntax.tokens import SourceError, spell
from .syntax.type_rules import Pointer, plain, pointee

_MOST_IN_A_VARIABLE = 65_536
_SMALL = 64  # These cost no more than the code that uses them.
_ADVICE = "keep it in a storage buffer or in workgroup memory, and use it element by element"


@dataclass(frozen=True)
class Allowance:
    """Counts of numbers: in an array that is indexed at run time or copied, and in all such."""

    driver: str
    in_one: int
    in_all: int


ANY_DRIVER = Allowance("any driver", _MOST_IN_A_VARIABLE, 64 * _MOST_IN_A_VARIABLE)
CPU_DRIVER = Allowance("a CPU driver", 8192, 16_384)
# Lavapipe 22 takes 6 s for an array of 512, and eight times as long for each doubling.
LAVAPIPE = Allowance("lavapipe", 768, 4096)


def check_local_memory(interface: Interface, allowance: Allowance) -> None:
    module = interface.module
    if "array" in module.source:
        meter = _Meter(interface, allowance)
        for name, variable in module.variables.items():
            if variable.space == "private" and name in interface.words:
                meter.declared(name, meter.scope.of_global(name), variable.line)
        for name, function in module.functions.items():
            if name in interface.words:
                # A chain of thousands of signs is valid, but too deep for this walk.
                with suppress(RecursionError), meter.scope.inside(function):
                    meter.enter(function)
                    for statement in parse_body(function.body):
                        meter.statement(statement)


class _Meter:
    def __init__(self, interface: Interface, allowance: Allowance) -> None:
        self.scope = Scope(Constants(interface.module, {}))
        self._module = interface.module
        self._allowance = allowance
        self._counted: set[object] = set()
        self._total = 0

    def enter(self, function: Function) -> None:
        for each in function.parameters:
            of = self._module.unaliased(each.type)
            shared = of[0].text == "ptr" and of[2].text not in LOCAL_SPACES
            home = "shared" if shared else each.type[0].start
            self.scope.locals[each.name] = replace(self.scope.locals[each.name], note=home)

    def declared(self, name: str, of: Type | Pointer | None, line: int) -> None:
        if (count := _count(plain(of))) > _MOST_IN_A_VARIABLE:
            raise SourceError(
                f"'{name}' holds {count:,} numbers, and a function's or a private variable can "
                f"hold {_MOST_IN_A_VARIABLE:,}; {_ADVICE}",
                line,
            )

    def statement(self, statement: Statement) -> None:
        if statement.kind in ("let", "var", "const"):
            home = None
            for value in statement.expressions:
                self._value(value)
                if isinstance(self.scope.type_of(value), Pointer):
                    home = self._home(value)
            name, first = statement.text, statement.tokens[0]
            self.scope.declare(statement, home or first.start)
            if statement.kind != "const":
                self.declared(name, self.scope.locals[name].type, first.line)
            return
        with self.scope.nested():
            for part in statement.parts:
                if isinstance(part, Statement):
                    self.statement(part)
                else:
                    self._value(part, phony=statement.tokens[0].text == "_")

    def _home(self, expression: Expression) -> object:
        """What tells local arrays apart, or "shared". Each use of a constant is a copy."""
        root = expression.root
        if local := self.scope.locals.get(root.text) if root.kind == "name" else None:
            return root if local.constant else local.note
        if root.kind == "name" and (variable := self._module.variables.get(root.text)):
            return ("private", root.text) if variable.space == "private" else "shared"
        return root

    def _value(self, expression: Expression, *, phony: bool = False) -> None:
        root, home = expression.root, self._home(expression)
        if not phony and (home == "shared" or root.kind == "call"):
            # Lavapipe's own limit is only for arrays that it must keep in memory.
            allowance = CPU_DRIVER if self._allowance is LAVAPIPE else self._allowance
            self._check(expression, plain(self.scope.type_of(expression)), "copied", allowance)
        while expression is not root:
            base, *indices = expression.parts
            for index in indices:
                self._value(index)
                if home != "shared" and not self.scope.is_constant(index):
                    self._indexed(base, home)
            expression = base
        for part in root.parts:
            self._value(part)

    def _indexed(self, array: Expression, home: object) -> None:
        of, allowance = pointee(self.scope.type_of(array)), self._allowance
        self._check(array, of, "indexed at run time", allowance)
        if _count(of) > _SMALL and (home, of) not in self._counted:
            self._counted.add((home, of))
            self._total += _count(of)
        if self._total > allowance.in_all:
            raise SourceError(
                f"on {allowance.driver}, local arrays that are indexed at run time can hold "
                f"{allowance.in_all:,} numbers in all, and each use of a `const` is a copy; make a "
                f"table `var<private>`, or {_ADVICE}",
                array.tokens[0].line,
            )

    def _check(self, value: Expression, of: Type | None, how: str, allowance: Allowance) -> None:
        if _count(of) > allowance.in_one:
            raise SourceError(
                f"`{spell(value.tokens[:12])}` holds {_count(of):,} numbers. On "
                f"{allowance.driver}, a local value that is {how} can hold {allowance.in_one:,}, "
                f"or it could take minutes to compile; {_ADVICE}",
                value.tokens[0].line,
            )


def _count(of: Type | None) -> int:
    return numbers_in(of) if of else 0
