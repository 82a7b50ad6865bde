"""What the commands of an export read and write."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import TypeAlias

from ..backends.interface import Buffer, Clear, CopyTexels, Dispatch, Range, View, Write

Work: TypeAlias = Dispatch | Write | Clear | CopyTexels


def ranges_in(command: Work) -> list[Range]:
    """Of buffers, and not of textures."""
    if isinstance(command, Write):
        return [Range(command.buffer, command.offset, len(command.data))]
    if not isinstance(command, Dispatch):
        return [command.range]
    grid = [command.indirect] if command.indirect else []
    return [*command.ranges, *(patch.source for patch in command.patches), *grid]


def textures_in(command: Work) -> list[Buffer]:
    if isinstance(command, Dispatch):
        return [each.buffer for each in command.textures if isinstance(each, View)]
    return [command.texture] if isinstance(command, CopyTexels) else []


def touched_by(command: Work) -> list[Buffer]:
    return [*(each.buffer for each in ranges_in(command)), *textures_in(command)]


def written_by(command: Work) -> Iterator[Buffer]:
    if isinstance(command, CopyTexels) and command.to_texture:
        yield command.texture
    elif not isinstance(command, Dispatch):
        yield ranges_in(command)[0].buffer
    else:
        ranges, textures = iter(command.ranges), iter(command.textures)
        for slot in command.shader.slots:
            if slot.kind == "uniform":
                continue
            bound = next(ranges if slot.kind in ("storage", "read-only-storage") else textures)
            if slot.kind in ("storage", "storageTexture") and isinstance(bound, Range | View):
                yield bound.buffer


def public_name(kernel_name: str) -> str:
    """Without its template's folder, which is no business of those who get the file."""
    file, colon, entry_point = kernel_name.rpartition(":")
    return PurePath(file).name + colon + entry_point
