"""Give overrides their values in the text.

naga's own pass for this also folds `let`s, and can then abort, or reject the valid function.
"""

from collections.abc import Mapping
from itertools import pairwise

from ..interface import Interface
from ..syntax.declarations import parse
from ..syntax.tokens import Cursor, Edit, apply_edits, tokenize, without_members


def with_overrides_fixed(source: str, interface: Interface, values: Mapping[str, float]) -> str:
    """`source` is the interface's shader, rewritten. naga drops the overrides that go unused."""
    if not (used := interface.words.intersection(interface.overrides)):
        return source
    tokens = tokenize(source)
    module = parse(source, tokens)
    edits: list[Edit] = []
    for index, (keyword, name) in enumerate(pairwise(tokens)):
        if keyword.text == "override" and name.text in used:
            declared, scalar = module.overrides[name.text], interface.overrides[name.text].scalar
            edits += [(each.start, each.end, "") for each in declared.attributes.values()]
            start = f"const {name.text}: {scalar} = "
            if name.text in values:
                end = Cursor(tokens, index).until(";")[-1].end
                value = repr(values[name.text])
                edits.append(
                    (keyword.start, end, start + (f"{value} != 0" if scalar == "bool" else value))
                )
            else:
                edits.append((keyword.start, declared.value[0].start, start))
    # In a function they become `let`s, so that a guarded `x / k` is no error when k is 0.
    for function in module.functions.values():
        names = used.intersection(token.text for token in without_members(function.body))
        if names := names - {each.name for each in function.parameters}:
            first, last = function.body[0].start, function.body[-1].end
            lets = "".join(f"let {name} = {name}; " for name in sorted(names))
            edits += [(first, first, lets + "{ "), (last, last, " }")]
    return apply_edits(source, edits)
