"""Write a recording as a page or as an ES module. Reached through `Recording.export`."""

from collections.abc import Collection, Mapping
from os import PathLike

from .. import checks as check
from ..errors import ArgumentError
from ..files import checked_path
from ..runtime.capture.recorder import Recorder
from .module import write_module
from .named import Named
from .page import write_page

__all__: list[str] = []


def export(
    recording: Recorder,
    path: str | PathLike[str],
    inputs: Named,
    outputs: Named,
    tolerance: float | None,
    ranges: Mapping[str, tuple[float, float]] | None,
    unchecked: Collection[str],
) -> None:
    target = checked_path(path, "path")
    if tolerance is not None:
        tolerance = check.number("export", "tolerance", tolerance, 0)
    if target.suffix.lower() in (".html", ".htm"):
        write_page(recording, target, inputs, outputs, tolerance, ranges, unchecked)
    elif target.suffix.lower() in (".js", ".mjs"):
        if tolerance is not None or unchecked != ():
            argument = "unchecked" if tolerance is None else "tolerance"
            raise ArgumentError(f"export: {argument} is for a page; a module compares nothing")
        if ranges is not None:
            raise ArgumentError("export: ranges is for a page; a module has no sliders")
        write_module(recording, target, inputs, outputs)
    else:
        raise ArgumentError(
            "export: path must end in .html for a page, or in .js or .mjs for a module, "
            f"not {target.name!r}"
        )
