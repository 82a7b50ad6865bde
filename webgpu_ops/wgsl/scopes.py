"""The names in sight inside a function, and the types of its expressions.

The code is taken to be valid. A type is None wherever it cannot be worked out for certain.
"""

import re
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from .constants import SUFFIXES, Constants
from .declarations import take_type
from .layout import Member, Repeated, Scalar, Struct, Type, resolve_type
from .statements import Expression, Statement, parse_expression
from .tokens import Cursor, SourceError, Token, Tokens, tokenize

_BOOL, _U32, _I32, _F32 = (Scalar(name, 4, 4) for name in ("bool", "u32", "i32", "f32"))
_ABSTRACT_INT, _ABSTRACT_FLOAT = Scalar("abstract int", 4, 4), Scalar("abstract float", 4, 4)
_COMPARISONS = ("==", "!=", "<", ">", "<=", ">=", "&&", "||")
_INFERRING = re.compile(r"array|vec([234])|mat([234])x([234])")
_RESULTS = {
    "all|any|subgroup(All|Any|Elect)": "bool",
    "arrayLength|pack.*|dot4U8Packed": "u32",
    "dot4I8Packed": "i32",
    "subgroupBallot|unpack4xU8": "vec4u",
    "unpack4xI8": "vec4i",
    "unpack4x8.norm": "vec4f",
    "unpack2x16.*": "vec2f",
}
_LIKE_FIRST = re.compile(
    "abs|count.*|first.*Bit|extractBits|insertBits|reverseBits|sign|(subgroup|quad)[A-Z].*"
)
_OF_FLOATS = re.compile(
    "a?(sin|cos|tan)h?|atan2|ceil|cross|degrees|exp2?|faceForward|floor|fma|fract|inverseSqrt|log2?"
    "|mix|normalize|pow|quantizeToF16|radians|reflect|refract|round|saturate|smoothstep|sqrt|step"
    "|trunc"
)


@dataclass(frozen=True)
class Pointer:
    target: Type | None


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
        if tokens[0].text in self._module.aliases:
            return Scope(self._constants).resolve(self._module.aliases[tokens[0].text].value)
        if tokens[0].text == "ptr":
            return Pointer(_plain(self.resolve(take_type(Cursor(tokens, 4)))))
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
            return self.locals[text].type if text in self.locals else self._global(text)
        if kind == "call":
            return self._call(expression)
        first = self.type_of(parts[0])
        if kind == "binary":
            for sign, part in zip(expression.signs, parts[1:], strict=True):
                first = _binary(sign, _plain(first), _plain(self.type_of(part)))
            return first
        if kind == "group":
            return first
        if kind == "unary":
            return Pointer(_plain(first)) if text == "&" else pointee(first)
        return part_of(pointee(first), text)

    def _expanded(self, tokens: Tokens) -> Tokens:
        """With the function's constants under names that the module's evaluator knows."""
        expanded = []
        for index, token in enumerate(tokens):
            local = None if index and tokens[index - 1].text == "." else self.locals.get(token.text)
            expanded.append(local.constant if local and local.constant else token)
        return expanded

    def _spelled(self, text: str) -> Type | None:
        return _plain(self.resolve(tokenize(text)))

    def _literal(self, text: str) -> Type | None:
        if text in ("true", "false"):
            return _BOOL
        if whole := re.fullmatch(r"(?:0[xX][\da-fA-F]+|\d+)(l?)([iu]?)", text):
            return self._spelled(whole[2] + ("64" if whole[1] else "32")) or _ABSTRACT_INT
        return self._spelled(SUFFIXES[text[-1]]) if text[-1] in "fh" else _ABSTRACT_FLOAT

    def _global(self, name: str) -> Type | Pointer | None:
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
        inferring = _INFERRING.fullmatch(name) if len(callee) == 1 else None
        if not inferring and (constructed := self.resolve(callee)):
            return constructed
        for pattern, result in _RESULTS.items():
            if re.fullmatch(pattern, name):
                return self._spelled(result)
        arguments = [pointee(self.type_of(part)) for part in call.parts]
        return _inferred(inferring, arguments) if inferring else _built_in(name, arguments)


