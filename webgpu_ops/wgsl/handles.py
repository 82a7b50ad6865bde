"""Textures and samplers, which WGSL keeps in its handle address space."""

import re
from collections import ChainMap
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from .syntax.declarations import Declaration, Module
from .syntax.expressions import Expression
from .syntax.statements import Statement, parse_body
from .syntax.tokens import Cursor, SourceError, spell

_TEXTURE = re.compile(r"texture_(storage_)?(1d|2d|2d_array|3d)")
# Whether each blends texels. The others that take a sampler are for fragment shaders or depth.
_SAMPLING = {
    "textureSampleLevel": True,
    "textureSampleGrad": True,
    "textureSampleBaseClampToEdge": True,
    "textureGather": False,
}


@dataclass(frozen=True)
class Handle:
    name: str
    group: int
    number: int
    kind: Literal["texture", "storageTexture", "sampler"]
    spelling: str
    line: int
    dimension: str = ""  # "1d", "2d", "2d-array" or "3d"
    scalar: str = ""  # of a sampled texture
    format: str = ""  # of a storage texture
    access: str = "read"

    @property
    def writable(self) -> bool:
        return self.access != "read"


class Sampling(NamedTuple):
    """A texture that is read through a sampler."""

    texture: str
    sampler: str
    blends: bool


def is_handle(parameter: Declaration, module: Module) -> bool:
    name = module.unaliased(parameter.type)[0].text
    return name not in module.structs and name.startswith(("texture_", "sampler"))


def handle_of(variable: Declaration, module: Module, group: int, number: int) -> Handle:
    of = module.unaliased(variable.type)
    place, rest = (variable.name, group, number), (spell(variable.type), variable.line)
    if of[0].text == "sampler":
        return Handle(*place, "sampler", *rest)
    if not (found := _TEXTURE.fullmatch(of[0].text)):
        raise SourceError(
            f"'{variable.name}' is {spell(of)}, which cannot be bound: kernels take buffers, "
            "samplers, and colour textures of the dimensions 1d, 2d, 2d_array and 3d",
            variable.line,
        )
    dimension = found[2].replace("_", "-")
    cursor = Cursor(of, 1)
    cursor.expect("<")
    first, *others = cursor.list_until(">")
    if not found[1]:
        return Handle(*place, "texture", *rest, dimension, scalar=module.unaliased(first)[0].text)
    access = others[0][0].text if others else ""
    return Handle(*place, "storageTexture", *rest, dimension, format=first[0].text, access=access)


class Uses:
    """Which of the `handles` an entry point reaches, and which it samples with which.

    It follows them through parameters and `let`s, and a local name hides one.
    """

    def __init__(self, module: Module, entry_point: str, handles: Collection[str]) -> None:
        self.reached: set[str] = set()
        self.samplings: set[Sampling] = set()
        self._functions = module.functions
        first = entry_point, ("",) * len(module.functions[entry_point].parameters)
        # Each function, with the handle that each of its parameters stands for, or "".
        self._calls: set[tuple[str, tuple[str, ...]]] = {first}
        self._pending = [first] if handles else []
        while self._pending:
            name, given = self._pending.pop()
            function = module.functions[name]
            passed = {x.name: each for x, each in zip(function.parameters, given, strict=False)}
            self._block(parse_body(function.body), ChainMap(passed, {x: x for x in handles}))

    def _block(self, parts: Iterable[Statement | Expression], names: ChainMap[str, str]) -> None:
        for part in parts:
            if isinstance(part, Expression):
                self._handle_in(part, names)
            elif part.kind in ("let", "var", "const"):
                values = [self._handle_in(each, names) for each in part.expressions]
                names[part.text] = "".join(values)
            else:
                self._block(part.parts, names.new_child())

    def _handle_in(self, expression: Expression, names: ChainMap[str, str]) -> str:
        """The one that it is, or "", having noted those inside it."""
        kind, text = expression.kind, expression.text
        if kind == "name" and (handle := names.get(text)):
            self.reached.add(handle)
            return handle
        parts = tuple([self._handle_in(each, names) for each in expression.parts])
        if kind == "call" and text in self._functions:
            self._pending += {(text, parts)} - self._calls
            self._calls.add((text, parts))
        elif kind == "call" and text in _SAMPLING and len(pair := [*filter(None, parts)]) == 2:
            self.samplings.add(Sampling(pair[0], pair[1], _SAMPLING[text]))
        return parts[0] if kind == "group" else ""
