"""Rewrite expressions so that every access passes a check.

An access to storage or workgroup memory becomes a call of a generated function, which
shaders/runtime/accessors.wgsl.j2 writes. Any other index that varies goes through `wo_index`.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ..layout import Repeated, Scalar
from ..syntax.constants import Constants
from ..syntax.expressions import Expression
from ..syntax.scopes import Scope
from ..syntax.tokens import Tokens, spell
from ..syntax.type_rules import pointee
from .places import Place, Watched
from .records import Site

_BARRIERS = ("workgroupBarrier", "storageBarrier")


class Accessor(NamedTuple):
    """`action` is "load", "store" or a built-in function's name."""

    action: str
    place: Place
    discarded: bool


class Accesses:
    def __init__(self, constants: Constants, watched: Mapping[str, Watched]) -> None:
        self.scope = Scope(constants)
        self.sites: list[Site] = []
        self.accessors: dict[Accessor, int] = {}
        self.unchecked: dict[tuple[int, str], None] = {}  # line and cause, in order
        self.escaped: set[str] = set()
        self._watched = watched
        self._functions = constants.module.functions

    def site(self, site: Site) -> int:
        self.sites.append(site)
        return len(self.sites) - 1

    def value(self, expression: Expression, *, writes: bool = False) -> str:
        """The checked text of an expression, on one line."""
        if place := self.place(expression):
            if self.is_pointer(expression):
                return self.escaping(expression, place)
            return self.access("load", expression, place)
        if expression.kind == "call":
            return self.call(expression)
        if expression.kind == "index":
            base = self.value(expression.parts[0], writes=writes)
            return f"{base}[{self._index(expression, writes)}]"
        return _spliced(expression, [self.value(each, writes=writes) for each in expression.parts])

    def call(self, call: Expression, *, discarded: bool = False) -> str:
        name, parts = call.text, call.parts
        if name not in self._functions:
            if name in _BARRIERS:
                return f"wo_{name}()"
            if name == "subgroupBarrier":
                self.warn(call, "takes it to order nothing, so it may report false races")
            if parts and self.is_pointer(parts[0]) and (place := self.place(parts[0])):
                if name == "arrayLength":
                    return spell(call.tokens)
                if name.startswith("atomic") or name == "workgroupUniformLoad":
                    operands = map(self.value, parts[1:])
                    return self.access(name, parts[0], place, *operands, discarded=discarded)
        return _spliced(call, [self.value(part) for part in parts])

    def access(
        self, action: str, at: Expression, place: Place, *operands: str, discarded: bool = False
    ) -> str:
        accessor = Accessor(action, replace(place, indices=()), discarded)
        number = self.accessors.setdefault(accessor, len(self.accessors))
        writes = action != "load" and not action.endswith("Load")
        signed = tuple(map(self._is_signed, place.indices))
        name, line = place.variable.name, at.tokens[0].line
        site = self.site(Site(line, spell(at.tokens), name, writes, signed, place.component))
        indices = [x if isinstance(x, str) else f"u32({self.value(x)})" for x in place.indices]
        return f"wo_access_{number}({', '.join([f'{site}u', *indices, *operands])})"

    def place(self, expression: Expression) -> Place | None:
        """Where a reference or a pointer leads, if that is shared memory."""
        kind, text, parts = expression.kind, expression.text, expression.parts
        if kind == "name":
            if text in self.scope.locals:
                note: Place | None = self.scope.locals[text].note
                return note
            variable = self._watched.get(text)
            return Place(variable, variable.type) if variable else None
        if kind == "group" or (kind == "unary" and text in "*&"):
            return self.place(parts[0])
        if kind in ("index", "member") and (base := self.place(parts[0])) and not base.swizzle:
            return base.element(parts[1]) if kind == "index" else base.member(text)
        return None

    def is_pointer(self, expression: Expression) -> bool:
        """For an expression that has a place."""
        if expression.kind == "group":
            return self.is_pointer(expression.parts[0])
        if expression.kind == "name":
            return expression.text in self.scope.locals
        return expression.text == "&"

    def has_effects(self, expression: Expression) -> bool:
        """Whether evaluating it twice could differ from evaluating it once."""
        called = (part.text for part in expression.walk() if part.kind == "call")
        return any(name in self._functions or name.startswith("atomic") for name in called)

    def saved(self, place: Place) -> tuple[dict[Expression, str], str, Place]:
        """Names for a place's indices, the statements that declare them, and the place by them."""
        names = {
            index: f"wo_{'i' if self._is_signed(index) else 'u'}_{index.tokens[0].start}"
            for index in place.indices
            if isinstance(index, Expression)
        }
        lets = "".join(f"let {name} = u32({self.value(x)}); " for x, name in names.items())
        indices = tuple(x if isinstance(x, str) else names[x] for x in place.indices)
        return names, lets, replace(place, indices=indices)

    def untouched(self, expression: Expression, index: Callable[[Expression], str]) -> str:
        """An expression that has a place, with only its indices rewritten."""
        if not expression.parts:
            return expression.text
        base, *indices = expression.parts
        return _spliced(expression, [self.untouched(base, index), *map(index, indices)])

    def escaping(self, pointer: Expression, place: Place) -> str:
        self.escaped.add(place.variable.name)
        self.warn(pointer, f"cannot follow this pointer to '{place.variable.name}'")
        return self.untouched(pointer, self.value)

    def warn(self, about: Expression, cause: str) -> None:
        self.unchecked[about.tokens[0].line, f"in `{spell(about.tokens)}`, it {cause}"] = None

    def _index(self, expression: Expression, writes: bool) -> str:
        base, index = expression.parts
        of = pointee(self.scope.type_of(base))
        if not (isinstance(of, Repeated) and of.kind == "runtime array"):
            if self.scope.is_constant(index):
                return spell(index.tokens)
            if isinstance(of, Repeated):
                while base.parts and base.kind != "call":
                    base = base.parts[0]
                line, signed = expression.tokens[0].line, (self._is_signed(index),)
                site = self.site(Site(line, spell(expression.tokens), base.text, writes, signed))
                return f"wo_index({site}u, u32({self.value(index)}), {of.count}u)"
        self.warn(expression, "cannot work out the length of what is indexed")
        return self.value(index)

    def _is_signed(self, index: Expression | str) -> bool:
        if isinstance(index, str):
            return index.startswith("wo_i")
        of: Any = self.scope.type_of(index)
        return not (isinstance(of, Scalar) and of.name == "u32")


def _spliced(expression: Expression, texts: list[str]) -> str:
    """The expression with `texts` in place of its parts."""
    rest: Tokens = expression.tokens
    pieces, at = [], 0
    for part, text in zip(expression.parts, texts, strict=True):
        start = rest.index(part.tokens[0], at)
        pieces += [spell(rest[at:start]), text]
        at = start + len(part.tokens)
    return " ".join([*pieces, spell(rest[at:])])
