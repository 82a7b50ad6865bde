"""One dispatch of a template, as `run` and `watch` make it and show it."""

import io
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..context import Context
from ..dtypes import Array
from ..errors import ArgumentError
from ..files import checked_path, replacing
from ..runtime.dispatch.kernel import Kernel
from ..runtime.dispatch.templates import template_kernel, unused_values
from ..runtime.display import summarize
from ..runtime.records import leaves
from ..runtime.tensor import Tensor
from ..runtime.textures.formats import FORMATS
from ..runtime.textures.texture import Texture
from . import _options as options
from . import _png, _resources

_SHOWN_VALUES = 8
_QUICK_SECONDS = 1.0


class Result(NamedTuple):
    adapter: str
    seconds: float
    outputs: dict[str, Array]
    saved: dict[str, Path]

    def as_json(self) -> dict[str, Any]:
        outputs = {
            name: {"shape": values.shape, "dtype": str(values.dtype)}
            | summarize(values)._asdict()
            # JSON has no spelling for NaN or infinity.
            | {"first": [x if math.isfinite(x) else str(x) for x in _first(values)]}
            | {"file": str(self.saved[name]) if name in self.saved else None}
            for name, values in self.outputs.items()
        }
        return {"adapter": self.adapter, "seconds": self.seconds, "outputs": outputs}

    def __str__(self) -> str:
        lines = [f"Ran in {self.seconds * 1e3:.3f} ms on {self.adapter}"]
        for name, values in self.outputs.items():
            lines.append(f"{name}: {values.dtype} of shape {values.shape}; {summarize(values)}")
            edge = 3 if values.ndim < 3 else 2  # A picture would fill the screen.
            shown = np.array2string(
                values, threshold=64, edgeitems=edge, prefix="  ", separator=", "
            )
            lines.append(f"  saved to {self.saved[name]}" if name in self.saved else f"  {shown}")
        return "\n".join(lines)


@dataclass(frozen=True)
class Job:
    file: Path
    values: Mapping[str, Any]
    grid: Mapping[str, Any]
    # The texts of --input, --random, --output and --set, by `options.arguments`' names for them.
    call: Mapping[str, Any]
    saves: Mapping[str, str]
    plain: bool = False
    libraries: Sequence[Path] = ()

    def run(self, context: Context) -> Result:
        source = options.load_source(self.file, self.plain, self.libraries)
        kernel = template_kernel(context, source, self.values)
        for sentence in unused_values(kernel):
            print(f"webgpu-ops: {sentence}", file=sys.stderr)
        arguments = _resources.arguments(context, kernel, self.call)
        targets = self._targets(arguments)
        seconds = self._timed(context, kernel, arguments)
        written = [each.name for each in kernel._interface.bindings if each.writable]
        written += [each.name for each in kernel._interface.handles if each.writable]
        outputs = {name: arguments[name].numpy() for name in (*written, *targets)}
        if seconds < _QUICK_SECONDS:  # A driver may finish compiling during the first dispatch.
            del arguments
            arguments = _resources.arguments(context, kernel, self.call)
            seconds = self._timed(context, kernel, arguments)
        files = {
            path: _contents(name, path, outputs[name], arguments[name])
            for name, path in targets.items()
        }
        for path, contents in files.items():
            with replacing(path) as temporary:
                temporary.write_bytes(contents)
        shown: dict[str, Array] = {}
        saved: dict[str, Path] = {}
        for name, values in outputs.items():
            fields = dict(leaves(values, f"{name}.")) or {name: values}
            shown |= fields
            saved |= dict.fromkeys(fields, targets[name]) if name in targets else {}
        return Result(str(context.adapter), seconds, shown, saved)

    def _targets(self, arguments: Mapping[str, Any]) -> dict[str, Path]:
        targets = {name: checked_path(text, f"--save {name}") for name, text in self.saves.items()}
        for name, path in targets.items():
            with options.naming(f"--save {name}"):
                if not isinstance(value := arguments.get(name), Tensor | Texture):
                    raise ArgumentError("no tensor has this name, and no texture")
                if _png.is_png(path):
                    _png.check_fits(value)
                elif path.suffix.lower() != ".npy":
                    raise ArgumentError(f"the file's name must end in .npy or .png, not {path}")
        if len({path.resolve() for path in targets.values()}) < len(targets):
            raise ArgumentError("--save: two tensors cannot go in one file")
        return targets

    def _timed(self, context: Context, kernel: Kernel, arguments: Mapping[str, Any]) -> float:
        with context.profile() as profile:
            kernel(**arguments, **_resources.sized(self.grid, arguments))
        context.wait()
        return sum(each.seconds for each in profile.kernels.values())


def _contents(name: str, path: Path, values: Array, source: Tensor | Texture) -> bytes | memoryview:
    if not _png.is_png(path):
        np.save(file := io.BytesIO(), values)
        return file.getbuffer()
    with options.naming(f"--save {name}"):
        if isinstance(source, Tensor):
            return _png.encoded(name, values, None)
        rows = values[None] if source.dimension == "1d" else values
        return _png.encoded(name, rows, FORMATS[source.format])


def _first(values: Array) -> list[Any]:
    return [value.item() for value in values.flat[:_SHOWN_VALUES]]
