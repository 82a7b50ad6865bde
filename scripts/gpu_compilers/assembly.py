"""The share of a kernel's instructions that are multiply-adds, read from its assembly."""

import re
from collections.abc import Callable
from typing import NamedTuple


class Syntax(NamedTuple):
    label: str
    jump: str
    instruction: str
    multiply_add: str
    # How many instructions a line stands for.
    repeats: Callable[[str], int] = lambda line: 1


def _adreno_repeats(line: str) -> int:
    return 1 + sum(map(int, re.findall(r"\(rpt(\d)\)", line)))


SYNTAXES = {
    "amd": Syntax(
        r"(BB\d+):",
        r"s_c?branch\w* (BB\d+)",
        r"\t[a-z]",
        r"v_(?:dual_|pk_)?(?:fma|mad|mac)\w*_f(?:32|16)",
        lambda line: 1 + line.count("::"),
    ),
    "nvidia": Syntax(r"block\S* \d+ (L\d+)", r"bra .*?(L\d+)", r".*// delay", r"\b[fh]fma"),
    "intel": Syntax(r"(LABEL\d+):", r"while.*JIP: +(LABEL\d+)", r"[a-z(]", r"\bmad\(.*>H?F "),
    "qualcomm": Syntax(
        r"(l\d+):", r"(?:br\w*|jump) .*#(l\d+)", r"[a-z(]", r"mad\.f", _adreno_repeats
    ),
}


class Shares(NamedTuple):
    """Every instruction counts once, even those under a branch."""

    hot_loop: float | None = None  # the loop whose own body has the most multiply-adds
    # One pass of the innermost loop around it whose trip count is not a constant, with the loops in
    # that counted as often as they run. Only on AMD, where loop counters are plain to see.
    whole_step: float | None = None


def shares(vendor: str, assembly: str) -> Shares:
    if not (syntax := SYNTAXES.get(vendor)):
        return Shares()
    lines, loops = _read(syntax, assembly)
    counts = [(len(re.findall(syntax.multiply_add, x)), syntax.repeats(x)) for x in lines]
    if vendor == "qualcomm":
        counts = [(products * size, size) for products, size in counts]

    def inside(outer: range) -> list[range]:
        nested = [each for each in loops if each != outer and _holds(outer, each)]
        return [each for each in nested if sum(_holds(other, each) for other in nested) == 1]

    def count(loop: range, trips: Callable[[range], int | None]) -> tuple[int, int]:
        nested = inside(loop)
        parts = [counts[at] for at in loop if not any(at in each for each in nested)]
        for each in nested:
            (products, size), times = count(each, trips), trips(each)
            parts.append((products * (times or 0), size * (times or 0)))
        return sum(part[0] for part in parts), sum(part[1] for part in parts)

    def known_trips(loop: range) -> int | None:
        return _amd_trips([lines[at] for at in loop if not any(at in x for x in inside(loop))])

    own = {loop: count(loop, lambda _: 0) for loop in loops}
    hot = max(loops, key=lambda loop: own[loop][0], default=None)
    if hot is None or not own[hot][0]:
        return Shares()
    around = [x for x in loops if vendor == "amd" and _holds(x, hot) and not known_trips(x)]
    step = count(min(around, key=len), lambda x: known_trips(x) or 1) if around else None
    return Shares(own[hot][0] / own[hot][1], step and step[0] / step[1])


def _read(syntax: Syntax, assembly: str) -> tuple[list[str], list[range]]:
    """The instructions, and the range of them that each jump backwards spans."""
    lines: list[str] = []
    labels: dict[str, int] = {}
    ends: dict[int, int] = {}
    for line in assembly.splitlines():
        if label := re.match(syntax.label, line):
            labels[label[1]] = len(lines)
        elif re.match(syntax.instruction, line):
            lines.append(line)
            if (jump := re.search(syntax.jump, line)) and jump[1] in labels:
                ends[labels[jump[1]]] = len(lines)
    return lines, [range(*each) for each in ends.items()]


def _holds(outer: range, inner: range) -> bool:
    return outer.start <= inner.start and inner.stop <= outer.stop


def _amd_trips(body: list[str]) -> int | None:
    """For a scalar counter that goes from zero to a constant, in constant steps."""
    text, number = "\n".join(body), r"(0x[0-9a-f]+|\d+)\b"
    for counter, end in re.findall(rf"s_cmpk?_(?:ge|lt)_[iu]32 (s\d+), {number}", text):
        step = rf"s_add(?:k_i32 {counter}|_[iu]32 {counter}, {counter}), {number}"
        if found := re.search(step, text):
            return -(-int(end, 0) // int(found[1], 0))
    return None
