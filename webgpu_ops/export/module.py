"""An ES module, its type declarations, and its weights."""

import hashlib
import struct
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from ..errors import ArgumentError
from ..files import replacing
from ..runtime.capture.recorder import Recorder
from ..runtime.tensor import Tensor
from .assets import bundle, write_template
from .portable import state_contents
from .program import Program, check_size

# A mark, the format's version, and the SHA-256 of the rest. js/module.js reads it.
_HEADER = struct.Struct("<8sI32s")
_MARK, _FORMAT = b"wgpu-ops", 1
_MOST_BYTES = 2000 << 20  # Chromium's largest ArrayBuffer is just under 2 GiB.


def write_module(
    recording: Recorder, path: Path, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]
) -> None:
    if recording._trace.before_replay:
        raise ArgumentError(
            "export: a module cannot repeat an optimizer's step, because Python counts the steps; "
            "end the recording before it, or export a page, which checks one step"
        )
    program = Program(recording, inputs, outputs)
    check_size(program.state_bytes, _MOST_BYTES, "a module", "export the work in several parts")
    description = program.describe(state_contents(recording))
    digest = hashlib.sha256()
    for piece in program.encoder.data:
        digest.update(piece)
    header = _HEADER.pack(_MARK, _FORMAT, digest.digest())

    weights_path = path.with_suffix(".weights.bin")
    types_path = path.with_suffix(".d.mts" if path.suffix.lower() == ".mjs" else ".d.ts")
    with (
        replacing(types_path) as types,
        replacing(weights_path) as weights,
        replacing(path) as module,
    ):
        with weights.open("wb") as file:
            file.writelines([header, *program.encoder.data])
        write_template("module.d.ts.j2", types, program=description)
        write_template(
            "module.js.j2",
            module,
            script=bundle("module.js"),
            program=description,
            weights={"header": list(header), "size": program.encoder.size},
            weights_url=f"./{quote(weights_path.name, errors='surrogateescape')}",
        )
