"""Find the bindings that a shader only stores to, at places that no tensor's contents decide."""

from collections.abc import Collection, Iterator

from ..backends.interface import Buffer
from ..runtime.capture.steps import Step
from ..runtime.dispatch.launch import Feed, Launch
from ..runtime.storage import Levels, Part
from ..wgsl.interface import Binding, Interface
from ..wgsl.layout import Struct
from ..wgsl.syntax.expressions import Expression
from ..wgsl.syntax.statements import Statement, parse_body

_MEASURING = ("arrayLength", "textureDimensions", "textureNumLayers", "textureNumLevels")
_LOOPS = ("for", "while", "loop")


def depended_on(step: Step) -> set[Buffer]:
    """The memory that it may read, or whose overwritten places may differ between runs."""
    if not isinstance(step, Launch):
        return set()
    if step.indirect:
        return {each.buffer for each in step.storages}
    interface = step.kernel._interface
    uniforms = [each for each in interface.bindings if each.uniform]
    fed = {_name_fed(uniforms[feed.block], feed) for feed in step.feeds}
    blind = blindly_stored(interface, fed)
    names = [each.name for each in interface.bindings if not each.uniform]
    bound = [
        *zip(names, step.resources, strict=True),
        *zip((each.name for each in interface.handles), step.textures, strict=True),
    ]
    return {feed.source.storage.buffer for feed in step.feeds} | {
        each.storage.buffer
        for name, each in bound
        if isinstance(each, Part | Levels)
        and (name not in blind or (step.sizes and not each.storage.sized))
    }


def _name_fed(binding: Binding, feed: Feed) -> str:
    """That of the field which a tensor sets, or else of the whole uniform."""
    members = binding.type.members if isinstance(binding.type, Struct) else ()
    place = feed.offset, feed.source.size
    return next((x.name for x in members if (x.offset, x.type.size) == place), binding.name)


def blindly_stored(interface: Interface, fed: Collection[str]) -> set[str]:
    """`fed` names the uniform bindings and fields that come from tensors."""
    try:
        return _Flow(interface, fed).blind()
    except RecursionError:
        return set()


class _Flow:
    """Follows values by name alone, so it may suspect too much but never too little."""

    def __init__(self, interface: Interface, fed: Collection[str]) -> None:
        self._globals = interface.module.variables
        self._functions = {
            name: each
            for name, each in interface.module.functions.items()
            if name in interface.words
        }
        self._bodies = {name: parse_body(each.body) for name, each in self._functions.items()}
        storage = [each for each in interface.bindings if not each.uniform]
        resources = [(x.name, x.writable) for x in storage]
        resources += [(x.name, x.writable) for x in interface.handles]
        self._candidates = {name for name, writable in resources if writable}
        # The names whose values depend on contents: a function's own, and under "" all others.
        self._varying = {("", name) for name in (*fed, *(name for name, _ in resources))}
        self._fed = fed
        self._within = ""
        # Functions of which contents decide how much is run.
        self._guarded: set[str] = set()

    def blind(self) -> set[str]:
        known = -1
        while known < (known := len(self._varying) + len(self._guarded)):
            for name, body in self._bodies.items():
                self._within = name
                for statement in body:
                    self._follow(statement, guarded=name in self._guarded)
        return self._candidates

    def _follow(self, statement: Statement, *, guarded: bool) -> None:
        kind, used = statement.kind, statement.expressions
        varies = any(map(self._varies, used))
        if kind == "assign" and statement.text == "=" and used[0].root.text in self._candidates:
            used = [*self._store(used[0], list(_indices(used[0])), guarded), used[1]]
        elif kind == "call" and used[0].text == "textureStore":
            texture, *place, value = used[0].parts
            used = [*self._store(texture, place, guarded), value]
        elif kind in ("let", "var", "assign") and (varies or guarded):
            self._suspect(used[0].root.text if kind == "assign" else statement.text)
        elif kind == "return" and (varies or guarded):
            self._varying.add(("", self._within))
            self._guarded.update([self._within] if guarded else [])
        guarded |= kind in _LOOPS and (varies or self._is_left_by_data(statement))
        for part in (part for each in used for part in _evaluated(each)):
            self._note(part, guarded=guarded or (varies and _short_circuits(statement)))
        for inner in statement.parts:
            if isinstance(inner, Statement):
                self._follow(inner, guarded=guarded or varies)

    def _store(
        self, target: Expression, place: list[Expression], guarded: bool
    ) -> list[Expression]:
        if guarded or any(map(self._varies, place)):
            self._candidates.discard(target.root.text)
        return place

    def _note(self, part: Expression, *, guarded: bool) -> None:
        if part.kind == "name":
            self._candidates.discard(part.text)
        elif part.text == "&":  # Anything may be written through a pointer.
            self._suspect(part.root.text)
        elif part.kind == "call" and (callee := self._functions.get(part.text)):
            self._guarded.update([part.text] if guarded else [])
            given = zip(callee.parameters, part.parts, strict=False)
            self._varying.update(
                (part.text, each.name) for each, value in given if self._varies(value)
            )

    def _varies(self, expression: Expression) -> bool:
        parts = _evaluated(expression)
        names = (part.text for part in parts if part.kind != "member" or part.text in self._fed)
        return any({("", name), (self._within, name)} & self._varying for name in names)

    def _suspect(self, name: str) -> None:
        self._varying.add(("" if name in self._globals else self._within, name))

    def _is_left_by_data(self, loop: Statement) -> bool:
        return any(
            each.kind in ("break", "continue")
            for deciding in loop.walk()
            if any(map(self._varies, deciding.expressions)) and deciding.kind not in _LOOPS
            for each in deciding.walk()
        )


def _evaluated(expression: Expression) -> Iterator[Expression]:
    """Its parts, without the resources that it only measures."""
    measures = expression.kind == "call" and expression.text in _MEASURING
    if not measures:
        yield expression
    for part in expression.parts[measures:]:
        yield from _evaluated(part)


def _indices(target: Expression) -> Iterator[Expression]:
    while target.parts:
        yield from target.parts[1:]
        target = target.parts[0]


def _short_circuits(statement: Statement) -> bool:
    signs = {sign for each in statement.expressions for part in each.walk() for sign in part.signs}
    return not signs.isdisjoint(("&&", "||"))
