"""One HTML file that runs a recording and compares its outputs with Python's."""

import base64
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from ..backends.interface import Buffer, Clear
from ..dtypes import FLOAT16, FLOAT32, UINT32, Array, stored_as
from ..errors import ArgumentError
from ..files import replacing
from ..runtime.capture.recorder import Recorder
from ..runtime.tensor import Tensor
from .assets import bundle, write_template
from .portable import rehearse, state_contents
from .program import Program, check_size

_MOST_BYTES = 256 << 20
_PIECE_BYTES = 12 << 20
_TOLERANCES = {FLOAT32: 1e-4, FLOAT16: 3e-3}


def write_page(
    recording: Recorder,
    path: Path,
    inputs: Mapping[str, Tensor],
    outputs: Mapping[str, Tensor],
    tolerance: float | None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    unchecked: Collection[str] = (),
) -> None:
    program = Program(recording, inputs, outputs)
    size = program.state_bytes + sum(tensor._storage.size for tensor in outputs.values())
    check_size(size, _MOST_BYTES, "a page", "export a module (.js), whose weights are apart")
    before = state_contents(recording)
    written = _written_state(recording)
    results = rehearse(recording, [*outputs.values(), *written], before)
    expected = results[: len(outputs)]
    unchanged = [
        tensor
        for tensor, after in zip(written, results[len(outputs) :], strict=True)
        if after.tobytes() == before[tensor._storage.buffer]
    ]
    leftovers = [each for each in unchanged if each._storage.buffer not in program.input_buffers]
    blanked = _needless(recording, leftovers, list(outputs.values()), expected, before)

    description, encoder = program.describe(before), program.encoder
    for output, values in zip(description["outputs"], expected, strict=True):
        output["expectedAt"] = encoder.store(values.astype(stored_as(values.dtype)).tobytes())
        allowed = _TOLERANCES.get(values.dtype, 0)
        output["tolerance"] = allowed if tolerance is None or not allowed else float(tolerance)
    description |= {
        "blank": encoder.encode(Clear(tensor._range()) for tensor in blanked),
        # An optimizer's later steps need numbers that only Python has.
        "evolves": len(unchanged) < len(written) and not recording._trace.before_replay,
        "dataBytes": encoder.size,
    }
    data = memoryview(b"".join(encoder.data))
    with replacing(path) as temporary:
        write_template(
            "page.html.j2",
            temporary,
            title=path.stem,
            adapter=recording._context.adapter.name,
            program=description,
            pieces=(
                base64.b64encode(data[start : start + _PIECE_BYTES]).decode()
                for start in range(0, len(data), _PIECE_BYTES)
            ),
            script=bundle("page.js"),
        )


def _written_state(recording: Recorder) -> list[Tensor]:
    trace = recording._trace
    written = (each for each in trace.held.values() if each.size and each in trace.written)
    return [Tensor(recording._context, each, (-(-each.size // 4),), UINT32) for each in written]


def _needless(
    recording: Recorder,
    leftovers: list[Tensor],
    outputs: list[Tensor],
    expected: list[Array],
    before: Mapping[Buffer, bytearray],
) -> list[Tensor]:
    """Those of the tensors left full by Python's run that the work does as well without.

    The page zeroes them before its check, or a kernel that wrote nothing would pass.
    """

    def same_without(tensors: list[Tensor]) -> bool:
        try:
            results = rehearse(recording, outputs, before, zeroed=tensors)
        except ArgumentError:  # A zero led to an index out of range.
            return False
        return all(a.tobytes() == b.tobytes() for a, b in zip(results, expected, strict=True))

    leftovers = [each for each in leftovers if np.any(before[each._storage.buffer])]
    if not leftovers or same_without(leftovers):
        return leftovers
    found: list[Tensor] = []
    for tensor in leftovers:
        if same_without([*found, tensor]):
            found.append(tensor)
    return found
