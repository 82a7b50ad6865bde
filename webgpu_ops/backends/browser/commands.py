"""Commands and shaders as JSON and raw bytes, in the form that js/executor.js reads."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from ..interface import (
    Buffer,
    Clear,
    Command,
    CopyTexels,
    Dispatch,
    Free,
    Range,
    Read,
    Sampler,
    Script,
    Shader,
    TextureLayout,
    Timed,
    View,
    Write,
)


def limit_name(name: str) -> str:
    """A limit's name in JavaScript."""
    return re.sub(r"-(\dd|.)", lambda start: start[1].upper(), name)


def shader_json(shader: Shader) -> dict[str, Any]:
    return {
        "name": shader.name,
        "source": shader.source,
        "entryPoint": shader.entry_point,
        "slots": [slot._asdict() | {"layout": dict(slot.layout)} for slot in shader.slots],
        "constants": dict(shader.constants),
    }


def texture_json(layout: TextureLayout) -> dict[str, Any]:
    return {
        "format": layout.format,
        "dimension": layout.dimension,
        "size": layout.size,
        "mipLevels": layout.mip_levels,
        "storable": layout.storable,
    }


class Encoder:
    """Encoded commands point into `data`, as if joined, for their uniforms and writes."""

    def __init__(
        self, buffer_number: Callable[[Buffer], int], pipeline_number: Callable[[Dispatch], int]
    ) -> None:
        self.data: list[bytes] = []
        self.size = 0
        self._buffer_number = buffer_number
        self._pipeline_number = pipeline_number

    def encode(self, commands: Iterable[Command]) -> list[dict[str, Any]]:
        return [
            self._encode(each)
            for command in commands
            for each in (command.dispatches if isinstance(command, Script) else [command])
        ]

    def store(self, data: bytes) -> int:
        """Returns where the bytes lie."""
        self.data.append(data)
        self.size += len(data)
        return self.size - len(data)

    def _encode(
        self, command: Dispatch | Timed | Write | Clear | CopyTexels | Read | Free
    ) -> dict[str, Any]:
        match command:
            case Dispatch():
                return self._dispatch(command)
            case Timed(dispatch):
                return {**self._dispatch(dispatch), "timed": True}
            case Write(buffer, offset, data):
                written = Range(buffer, offset, len(data))
                return {"op": "write", **self._range(written), "at": self.store(data)}
            case Clear(cleared):
                return {"op": "clear", **self._range(cleared)}
            case CopyTexels():
                return {
                    "op": "copyTexels",
                    "texture": self._buffer_number(command.texture),
                    "level": command.level,
                    "origin": command.origin,
                    "extent": command.size,
                    **self._range(command.range),
                    "pitch": command.pitch,
                    "toTexture": command.to_texture,
                }
            case Read(source):
                return {"op": "read", **self._range(source)}
            case Free(buffer):
                return {"op": "free", "buffer": self._buffer_number(buffer)}

    def _dispatch(self, dispatch: Dispatch) -> dict[str, Any]:
        encoded = {
            "op": "dispatch",
            "pipeline": self._pipeline_number(dispatch),
            "ranges": [list(self._range(each).values()) for each in dispatch.ranges],
            "uniforms": [(self.store(data), len(data)) for data in dispatch.uniforms],
            "workgroups": dispatch.workgroups,
            "load": round(dispatch.load, 3),
        }
        if dispatch.textures:
            encoded["textures"] = list(map(self._texture, dispatch.textures))
        if dispatch.patches:
            encoded["patches"] = [
                [block, offset, *self._range(source).values()]
                for block, offset, source in dispatch.patches
            ]
        if grid := dispatch.indirect:
            encoded["indirect"] = [self._buffer_number(grid.buffer), grid.offset]
        return encoded

    def _texture(self, bound: View | Sampler) -> dict[str, Any]:
        if isinstance(bound, Sampler):
            return bound._asdict()
        return bound._asdict() | {"buffer": self._buffer_number(bound.buffer)}

    def _range(self, of: Range) -> dict[str, int]:
        return {"buffer": self._buffer_number(of.buffer), "offset": of.offset, "size": of.size}
