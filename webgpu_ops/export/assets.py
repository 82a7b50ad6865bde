"""The templates and scripts that exported files are made from."""

import re
from pathlib import Path
from typing import Any

import jinja2

_HERE = Path(__file__).parent
_IMPORT = re.compile(r'^import \{[^}]*\} from "([^"]+)";\n', re.MULTILINE)
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_HERE / "templates"),
    autoescape=jinja2.select_autoescape(["html.j2"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def write_template(name: str, path: Path, **values: Any) -> None:
    # A file's name may hold bytes that are not text.
    with path.open("w", encoding="utf-8", errors="replace", newline="\n") as file:
        file.writelines(_TEMPLATES.get_template(name).generate(values))


def bundle(entry: str) -> str:
    """A script after all that it imports, in one scope: their top-level names must differ."""
    texts: dict[Path, str] = {}

    def add(path: Path) -> None:
        text = path.read_text(encoding="utf-8")
        for imported in _IMPORT.findall(text):
            add((path.parent / imported).resolve())
        texts.setdefault(path, re.sub(r"(?m)^export ", "", _IMPORT.sub("", text)))

    add(_HERE / "js" / entry)
    return "\n".join(texts.values())
