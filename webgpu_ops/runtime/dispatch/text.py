"""A shader's rendered text, and the way back from its lines to the user's."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from ...errors import ShaderError
from ...wgsl.checks.comments import activated
from ...wgsl.screening import screened
from ...wgsl.source import validated
from ...wgsl.syntax.declarations import Module, parse
from ...wgsl.syntax.tokens import SourceError
from ...wgsl.template.plain import Plain
from ...wgsl.template.render import Template
from ..sanitizer.coverage import Covered

if TYPE_CHECKING:
    from ..context import DeviceContext

EXTENSION_FEATURES = {"f16": "shader-f16", "subgroups": "subgroups"}


class Text:
    written: Module  # as it was before mending, once `module` has run
    covered = Covered()

    def __init__(self, template: Template | Plain, values: Mapping[str, Any]) -> None:
        self.source = template.render(values)
        self._template = template
        self._values = values
        self._added_lines = 0
        self._origins: dict[int, int] = {}

    def module(
        self, context: "DeviceContext", features: Collection[str], *, built_in: bool = False
    ) -> Module:
        """Parsed, and unless it is built in, validated and mended."""
        source = activated(self.source) if context._sanitizer else self.source
        module = parse(source) if built_in else screened(source, context._validate)
        if self._values.get("precision") == "f16" and "f16" not in module.extensions:
            self.source, source = (f"enable f16;\n{text}" for text in (self.source, source))
            self._added_lines, module = 1, parse(source)
        for extension, line in module.extensions.items():
            feature = EXTENSION_FEATURES.get(extension)
            if feature and feature not in features:
                offered = feature in context.adapter.features
                cause = "this Context turns off" if offered else f"{context.adapter} lacks"
                raise self.error(line, f"{extension} needs the feature '{feature}', which {cause}")
        self.written = module
        module = module if built_in else validated(module, context._validate)
        self._origins = module.origins
        if not built_in and context._instrumenter and (coverage := context._instrumenter.coverage):
            origins = self._template.origins(self._values)
            origins = origins[: self._added_lines] + origins
            self.covered = coverage.cover(self._template.name, self.source, origins)
        return module

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        try:
            yield
        except SourceError as error:
            line = self._origins.get(error.line or 0, error.line)
            in_source = line and line <= self.source.count("\n") + 1
            raise self.error(line if in_source else None, str(error)) from None
        except RecursionError:
            raise self.error(None, "types or expressions are nested too deeply") from None

    @property
    def error(self) -> Callable[[int | None, str], ShaderError]:
        """Places a message about a rendered line. It holds neither a kernel nor a context."""
        return partial(_error_at, self._template, self._values, self._added_lines)


def _error_at(
    template: Template | Plain,
    values: Mapping[str, Any],
    added_lines: int,
    line: int | None,
    message: str,
) -> ShaderError:
    return template.error_at((line - added_lines or None) if line else None, message, values)
