"""Write a recording as a page or as an ES module. Reached through `Recording.export`."""

from collections.abc import Mapping
from os import PathLike

from .. import checks as check
from ..errors import ArgumentError
from ..files import checked_path
from ..runtime.capture.recorder import Recorder
from ..runtime.tensor import Tensor
from .module import write_module
from .page import write_page

__all__: list[str] = []


def export(
    recording: Recorder,
    path: str | PathLike[str],
    inputs: Mapping[str, Tensor],
    outputs: Mapping[str, Tensor],
    tolerance: float | None,
) -> None:
    target = checked_path(path, "path")
    if tolerance is not None:
        tolerance = check.number("export", "tolerance", tolerance, 0)
    if target.suffix.lower() in (".html", ".htm"):
        write_page(recording, target, inputs, outputs, tolerance)
    elif target.suffix.lower() in (".js", ".mjs"):
        if tolerance is not None:
            raise ArgumentError("export: tolerance is for a page; a module compares nothing")
        write_module(recording, target, inputs, outputs)
    else:
        raise ArgumentError(
            "export: path must end in .html for a page, or in .js or .mjs for a module, "
            f"not {target.name!r}"
        )
