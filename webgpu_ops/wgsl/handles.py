"""Textures and samplers, which WGSL keeps in its handle address space."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from .syntax.declarations import Declaration, Module
from .syntax.tokens import Cursor, SourceError, Tokens, is_name, spell, template_lists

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


def samplings(module: Module, entry_point: str, handles: Collection[str]) -> set[Sampling]:
    """Follows textures and samplers through the functions that take them as parameters."""
    found: set[Sampling] = set()
    pending: list[tuple[str, tuple[str, ...]]] = [(entry_point, ())]
    seen = set(pending)
    while pending:
        name, given = pending.pop()
        function = module.functions[name]
        meanings = {each: each for each in handles}
        meanings |= {x.name: each for x, each in zip(function.parameters, given, strict=False)}
        for callee, arguments in _calls(function.body, module):
            passed = tuple(meanings.get(each, "") for each in arguments)
            if callee not in module.functions:
                if len(pair := [each for each in passed[:3] if each]) == 2:
                    found.add(Sampling(pair[0], pair[1], _SAMPLING[callee]))
            elif (callee, passed) not in seen:
                seen.add((callee, passed))
                pending.append((callee, passed))
    return found


def _calls(body: Tokens, module: Module) -> Iterator[tuple[str, list[str]]]:
    """Each callee, and for each argument its text if that is one name."""
    for index, token in enumerate(body):
        cursor = Cursor(body, index + 1)
        if (token.text in _SAMPLING or token.text in module.functions) and cursor.accept("("):
            words = [[x.text for x in each if x.text not in "()"] for each in _arguments(cursor)]
            yield token.text, [x[0] if len(x) == 1 and is_name(x[0]) else "" for x in words]


def _arguments(cursor: Cursor) -> Iterator[Tokens]:
    """The comma in `array<f32, 2>(a, b)` separates none."""
    inside = cursor.until(")")
    angles = template_lists(inside)
    start = index = depth = 0
    while index < len(inside):
        text = inside[index].text
        depth += (text in "([") - (text in ")]")
        if text == "," and not depth:
            yield inside[start:index]
            start = index + 1
        index = angles.get(index, index) + 1
    yield inside[start:]
