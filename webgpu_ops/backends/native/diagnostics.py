"""Read the reports of wgpu's shader compiler."""

import re
from contextlib import suppress

from ...wgsl.fxc import refusals
from ...wgsl.syntax.declarations import parse
from ...wgsl.syntax.tokens import SourceError
from ..interface import Shader

_OTHER_COMPILERS = (
    "FXC is DX12's old compiler. To avoid it, choose the GPU's Vulkan adapter, or put "
    "dxcompiler.dll from Microsoft's DirectXShaderCompiler on PATH."
)


def pipeline_error(shader: Shader, report: str) -> SourceError:
    """As `source_error`, but this is also the stage at which FXC sees a shader."""
    if "FXC" not in report:
        return source_error(report)
    errors = dict(re.findall(r"error (X\d+): (.*)", report)[::-1])
    said = "; ".join(f"{code}: {text.rstrip('.')}" for code, text in reversed(errors.items()))
    said = said or report.strip().rpartition("\n")[2].strip()
    with suppress(SourceError, RecursionError):
        for each in refusals(parse(shader.source), shader.entry_point):
            if errors.keys() & each.codes:
                return SourceError(f"{each.message} ({said}). {_OTHER_COMPILERS}", each.line)
    return SourceError(f"FXC refuses this shader ({said}). {_OTHER_COMPILERS}", None)


def source_error(report: str) -> SourceError:
    """Naga's headline, labels and notes, without its drawing of the rewritten source."""
    report = report.split("Caused by:")[-1]
    place = re.search(r"┌─ \S*:(\d+):\d+", report)
    # The last mark is the most precise: earlier ones outline the enclosing function.
    marked = re.findall(r"^ *(\d+) │.*\n *│[ │]*\^", report, re.MULTILINE)
    line = int(marked[-1]) if marked else int(place[1]) if place else None
    parts: list[str] = []
    for text in map(str.strip, report.splitlines()):
        if label := re.match(r"│[ │╰─^]*\^ (.+)", text):
            text = label[1]
        elif re.match(r"\d* *[│┌·]|In wgpu", text):
            continue
        text = re.sub(
            r"^= |^\^+ |^Shader '.*?' parsing error: |^Shader validation error: ", "", text
        )
        noise = "naga::" in text or "allowed type" in text or "accepts the following" in text
        if text and not noise and not any(text in part for part in parts):
            parts.append(text)
    return SourceError("; ".join(parts), line)
