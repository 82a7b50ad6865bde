"""Render Jinja templates, and trace rendered lines back to the lines that made them."""

import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream

from ...errors import ArgumentError, ShaderError
from .sandbox import LINE_END, MOST_CHARACTERS, Sandbox

_PACKAGE = Path(__file__).parents[2]
# A wheel holds the shaders inside the package; a checkout holds them beside it.
SHADERS = _PACKAGE / "shaders" if (_PACKAGE / "shaders").is_dir() else _PACKAGE.parent / "shaders"

_INLINE = "<template>"
_QUOTED_CHARACTERS = 400
_ORIGIN = re.compile("\0([^\0]*)\0(\\d+)\0")


class _MarkOrigins(Extension):
    """End each line of output with the template and line that it came from."""

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        for token in stream:
            if token.type != "data":
                yield token
                continue
            *lines, rest = token.value.split("\n")
            marked = (
                f"{line}\0{stream.name}\0{number}\0\n"
                for number, line in enumerate(lines, token.lineno)
            )
            yield Token(token.lineno, "data", "".join(marked) + rest)


class Place(NamedTuple):
    """A line of a template."""

    file: str
    line: int
    text: str


@dataclass(frozen=True)
class Template:
    name: str
    environment: Sandbox

    @staticmethod
    def load(source: str | Path) -> "Template":
        """A user's template. It can import files beside it, then the built-in ones."""
        text, name, folders = read_source(source), _INLINE, [SHADERS]
        if isinstance(source, Path):
            name, folders = str(source), [source.parent, SHADERS]
        main = jinja2.FunctionLoader(lambda wanted: (text, name, None) if wanted == name else None)
        imports = jinja2.FileSystemLoader(folders, encoding="utf-8-sig")
        return Template(name, Sandbox(jinja2.ChoiceLoader([main, imports])))

    @staticmethod
    def built_in(name: str) -> "Template":
        return Template(f"{name}.wgsl.j2", _built_in_environment())

    def render(self, values: Mapping[str, Any]) -> str:
        try:
            return self.environment.render(self.name, values)
        except jinja2.TemplateSyntaxError as error:
            name, message = error.name or self.name, str(error.message)
            if name.lower().endswith(".wgsl"):
                message += " (it was read as Jinja; for plain WGSL, use ctx.shader or --plain)"
            raise self._error(name, error.lineno, message) from None
        except Exception as error:  # A template's expressions can raise anything.
            raise self._render_error(error) from None

    def names_read(self, wanted: set[str]) -> set[str]:
        """Those that it can read, on any branch. It must have been rendered."""
        environment = self.environment
        while not wanted <= environment.names_read and environment.files_named:
            with suppress(jinja2.TemplateError, UnicodeError):  # On a branch that was not taken.
                environment.get_template(environment.files_named.pop())
        return wanted & environment.names_read

    def error_at(self, line: int | None, message: str, values: Mapping[str, Any]) -> ShaderError:
        """An error about a rendered line, placed at the template line behind it."""
        if line is None:
            return ShaderError(f"{self.name}: {message}")
        rendered = self.render(values).split("\n")
        line = max(1, min(line, len(rendered)))
        origin = self._origin(line, len(rendered), values)
        if origin is None:
            quoted = _shortened(rendered[line - 1])
            return ShaderError(f"{self.name}, rendered line {line}: {message}\n    {quoted}")
        return self._error(*origin, message, rendered[line - 1])

    def place(self, line: int, values: Mapping[str, Any]) -> Place | None:
        """The template line behind a rendered line, if it can be traced."""
        origin = self._origin(line, self.render(values).count("\n") + 1, values)
        if origin is None:
            return None
        name, number = origin
        text, file, _ = self._source(name)
        return Place(file or name, number, _line_of(text, number))

    def origins(self, values: Mapping[str, Any]) -> list[tuple[str, int]]:
        """The file and line behind each rendered line; nothing if they cannot be traced."""
        found = self._origins(self.render(values).count("\n") + 1, values)
        files = {name: self._source(name)[1] or name for name in {name for name, _ in found}}
        return [(files[name], line) for name, line in found]

    def _origin(self, line: int, lines: int, values: Mapping[str, Any]) -> tuple[str, int] | None:
        found = self._origins(lines, values)
        return found[min(line, lines) - 1] if found else None

    def _origins(self, lines: int, values: Mapping[str, Any]) -> list[tuple[str, int]]:
        # Marks go in a second rendering, so that they can never alter the real one.
        assert self.environment.loader
        marking = Template(self.name, Sandbox(self.environment.loader, _MarkOrigins))
        try:
            marked = marking.render(values).split("\n")
        except ShaderError:
            return []
        found = [(self.name, len(LINE_END.split(self._source(self.name)[0].rstrip())))]
        for text in reversed(marked):
            marks = _ORIGIN.findall(text)
            found.append((marks[-1][0], int(marks[-1][1])) if marks else found[-1])
        return found[:0:-1] if len(marked) == lines else []

    def _source(self, name: str) -> tuple[str, str | None, Callable[[], bool] | None]:
        assert self.environment.loader
        return self.environment.loader.get_source(self.environment, name)

    def _render_error(self, error: Exception) -> ShaderError:
        message = str(error) or type(error).__name__
        if isinstance(error, jinja2.TemplateNotFound):
            message = f"cannot find '{error.name}' beside the template or among the built-in ones"
            if ".." in (name := Path(str(error.name))).parts or name.is_absolute():
                message += "; a path cannot lead out of those folders"
        elif isinstance(error, RecursionError | SyntaxError):  # of the Python that Jinja writes
            message = "macros, includes or tags are nested too deeply, or use themselves for ever"
        elif isinstance(error, UnicodeDecodeError):
            message = f"cannot read the file named here as UTF-8: {error}"
        # Jinja rewrites tracebacks so that a template's frames carry its own file and line.
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            if "__jinja_exception__" in frame.f_globals:
                file = frame.f_code.co_filename
                if file == self.name:
                    return self._error(file, line, message)
                return quote(file, line, _line_of(read_source(Path(file)), line), message)
        return ShaderError(f"{self.name}: {message}")

    def _error(self, name: str, line: int, message: str, rendered: str = "") -> ShaderError:
        text, file, _ = self._source(name)
        return quote(file or name, line, _line_of(text, line), message, rendered)


