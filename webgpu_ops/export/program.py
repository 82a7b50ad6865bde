"""Recordings as the JSON and bytes that js/program.js runs."""

from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from ..backends.browser.commands import Encoder, limit_name, shader_json, texture_json
from ..backends.interface import Buffer, Clear, Dispatch, Range, Shader, Write
from ..errors import ArgumentError, LimitError
from ..runtime.capture.recorder import Recorder
from ..runtime.tensor import Tensor
from ..wgsl.layout import round_up
from .commands import Work, public_name, ranges_in, touched_by, written_by
from .named import Named, Resource, check_names, described, level_slices, spans_in
from .portable import plan_for_browsers

_UPLOAD_BYTES = 16 << 20
# Zeros are left out in blocks of this size, as each gap costs a command.
_BLOCK_BYTES = 1024


class Program:
    """Checks what is to be exported, before anything is read from the device.

    `steps` are further recordings, which share its buffers and shaders. `scratch` starts as zeros.
    """

    def __init__(
        self,
        recording: Recorder,
        inputs: Named,
        outputs: Named,
        *,
        steps: Mapping[str, Recorder] = MappingProxyType({}),
        scratch: Iterable[Tensor] = (),
    ) -> None:
        check_names(recording._context, inputs, outputs)
        self.recordings = [recording, *steps.values()]
        self._inputs, self._outputs = inputs, outputs
        self._work = work = plan_for_browsers(recording, steps, inputs.values(), outputs.values())
        self._check_inputs()
        for name, tensor in outputs.items():
            if described(tensor)["size"] and tensor._storage.buffer not in work.recorded:
                raise ArgumentError(f"export: outputs[{name!r}] is not part of the recorded work")
        blank = {tensor._storage.buffer for tensor in scratch}
        held = {b: x for each in self.recordings for b, x in each._trace.held.items()}
        self.state = {buffer: held[buffer] for buffer in work.state if buffer not in blank}
        self.state_bytes = sum(each.size for each in self.state.values())
        self.input_buffers = {tensor._storage.buffer for tensor in inputs.values()}
        self._buffers = {buffer: number for number, buffer in enumerate(work.sizes)}
        used = (each.shader for each in work.all_commands if isinstance(each, Dispatch))
        self.shaders: list[Shader] = list(dict.fromkeys(used))
        numbers = {each: number for number, each in enumerate(self.shaders)}
        self.encoder = Encoder(self._buffers.__getitem__, lambda each: numbers[each.shader])

    def describe(self, contents: Mapping[Buffer, bytearray]) -> dict[str, Any]:
        """Also fills the encoder, last with the weights, which a browser drops once uploaded.

        State that has no `contents` starts as zeros.
        """
        work, encoder = self._work, self.encoder
        starts = {buffer: contents[buffer] for buffer in self.state if buffer in contents}
        starts |= self._span_contents(contents)
        changing = {buffer for command in work.all_commands for buffer in written_by(command)}
        changing |= {work.flag, *work.sizing.storages, *map(work.buffer_of, self._inputs.values())}
        step = encoder.encode(map(_without_zeros, work.commands))
        steps = {name: encoder.encode(map(_without_zeros, x)) for name, x in work.steps.items()}
        reset = []
        for buffer in filter(changing.__contains__, work.sizes):
            # Temporaries too, or an edited shader could pass on an earlier run's results.
            reset += self._clearing(buffer) + self._uploading(buffer, starts.get(buffer, b""))
        kept_bytes = encoder.size
        weights = [
            command
            for buffer, data in starts.items()
            if buffer not in changing
            for command in self._uploading(buffer, data)
        ]
        specs = work.sizes | {buffer: texture_json(x) for buffer, x in work.layouts.items()}
        inputs = [self._tensor(*each) for each in self._inputs.items()]
        outputs = [self._tensor(*each) for each in self._outputs.items()]
        sizes = work.sizing.describe(
            zip([work.commands, *work.steps.values()], [step, *steps.values()], strict=True),
            zip([*self._inputs.values(), *self._outputs.values()], inputs + outputs, strict=True),
            self.state,
            self._buffers,
        )
        return {
            "features": sorted(work.features),
            "limits": {limit_name(name): value for name, value in work.limits.items()},
            "shaders": [
                shader_json(each) | {"name": public_name(each.name)} for each in self.shaders
            ],
            "buffers": list(specs.values()),
            **sizes,
            "inputs": inputs,
            "outputs": outputs,
            "flag": {"buffer": self._buffers[work.flag], "size": work.sizes[work.flag]},
            "canFault": any(work.flag in touched_by(each) for each in work.all_commands),
            "kernelNames": {
                number: public_name(name) for number, name in work.kernel_names.items()
            },
            "keptBytes": kept_bytes,
            "weights": weights,
            "reset": reset,
            "step": step,
            "steps": steps,
        }

    def _clearing(self, buffer: Buffer) -> list[dict[str, Any]]:
        if layout := self._work.layouts.get(buffer):
            levels = (Clear(Range(buffer, 0, x.stop - x.start)) for x in level_slices(layout))
            return [each | {"level": n} for n, each in enumerate(self.encoder.encode(levels))]
        return self.encoder.encode([Clear(Range(buffer, 0, self._work.sizes[buffer]))])

    def _uploading(self, buffer: Buffer, data: bytes | bytearray) -> list[dict[str, Any]]:
        if not (layout := self._work.layouts.get(buffer)):
            return self.encoder.encode(_uploads(buffer, data))
        levels = (bytes(data[place]) for place in level_slices(layout))
        return [
            command | {"level": level}
            for level, texels in enumerate(levels)
            if not _is_zeros(texels)
            for command in self.encoder.encode([Write(buffer, 0, texels)])
        ]

    def _span_contents(self, contents: Mapping[Buffer, bytearray]) -> dict[Buffer, bytearray]:
        found = {}
        for span in spans_in(self._inputs.values()):
            storage, offset, size = span._part()
            data = contents.get(storage.buffer, bytearray())[offset : offset + size]
            found[self._work.buffer_of(span)] = data.ljust(round_up(size, 4), b"\0")
        return found

    def _tensor(self, name: str, tensor: Resource) -> dict[str, Any]:
        buffer = self._buffers.get(self._work.buffer_of(tensor))
        return {"name": name, **described(tensor), "buffer": buffer}

    def _check_inputs(self) -> None:
        work = self._work
        for name, tensor in self._inputs.items():
            if not described(tensor)["size"]:
                continue
            buffer, entry = tensor._storage.buffer, f"export: inputs[{name!r}]"
            if buffer not in work.recorded:
                raise ArgumentError(f"{entry} is not used by the recorded work")
            firsts = [
                next((each for each in commands if _concerns(each, tensor)), None)
                for commands in work.unwrapped
            ]
            read_first = any(isinstance(each, Dispatch) for each in firsts) or not any(firsts)
            if buffer not in work.state or not read_first:
                raise ArgumentError(
                    f"{entry} is set by the recorded work itself, which would overwrite a new "
                    "value. Make the tensor before the block."
                )


