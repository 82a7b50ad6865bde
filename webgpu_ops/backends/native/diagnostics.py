"""Read the reports of wgpu's shader compiler."""

import re
from contextlib import suppress

from ...wgsl.fxc import longest_statement, refusals, storage_size_query
from ...wgsl.syntax.declarations import parse
from ...wgsl.syntax.tokens import SourceError
from ..interface import Shader
from ..naga import source_error

_OTHER_COMPILERS = (
    "FXC is DX12's old compiler. To avoid it, choose the GPU's Vulkan adapter, or put "
    "dxcompiler.dll from Microsoft's DirectXShaderCompiler on PATH."
)


def pipeline_error(shader: Shader, report: str) -> SourceError:
    """As `source_error`, but this is also the stage at which FXC sees a shader."""
    if "redefinition of 'NagaRWDimensions" in report:
        return SourceError(
            "on DX12, wgpu cannot take textureDimensions of two storage textures that differ only "
            "in access or precision; pass one size as a uniform",
            storage_size_query(parse(shader.source)),
        )
    if "FXC" not in report:
        return source_error(report)
    if "memory exhausted" in report:
        cause = "FXC cannot parse so long an expression; split it into statements"
        return SourceError(f"{cause}. {_OTHER_COMPILERS}", longest_statement(shader.source))
    errors = dict(re.findall(r"error (X\d+): (.*)", report)[::-1])
    said = "; ".join(f"{code}: {text.rstrip('.')}" for code, text in reversed(errors.items()))
    said = said or report.strip().rpartition("\n")[2].strip()
    with suppress(SourceError, RecursionError):
        for each in refusals(parse(shader.source), shader.entry_point):
            if errors.keys() & each.codes:
                return SourceError(f"{each.message} ({said}). {_OTHER_COMPILERS}", each.line)
    return SourceError(f"FXC refuses this shader ({said}). {_OTHER_COMPILERS}", None)
