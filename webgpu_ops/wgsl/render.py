"""Render Jinja templates, and trace rendered lines back to the lines that made them."""

import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream
from jinja2.sandbox import SandboxedEnvironment

from ..errors import ArgumentError, ShaderError

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the shaders inside the package; a checkout holds them beside it.
SHADERS = _PACKAGE / "shaders" if (_PACKAGE / "shaders").is_dir() else _PACKAGE.parent / "shaders"

_INLINE = "<template>"
_TAG = re.compile(r"\{%.*?%\}|\{#.*?#\}")
_RAW = re.compile(r"\{%[-+]?\s*raw\s*%\}$")  # keeps its line end, and takes no `+`
_ORIGIN = re.compile("\0([^\0]*)\0(\\d+)\0")


class _KeepLineEnds(Extension):
    """Drop only lines that hold nothing but tags.

    `trim_blocks` also joins a line that merely ends in a tag to the next, which would pull code
    into a `//` comment.
    """

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        text = "\n".join(map(self._protect, re.split(r"\r\n|\r|\n", source)))
        # Jinja drops a file's last line end, which would do the same after an include.
        return text if filename == name else text.removesuffix("\n") + "\n\n"

    @staticmethod
    def _protect(line: str) -> str:
        if not line.endswith(("%}", "#}")) or line[-3:-2] in "+-" or _RAW.search(line):
            return line
        text = _TAG.sub("", line).strip()
        return f"{line[:-2]}+{line[-2:]}" if text and not text.endswith(line[-2:]) else line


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


def _environment(loader: jinja2.BaseLoader, *extensions: type[Extension]) -> jinja2.Environment:
    return SandboxedEnvironment(
        loader=loader,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        extensions=[_KeepLineEnds, *extensions],
    )


class Place(NamedTuple):
    """A line of a template."""

    file: str
    line: int
    text: str


@dataclass(frozen=True)
class Template:
    name: str
    environment: jinja2.Environment

    @staticmethod
    def load(source: str | Path) -> "Template":
        """A user's template. It can import files beside it, then the built-in ones."""
        if isinstance(source, Path):
            name, folders = str(source), [source.parent, SHADERS]
            try:
                text = source.read_text(encoding="utf-8-sig")
            except (OSError, UnicodeError) as error:
                raise ArgumentError(f"source: cannot read {source} as UTF-8: {error}") from None
        elif isinstance(source, str):
            name, folders, text = _INLINE, [SHADERS], source.removeprefix("\ufeff")
        else:
            raise ArgumentError(f"source must be text or a Path, not {type(source).__name__}")
        main = jinja2.FunctionLoader(lambda wanted: (text, name, None) if wanted == name else None)
        imports = jinja2.FileSystemLoader(folders, encoding="utf-8-sig")
        return Template(name, _environment(jinja2.ChoiceLoader([main, imports])))

    @staticmethod
    def built_in(name: str) -> "Template":
        return Template(f"{name}.wgsl.j2", _built_in_environment())

    def render(self, values: Mapping[str, Any]) -> str:
        try:
            return self.environment.get_template(self.name).render(values)
        except jinja2.TemplateSyntaxError as error:
            raise self._error(error.name or self.name, error.lineno, str(error.message)) from None
        except Exception as error:  # A template's expressions can raise anything.
            raise self._render_error(error) from None

    def error_at(self, line: int | None, message: str, values: Mapping[str, Any]) -> ShaderError:
        """An error about a rendered line, placed at the template line behind it."""
        if line is None:
            return ShaderError(f"{self.name}: {message}")
        rendered = self.render(values).split("\n")
        line = max(1, min(line, len(rendered)))
        origin = self._origin(line, len(rendered), values)
        if origin is None:
            return ShaderError(
                f"{self.name}, rendered line {line}: {message}\n    {rendered[line - 1].strip()}"
            )
        return self._error(*origin, message, rendered[line - 1])

    def place(self, line: int, values: Mapping[str, Any]) -> Place | None:
        """The template line behind a rendered line, if it can be traced."""
        origin = self._origin(line, self.render(values).count("\n") + 1, values)
        if origin is None:
            return None
        name, number = origin
        text, file, _ = self._source(name)
        return Place(file or name, number, "".join(text.splitlines()[number - 1 : number]).strip())

    def _origin(self, line: int, lines: int, values: Mapping[str, Any]) -> tuple[str, int] | None:
        # Marks go in a second rendering, so that they can never alter the real one.
        assert self.environment.loader
        marking = Template(self.name, _environment(self.environment.loader, _MarkOrigins))
        try:
            marked = marking.render(values).split("\n")
        except ShaderError:
            return None
        if len(marked) != lines:
            return None
        for text in marked[line - 1 :]:
            if marks := _ORIGIN.findall(text):
                return marks[-1][0], int(marks[-1][1])
        return self.name, len(self._source(self.name)[0].splitlines())

    def _source(self, name: str) -> tuple[str, str | None, Callable[[], bool] | None]:
        assert self.environment.loader
        return self.environment.loader.get_source(self.environment, name)

    def _render_error(self, error: Exception) -> ShaderError:
        message = str(error)
        if isinstance(error, jinja2.TemplateNotFound):
            message = f"cannot find '{error.name}' beside the template or among the built-in ones"
        # Jinja rewrites tracebacks so that a template's frames carry its own file and line.
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            if "__jinja_exception__" in frame.f_globals:
                file = frame.f_code.co_filename
                if file == self.name:
                    return self._error(file, line, message)
                return _quote(file, Path(file).read_text(encoding="utf-8-sig"), line, message)
        return ShaderError(f"{self.name}: {message}")

    def _error(self, name: str, line: int, message: str, rendered: str = "") -> ShaderError:
        text, file, _ = self._source(name)
        return _quote(file or name, text, line, message, rendered)


def _quote(file: str, text: str, line: int, message: str, rendered: str = "") -> ShaderError:
    quoted = "".join(text.splitlines()[line - 1 : line]).strip()
    report = f"{file}:{line}: {message}\n    {quoted}"
    if rendered.strip() not in ("", quoted):
        report += f"\nrendered as\n    {rendered.strip()}"
    return ShaderError(report)


@cache
def _built_in_environment() -> jinja2.Environment:
    return _environment(jinja2.FileSystemLoader(SHADERS))
