"""Load from a uniform that holds a matrix of two rows.

naga keeps such a matrix as separate columns, and aborts on loading the struct around it. In a
struct that is another's member it is the other way round: only the whole struct can be loaded.
"""

from dataclasses import replace

from ..layout import Repeated, Scalar, Struct, Type, spelling
from ..syntax.type_rules import part_of
from .paths import Shape


def loader(name: str, shape: Shape, variable: Type) -> str | None:
    """A function that loads a part of a variable of this type, if a plain load would fail."""
    types: list[Type] = [variable]
    for step in shape.steps:
        types.append(part_of(types[-1], step.member) or variable)
    parameters, of = shape.parameters(0), types[-1]
    place = shape.reference([*parameters])
    nested = (at for at in range(1, len(types)) if _is_nested(types[at - 1], types[at]))
    if at := next(nested, None):
        whole = replace(shape, steps=shape.steps[:at]).reference([*parameters])
        body = f"var wo_copy = {whole}; return wo_copy{place.removeprefix(whole)};"
    elif _has_short_columns(of) and not _is_matrix(of):
        body = f"var wo_copy: {spelling(of)}; {_copies('', place, of)} return wo_copy;"
    else:
        return None
    listed = ", ".join(f"{each}: {scalar}" for each, scalar in parameters.items())
    return f"fn {name}({listed}) -> {spelling(of)} {{ {body} }}"


def _is_matrix(of: Type) -> bool:
    return isinstance(of, Repeated) and of.kind == "matrix"


def _is_nested(outer: Type, inner: Type) -> bool:
    return isinstance(outer, Struct) and isinstance(inner, Struct) and _has_short_columns(inner)


def _has_short_columns(of: Type) -> bool:
    if isinstance(of, Struct):
        return any(map(_has_short_columns, of.types.values()))
    if not isinstance(of, Repeated):
        return False
    if _is_matrix(of) and isinstance(of.element, Repeated):
        return of.element.count == 2
    return _has_short_columns(of.element)


def _copies(path: str, source: str, of: Type, *, whole: bool = False) -> str:
    if isinstance(of, Repeated) and _is_matrix(of):  # DX12 would lose a store of the whole.
        return " ".join(f"wo_copy{path}[{n}] = {source}{path}[{n}];" for n in range(of.count))
    if whole or not _has_short_columns(of) or isinstance(of, Scalar):
        return f"wo_copy{path} = {source}{path};"
    if isinstance(of, Struct):
        return " ".join(
            _copies(f"{path}.{name}", source, each, whole=_is_nested(of, each))
            for name, each in of.types.items()
        )
    at = f"wo_at{len(path)}"
    inside = _copies(f"{path}[{at}]", source, of.element)
    return f"for (var {at} = 0; {at} < {of.count}; {at}++) {{ {inside} }}"
