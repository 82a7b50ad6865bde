"""Follow textures through a shader, so that their loads and stores can be checked.

An access may need its texture's row in the sanitizer's table. So a function that takes such a
texture gets one more parameter, for the row.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from ..handles import Handle, handle_of
from ..layout import Type
from ..syntax.constants import Constants
from ..syntax.declarations import Declaration, Function, Module
from ..syntax.expressions import Expression
from ..syntax.scopes import Scope
from ..syntax.tokens import Edit, tokenize
from ..syntax.type_rules import Pointer

CHECKED = ("textureLoad", "textureStore", "textureDimensions")
SAMPLING = ("textureSample", "textureGather")  # how their names start


class Texture(NamedTuple):
    """What a name for a texture stands for."""

    handle: Handle
    row: str  # in WGSL; row 0 has no cells
    is_global: bool

    @property
    def rank(self) -> int:
        return int(self.handle.dimension[0])

    @property
    def scalar(self) -> str:
        return self.handle.scalar or {"uint": "u32", "sint": "i32"}.get(
            self.handle.format[-4:], "f32"
        )

    def numbers_for(self, action: str) -> list[str]:
        """The arguments that say where a built-in function is to look."""
        if action == "textureDimensions":
            return ["level"]
        layer, level = self.handle.dimension == "2d-array", self.handle.kind == "texture"
        return ["coordinates", *["layer"] * layer, *["level"] * level]

    def axes_for(self, action: str) -> tuple[str, ...]:
        """As `numbers_for`, with the coordinates one by one."""
        first, *rest = self.numbers_for(action)
        return (first,) if first == "level" else (*"xyz"[: self.rank], *rest)


class TexelAccessor(NamedTuple):
    """shaders/runtime/texels.wgsl.j2 writes a function for each."""

    action: str
    texture: Texture
    accepted: frozenset[str]


class TextureScope(Scope):
    """It also knows textures, and the types of what is read from them."""

    def __init__(self, constants: Constants, textures: Mapping[str, Texture]) -> None:
        super().__init__(constants)
        self._textures = textures

    def texture(self, expression: Expression) -> Texture | None:
        if expression.kind == "group":
            return self.texture(expression.parts[0])
        if expression.kind != "name":
            return None
        if (local := self.locals.get(expression.text)) is None:
            return self._textures.get(expression.text)
        return local.note if isinstance(local.note, Texture) else None

    @contextmanager
    def inside(self, function: Function) -> Iterator[None]:
        with super().inside(function):
            for each in function.parameters:
                if handle := _handle(each, self._module):
                    row = f"wo_row_of_{each.name}" if needs_row(handle) else "0u"
                    note = Texture(handle, row, False)
                    self.locals[each.name] = replace(self.locals[each.name], note=note)
            yield

    def type_of(self, expression: Expression) -> Type | Pointer | None:
        name = expression.text
        if expression.kind == "call" and name.startswith("texture"):
            texture = next(filter(None, map(self.texture, expression.parts[:2])), None)
            if texture and name not in self._module.functions:
                return self.resolve(tokenize(_result(name, texture)))
        return super().type_of(expression)


def needs_row(handle: Handle) -> bool:
    """To find races, or for a size that a shader on DX12 cannot always ask for."""
    return handle.kind == "storageTexture" or handle.dimension == "2d-array"


def parameters_with_rows(function: Function, module: Module) -> list[int]:
    """Their positions."""
    handles = (_handle(each, module) for each in function.parameters)
    return [at for at, handle in enumerate(handles) if handle and needs_row(handle)]


def row_parameters(module: Module, reached: set[str]) -> Iterator[Edit]:
    """Code that is not `reached` goes unchecked, but must still pass something."""
    taking = {x: parameters_with_rows(each, module) for x, each in module.functions.items()}
    for function in module.functions.values() if any(taking.values()) else ():
        for name, bracket in pairwise(function.tokens):
            if bracket.text != "(" or not (positions := taking.get(name.text)):
                continue
            if name.text == function.name:  # WGSL has no recursion, so this is its header.
                names = (function.parameters[at].name for at in positions)
                yield bracket.end, bracket.end, "".join(f"wo_row_of_{x}: u32, " for x in names)
            elif function.name not in reached:
                yield bracket.end, bracket.end, "0u, " * len(positions)


def _handle(parameter: Declaration, module: Module) -> Handle | None:
    name = module.unaliased(parameter.type)[0].text
    plain = name.removeprefix("texture_").removeprefix("storage_") in ("1d", "2d", "2d_array", "3d")
    return handle_of(parameter, module, 0, 0) if plain else None


def _result(name: str, texture: Texture) -> str:
    if name == "textureDimensions" and texture.rank > 1:
        return f"vec{texture.rank}u"
    return f"vec4<{texture.scalar}>" if name.startswith(("textureLoad", *SAMPLING)) else "u32"