def read_source(source: str | Path) -> str:
    if isinstance(source, str):
        if re.fullmatch(r"[^\n{;]+\.(wgsl|j2)", source, re.IGNORECASE) and "//" not in source:
            raise ArgumentError(f"source is the shader's text; for a file, pass Path({source!r})")
        return source.removeprefix("\ufeff")
    if not isinstance(source, Path):
        raise ArgumentError(f"source must be text or a Path, not {type(source).__name__}")
    try:
        with source.open(encoding="utf-8-sig") as file:
            return file.read(MOST_CHARACTERS + 1)
    except OSError as error:
        raise ArgumentError(f"source: cannot read {source}: {error.strerror}") from None
    except ValueError as error:
        raise ArgumentError(f"source: cannot read {source} as UTF-8: {error}") from None


def quote(file: str, line: int, quoted: str, message: str, rendered: str = "") -> ShaderError:
    report = f"{file}:{line}: {message}\n    {_shortened(quoted)}"
    if rendered.strip() not in ("", quoted):
        report += f"\nrendered as\n    {_shortened(rendered)}"
    return ShaderError(report)


def _line_of(text: str, number: int) -> str:
    return "".join(LINE_END.split(text)[number - 1 : number]).strip()


def _shortened(line: str) -> str:
    line = line.strip()
    return line if len(line) <= _QUOTED_CHARACTERS else f"{line[:_QUOTED_CHARACTERS]}..."


@cache
def _built_in_environment() -> Sandbox:
    return Sandbox(jinja2.FileSystemLoader(SHADERS))
