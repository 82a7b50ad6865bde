"""Seeded fuzzing of the tokenizer, the parsers and the rewriting passes.

WEBGPU_OPS_FUZZ=50 runs fifty times as many cases.
"""

import gc
import os
import random
import sys
from collections import Counter
from itertools import pairwise

import pytest
from generated_runs import compare_in_a_process
from generated_shaders import generate
from long_shaders import DOUBLING, WIDE
from planted import PLANTED
from sanitizing import sanitizers

import webgpu_ops as wo
from webgpu_ops.wgsl.branches import check_branches
from webgpu_ops.wgsl.checks.comments import activated
from webgpu_ops.wgsl.checks.instrument import instrument
from webgpu_ops.wgsl.interface import Interface
from webgpu_ops.wgsl.local_memory import LAVAPIPE, check_local_memory
from webgpu_ops.wgsl.mending.overrides import with_overrides_fixed
from webgpu_ops.wgsl.mending.pointers import with_pointers_mended
from webgpu_ops.wgsl.mending.vectors import with_vectors_spelled_out
from webgpu_ops.wgsl.rewrite import rewrite, without_extension
from webgpu_ops.wgsl.screening import screened
from webgpu_ops.wgsl.source import validated
from webgpu_ops.wgsl.syntax.statements import parse_body
from webgpu_ops.wgsl.syntax.tokens import SourceError, tokenize
from webgpu_ops.wgsl.template.render import Template

pytestmark = pytest.mark.filterwarnings("error")
sanitizer = sanitizers("swiftshader")  # It compiles the checks faster than lavapipe does.
SCALE = int(os.environ.get("WEBGPU_OPS_FUZZ", "1"))
_WORDS = """fn var let const override alias struct enable requires diagnostic const_assert if else
    for loop while switch case default break continue continuing return array atomic ptr vec3f vec2
    mat2x2f bitcast u32 f32 f16 bool true _ x y main é 0 1 1u 0x 1. .5e 0x1p4 99999999999 /* */ //
    @ @size @align ( ) [ ] { } < > , ; : = . - + * / & | ! ~ >> <= -> ++ " \\ \0 \ud800"""
WORDS = _WORDS.split()
KINDS = [
    each.split() for each in ("+ - * / % & | ^ < > << == &&", "let var const", "u32 i32 f32 bool")
]


@pytest.fixture(scope="module")
def corpus():
    planted = [Template.load(each.source(fixed=True)).render({}) for each in PLANTED.values()]
    return [*map(activated, planted), *(generate(seed)[1] for seed in range(4))]


def mutated(source, seed):
    """With a few tokens dropped, doubled, swapped or replaced."""
    source_of = random.Random(seed)
    for _ in range(source_of.choice([1, 1, 1, 1, 3])):
        try:
            tokens = tokenize(source)
        except SourceError:
            break
        # A change to a name or an operator more often leaves the shader valid.
        weights = [1 if each.text in "@(){}[];:,." else 8 for each in tokens]
        (at,) = source_of.choices(range(len(tokens)), weights, k=1)
        token, last = tokens[at], tokens[min(at + source_of.randrange(4), len(tokens) - 1)]
        alike = [b.text for a, b in pairwise(tokens) if a.text == tokens[at - 1].text] or [""]
        alike = list("0123") if token.text.isdigit() else alike
        alike = next((kind for kind in KINDS if token.text in kind), alike)
        end, text = source_of.choice(
            [
                (last.end, ""),
                (token.start, source[token.start : last.end]),
                (token.start, f" {source_of.choice(WORDS)} "),
                (token.end, source_of.choice(WORDS)),
                *[(token.end, source_of.choice(alike))] * 4,
            ]
        )
        source = source[: token.start] + text + source[end:]
    return source


def rewritten(module):
    """With every pass on."""
    module = with_pointers_mended(with_vectors_spelled_out(module))
    interface = Interface(module, None)
    footprint = interface.footprint({})
    check_branches(module, interface.entry.name)
    check_local_memory(interface, LAVAPIPE)
    passes = dict.fromkeys(["zero_workgroup_memory", "detect_cut_loops", "partial_grid"], True)
    checks = instrument(interface, footprint, {}, nan=True)
    source = rewrite(interface, footprint, kernel_id=0, checks=checks, **passes).source
    return with_overrides_fixed(source, interface, {})


def test_the_parsers_take_any_text():
    outcomes = Counter()
    for seed in range(3000 * SCALE):
        source_of = random.Random(seed)
        words = source_of.choices(source_of.sample(WORDS, 12), k=source_of.randrange(16))
        text = source_of.choice([" ", "", "\n"]).join(words)
        frame = source_of.choice(["%s", "fn f() { %s }", "const c = %s;", "var<private> v: %s;"])
        try:
            for function in screened(frame % text).functions.values():
                parse_body(function.body)
            without_extension(f"enable subgroups; {frame % text}", "subgroups")
            outcomes["parsed"] += 1
        except SourceError:
            outcomes["refused"] += 1
    print(outcomes)
    assert min(outcomes["parsed"], outcomes["refused"]) > 100


def test_damaged_shaders_are_refused_or_stay_valid(sanitizer, corpus):
    outcomes = Counter()
    for seed in range(600 * SCALE):
        # A valid mutant takes its parent's place, so that a long run strays far.
        source = mutated(parent := corpus[seed % len(corpus)], seed)
        if source == parent:
            continue
        try:
            validated(screened(source), sanitizer._validate)
        except SourceError:
            with pytest.raises(wo.ShaderError):
                sanitizer.kernel("{{ text }}", text=source)
            outcomes["invalid"] += 1
            continue
        try:
            result = rewritten(screened(source))
        except SourceError as error:
            outcomes[f"refused: {error}"] += 1
            continue
        try:
            sanitizer._validate(result)
        except SourceError as error:
            pytest.fail(f"seed {seed}: {error}\n{source}")
        corpus[seed % len(corpus)] = source
        outcomes["valid"] += 1
    print(outcomes)
    assert min(outcomes["valid"], outcomes["invalid"]) > 20


@pytest.mark.parametrize("first", range(0, 4 * SCALE, 4))
def test_rewriting_never_changes_a_result(first):
    compare_in_a_process(range(first, first + 4))


@pytest.mark.parametrize("first", range(0, 2 * SCALE, 2))
def test_the_sanitizer_never_changes_a_result(context_for, first):
    context_for("swiftshader")
    compare_in_a_process(range(first, first + 2), "swiftshader", sanitize=True)


def lines_run(work):
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    earlier = sys.gettrace()
    gc.disable()  # Hypothesis runs code of its own at each collection.
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(earlier)
        gc.enable()
    return count


@pytest.mark.parametrize("shape", WIDE | DOUBLING)
def test_work_grows_in_step_with_the_source(shape):
    def work(n):
        source = (WIDE | DOUBLING)[shape](n)
        return lines_run(lambda: rewritten(screened(source)))

    rewritten(screened(WIDE["statements"](1)))  # Jinja compiles our templates once.
    small, medium, large = map(work, (75, 100, 125))
    assert large - medium <= 1.03 * (medium - small)