def pointee(of: Type | Pointer | None) -> Type | None:
    return of.target if isinstance(of, Pointer) else of


def part_of(of: Type | None, member: str) -> Type | None:
    """The type of a member or a swizzle, or with no `member`, of an element."""
    if isinstance(of, Struct):
        return of.types.get(member)
    if not isinstance(of, Repeated):
        return None
    return _repeated("vector", of.element, len(member)) if len(member) > 1 else of.element


def concrete(of: Type | Pointer | None) -> Any:
    if isinstance(of, Repeated):
        return replace(of, element=concrete(of.element))
    return _I32 if of == _ABSTRACT_INT else _F32 if of == _ABSTRACT_FLOAT else of


def _plain(of: Type | Pointer | None) -> Type | None:
    return None if isinstance(of, Pointer) else of


def _repeated(kind: Any, element: Type | None, count: int) -> Type | None:
    """The type of a value, whose layout does not matter."""
    if element is None:
        return None
    return Repeated(kind, element, count, element.size, count * element.size, element.align)


def _scalar_of(of: Type | None) -> Type | None:
    return _scalar_of(of.element) if isinstance(of, Repeated) else of


def _holding(shape: Type | None, scalar: Type | None) -> Type | None:
    if isinstance(shape, Repeated):
        return _repeated(shape.kind, _holding(shape.element, scalar), shape.count)
    return shape and scalar


def _common(*types: Type | None) -> Type | None:
    """What the types convert to, a scalar taking the shape of a vector."""
    if not types or None in types:
        return None
    scalar = max(
        map(_scalar_of, types), key=lambda of: (of != _ABSTRACT_INT, of != _ABSTRACT_FLOAT)
    )
    return _holding(next((of for of in types if isinstance(of, Repeated)), scalar), scalar)


def _binary(sign: str, left: Type | None, right: Type | None) -> Type | None:
    if sign in ("<<", ">>"):
        return left
    if sign in _COMPARISONS:
        return _holding(left or right, _BOOL)
    both = _common(left, right)
    if sign == "*" and isinstance(left, Repeated) and isinstance(right, Repeated):
        column = left.element if left.kind == "matrix" else _scalar_of(left)
        if right.kind == "matrix":
            product = _repeated(left.kind, column, right.count)
            return _holding(product, _scalar_of(both))
        if left.kind == "matrix":
            return _holding(column, _scalar_of(both))
    return both


def _inferred(name: re.Match[str], arguments: list[Type | None]) -> Type | None:
    if name[0] == "array":
        return _repeated("array", _common(*arguments), len(arguments))
    scalar = _scalar_of(_common(*arguments, _ABSTRACT_INT if name[1] else _ABSTRACT_FLOAT))
    vector = _repeated("vector", scalar, int(name[1] or name[3]))
    return vector if name[1] else _repeated("matrix", vector, int(name[2]))


def _built_in(name: str, arguments: list[Type | None]) -> Type | None:
    first = arguments[0] if arguments else None
    if name.startswith("atomic") or name == "workgroupUniformLoad":
        value = replace(first, atomic=False) if isinstance(first, Scalar) else first
        if value and name == "atomicCompareExchangeWeak":
            return Struct((Member("old_value", 0, value), Member("exchanged", 4, _BOOL)), 8, 4)
        return value
    if name in ("min", "max", "clamp", "select"):
        return _common(*arguments[: 2 if name == "select" else 3])
    if _LIKE_FIRST.fullmatch(name):
        return first
    if _OF_FLOATS.fullmatch(name):
        return _common(*arguments, _ABSTRACT_FLOAT)
    if name in ("dot", "length", "distance", "determinant"):
        return _scalar_of(_common(*arguments, _ABSTRACT_INT if name == "dot" else _ABSTRACT_FLOAT))
    if name == "transpose" and isinstance(first, Repeated) and isinstance(first.element, Repeated):
        row = _repeated("vector", first.element.element, first.count)
        return _repeated("matrix", row, first.element.count)
    return None
