"""Spell out the components of constant vectors that are made of other vectors.

In `vec4f(vec2f(), 2, 3)`, naga counts the zero vector as one component, which gives wrong numbers
or code that kills the driver. And its constant `select` aborts on any vector made of vectors.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from ..layout import Repeated, Scalar, Struct, Type, numbers_in, resolve_type, spelling
from ..syntax.constants import Constants
from ..syntax.declarations import Module, parse
from ..syntax.tokens import Cursor, Edit, SourceError, Tokens, apply_edits, template_lists

_COMPOSITE = re.compile(r"vec[234][fiuh]?|mat[234]x[234][fh]?|array")
_MOST_NUMBERS = 4096


def with_vectors_spelled_out(module: Module) -> Module:
    """The module itself if it has none. It need not be valid."""
    constants, edits = Constants(module, {}), list[Edit]()
    groups = module.constants, module.variables, module.overrides
    runs = [(each.value, group is module.constants) for group in groups for each in group.values()]
    for tokens, in_constant in (*runs, *((each.body, False) for each in module.functions.values())):
        edits += _zeros_in(tokens, constants, in_constant=in_constant)
        edits += _flattened(tokens, in_constant=in_constant) if "select" in module.source else ()
    return parse(apply_edits(module.source, edits)) if edits else module


def _flattened(tokens: Tokens, *, in_constant: bool) -> Iterator[Edit]:
    """A swizzle gives the components one by one."""
    closes, select_ends = template_lists(tokens), 0
    for index, (text, _, _) in enumerate(tokens):
        in_constant = text == "const" or (in_constant and text != ";")
        vector = (
            re.fullmatch("vec([234])[fiuh]?", text) if in_constant or index < select_ends else None
        )
        cursor = Cursor(tokens, closes.get(index + 1, index) + 1)
        if (vector or (text == "select" and index >= select_ends)) and cursor.accept("("):
            count = len(cursor.list_until(")"))
            if not vector:
                select_ends = cursor.index
            elif 1 < count < int(vector[1]):
                at = tokens[cursor.index - 1].end
                yield at, at, "." + "xyzw"[: int(vector[1])] + " "


def _zeros_in(tokens: Tokens, constants: Constants, *, in_constant: bool) -> Iterator[Edit]:
    """Only where naga takes a larger zero value apart does it come to a zero vector."""
    module, opens = constants.module, None
    for index, (text, _, _) in enumerate(tokens):
        in_constant = text == "const" or (in_constant and text != ";")
        if text != "(" or not index or (after := Cursor(tokens, index + 1)).peek() != ")":
            continue
        opens = opens or {end: start for start, end in template_lists(tokens).items()}
        named = tokens[opens.get(index - 1, index) - 1 : index]
        name, at = named[0].text, tokens[index].end
        if name in module.functions:
            continue
        if re.fullmatch("vec[234]", name) and len(named) == 1:
            yield at, at, "0"
        elif _COMPOSITE.fullmatch(name) or name in module.structs or name in module.aliases:
            with suppress(SourceError):  # Its length may be a function's own constant.
                of = resolve_type(named, constants)
                taken_apart = in_constant or after.peek(1) in (".", "[", ")")
                if _is_vector(of) or (taken_apart and numbers_in(of) <= _MOST_NUMBERS):
                    yield from [(at, at, _arguments(of))] * _holds_vector(of)


def _is_vector(of: Type) -> bool:
    return isinstance(of, Repeated) and of.kind == "vector"


def _holds_vector(of: Type) -> bool:
    if isinstance(of, Struct):
        return any(map(_holds_vector, of.types.values()))
    return isinstance(of, Repeated) and (_is_vector(of) or _holds_vector(of.element))


def _arguments(of: Type) -> str:
    if isinstance(of, Scalar) or not _holds_vector(of):
        return ""
    if isinstance(of, Repeated) and isinstance(of.element, Scalar):
        return "false" if of.element.name == "bool" else "0"
    parts = list(of.types.values()) if isinstance(of, Struct) else [of.element] * of.count
    return ", ".join(f"{spelling(part)}({_arguments(part)})" for part in parts)
