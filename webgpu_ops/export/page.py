"""One HTML file that runs a recording and compares its outputs with Python's."""

import base64
import json
import re
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..backends.interface import Buffer
from ..dtypes import UINT32, Array, stored_as
from ..errors import ArgumentError
from ..files import replacing
from ..runtime.capture.recorder import Recorder
from ..runtime.storage import Levels, Storage
from ..runtime.tensor import Tensor
from ..runtime.textures.texture import Texture
from .assets import bundle, write_template
from .contents import rehearse, state_contents
from .named import Named, Resource
from .page_kernels import describe_kernels
from .page_options import checked_outputs, checked_ranges
from .program import Program, check_size

_MOST_BYTES = 256 << 20
_PIECE_BYTES = 12 << 20
_TOLERANCES = {"float32": 1e-4, "float16": 3e-3}


def write_page(
    recording: Recorder,
    path: Path,
    inputs: Named,
    outputs: Named,
    tolerance: float | None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    unchecked: Collection[str] = (),
) -> None:
    program = Program(recording, inputs, outputs)
    sliders, left_out = checked_ranges(ranges, inputs), checked_outputs(unchecked, outputs)
    size = program.state_bytes + sum(tensor._storage.size for tensor in outputs.values())
    check_size(size, _MOST_BYTES, "a page", "export a module (.js), whose weights are apart")
    before = state_contents(recording)
    written = _written_state(recording)
    parts = [part for each in written.values() for part in each]
    results = iter(rehearse(recording, [*outputs.values(), *parts], before))
    expected = [next(results) for _ in outputs]
    unchanged = [
        each[0]
        for buffer, each in written.items()
        if before[buffer].startswith(b"".join(next(results).tobytes() for _ in each))
    ]
    leftovers = [each for each in unchanged if each._storage.buffer not in program.input_buffers]
    compared = [
        (outputs[x], y) for x, y in zip(outputs, expected, strict=True) if x not in left_out
    ]
    blanked = _needless(recording, leftovers, compared, before)

    description, encoder = program.describe(before), program.encoder
    for output, values in zip(description["outputs"], expected, strict=True):
        output["expectedAt"] = encoder.store(values.astype(stored_as(values.dtype)).tobytes())
        output |= _allowance(output, tolerance) | {"unchecked": output["name"] in left_out}
    for entry in description["inputs"]:
        entry["range"] = sliders.get(entry["name"])
    describe_kernels(description["shaders"], program.shaders)
    description |= {
        "blank": [program._buffers.get(each._storage.buffer) for each in blanked],
        # An optimizer's later steps need numbers that only Python has.
        "evolves": len(unchanged) < len(written) and not recording._trace.before_replay,
        "dataBytes": encoder.size,
    }
    data = memoryview(b"".join(encoder.data))
    # The page keeps a visitor's edits under this, so that a new export starts with its own text.
    description["digest"] = zlib.crc32(data, zlib.crc32(json.dumps(description).encode()))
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
            script=bundle("page/main.js"),
        )


def _allowance(output: dict[str, Any], tolerance: float | None) -> dict[str, Any]:
    """The relative `tolerances` by type, where none is 0, and a `slack` of whole steps."""
    tolerances = _TOLERANCES if tolerance is None else dict.fromkeys(_TOLERANCES, tolerance)
    # Devices may round a float to either neighbour as they store it in a normalised format.
    if re.search(r"(8|16)[su]norm", output.get("format", "")):
        return {"tolerances": {output["dtype"]: tolerance or 0}, "slack": 1}
    return {"tolerances": tolerances, "slack": 0}


def _written_state(recording: Recorder) -> dict[Buffer, list[Resource]]:
    """All of each buffer that outlasts the work and is written by it: a tensor, or mip levels."""
    context, trace = recording._context, recording._trace

    def parts_of(storage: Storage) -> list[Resource]:
        if storage.layout is None:
            return [Tensor(context, storage, (-(-storage.size // 4),), UINT32)]
        return [Texture(context, Levels(storage, n, 1)) for n in range(storage.layout.mip_levels)]

    return {x.buffer: parts_of(x) for x in trace.held.values() if x.size and x in trace.written}


def _needless(
    recording: Recorder,
    leftovers: list[Resource],
    compared: list[tuple[Resource, Array]],
    before: Mapping[Buffer, bytearray],
) -> list[Resource]:
    """Those of the tensors left full by Python's run that the work does as well without.

    The page zeroes them before its check, or a kernel that wrote nothing would pass.
    """
    outputs, expected = [x for x, _ in compared], [y for _, y in compared]

    def same_without(tensors: list[Resource]) -> bool:
        try:
            results = rehearse(recording, outputs, before, zeroed=tensors)
        except ArgumentError:  # A zero led to an index out of range.
            return False
        return all(a.tobytes() == b.tobytes() for a, b in zip(results, expected, strict=True))

    leftovers = [each for each in leftovers if np.any(before[each._storage.buffer])]
    if not leftovers or same_without(leftovers):
        return leftovers
    found: list[Resource] = []
    for tensor in leftovers:
        if same_without([*found, tensor]):
            found.append(tensor)
    return found
