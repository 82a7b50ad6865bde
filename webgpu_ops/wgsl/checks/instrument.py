"""Walk an entry point's statements, and gather the edits and the code that check it."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from types import MappingProxyType
from typing import Any

from ..handles import Handle
from ..interface import Footprint, Interface
from ..layout import Type, spelling
from ..syntax.declarations import Function, Module
from ..syntax.expressions import Expression
from ..syntax.statements import Statement, parse_body
from ..syntax.tokens import Edit, SourceError, Tokens, spell
from ..syntax.type_rules import Pointer, concrete
from ..template.render import Template
from . import records
from .accesses import WAITS, Accesses
from .comments import accepted
from .lines import Bits, marks
from .places import Watched, cells_in, leaves
from .records import Kind, Site
from .textures import Texture, needs_row, parameters_with_rows, row_parameters

_DIRECTIVES = ("wo_print", "wo_assert", "wo_use")
# The built-in functions that shaders/runtime/findings.wgsl.j2 calls.
_NEEDED = {"select", "bitcast", "arrayLength", "storageBarrier", "workgroupBarrier"} | {
    f"atomic{action}" for action in ("Load", "Store", "Add", "And", "Or", "Exchange")
}
_LABEL = re.compile(r'/\*(".*?")\*/')


@dataclass(frozen=True)
class Checks:
    edits: list[Edit]
    sites: list[Site]
    watched: dict[str, Watched]
    # Variables that code may reach unseen, and the lines that are not checked, with the cause.
    escaped: set[str]
    unchecked: list[tuple[int, str]]
    workgroup_cells: int
    # A cell of storage needs a second word where barriers can order it.
    words_per_cell: int
    # In the shadow buffer: where the bits of the lines that ran start, and where they end.
    lines_start: int
    lines_end: int
    values: dict[str, Any]  # for shaders/runtime/checks.wgsl.j2
    # The textures that have a row, by their positions among the textures and samplers.
    textures: dict[int, Handle] = field(default_factory=dict)
    # For each uniform block whose tensors must have been written: its site, and its type.
    uniforms: dict[int, tuple[int, Type]] = field(default_factory=dict)


class Unreadable(Exception):
    """Valid code that this pass cannot rewrite."""


def instrument(
    interface: Interface,
    footprint: Footprint,
    overrides: Mapping[str, float],
    *,
    nan: bool,
    given_up: str = "",
    bits: Bits = MappingProxyType({}),
) -> Checks:
    """With a cause in `given_up`, nothing is checked, but the shader runs in the same frame."""
    _refuse_hidden_built_ins(interface.module)
    lines = mark_lines(interface, bits)
    watched, cells = {}, 0
    for row, each in enumerate((each for each in interface.bindings if not each.uniform), 1):
        watched[each.name] = Watched(each.name, each.type, True, each.writable, row)
    rows = len(watched) + 1
    for name, of in footprint.workgroup_variables.items():
        watched[name] = Watched(name, of, False, True, cells)
        cells += cells_in(of) * watched[name].can_race
    textures, with_rows = {}, {}
    for position, handle in enumerate(interface.handles):
        if handle.kind != "sampler":
            textures[handle.name] = Texture(handle, f"{rows * needs_row(handle)}u", True)
        if needs_row(handle):
            with_rows[position], rows = handle, rows + 1
    accepting = accepted(interface.module)
    accesses = Accesses(interface.constants(overrides), watched, textures, accepting, nan)
    uniforms = {}
    for block, each in enumerate(each for each in interface.bindings if each.uniform):
        line = interface.module.variables[each.name].line
        if "uninitialized" not in accepting.get(line, ()):
            uniforms[block] = accesses.site(Site(line, each.name, each.name)), each.type
    walker = _Walker(accesses, interface.module)
    if given_up:
        accesses.escaped.update(watched)
        accesses.unchecked[interface.entry.line, f"it checks nothing, because {given_up}"] = None
    else:
        walker.edits += row_parameters(interface.module, interface.words)
        for name, function in interface.module.functions.items():
            if name in interface.words:
                walker.function(function)
    # After the cells of its variables, a workgroup has one for each barrier's count.
    first_count, cells = cells, cells + len(accesses.barriers)
    phased = not interface.words.isdisjoint(("storageBarrier", "textureBarrier"))
    values = lines.values | {
        "finds": True,
        "spelling": spelling,
        "accessors": list(accesses.accessors),
        "texel_accessors": list(accesses.texel_accessors),
        "words": interface.words,
        "barriers": accesses.barriers,
        "first_count": first_count,
        "kept": walker.kept,
        "rows": rows,
        "workgroup_cells": cells,
        "phased": phased,
        "nan": nan,
        "masked": "wo_use" in interface.words,
    }
    return Checks(
        lines.edits + walker.edits,
        accesses.sites,
        watched,
        accesses.escaped,
        list(accesses.unchecked),
        cells,
        1 + phased,
        lines.lines_start,
        lines.lines_end,
        values,
        with_rows,
        uniforms,
    )


def mark_lines(interface: Interface, bits: Bits) -> Checks:
    """For coverage alone: the shader notes which lines run, and otherwise behaves as it did."""
    reached = (x for name, x in interface.module.functions.items() if name in interface.words)
    edits = [edit for function in reached for edit in marks(function, bits)] if bits else []
    start = records.PRINTS_END if "wo_print" in interface.words else records.PRINTS
    words = max(bits.values(), default=-1) // 32 + 1
    values = {"records": records, "finds": False, "lines_start": start, "line_words": words}
    return Checks(edits, [], {}, set(), [], 0, 1, start, start + words, values)


def _refuse_hidden_built_ins(module: Module) -> None:
    for group in module.functions, module.variables, module.constants, module.overrides:
        for name in _NEEDED.intersection(group):
            raise SourceError(
                f"the sanitizer needs WGSL's own '{name}'; give yours another name",
                group[name].line,
            )


def functions_that_wait(module: Module) -> set[str]:
    """Those that hold a barrier, or call one that does."""
    callees = {name: [call.text for call in calls] for name, calls in module.calls.items()}
    found: set[str] = set()
    for name in TopologicalSorter(callees).static_order():
        if any(x.text in WAITS or x.text in found for x in module.functions[name].body):
            found.add(name)
    return found


def _lets(texts: Mapping[str, str]) -> str:
    return "".join(f"let {name} = {text}; " for name, text in texts.items())


class _Walker:
    def __init__(self, accesses: Accesses, module: Module) -> None:
        self.edits: list[Edit] = []
        self.kept: list[str] = []  # private variables, for indices that a `for` header uses twice
        self._accesses = accesses
        self._scope = accesses.scope
        self._module = module
        self._waiting = functions_that_wait(module)
        self._passes_rows = any(parameters_with_rows(x, module) for x in module.functions.values())

    def function(self, function: Function) -> None:
        try:
            body = parse_body(function.body)
        except SourceError as error:
            raise Unreadable(f"it cannot read '{function.name}' ({error})") from None
        with self._scope.inside(function):
            for statement in body:
                self._statement(statement)

    def _replace(self, tokens: Tokens, text: str) -> None:
        if "wo_" in text or self._passes_rows:
            self.edits.append((tokens[0].start, tokens[-1].end, text))

    def _statement(self, statement: Statement, loop: Statement | None = None) -> None:
        """`loop` is the `for` whose header holds it."""
        kind, parts, in_header = statement.kind, statement.parts, loop is not None
        if kind in ("let", "var"):
            self._declaration(statement, loop)
        elif kind == "const":
            self._scope.declare(statement)
        elif kind == "assign":
            self._replace(statement.tokens, self._assignment(statement, in_header))
        elif kind == "call":
            self._replace(statement.tokens, self._call(statement.expressions[0], in_header))
        elif kind == "block" and parts and parts[0].text in _DIRECTIVES:
            self._replace(statement.tokens, self._directive(statement))
        elif kind != "const_assert":
            with self._scope.nested():
                for part in parts:
                    if isinstance(part, Expression):
                        self._replace(part.tokens, self._accesses.value(part))
                    else:
                        self._statement(part, statement if kind == "for" else None)

    def _call(self, call: Expression, in_header: bool) -> str:
        """Two branches may call one function, so its barriers are also counted for each call."""
        text = self._accesses.call(call, discarded=True)
        if call.text not in self._waiting or in_header:
            return text
        if (number := self._accesses.barrier(call, "call")) is None:
            return text
        return f"wo_passes_{number} -= wo_passes; {text}; wo_passes_{number} += wo_passes"

    def _declaration(self, statement: Statement, loop: Statement | None) -> None:
        accesses, place = self._accesses, None
        for value in statement.expressions:
            place = accesses.place(value)
            if place and accesses.is_pointer(value):
                # The pointer stays, but each use of it goes to the variable by the saved indices.
                texts, place = accesses.saved(place)
                lets, pointer = _lets(texts), accesses.untouched(value, accesses.name_for)
                if loop and lets:  # Its header holds one statement, so these go before it.
                    start, end = loop.tokens[0].start, loop.tokens[-1].end
                    self.edits += [(start, start, "{ " + lets), (end, end, " }")]
                    lets = ""
                self._replace(statement.tokens, f"{lets}let {statement.text} = {pointer}")
            else:
                place = None
                self._replace(value.tokens, accesses.value(value))
        texture = next(map(self._scope.texture, statement.expressions), None)
        self._scope.declare(statement, place or texture)

    def _assignment(self, statement: Statement, in_header: bool) -> str:
        accesses, sign = self._accesses, statement.text
        target, *given = statement.expressions
        if target.text == "_" and accesses.place(given[0]):  # It only keeps a binding in use.
            return f"_ = {accesses.untouched(given[0], accesses.value)}"
        value = accesses.value(given[0]) if given else ""
        if not (place := accesses.place(target)):
            return f"{accesses.value(target, writes=True)} {sign} {value}"
        if sign == "=":
            return accesses.access("store", target, place, value)
        texts, saved = accesses.saved(place)
        result = f"{accesses.access('load', target, saved)} {sign[:-1]} ({value or 1})"
        if not in_header:
            return _lets(texts) + accesses.access("store", target, saved, result)
        # No `let` fits in a header, so the store's own arguments keep the indices for the load.
        self.kept += texts
        keeping = (f"{x}_keep({texts[x]})" if x in texts else x for x in saved.indices)
        return accesses.access("store", target, replace(saved, indices=tuple(keeping)), result)

    def _directive(self, block: Statement) -> str:
        mark, *lines = (part for part in block.parts if isinstance(part, Statement))
        given = [line.expressions[1] for line in lines]
        texts = [self._accesses.value(each) for each in given]
        if mark.text == "wo_use":
            return f"{{ wo_use_bytes({', '.join(texts)}); }}"
        types = tuple(map(self._printable, given))
        line, parts = block.tokens[0].line, [list(leaves(of)) for of in types]
        found = [leaf for each in parts for leaf in each]
        looped = any(not step.text for leaf in found for step in leaf.steps)
        if looped or sum(len(leaf.offsets) for leaf in found) > records.MOST_VALUES:
            raise SourceError(f"at most {records.MOST_VALUES} numbers can be shown at once", line)
        label = _LABEL.search(self._module.source, mark.tokens[-1].end)
        site = self._accesses.site(Site(line, json.loads(label[1]) if label else "", values=types))
        kind = Kind.PRINT if mark.text == "wo_print" else Kind.ASSERT
        values = {"records": records, "kind": int(kind), "site": site}
        text = Template.built_in("runtime/show").render(values | {"texts": texts, "parts": parts})
        return " ".join(text.split())

    def _printable(self, value: Expression) -> Type:
        of: Type | Pointer | None = concrete(self._scope.type_of(value))
        if of is None or isinstance(of, Pointer) or any(x.scalar.size > 4 for x in leaves(of)):
            raise SourceError(
                f"cannot show '{spell(value.tokens)}'; convert it, as in f32(...) or vec2u(...)",
                value.tokens[0].line,
            )
        return of
