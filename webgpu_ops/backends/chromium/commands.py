"""Commands and shaders as JSON and raw bytes, in the form that js/executor.js reads."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..interface import Buffer, Clear, Command, Dispatch, Free, Range, Read, Slot, Write


def shader_json(
    source: str, entry_point: str, slots: Sequence[Slot], constants: Mapping[str, float]
) -> dict[str, Any]:
    return {
        "source": source,
        "entryPoint": entry_point,
        "slots": [slot._asdict() for slot in slots],
        "constants": dict(constants),
    }


class Encoder:
    """Collects `commands`, which point into `data` for their uniforms and writes."""

    def __init__(
        self, buffer_number: Callable[[Buffer], int], pipeline_number: Callable[[Dispatch], int]
    ) -> None:
        self.commands: list[dict[str, Any]] = []
        self.data: list[bytes] = []
        self._size = 0
        self._buffer_number = buffer_number
        self._pipeline_number = pipeline_number

    def add(self, commands: Iterable[Command]) -> None:
        for command in commands:
            self.commands.append(self._encode(command))

    def _encode(self, command: Command) -> dict[str, Any]:
        match command:
            case Dispatch():
                return self._dispatch(command)
            case Write(buffer, offset, data):
                written = Range(buffer, offset, len(data))
                return {"op": "write", **self._range(written), "at": self._store(data)}
            case Clear(cleared):
                return {"op": "clear", **self._range(cleared)}
            case Read(source):
                return {"op": "read", **self._range(source)}
            case Free(buffer):
                return {"op": "free", "buffer": self._buffer_number(buffer)}

    def _dispatch(self, dispatch: Dispatch) -> dict[str, Any]:
        return {
            "op": "dispatch",
            "pipeline": self._pipeline_number(dispatch),
            "ranges": [list(self._range(each).values()) for each in dispatch.ranges],
            "uniforms": [(self._store(data), len(data)) for data in dispatch.uniforms],
            "workgroups": dispatch.workgroups,
        }

    def _range(self, of: Range) -> dict[str, int]:
        return {"buffer": self._buffer_number(of.buffer), "offset": of.offset, "size": of.size}

    def _store(self, data: bytes) -> int:
        self.data.append(data)
        self._size += len(data)
        return self._size - len(data)
