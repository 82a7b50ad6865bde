"""Find WGSL that wgpu takes and FXC refuses. DX12 uses that compiler unless DXC is installed.

FXC's messages point into HLSL that nobody sees, so their lines are found from the WGSL instead.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import groupby
from typing import NamedTuple

from .checks.accesses import WAITS
from .layout import Repeated, Struct
from .syntax.constants import Constants
from .syntax.declarations import Module
from .syntax.expressions import Expression
from .syntax.scopes import Local, Scope
from .syntax.statements import Statement, parse_body
from .syntax.tokens import spell, tokenize
from .syntax.type_rules import pointee

_INDEX_CODES, _RACE_CODES = ("X3500", "X3511"), ("X3694", "X3695")
_BARRIER_CODES = ("X3663", "X4026")
_OF_AN_INVOCATION = ("local_invocation_index", "local_invocation_id", "global_invocation_id")
_LOOPS = ("for", "while", "loop")
_ADVICE = {
    "vector": "a vector's component; use an array, or select",
    "matrix": "a matrix's column; use an array of vectors",
    "array": "an array inside a struct; make the array a variable of its own",
}


class Refusal(NamedTuple):
    """Unless it is `certain`, it counts only once FXC has given one of its `codes`."""

    line: int
    codes: tuple[str, ...]
    message: str
    certain: bool


class _Known(IntEnum):
    """When FXC knows a value."""

    ALWAYS = 0
    ONCE_UNROLLED = 1
    AT_RUN_TIME = 2
    VARYING = 3  # It may differ between invocations.
    BY_INVOCATION = 4


@dataclass(unsafe_hash=True)
class _Value:
    known: _Known
    in_registers: bool = True  # for a pointer, what it points to


class _Where(NamedTuple):
    guarded: bool = False  # some invocations may not get here
    rolled: bool = False  # in a loop that cannot be unrolled
    varying: bool = False  # under a condition that may differ between invocations


def refusals(module: Module, entry_point: str) -> list[Refusal]:
    """The certain ones first."""
    walk = _Walk(module)
    inputs = (
        _Known.BY_INVOCATION if each.builtin in _OF_AN_INVOCATION else _Known.AT_RUN_TIME
        for each in module.functions[entry_point].parameters
    )
    walk.function(entry_point, tuple(map(_Value, inputs)), _Where())
    return sorted(walk.found, key=lambda each: (not each.certain, each))


def longest_statement(source: str) -> int:
    """Its line. FXC's parser runs out of stack on a long one, and does not say where."""
    runs = (list(run) for _, run in groupby(tokenize(source), lambda token: token.text in ";{}"))
    return max(runs, key=len)[0].line


def storage_size_query(module: Module) -> int | None:
    """The line that first asks the size of a second storage texture."""
    lines: dict[str, int] = {}
    tokens = tokenize(module.source)
    for call, name in zip(tokens, tokens[2:], strict=False):
        variable = call.text == "textureDimensions" and module.variables.get(name.text)
        if variable and module.unaliased(variable.type)[0].text.startswith("texture_storage"):
            lines.setdefault(name.text, call.line)
    return next(iter([*lines.values()][1:]), None)


