"""An ES module, its type declarations, and its weights."""

import hashlib
import struct
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..errors import ArgumentError
from ..files import replacing
from ..runtime.capture.recorder import Recorder
from .assets import bundle, write_template
from .named import Named
from .program import Program, check_size
from .scratch import starting_contents

# A mark, the format's version, and the SHA-256 of the rest. js/weights.js reads it.
_HEADER = struct.Struct("<8sI32s")
_MARK, _FORMAT = b"wgpu-ops", 1
_MOST_BYTES = 2000 << 20  # Chromium's largest ArrayBuffer is just under 2 GiB.


def write_module(recording: Recorder, path: Path, inputs: Named, outputs: Named) -> None:
    if recording._trace.before_replay:
        raise ArgumentError(
            "export: a module cannot repeat an optimizer's step, because Python counts the steps; "
            "end the recording before it, or export a page, which checks one step"
        )
    write_files(Program(recording, inputs, outputs), path)


def write_files(
    program: Program, path: Path, entry: str = "module.js", template: str = "module", **values: Any
) -> None:
    """The module is the script `entry` in a template. Both templates also get the `values`."""
    description = program.describe(starting_contents(program))
    encoder = program.encoder
    check_size(encoder.size, _MOST_BYTES, "a module", "export the work in several parts")
    digest = hashlib.sha256()
    for piece in encoder.data:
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
            file.writelines([header, *encoder.data])
        write_template(f"{template}.d.ts.j2", types, program=description, **values)
        write_template(
            f"{template}.js.j2",
            module,
            script=bundle(entry),
            program=description,
            weights={"header": list(header), "size": encoder.size},
            weights_url=f"./{quote(weights_path.name, errors='surrogateescape')}",
            **values,
        )
