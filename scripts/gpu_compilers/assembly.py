"""The share of a kernel's instructions that are multiply-adds, read from its assembly."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple


class Syntax(NamedTuple):
    label: str
    jump: str
    always: str  # a jump after which the next line does not run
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
        "s_branch|s_endpgm",
        r"\t[a-z]",
        r"v_(?:dual_|pk_)?(?:fma|mad|mac)\w*_f(?:32|16)",
        lambda line: 1 + line.count("::"),
    ),
    "nvidia": Syntax(
        r"block\S* \d+ (L\d+)", r"bra .*?(L\d+)", r"^ +(bra pT|exit)", r".*// delay", r"\b[fh]fma"
    ),
    "intel": Syntax(
        r"(LABEL\d+):", r"while.*JIP: +(LABEL\d+)", "(?!)", r"[a-z(]", r"\bmad\(.*>H?F "
    ),
    "qualcomm": Syntax(
        r"(l\d+):", r"(?:br\w*|jump) .*#(l\d+)", "jump", r"[a-z(]", r"mad\.f", _adreno_repeats
    ),
}


class Shares(NamedTuple):
    """Every instruction counts once, even those under a branch."""

    hot_loop: float | None = None  # the loop whose own body runs the most multiply-adds
    # One pass of the outermost loop around it, in which each inner loop runs `trips` times.
    whole_step: float | None = None


def shares(vendor: str, assembly: str, trips: int) -> Shares:
    if not (syntax := SYNTAXES.get(vendor)):
        return Shares()
    lines, loops = _read(syntax, assembly)
    counts = [(len(re.findall(syntax.multiply_add, x)), syntax.repeats(x)) for x in lines]
    if vendor == "qualcomm":
        counts = [(products * size, size) for products, size in counts]
    bodies = {loop: loop.difference(*(x for x in loops if x < loop)) for loop in loops}
    products = {loop: sum(counts[at][0] for at in body) for loop, body in bodies.items()}
    sizes = {loop: sum(counts[at][1] for at in body) for loop, body in bodies.items()}
    hot = max(loops, key=lambda x: products[x] * trips ** sum(x < y for y in loops), default=None)
    if hot is None or not products[hot]:
        return Shares()
    step = max((loop for loop in loops if hot <= loop), key=len)
    runs = {loop: trips ** sum(loop <= x < step for x in loops) for loop in loops if loop <= step}
    whole = [sum(each[loop] * runs[loop] for loop in runs) for each in (products, sizes)]
    return Shares(products[hot] / sizes[hot], whole[0] / whole[1])


def _read(syntax: Syntax, assembly: str) -> tuple[list[str], list[frozenset[int]]]:
    """The instructions, and the positions of those in each loop."""
    lines: list[str] = []
    labels: dict[str, int] = {}
    for line in assembly.splitlines():
        if label := re.match(syntax.label, line):
            labels[label[1]] = len(lines)
        elif re.match(syntax.instruction, line):
            lines.append(line)
    sources: dict[int, list[int]] = defaultdict(list)
    for at, line in enumerate(lines):
        if jump := re.search(syntax.jump, line):
            sources[labels[jump[1]]].append(at)
        if not re.search(syntax.always, line):
            sources[at + 1].append(at)
    loops = set()
    for start in labels.values():
        # What leads to a jump backwards. A compiler may lay the code after a loop in its middle.
        pending = [at for at in sources[start] if at >= start]
        loop: set[int] = set()
        while pending:
            if (at := pending.pop()) >= start and at not in loop:
                loop.add(at)
                pending += sources[at] if at > start else []
        loops.add(frozenset(loop))
    return lines, [loop for loop in loops if loop]
