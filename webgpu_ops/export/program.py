"""A recording as the JSON and bytes that js/program.js runs."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

from ..backends.browser.commands import Encoder, limit_name, shader_json
from ..backends.interface import Buffer, Clear, Dispatch, Range, Shader, Write
from ..errors import ArgumentError, LimitError
from ..runtime.capture.recorder import Recorder
from ..runtime.tensor import Tensor
from .portable import Portable, plan_for_browsers

_UPLOAD_BYTES = 16 << 20


class Program:
    """Checks what is to be exported, before anything is read from the device."""

    def __init__(
        self, recording: Recorder, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]
    ) -> None:
        _check_names(recording, "inputs", inputs)
        _check_names(recording, "outputs", outputs)
        if not outputs:
            raise ArgumentError("export: outputs must name at least one tensor")
        self._inputs, self._outputs = inputs, outputs
        self._work = work = plan_for_browsers(recording)
        self._check_inputs()
        for name, tensor in outputs.items():
            if tensor.size and tensor._storage.buffer not in work.sizes:
                raise ArgumentError(f"export: outputs[{name!r}] is not part of the recorded work")
        self.state_bytes = sum(recording._trace.held[buffer].size for buffer in work.state)
        self.input_buffers = {tensor._storage.buffer for tensor in inputs.values()}
        self._buffers = {buffer: number for number, buffer in enumerate(work.sizes)}
        used = (each.shader for each in work.commands if isinstance(each, Dispatch))
        self._shaders: dict[Shader, int] = {each: n for n, each in enumerate(dict.fromkeys(used))}
        self.encoder = Encoder(self._buffers.__getitem__, lambda each: self._shaders[each.shader])

    def describe(self, contents: Mapping[Buffer, bytearray]) -> dict[str, Any]:
        """Also fills the encoder, last with the weights, which a browser drops once uploaded."""
        work, encoder = self._work, self.encoder
        changing = {*self.input_buffers, *_written(work)}
        state = set(work.state)
        step = encoder.encode(work.commands)
        reset = []
        for buffer in filter(changing.__contains__, work.sizes):
            # Temporaries too, or an edited shader could pass on an earlier run's results.
            reset += encoder.encode([Clear(Range(buffer, 0, work.sizes[buffer]))])
            if buffer in state:
                reset += encoder.encode(_uploads(buffer, contents[buffer]))
        kept_bytes = encoder.size
        constant = (buffer for buffer in work.state if buffer not in changing)
        weights = encoder.encode(
            write for buffer in constant for write in _uploads(buffer, contents[buffer])
        )
        return {
            "features": sorted(work.features),
            "limits": {limit_name(name): value for name, value in work.limits.items()},
            "shaders": [shader_json(each) | {"name": _public(each.name)} for each in self._shaders],
            "buffers": list(work.sizes.values()),
            "inputs": [self._tensor(*each) for each in self._inputs.items()],
            "outputs": [self._tensor(*each) for each in self._outputs.items()],
            "flag": {"buffer": self._buffers[work.flag], "size": work.sizes[work.flag]},
            "kernelNames": {number: _public(name) for number, name in work.kernel_names.items()},
            "keptBytes": kept_bytes,
            "weights": weights,
            "reset": reset,
            "step": step,
        }

    def _tensor(self, name: str, tensor: Tensor) -> dict[str, Any]:
        buffer, _, size = tensor._range()
        return {
            "name": name,
            "dtype": tensor.dtype.name,
            "shape": tensor.shape,
            "length": tensor.size,
            "buffer": self._buffers.get(buffer),
            "size": size,
        }

    def _check_inputs(self) -> None:
        names: dict[Buffer, str] = {}
        for name, tensor in self._inputs.items():
            if not tensor.size:
                continue
            buffer, described = tensor._storage.buffer, f"export: inputs[{name!r}]"
            first = next((each for each in self._work.commands if _touches(each, buffer)), None)
            if first is None:
                raise ArgumentError(f"{described} is not used by the recorded work")
            if buffer not in self._work.state or not isinstance(first, Dispatch):
                raise ArgumentError(
                    f"{described} is set by the recorded work itself, which would overwrite a new "
                    "value. Make the tensor before the block."
                )
            if names.setdefault(buffer, name) != name:
                raise ArgumentError(f"{described} shares its memory with inputs[{names[buffer]!r}]")


def check_size(size: int, limit: int, form: str, advice: str) -> None:
    if size > limit:
        raise LimitError(
            f"export: the tensors take {size:,} bytes, and {form} holds at most {limit:,}; {advice}"
        )


def _check_names(recording: Recorder, argument: str, tensors: object) -> None:
    if not isinstance(tensors, Mapping):
        raise ArgumentError(
            f"export: {argument} must map names to tensors, not be a {type(tensors).__name__}"
        )
    for name, tensor in tensors.items():
        if not isinstance(name, str):
            raise ArgumentError(f"export: the names in {argument} must be text, not {name!r}")
        described = f"export: {argument}[{name!r}]"
        if not isinstance(tensor, Tensor):
            raise ArgumentError(f"{described} must be a Tensor, not {type(tensor).__name__}")
        if tensor._is_span:
            raise ArgumentError(f"{described} is a span; name the whole tensor")
        if tensor._context is not recording._context:
            raise ArgumentError(f"{described} belongs to another Context")


def _public(kernel_name: str) -> str:
    """Without its template's folder, which is no business of those who get the file."""
    file, colon, entry_point = kernel_name.rpartition(":")
    return PurePath(file).name + colon + entry_point


def _touches(command: Dispatch | Write | Clear, buffer: Buffer) -> bool:
    if isinstance(command, Dispatch):
        return any(each.buffer == buffer for each in command.ranges)
    return bool(_target(command) == buffer)


def _target(command: Write | Clear) -> Buffer:
    return command.buffer if isinstance(command, Write) else command.range.buffer


def _written(work: Portable) -> Iterator[Buffer]:
    for command in work.commands:
        if isinstance(command, Dispatch):
            kinds = (slot.kind for slot in command.shader.slots if slot.kind != "uniform")
            bound = zip(kinds, command.ranges, strict=True)
            yield from (each.buffer for kind, each in bound if kind == "storage")
        else:
            yield _target(command)


def _uploads(buffer: Buffer, data: bytearray) -> Iterable[Write]:
    """Buffers start as zeros, so those need no room."""
    for start in range(0, len(data), _UPLOAD_BYTES):
        piece = data[start : start + _UPLOAD_BYTES]
        if piece.count(0) < len(piece):
            yield Write(buffer, start, bytes(piece))
