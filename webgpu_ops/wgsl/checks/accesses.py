"""Rewrite expressions so that every access passes a check.

An access to storage or workgroup memory becomes a call of a generated function, which
shaders/runtime/accessors.wgsl.j2 writes. Any other index that varies goes through `wo_index`.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ..layout import Repeated, Scalar, spelling
from ..mending.paths import ADDED_PREFIX
from ..syntax.constants import Constants
from ..syntax.expressions import Expression
from ..syntax.tokens import Tokens, spell
from ..syntax.type_rules import pointee
from .places import Place, Watched
from .records import Site
from .textures import (
    CHECKED,
    SAMPLING,
    TexelAccessor,
    Texture,
    TextureScope,
    parameters_with_rows,
)

_BARRIERS = ("workgroupBarrier", "storageBarrier", "textureBarrier")
WAITS = frozenset((*_BARRIERS, "workgroupUniformLoad"))


class Accessor(NamedTuple):
    """`action` is "load", "store" or a built-in function's name."""

    action: str
    place: Place
    discarded: bool
    accepted: frozenset[str]  # the rules that it does not check
    barrier: int | None  # its number, if it is one whose passes are counted


class Barrier(NamedTuple):
    """`action` is a built-in function's name, or "call" for a call that leads to barriers."""

    action: str
    site: int


class Accesses:
    def __init__(
        self,
        constants: Constants,
        watched: Mapping[str, Watched],
        textures: Mapping[str, Texture],
        accepted: Mapping[int, frozenset[str]],
        nan: bool,
    ) -> None:
        self.barriers: list[Barrier] = []
        self._accepted = accepted
        self.scope = TextureScope(constants, textures)
        self.sites: list[Site] = []
        self.accessors: dict[Accessor, int] = {}
        self.texel_accessors: dict[TexelAccessor, int] = {}
        self.unchecked: dict[tuple[int, str], None] = {}  # line and cause, in order
        self.escaped: set[str] = set()
        self._watched = watched
        self._module = constants.module
        self._nan = nan

    def site(self, site: Site) -> int:
        text, variable = (ADDED_PREFIX.sub("", each) for each in (site.text, site.variable))
        self.sites.append(replace(site, text=text, variable=variable))
        return len(self.sites) - 1

    def barrier(self, call: Expression, action: str) -> int | None:
        """A number for its count of passes, unless its line accepts that they differ."""
        if "barrier" in self._accepted_at(call):
            return None
        site = self.site(Site(call.tokens[0].line, spell(call.tokens)))
        self.barriers.append(Barrier(action, site))
        return len(self.barriers) - 1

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
        if function := self._module.functions.get(name):
            if positions := parameters_with_rows(function, self._module):
                passed = (self.scope.texture(parts[at]) for at in positions)
                rows = [texture.row if texture else "0u" for texture in passed]
                return f"{name}({', '.join([*rows, *map(self.value, parts)])})"
        else:
            if name in CHECKED and len(parts) > 1:
                if texture := self.scope.texture(parts[0]):
                    return self._texel(call, texture)
                self.warn(call, "cannot work out which texture this is")
            if name in _BARRIERS:
                number = self.barrier(call, name)
                return f"wo_{name}()" if number is None else f"wo_barrier_{number}()"
            if name == "subgroupBarrier":
                self.warn(call, "takes it to order nothing, so it may report false races")
            if parts and self.is_pointer(parts[0]) and (place := self.place(parts[0])):
                if name == "arrayLength":
                    return spell(call.tokens)
                if name.startswith("atomic") or name == "workgroupUniformLoad":
                    operands = map(self.value, parts[1:])
                    number = self.barrier(call, name) if name in WAITS else None
                    return self.access(
                        name, parts[0], place, *operands, discarded=discarded, barrier=number
                    )
        text = _spliced(call, [self.value(part) for part in parts])
        if self._nan and name.startswith(SAMPLING) and not function:
            of = self.scope.type_of(call)
            if isinstance(of, Repeated) and spelling(of.element) == "f32":
                return f"wo_loaded({text})"
        return text

    def access(
        self,
        action: str,
        at: Expression,
        place: Place,
        *operands: str,
        discarded: bool = False,
        barrier: int | None = None,
    ) -> str:
        shape = replace(place, indices=())
        accessor = Accessor(action, shape, discarded, self._accepted_at(at), barrier)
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
                note = self.scope.locals[text].note
                return note if isinstance(note, Place) else None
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

    def name_for(self, index: Expression) -> str:
        return f"wo_{'i' if self._is_signed(index) else 'u'}_{index.tokens[0].start}"

    def saved(self, place: Place) -> tuple[dict[str, str], Place]:
        """Names for a place's indices, with their checked texts, and the place by those names."""
        fresh = (index for index in place.indices if isinstance(index, Expression))
        texts = {self.name_for(index): f"u32({self.value(index)})" for index in fresh}
        indices = tuple(x if isinstance(x, str) else self.name_for(x) for x in place.indices)
        return texts, replace(place, indices=indices)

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

    def _accepted_at(self, expression: Expression) -> frozenset[str]:
        return self._accepted.get(expression.tokens[0].line, frozenset())

    def _texel(self, call: Expression, texture: Texture) -> str:
        action, (named, *given), rank = call.text, call.parts, texture.rank
        accessor = TexelAccessor(action, texture._replace(row=""), self._accepted_at(call))
        number = self.texel_accessors.setdefault(accessor, len(self.texel_accessors))
        texts, signed = [self.value(each) for each in given], list[bool]()
        for at, name in enumerate(texture.numbers_for(action)):
            width = rank if name == "coordinates" else 1
            texts[at] = f"{f'vec{width}i' if width > 1 else 'i32'}({texts[at]})"
            signed += [self._is_signed(given[at])] * width
        line, variable, axes = call.tokens[0].line, named.root.text, texture.axes_for(action)
        stores = action == "textureStore"
        site = self.site(Site(line, spell(call.tokens), variable, stores, (*signed,), axes=axes))
        passed = [] if texture.is_global else [spell(named.tokens)]
        return f"wo_texel_{number}({', '.join([f'{site}u', texture.row, *passed, *texts])})"

    def _index(self, expression: Expression, writes: bool) -> str:
        base, index = expression.parts
        if "bounds" in self._accepted_at(expression):
            return self.value(index)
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
        of = of.element if isinstance(of, Repeated) else of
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
