"""Passes that give a shader the behaviour that the specification promises.

Each keeps the shader's lines at their numbers and adds new code only at the end, so a compiler's
line numbers still lead to the template.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .checks.instrument import Checks
from .interface import Footprint, Interface
from .layout import Repeated, Scalar, Type, scalars_in
from .syntax.declarations import Function, Module, take_type
from .syntax.tokens import Cursor, Edit, apply_edits, spell, tokenize
from .template.render import Template

REPORT_INDEX = "wo_report_index"
# The functions that the runtime supplies, with their parameters.
_REPORTERS = {
    REPORT_INDEX: "index: i32, limit: i32",
    "wo_report_grid": "count: u32, limit: u32",
    "wo_warn_of_wrapping": "",
}
_CHECKS_INPUTS = ("global_invocation_id", "workgroup_id", "num_workgroups")


@dataclass(frozen=True)
class Rewritten:
    source: str
    entry_point: str
    # The numbers, in group 0, of bindings that the runtime must fill.
    fault_binding: int | None
    grid_binding: int | None
    table_binding: int | None = None


def rewrite(
    interface: Interface,
    footprint: Footprint,
    *,
    kernel_id: int,
    zero_workgroup_memory: bool,
    detect_cut_loops: bool,
    partial_grid: bool,
    checks: Checks | None = None,
) -> Rewritten:
    """With `partial_grid`, the shader runs as one part of a grid too large for one dispatch."""
    module, entry = interface.module, interface.entry
    free = (number for number in itertools.count() if number not in interface.numbers_taken)
    detect_cut_loops &= interface.has_loops
    reports = not interface.words.isdisjoint(_REPORTERS)
    fault_binding = next(free) if detect_cut_loops or reports or checks else None
    grid_binding = next(free) if partial_grid else None
    table_binding = next(free) if checks else None
    to_zero = footprint.workgroup_variables if zero_workgroup_memory else {}

    sizes = [spell(size) for size in entry.attributes["workgroup_size"].arguments]
    # The compiler has the last word on a size that we worked out, and that the grid relies on.
    assertions = "".join(
        f"\nconst_assert(({size}) == {value});"
        for size, value in zip(sizes, footprint.workgroup_size, strict=False)
        if not size.isdigit() and interface.words.isdisjoint(module.overrides)
    )
    edits = [*_initialise_variables(module), *(checks.edits if checks else [])]
    if not (edits or to_zero or partial_grid or fault_binding is not None):
        return Rewritten(module.source + assertions, entry.name, None, None)

    # The entry point becomes a plain function, so code can run after each of its returns.
    stripped = [entry.attributes["compute"], entry.attributes["workgroup_size"]]
    stripped += [each for parameter in entry.parameters for each in parameter.attributes.values()]
    edits += [(attribute.start, attribute.end, "") for attribute in stripped]
    wrapper = Template.built_in("runtime/entry").render(
        {
            "entry": entry.name,
            "workgroup_size": footprint.workgroup_size,
            "size_expressions": sizes,
            "kernel_id": kernel_id,
            "fault_binding": fault_binding,
            "grid_binding": grid_binding,
            "table_binding": table_binding,
            "detect_cut_loops": detect_cut_loops,
            "zeroed": [
                store for name, of in to_zero.items() for store in _zero_stores([name], of, [])
            ],
            **_forwarded_inputs(interface, _CHECKS_INPUTS if checks else ()),
            **(checks.values if checks else {}),
        }
    )
    source = f"{apply_edits(module.source, edits)}{assertions}\n{wrapper}"
    return Rewritten(source, "wo_main", fault_binding, grid_binding, table_binding)


def standalone(source: str) -> str:
    """`source` with stand-ins for the functions that the runtime supplies, so that it compiles."""
    used = (name for name in _REPORTERS if name in source)
    return source + "".join(f"\nfn {name}({_REPORTERS[name]}) {{}}" for name in used)


def without_extension(source: str, extension: str) -> str:
    """`source` with `extension` taken out of its `enable` directives."""
    if extension not in source:
        return source
    cursor, edits = Cursor(tokenize(source)), []
    while cursor.peek() in ("enable", "requires", "diagnostic"):
        keyword, names, end = cursor.take(), cursor.until(";"), cursor.take().end
        if keyword.text == "enable":
            kept = [name.text for name in names if name.text not in (",", extension)]
            edits.append((keyword.start, end, f"enable {', '.join(kept)};" if kept else ""))
    return apply_edits(source, edits)


def _initialise_variables(module: Module) -> Iterator[Edit]:
    """In a loop, `var a: f32;` keeps its last value unless it has an initialiser."""
    for function in module.functions.values():
        for index, token in enumerate(function.body):
            if token.text != "var":
                continue
            cursor = Cursor(function.body, index + 1)
            if cursor.accept("<"):
                cursor.list_until(">")
            cursor.take()
            if cursor.accept(":"):
                declared = take_type(cursor)
                if cursor.peek() == ";":
                    name = _unaliased(module, function, spell(declared))
                    yield declared[-1].end, declared[-1].end, f" = {name}()"


def _unaliased(module: Module, function: Function, name: str) -> str:
    """On DX12, the zero values of a type and of its alias are two functions with one name."""
    if name not in module.aliases:
        return name
    pairs = itertools.pairwise(function.body)
    hidden = {b.text for a, b in pairs if a.text in ("let", "var", "const", ">")}
    hidden |= {parameter.name for parameter in function.parameters}
    while (alias := module.aliases.get(name)) and hidden.isdisjoint(t.text for t in alias.value):
        name = spell(alias.value)
    return name


def _forwarded_inputs(interface: Interface, added: tuple[str, ...]) -> dict[str, Any]:
    builtins = {"local_invocation_index": "u32"} | dict.fromkeys(added, "vec3u")
    arguments = []
    for parameter in interface.entry.parameters:
        struct = spell(parameter.type)
        while struct in interface.module.aliases:
            struct = spell(interface.module.aliases[struct].value)
        members = interface.module.structs.get(struct)
        names = []
        for member in members or [parameter]:
            names.append(member.builtin or member.name)
            builtins[names[-1]] = spell(member.type)
        arguments.append({"struct": struct if members else None, "builtins": names})
    return {"builtins": builtins, "arguments": arguments}


def _zero_stores(path: list[str | int], of: Type, counts: list[int]) -> Iterator[dict[str, Any]]:
    """One record for each scalar or vector inside a variable, with the arrays that enclose it.

    A path holds pieces of WGSL, and for an array its depth in `counts`.
    """
    if isinstance(of, Scalar) or (isinstance(of, Repeated) and of.kind == "vector"):
        (scalar,) = scalars_in(of)
        width = of.count if isinstance(of, Repeated) else 1
        yield {"path": path, "counts": counts, "scalar": scalar, "width": width}
    elif isinstance(of, Repeated) and of.kind == "matrix":
        # Inside a struct, FXC takes a column at a run-time index for a read of the whole struct.
        for column in range(of.count):
            yield from _zero_stores([*path, f"[{column}]"], of.element, counts)
    elif isinstance(of, Repeated):
        yield from _zero_stores([*path, len(counts)], of.element, [*counts, of.count])
    else:
        for member in of.members:
            yield from _zero_stores([*path, f".{member.name}"], member.type, counts)
