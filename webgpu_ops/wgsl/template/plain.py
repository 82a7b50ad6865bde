"""Plain WGSL from several files, joined as one module, with errors at each file's own line."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import ArgumentError, ShaderError
from ..syntax.tokens import CLOSERS, OPENERS, Cursor, SourceError, apply_edits, spell, tokenize
from .render import Place, quote, read_source
from .sandbox import LINE_END, MOST_CHARACTERS


@dataclass(frozen=True)
class Plain:
    """Stands in for a `Template`. Its name is that of the last file."""

    name: str
    files: tuple[tuple[str, str], ...]  # each one's name and text

    @staticmethod
    def load(sources: Sequence[str | Path]) -> "Plain":
        if not sources:
            raise ArgumentError("give at least one source, as text or a Path")
        files: dict[object, tuple[str, str]] = {}
        for number, source in enumerate(sources, 1):
            text = "\n".join(LINE_END.split(read_source(source)))
            if isinstance(source, Path):
                name = str(source)
                files.setdefault(source.resolve(), (name, text))
            else:
                name = f"<text {number}>" if len(sources) > 1 else "<text>"
                files[number] = name, text
        if sum(len(text) for _, text in files.values()) > MOST_CHARACTERS:
            raise ShaderError(f"{name}: a shader can have {MOST_CHARACTERS:,} characters")
        return Plain(name, tuple(files.values()))

    def followed_by(self, name: str, text: str) -> "Plain":
        return Plain(self.name, (*self.files, (name, text)))

    def render(self, values: Mapping[str, Any]) -> str:
        """Directives must come before all declarations, so those of later files move to line 1."""
        directives: list[str] = []
        texts = [self._whole(*self.files[0], None)]
        texts += [self._whole(name, text, directives) for name, text in self.files[1:]]
        return "".join(dict.fromkeys(directives)) + "\n".join(texts)

    def names_read(self, wanted: set[str]) -> set[str]:
        return set()

    def place(self, line: int, values: Mapping[str, Any]) -> Place | None:
        return next((Place(name, at, text) for name, at, text in self._lines(line)), None)

    def origins(self, values: Mapping[str, Any]) -> list[tuple[str, int]]:
        """The file and line behind each joined line."""
        return [(name, at + 1) for name, text in self.files for at in range(text.count("\n") + 1)]

    def error_at(self, line: int | None, message: str, values: Mapping[str, Any]) -> ShaderError:
        if not (place := line and self.place(line, values)):
            return ShaderError(f"{self.name}: {message}")
        return quote(place.file, place.line, place.text, message)

    def _lines(self, line: int) -> Iterator[tuple[str, int, str]]:
        for name, text in self.files:
            if 0 < line <= len(lines := text.split("\n")):
                yield name, line, lines[line - 1].strip()
            line -= len(lines)

    def _whole(self, name: str, text: str, directives: list[str] | None) -> str:
        """A file that ends inside a comment or a bracket would put the blame on the next."""
        if len(self.files) == 1:
            return text
        try:
            cursor, edits, opened = Cursor(tokenize(text)), [], []
            for token in cursor.tokens:
                if token.text in OPENERS:
                    opened.append(token)
                elif token.text in CLOSERS and opened:
                    opened.pop()
            if opened:
                raise SourceError(f"this '{opened[-1].text}' is never closed", opened[-1].line)
            if cursor.tokens and (last := cursor.tokens[-1]).text not in ";}":
                raise SourceError("the file ends inside a declaration", last.line)
            while directives is not None and cursor.peek() in ("enable", "requires", "diagnostic"):
                words, end = cursor.until(";"), cursor.take().end
                directives.append(f"{spell(words)}; ")
                edits.append((words[0].start, end, ""))
        except SourceError as error:
            line = error.line or 1
            raise quote(name, line, text.split("\n")[line - 1].strip(), str(error)) from None
        return apply_edits(text, edits)
