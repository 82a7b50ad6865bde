"""What a page's editor and controls need to know of each kernel."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ..backends.interface import Shader
from ..wgsl.interface import Interface
from ..wgsl.layout import Repeated, Scalar, Struct, Type
from ..wgsl.syntax.declarations import parse

_MOST_UNIFORMS = 64
# A built-in kernel is named like "matmul (matmul/tiled)", and a user's like "blur.wgsl:main".
_BUILT_IN = re.compile(r"(.+) \(([^()]*)\)")
# What shaders/runtime/entry.wgsl.j2 declares ahead of its entry point.
_SUPPORT = re.compile(
    r"^(?:struct wo_Grid |@group\(0\) @binding\(\d+\) var<[^>]*> wo_fault:).*(?=^@compute)",
    re.MULTILINE | re.DOTALL,
)


def describe_kernels(entries: list[dict[str, Any]], shaders: Sequence[Shader]) -> None:
    """Adds to the description's entry for each shader."""
    for entry, shader in zip(entries, shaders, strict=True):
        source, entry_point = shader.written
        interface = Interface(parse(source), entry_point)
        uniforms = _uniforms(interface, shader)
        support = _SUPPORT.search(shader.source)
        entry |= _titles(entry["name"]) | {
            # A browser's text box would change other line ends, and so seem to hold an edit.
            "written": {"source": re.sub(r"\r\n?", "\n", source), "entryPoint": entry_point},
            "support": support[0] if support else "",
            "overrides": list(_overrides(interface, shader)),
            "uniforms": list(itertools.islice(uniforms, _MOST_UNIFORMS)),
            "moreUniforms": sum(1 for _ in uniforms),
        }
    totals, seen = Counter(entry["title"] for entry in entries), Counter[str]()
    for entry in entries:
        if totals[title := entry["title"]] > 1:
            seen[title] += 1
            entry["title"] = f"{title} #{seen[title]}"


def _titles(name: str) -> dict[str, Any]:
    if built_in := _BUILT_IN.fullmatch(name):
        return {"title": built_in[1], "detail": built_in[2], "builtIn": True}
    file, _, entry_point = name.rpartition(":")
    by_file = entry_point == "main" and file and not file.startswith("<")
    title, detail = (file, entry_point) if by_file else (entry_point, file)
    return {"title": title, "detail": detail, "builtIn": False}


def _overrides(interface: Interface, shader: Shader) -> Iterator[dict[str, Any]]:
    passed = dict(shader.constants)
    for name, each in interface.overrides.items():
        value = {"value": float(passed[each.key])} if each.key in passed else {}
        yield {"name": name, "key": each.key, "scalar": each.scalar, **value}


def _uniforms(interface: Interface, shader: Shader) -> Iterator[dict[str, Any]]:
    """Each scalar or vector, with its place among a dispatch's uniform blocks."""
    blocks = [(slot.group, slot.number) for slot in shader.slots if slot.kind == "uniform"]
    bindings = [each for each in interface.bindings if each.uniform]
    for binding in bindings:
        # As in a call, a struct's fields go by their own names, unless that could be ambiguous.
        bare = isinstance(binding.type, Struct) and len(bindings) == 1
        for part in _parts("" if bare else binding.name, binding.type, 0):
            yield part | {"block": blocks.index((binding.group, binding.number))}


def _parts(name: str, of: Type, offset: int) -> Iterator[dict[str, Any]]:
    if isinstance(of, Scalar):
        yield {"name": name, "scalar": of.name, "count": 1, "offset": offset}
    elif isinstance(of, Repeated) and of.kind == "vector":
        yield from (part | {"count": of.count} for part in _parts(name, of.element, offset))
    elif isinstance(of, Repeated):
        for index in range(of.count):
            yield from _parts(f"{name}[{index}]", of.element, offset + index * of.stride)
    else:
        for member in of.members:
            path = f"{name}.{member.name}".removeprefix(".")
            yield from _parts(path, member.type, offset + member.offset)
