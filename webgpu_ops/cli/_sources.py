"""A template's files, read without rendering it, so that it need not be right."""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..wgsl.template.render import SHADERS

_IMPORT = re.compile(r"""\{%[-+]?\s*(?:import|from|include|extends)\s+["']([^"'\0]+)""")
_LONGEST = 1 << 24
# These act without a mention, or are mentioned by another name.
_MENTIONS = {"workgroup_size": "workgroupSize", "precision": "", "entry_point": ""}


def sources(template: Path) -> dict[Path, str]:
    """The template, and each file that an import by a literal name could mean, with their texts."""
    found: dict[Path, str] = {}
    pending = [template]
    while pending:
        if (path := Path(os.path.realpath(pending.pop()))) not in found:
            found[path] = ""
            with suppress(OSError, UnicodeError):
                if path.is_file():  # A pipe can be read only once.
                    with path.open(encoding="utf-8-sig") as file:
                        found[path] = file.read(_LONGEST)
            names = _IMPORT.findall(found[path])
            pending += [folder / name for name in names for folder in (template.parent, SHADERS)]
    return found


def warn_of_unused(names: Iterable[str], templates: Iterable[Path]) -> None:
    """A misspelt value would otherwise leave its default in force, unseen."""
    text = "\n".join(text for each in templates for text in sources(each).values())
    words = {"", *re.findall(r"\w+", text)}
    for name in names if text else ():
        if words.isdisjoint((word := _MENTIONS.get(name, name), name)):
            print(f"webgpu-ops: {name} has no effect: no template mentions {word}", file=sys.stderr)
