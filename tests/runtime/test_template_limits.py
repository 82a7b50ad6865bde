"""Runaway templates and shaders are refused by name, and those within the limits run."""

import itertools

import numpy as np
import pytest
from dx12 import uses_fxc
from long_shaders import CHAINED, DEEP, DOUBLING, each, kernel, links
from processes import run_python

import webgpu_ops as wo
from webgpu_ops.wgsl.screening import screened

TWICE = "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}"
GROWING = (
    "{%% set n = namespace(x=%s) %%}{%% for _ in range(99) %%}{%% set n.x = %s %%}{%% endfor %%}"
)


def result(ctx, source, **values):
    y = ctx.tensor([1])
    ctx.kernel(source, **values)(y, threads=1)
    return y.item()


@pytest.mark.parametrize(
    ("source", "limit"),
    [
        (" " * 4_000_001, "4,000,000 characters"),
        ("{% for _ in range(99999) %}" + "x" * 9999 + "{% endfor %}", "characters"),
        ("{% set a %}{% for _ in range(99999) %}" + "x" * 99 + "{% endfor %}{% endset %}", "char"),
        ("{{ 'x' * 10**12 }}", "characters"),
        ("{{ 10**12 * [0] }}", "characters"),
        (GROWING % ("'x'", "n.x ~ n.x"), "characters"),
        (GROWING % ("[0]", "n.x + n.x"), "characters"),
        (GROWING % ("3", "n.x * n.x"), "10,000 bits"),
        ("{{ 9**(9**9) }}", "10,000 bits"),
        ("{% for _ in range(99999) %}" * 3 + "{% endfor %}" * 3, "1,000,000 turns"),
        ("{% for _ in endless %}{% endfor %}", "1,000,000 turns"),
        (TWICE + "{{ f(60) }}", "100,000 times"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nested too deeply"),
        ('{% include "<template>" %}', "nested too deeply"),
        ("{% if true %}" * 5000, "nested too deeply"),
        ("{% for _ in [1] %}" * 21 + "{% endfor %}" * 21, "nested too deeply"),
        ("{{ " + "(" * 5000, "nested too deeply"),
    ],
    ids=itertools.count(),
)
def test_runaway_templates(ctx, source, limit):
    with pytest.raises(wo.ShaderError, match=f"^<template>.*{limit}") as raised:
        ctx.kernel(source, endless=itertools.count())
    assert len(str(raised.value)) < 1000


@pytest.mark.parametrize("shape", DEEP)
def test_nesting(ctx, shape):
    assert result(ctx, DEEP[shape](195)) == 1
    with pytest.raises(wo.ShaderError, match=r"<template>:[23]: .* 200 deep"):
        ctx.kernel(DEEP[shape](201))


@pytest.mark.parametrize("shape", CHAINED)
def test_chains(ctx, shape):
    longest = CHAINED[shape](4050)
    if shape in ("conditions", "else-if"):  # A driver takes seconds over so many branches.
        screened(longest)
        ctx._validate(longest)
    elif uses_fxc(ctx) and "sum" in shape:
        assert result(ctx, CHAINED[shape](2400)) == 1
        with pytest.raises(wo.ShaderError, match="<template>:3: FXC cannot parse so long"):
            ctx.kernel(longest)
    else:
        assert result(ctx, longest) == 1
    with pytest.raises(wo.ShaderError, match=r"<template>:3: .* 4,096 operators"):
        ctx.kernel(CHAINED[shape](4200))


def test_a_long_chain_compiles_on_a_thread_with_a_small_stack():
    """Windows gives every thread 2 MB, and musl far less."""
    ran = run_python(f"""
        import threading, webgpu_ops as wo
        def run():
            ctx = wo.Context()
            ctx.kernel({CHAINED["a sum"](1000)!r})(y := ctx.tensor([1]), threads=1)
            print(y.item(), threading.stack_size())
        threading.stack_size(512 << 10)
        threading.Thread(target=run).start()
    """)
    assert ran.stdout.split() == ["1", "524288"], ran.stderr


@pytest.mark.parametrize("ending", ["", "/*", "fn"])
def test_broken_code_is_screened_before_the_compiler_sees_it(ctx, ending):
    with pytest.raises(wo.ShaderError, match=r"200 deep|never closed"):
        ctx.kernel("const a = " + "(" * 20_000 + ending)


@pytest.mark.parametrize(
    ("top", "limit"),
    [
        (links("fn f0() { y[0] = 1; }", "fn f{i}() {{ f{j}(); f{j}(); }}", 40), "calls inlined"),
        (links("struct s0 { m: i32 }", "struct s{i} {{ a: s{j}, b: s{j} }}", 25), "16,384 members"),
        ("fn f() { g(); } fn g() { f(); }", "recursive"),
        ("struct S { @size(n) m: i32 } const n = S().m;", "recursive"),
    ],
    ids=["functions", "structs", "calls", "types"],
)
def test_declarations_that_never_end(ctx, top, limit):
    with pytest.raises(wo.ShaderError, match=f"<template>:2: .*{limit}"):
        ctx.kernel(kernel("", top))


@pytest.mark.parametrize("shape", DOUBLING)
def test_constants_are_worked_out_once(ctx, shape):
    with wo.Context(ctx.adapter, sanitize=True) as sanitizer:
        assert result(sanitizer, DOUBLING[shape](60)) == 1


BRANCHING = {
    "else-if": ("var r = 0; if a < 0 {} %s return r;", "else if a == {i} {{ r = {i} + 1; }}"),
    "return": ("%s return 0;", "if a == {i} {{ return {i} + 1; }}"),
    "case": ("switch a { %s default: { return 0; } }", "case {i}: {{ return {i} + 1; }}"),
    "continue": (
        "var r = 0; for (var k = 0; k <= y[127]; k++) { %s } return r;",
        "if a == {i} {{ r = {i} + 1 + y[a]; continue; }}",
    ),
}


def counted_up(ctx, frame, branch, n):
    y = ctx.zeros(128, "int32")
    ctx.kernel(f"""@group(0) @binding(0) var<storage, read_write> y: array<i32>;
        fn f(a: i32) -> i32 {{ {frame % each(branch, n)} }}
        @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {{
            y[id.x] = f(i32(id.x));
        }}""")(y, threads=128)
    return np.array_equal(y, [*range(1, n + 1), *[0] * (128 - n)])


@pytest.mark.parametrize("kind", BRANCHING)
def test_branches_too_deep_for_lavapipe(each_driver, kind):
    assert counted_up(each_driver, *BRANCHING[kind], 70)
    if "llvmpipe" not in each_driver.adapter.name:
        assert counted_up(each_driver, *BRANCHING[kind], 120)
        return
    with pytest.raises(wo.ShaderError, match=r"<template>:2: lavapipe .* more than 72 deep"):
        counted_up(each_driver, *BRANCHING[kind], 120)


def test_branches_side_by_side_have_no_limit(ctx):
    frame = "var r = 0; switch a { %s default: {} } return r;"
    assert counted_up(ctx, frame, "case {i}: {{ r = {i} + 1; }}", 120)
