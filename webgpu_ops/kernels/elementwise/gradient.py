"""Differentiate a formula in reverse, which gives all its gradients as one more formula."""

from functools import lru_cache

from .formula import INPUT, Formula, copy_of

_NAMES = ("a", "b", "c", "y", "dy")


def mentioned(code: str) -> list[str]:
    return [name for name in _NAMES if f"{{{name}}}" in code]


@lru_cache(1024)
def gradient_of(formula: Formula, wanted: tuple[int, ...]) -> tuple[Formula, list[int]]:
    """The gradients of the `wanted` inputs of a formula with one output, and what they read.

    That is a list of positions among the formula's inputs, where −1 is the output's gradient.
    """
    graph, placed = copy_of(formula)
    forward = list(graph.nodes)
    inputs = [number for number, node in enumerate(forward) if node.op == INPUT]
    varying = {inputs[position] for position in wanted}
    for number, node in enumerate(forward):
        if node.type == "f32" and not varying.isdisjoint(node.arguments):
            varying.add(number)

    totals = {placed[formula.outputs[0]]: graph.input(-1, "f32")}
    # Values that a choice may discard. A branch that is not taken must add no NaN.
    optional: set[int] = set()
    for number, node in reversed(list(enumerate(forward))):
        if node.op == INPUT or number not in totals:
            continue
        if node.op == "where" or number in optional:
            optional.update(node.arguments)
        named = dict(zip("abc", node.arguments, strict=False)) | {"y": number, "dy": totals[number]}
        for position, code in enumerate(node.rule.gradients):
            if not code or (argument := node.arguments[position]) not in varying:
                continue
            term = totals[number]
            if code != "{dy}":
                term = graph.add(
                    node.op, "f32", *map(named.__getitem__, mentioned(code)), gradient=position
                )
                if number in optional:
                    term = graph.add("_unless_zero", "f32", term, totals[number])
            if argument in totals:
                term = graph.add("add", "f32", totals[argument], term)
            totals[argument] = term
    zero = graph.add("_zero", "f32")
    return graph.finish([totals.get(inputs[position], zero) for position in wanted])