def check_size(size: int, limit: int, form: str, advice: str) -> None:
    if size > limit:
        raise LimitError(
            f"export: the tensors take {size:,} bytes, and {form} holds at most {limit:,}; {advice}"
        )


def _concerns(command: Work, tensor: Resource) -> bool:
    if not isinstance(tensor, Tensor) or not tensor._is_span:
        return tensor._storage.buffer in touched_by(command)
    buffer, start, size = tensor._range()
    return any(
        each.buffer is buffer and each.offset < start + size and start < each.offset + each.size
        for each in ranges_in(command)
    )


def _is_zeros(data: bytes) -> bool:
    return data.count(0) == len(data)


def _without_zeros(command: Work) -> Work:
    if isinstance(command, Write) and len(command.data) >= _BLOCK_BYTES and _is_zeros(command.data):
        return Clear(*ranges_in(command))
    return command


def _uploads(buffer: Buffer, data: bytes | bytearray) -> Iterator[Write]:
    """Buffers start as zeros, so those need no room."""
    for start in range(0, len(data), _UPLOAD_BYTES):
        piece = bytes(memoryview(data)[start : start + _UPLOAD_BYTES])
        words = np.frombuffer(piece, np.uint32)
        blocks = np.bitwise_or.reduceat(words, np.arange(0, words.size, _BLOCK_BYTES // 4))
        edges = np.flatnonzero(np.diff(blocks != 0, prepend=False, append=False)) * _BLOCK_BYTES
        for first, end in edges.reshape(-1, 2).tolist():
            yield Write(buffer, start + first, piece[first:end])