class _Walk:
    def __init__(self, module: Module) -> None:
        self._module, self._constants = module, Constants(module, {})
        self._scope = Scope(self._constants)
        self._seen: set[object] = set()
        self._where = _Where()
        self.found: set[Refusal] = set()

    def function(self, name: str, arguments: tuple[_Value, ...], where: _Where) -> None:
        """FXC inlines every call, so a function is judged for each kind of arguments."""
        if (key := (name, arguments, where)) in self._seen:
            return
        self._seen.add(key)
        outer, function = (self._scope, self._where), self._module.functions[name]
        self._scope, self._where = Scope(self._constants), where
        for parameter, value in zip(function.parameters, arguments, strict=True):
            of = self._scope.resolve(parameter.type)
            self._scope.locals[parameter.name] = Local(of, note=_Value(**vars(value)))
        self._block(parse_body(function.body))
        self._scope, self._where = outer

    def _block(self, parts: Sequence[Statement | Expression]) -> None:
        with self._scope.nested():
            for part in parts:
                self._part(part)

    def _part(self, part: Statement | Expression) -> None:
        if isinstance(part, Expression):
            self._calls(part)
            self._barriers(part)
        elif part.kind in ("if", "switch", *_LOOPS):
            self._control(part)
        else:
            self._block(part.parts)
            if part.kind in ("let", "var", "const"):
                value = self._value(part.expressions[0]) if part.parts else _Value(_Known.ALWAYS)
                if part.kind == "var":
                    value = _Value(max(value.known, _Known.ONCE_UNROLLED))
                self._scope.declare(part, value)
            elif part.kind == "assign":
                self._store(part)

    def _control(self, statement: Statement) -> None:
        before, inside = self._where, list(statement.walk())
        with self._scope.nested():
            for part in statement.parts:
                self._part(part)
                self._where = self._where._replace(guarded=True)
                if isinstance(part, Expression):
                    # What is stored under a condition is known no sooner than the condition.
                    known = min(self._value(part).known, _Known.VARYING)
                    for each in (each for each in inside if each.kind == "assign"):
                        self._learn(each.expressions[0], known)
                    if statement.kind in _LOOPS and known >= _Known.AT_RUN_TIME:
                        self._where = self._where._replace(rolled=True)
                    if known == _Known.VARYING:
                        self._where = self._where._replace(varying=True)
        if statement.kind in _LOOPS:  # Some invocations may have left before the next turn.
            for expression in (x for each in inside for x in each.expressions):
                self._barriers(expression)
        kinds = {each.kind for each in inside}
        leaves = "return" in kinds or (statement.kind == "if" and kinds & {"break", "continue"})
        self._where = before._replace(
            guarded=before.guarded or "return" in kinds,
            varying=self._where.varying if leaves else before.varying,
        )

    def _barriers(self, expression: Expression) -> None:
        for call in expression.walk() if self._where.varying else ():
            if call.kind == "call" and call.text in WAITS:
                message = "FXC refuses a barrier that some invocations may not reach"
                self._note(call, _BARRIER_CODES, message, certain=False)

    def _calls(self, expression: Expression) -> None:
        for call in (each for each in expression.walk() if each.kind == "call"):
            if call.text in self._module.functions:
                self.function(call.text, tuple(map(self._value, call.parts)), self._where)
            elif call.text in self._module.aliases and not call.parts:
                message = f"FXC cannot take '{call.text}()' beside another spelling of that zero"
                self._note(call, ("X3003",), f"{message}; spell the type out", certain=False)

    def _store(self, statement: Statement) -> None:
        target, *sources = statement.expressions
        stored = max((self._value(each).known for each in sources), default=_Known.ALWAYS)
        steps = list(_steps(target))
        indices = [
            (step, self._value(step.parts[1]).known) for step in steps if step.kind == "index"
        ]
        name, text = _root(target), spell(target.tokens)
        variable = None if name in self._scope.locals else self._module.variables.get(name)
        if variable and variable.space == "workgroup" and not any(known for _, known in indices):
            message = f"FXC refuses '{text}' being stored by every invocation; let just one do it"
            differs = stored == _Known.BY_INVOCATION or statement.text != "="
            self._note(target, _RACE_CODES, message, certain=differs and not self._where.guarded)
        for step, known in indices if self._named(name).in_registers else ():
            if known and (advice := self._unaddressable(step.parts[0])):
                message = (
                    f"FXC cannot store to '{text}', since it needs a constant index for {advice}"
                )
                certain = known >= _Known.AT_RUN_TIME or self._where.rolled
                self._note(target, _INDEX_CODES, message, certain=certain)
        self._learn(target, stored)

    def _unaddressable(self, indexed: Expression) -> str | None:
        of = pointee(self._scope.type_of(indexed))
        if not isinstance(of, Repeated):
            return None
        outer = [pointee(self._scope.type_of(step.parts[0])) for step in _steps(indexed)]
        in_a_struct = outer and isinstance(outer[-1], Struct)
        return _ADVICE.get(of.kind) if of.kind != "array" or in_a_struct else None

    def _learn(self, target: Expression, known: _Known) -> None:
        value = self._named(_root(target))
        value.known = max(value.known, known)

    def _value(self, expression: Expression) -> _Value:
        names = list(self._named_in(expression))
        known = max((each.known for each in names), default=_Known.ALWAYS)
        return _Value(known, not names or names[0].in_registers)

    def _named_in(self, expression: Expression) -> Iterator[_Value]:
        if expression.kind == "name":
            yield self._named(expression.text)
        elif expression.kind == "call" and expression.text == "arrayLength":
            yield _Value(_Known.AT_RUN_TIME, in_registers=False)
        else:
            for part in expression.parts:
                yield from self._named_in(part)

    def _named(self, name: str) -> _Value:
        if local := self._scope.locals.get(name):
            value: _Value = local.note or _Value(_Known.ALWAYS)
            return value
        if variable := self._module.variables.get(name):
            shared = variable.space == "storage" and variable.writable
            known = _Known.VARYING if shared else _Known.AT_RUN_TIME
            return _Value(known, variable.space == "private")
        return _Value(_Known.ALWAYS)

    def _note(self, at: Expression, codes: tuple[str, ...], message: str, *, certain: bool) -> None:
        self.found.add(Refusal(at.tokens[0].line, codes, message, certain))


def _steps(place: Expression) -> Iterator[Expression]:
    """The indexings and members that lead to a place, from the last."""
    while place.parts:
        if place.kind in ("index", "member"):
            yield place
        place = place.parts[0]


def _root(place: Expression) -> str:
    return next(each.text for each in place.walk() if each.kind == "name")
