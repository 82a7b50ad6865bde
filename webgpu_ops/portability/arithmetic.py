"""Find arithmetic whose result depends on the driver, by following the bounds of its arguments."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import TypeAlias

from ..wgsl.layout import Struct, scalars_in
from ..wgsl.syntax.constants import Constants
from ..wgsl.syntax.declarations import Function, Module
from ..wgsl.syntax.expressions import Expression, parse_expression
from ..wgsl.syntax.scopes import Local, Scope
from ..wgsl.syntax.statements import Statement, parse_body
from ..wgsl.syntax.tokens import SourceError, spell
from ..wgsl.syntax.type_rules import pointee
from . import ranges
from .findings import Fault
from .ranges import ANY, Range, hull

# What is known of each local, and of anything that a condition has tested, by its words.
_Known: TypeAlias = dict[tuple[str, ...], Range]

# SwiftShader's tanh is NaN from 89, and Metal's is reported to be from about 44.
_TANH_LIMIT = 40
_CASES_OF_A_FUNCTION = 16
_ALL, _ANY = ("&&", "&", "all"), ("||", "|", "any")
_UNSIGNED = {"u32": ranges.NOT_NEGATIVE, "bool": Range(0, 1)}


def find(module: Module, entry_points: Sequence[str]) -> list[Fault]:
    program = _Program(module)
    for name in entry_points:
        program.call(name, [ANY] * len(module.functions[name].parameters))
    return sorted(program.faults)


class _Program:
    def __init__(self, module: Module) -> None:
        self.module, self.constants = module, Constants(module, {})
        self.faults: set[Fault] = set()
        self._results: dict[tuple[object, ...], Range] = {}
        self._cases: Counter[str] = Counter()

    def call(self, name: str, arguments: Sequence[Range]) -> Range:
        if (key := (name, *arguments)) not in self._results:
            self._cases[name] += 1
            if self._cases[name] > _CASES_OF_A_FUNCTION:  # This keeps deep programs quick.
                arguments = [_coarse(each) for each in arguments]
                key = (name, *arguments)
        if key not in self._results:
            self._results[key] = ANY
            self._results[key] = _Walk(self).function(self.module.functions[name], arguments)
        return self._results[key]

    def constant(self, name: str) -> Range:
        if (variable := self.module.variables.get(name)) and not variable.space:
            texel = self.module.unaliased(variable.type)[2:3]
            return ranges.of_texels(self.module.unaliased(texel)[0].text) if texel else ANY
        declared = self.module.constants.get(name) or self.module.overrides.get(name)
        if declared and declared.value and (name,) not in self._results:
            self._results[name,] = ANY
            self._results[name,] = _Walk(self).value(parse_expression(declared.value))
        return self._results.get((name,), ANY)


class _Walk:
    """One call of one function."""

    def __init__(self, program: _Program) -> None:
        self._program, self._scope = program, Scope(program.constants)
        self._known: _Known = {}
        self._returned: list[Range] = []
        self._pointed_at: set[str] = set()
        # Locals of outer blocks, whose earlier values a break or a continue may carry past a store.
        self._outside_loop: set[str] = set()

    def function(self, function: Function, arguments: Sequence[Range]) -> Range:
        for parameter, value in zip(function.parameters, arguments, strict=True):
            self._scope.locals[parameter.name] = Local(self._scope.resolve(parameter.type))
            self._known[parameter.name,] = value
        self._block(parse_body(function.body))
        return hull(*self._returned) if self._returned else ANY

    def value(self, expression: Expression) -> Range:
        found = self._computed(expression)
        if expression.kind in ("index", "member"):
            found = self._known.get(_words(expression), found)
        if found.low < 0 and expression.kind != "literal":
            of = pointee(self._scope.type_of(expression))
            if of and not isinstance(of, Struct):
                return _UNSIGNED.get(next(iter(scalars_in(of))).name, found)
        return found

    def _block(self, statements: Sequence[Statement | Expression]) -> bool:
        """Whether control can reach its end."""
        hidden: dict[str, Range | None] = {}
        outside, reached = self._outside_loop, True
        with self._scope.nested():
            for part in statements:
                if isinstance(part, Expression):
                    self.value(part)
                elif part.kind in ("let", "var", "const"):
                    value = self.value(part.expressions[0]) if part.parts else Range(0, 0)
                    hidden.setdefault(part.text, self._known.get((part.text,)))
                    self._scope.declare(part)
                    self._outside_loop = self._outside_loop - {part.text}
                    self._store(part.text, value)
                else:
                    reached &= self._statement(part)
        for name, earlier in hidden.items():
            self._store(name, earlier)
        self._outside_loop = outside
        return reached

    def _statement(self, statement: Statement) -> bool:
        kind, parts = statement.kind, statement.parts
        if kind == "if":
            return self._branches(parts)
        if kind == "for":  # Its first part runs once, and its locals last for all the iterations.
            once = parts[:1] if statement.tokens[2].text != ";" else ()
            return self._block([*once, Statement("loop", statement.tokens, parts[len(once) :])])
        if kind in ("loop", "while", "switch"):
            self._repeat(parts)
        elif kind == "assign":
            self._assign(statement)
        elif kind == "return":
            self._returned += map(self.value, statement.expressions)
        elif not self._block(parts):
            return False
        return kind not in ("return", "continue") and (kind != "break" or bool(parts))

    def _branches(self, parts: Sequence[Statement | Expression]) -> bool:
        ends: list[_Known] = []
        for condition, body in zip(parts[::2], parts[1::2], strict=False):
            assert isinstance(condition, Expression)
            self.value(condition)
            with self._assuming(condition, True):
                ends += [self._known] if self._block([body]) else []
            self._assume(condition, False)
        ends += [self._known] if self._block(parts[-1:] if len(parts) % 2 else []) else []
        self._known = reduce(_joined, ends or [self._known])
        return bool(ends)

    def _repeat(self, parts: Sequence[Statement | Expression]) -> None:
        outside, self._outside_loop = self._outside_loop, set(self._scope.locals)
        while True:
            before = dict(self._known)
            for part in parts:
                start = dict(self._known)
                self._block([part])
                self._known = _joined(start, self._known)
            if self._known == before:
                break
            # A bound that moved might move for ever.
            self._known = {key: _widened(before[key], now) for key, now in self._known.items()}
        self._outside_loop = outside

    def _assign(self, statement: Statement) -> None:
        target, *source = statement.expressions
        earlier, value = self.value(target), self.value(source[0]) if source else Range(1, 1)
        if statement.text != "=":
            value = ranges.combined(statement.text[0], earlier, value)
        name = next(part.text for part in target.walk() if part.kind == "name")
        if name not in self._scope.locals:
            self._store(name, None)
        elif target.kind != "name" or name in self._outside_loop:
            self._store(name, hull(value, self._known[name,]))
        else:
            self._store(name, value)

    def _store(self, name: str, value: Range | None) -> None:
        self._known = {words: known for words, known in self._known.items() if name not in words}
        if value is not None:
            self._known[name,] = value

    @contextmanager
    def _assuming(self, condition: Expression, holds: bool) -> Iterator[None]:
        outer, self._known = self._known, dict(self._known)
        self._assume(condition, holds)
        yield
        self._known = outer

    def _assume(self, condition: Expression, holds: bool) -> None:
        parts, sign = condition.parts, condition.signs[0] if condition.signs else condition.text
        if condition.kind == "group" or sign in ("!", *(_ALL if holds else _ANY)):
            for part in parts:
                self._assume(part, holds != (sign == "!"))
        elif sign in ("<", "<=", ">", ">="):
            lesser, greater = parts[:2] if (sign[0] == "<") == holds else parts[1::-1]
            self._narrow(lesser, Range(-math.inf, self.value(greater).high))
            self._narrow(greater, Range(self.value(lesser).low, math.inf))

    def _narrow(self, expression: Expression, limit: Range) -> None:
        if expression.kind == "group":
            self._narrow(expression.parts[0], limit)
        elif (expression.kind, expression.text) == ("call", "abs") and expression.parts:
            self._narrow(expression.parts[0], Range(-limit.high, limit.high))
        elif expression.kind in ("name", "index", "member"):
            now = self.value(expression)
            low, high = max(now.low, limit.low), min(now.high, limit.high)
            self._known[_words(expression)] = Range(low, high) if low <= high else now

    def _computed(self, expression: Expression) -> Range:
        kind, text, parts = expression.kind, expression.text, expression.parts
        if kind == "literal":
            try:
                number = float(self._program.constants.value(expression.tokens))
            except SourceError:
                return ANY
            return Range(number, number) if math.isfinite(number) else ANY
        if kind == "name":
            known = ANY if text in self._pointed_at else self._known.get((text,))
            return known or self._program.constant(text)
        if kind == "call":
            return self._call(expression)
        if kind == "binary":
            return self._binary(expression)
        first, *_ = map(self.value, parts)
        if kind != "unary":
            return first
        if text == "&":
            self._pointed_at.add(next(p.text for p in expression.walk() if p.kind == "name"))
        return ranges.negated(first) if text == "-" else ANY

    def _binary(self, expression: Expression) -> Range:
        parts, signs = expression.parts, expression.signs
        values, words = [*map(self.value, parts)], [*map(_words, parts)]
        calls = any(part.kind == "call" for part in expression.walk())
        if signs[0] in ("==", "!=") and words[0] == words[1] and not calls:
            message = f"'{spell(expression.tokens)}' does not find NaN on every driver"
            self._report(expression, "nan-test", f"{message}; test the bits, as is_nan does")
        if set(signs) <= {"*", "/"}:
            for index, own in enumerate(words):  # A factor that comes twice has no sign.
                if words.count(own) % 2 == 0:
                    values[index] = ranges.magnitude(values[index])
        result = values[0]
        for sign, value in zip(signs, values[1:], strict=True):
            result = ranges.combined(sign, result, value)
        return result

    def _call(self, call: Expression) -> Range:
        name, parts = call.text, call.parts
        if name in self._program.module.functions:
            return self._program.call(name, [*map(self.value, parts)])
        if name in self._program.module.structs or name in self._program.module.aliases:
            return hull(ANY, *map(self.value, parts)) if parts else Range(0, 0)
        if name == "select":
            self.value(parts[2])
            with self._assuming(parts[2], False):
                no = self.value(parts[0])
            with self._assuming(parts[2], True):
                return hull(no, self.value(parts[1]))
        values = [*map(self.value, parts)]
        if name == "tanh" and ranges.magnitude(values[0]).high > _TANH_LIMIT:
            message = "tanh of a large value is NaN on some drivers"
            self._report(call, "tanh", f"{message}; clamp it to 15 each way, or use safe_tanh")
        if name == "pow" and values[0].low < 0:
            message = f"pow differs by driver if its base, '{spell(parts[0].tokens)}', is negative"
            self._report(call, "pow", f"{message}; multiply it out, or use abs or safe_pow")
        if name == "dot" and _words(parts[0]) == _words(parts[1]):
            values = [*map(ranges.magnitude, values)]
        return ranges.of_call(name, values)

    def _report(self, where: Expression, rule: str, message: str) -> None:
        self._program.faults.add(Fault(where.tokens[0].line, rule, message))


def _words(expression: Expression) -> tuple[str, ...]:
    return tuple(token.text for token in expression.tokens)


def _joined(a: _Known, b: _Known) -> _Known:
    return {words: hull(a[words], b[words]) for words in a.keys() & b.keys()}


def _widened(before: Range, now: Range) -> Range:
    low = now.low if now.low == before.low else _coarse(now).low
    return Range(low, now.high if now.high == before.high else _coarse(now).high)


def _coarse(x: Range) -> Range:
    """The next of a few bounds that the rules can tell apart."""
    low = next(bound for bound in (0, -_TANH_LIMIT, -math.inf) if not bound > x.low)
    return Range(low, _TANH_LIMIT if x.high <= _TANH_LIMIT else math.inf)
