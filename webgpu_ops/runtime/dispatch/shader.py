"""Plain WGSL, as a JavaScript or Rust project has it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...dtypes import DType
from ...errors import ArgumentError
from ...wgsl.records import dtype_named
from ...wgsl.template.plain import Plain
from .function import ShaderFunction
from .kernel import Kernel
from .text import Text

if TYPE_CHECKING:
    from ..context import DeviceContext


class Shader:
    """Made by `Context.shader`: a checked module, with any number of entry points."""

    def __init__(self, context: "DeviceContext", sources: Sequence[str | Path]) -> None:
        context._queue.check_open()
        self._context = context
        self._plain = Plain.load(sources)
        self._text = Text(self._plain, {})
        with self._text.locating_errors():
            self._module = self._text.module(context, context.features)

    @property
    def source(self) -> str:
        """All the files, joined."""
        return self._text.source

    @property
    def entry_points(self) -> list[str]:
        """The names of its compute functions."""
        return self._module.entry_points

    def kernel(self, name: str | None = None, **overrides: Any) -> Kernel:
        """An entry point. `overrides` gives values for the calls that give none."""
        self._context._queue.check_open()
        if unknown := overrides.keys() - self._module.overrides.keys():
            known = list(self._module.overrides)
            raise ArgumentError(f"'{min(unknown)}' is none of the shader's overrides, {known}")
        return Kernel(self._context, self._plain, {}, entry_point=name, offered=overrides)

    def function(self, name: str) -> ShaderFunction:
        """A helper function, to call on NumPy arrays, once for each row."""
        self._context._queue.check_open()
        with self._text.locating_errors():
            return ShaderFunction(self._context, self._plain, self._text.written, name)

    def dtype(self, name: str) -> DType:
        """A struct as a structured NumPy dtype, with WGSL's offsets."""
        with self._text.locating_errors():
            return dtype_named(self._module, name)

    def __repr__(self) -> str:
        return f"Shader({', '.join(name for name, _ in self._plain.files)})"
