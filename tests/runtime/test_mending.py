"""Valid WGSL on which wgpu alone aborts, or is wrong, gives the right values."""

import json
import textwrap

import pytest
from dx12 import as_on_dx12, uses_fxc
from generated_runs import run_apart

import webgpu_ops as wo
from webgpu_ops.backends import null
from webgpu_ops.portability.checker import Checker
from webgpu_ops.wgsl import local_memory
from webgpu_ops.wgsl.interface import Interface
from webgpu_ops.wgsl.syntax.declarations import parse
from webgpu_ops.wgsl.syntax.tokens import SourceError

BUMP = """struct Walker { steps: f32, path: array<f32, 3> }
    fn bump(n: ptr<function, f32>) { *n += 3; }"""
UNIFORM = "@group(0) @binding(1) var<uniform> u:"
M = [[1, 2], [3, 4]]
# Each has declarations, a body in which i is 1, the values of y, and perhaps arguments.
CASES = {
    "a member": (BUMP, "var w = Walker(); w.steps = 4; bump(&w.steps); y[0] = w.steps;", [7]),
    "a pointer that outlives its index and its name": (
        BUMP
        + """fn two(w: ptr<function, Walker>, k: u32) {
            bump(&(*w).path[k]); let q = &w.steps; { let w = 1; bump(q); } }""",
        """var w = array(Walker(), Walker()); var j = 1; let p = &w[j]; j = 0;
        two(p, i); two(&w[0], 2); var v = Walker(); two(&v, 0);
        y[0] = w[1].path[1]; y[1] = w[1].steps + w[0].path[1]; y[2] = w[0].path[2] + v.path[0];""",
        [3, 3, 6],
    ),
    "two parts of one array": (
        "fn swap(a: ptr<function, f32>, b: ptr<function, f32>) { let t = *a; *a = *b; *b = t; }",
        "const n = 2; var a = array<f32, n>(1, 2); swap(&a[0], &a[i]); y[0] = a[0]; y[1] = a[1];",
        [2, 1],
    ),
    "storage": (
        """fn put(y: ptr<storage, f32, read_write>, v: f32) { *y = v; }
        fn last(p: ptr<storage, array<f32>, read_write>) { put(&p[3], f32(arrayLength(p))); }""",
        "put(&y[i], 2); last(&y); var n = 0; for (let q = &y[i + 1]; n < 1; put(q, 5)) { n++; }",
        [0, 2, 5, 4],
    ),
    "atomics, a column and private memory": (
        """var<workgroup> c: array<atomic<u32>, 2>; var<private> m: mat2x2f;
        fn add(p: ptr<workgroup, atomic<u32>>) -> u32 { return atomicAdd(p, 2u); }
        fn fill(p: ptr<private, vec2f>) { p.y = 7; }""",
        "_ = add(&c[i]); y[0] = f32(add(&c[add(&c[0]) + 1])); fill(&m[i]); y[1] = m[1].y;",
        [2, 7],
    ),
    "an override beside a let": (
        "override k: f32 = 1; override twice = 2 * k; @id(7) override on = false;",
        "let w = vec2f(1, 2); y[0] = w.y + y[1] + w.x * k; y[1] = twice * f32(on);",
        [5, 6],
        {"k": 3, "on": True},
    ),
    "a guarded division": ("override k = 0;", "if k != 0 { y[0] = f32(8 / k); } y[1] = 1;", [0, 1]),
    "zero vectors": (
        "struct S { v: vec2f } const Z = S(); const M = mat2x2f();",
        """let v = vec4f(vec3f(), 1); y[0] = v[i + 2]; y[1] = vec4f(vec2f(), 2, 3).z;
        y[2] = vec4f(Z.v, 2, 3).z; y[3] = vec4f(M[0], 2, 3).z;""",
        [1, 2, 2, 2],
    ),
    "a constant select": (
        "const A = vec3f(vec2f(1), 4);",
        "y[0] = select(A, vec3f(2), vec3(vec2(true, false), false)).z;",
        [4],
    ),
    "a uniform with short columns": (
        f"struct S {{ a: i32, m: mat2x2f }} {UNIFORM} S;",
        "let v = u; y[0] = v.m[1][0] + f32(v.a);",
        [4],
        {"a": 1, "m": M},
    ),
    "short columns in an inner struct": (
        f"struct T {{ k: f32, m: mat2x2f }} struct S {{ m: mat2x2f, t: T }} {UNIFORM} S;",
        "let v = u; y[0] = v.t.m[1][0]; let p = &u.t.m[i]; y[1] = (*p).y + u.t.k + u.m[i].x;",
        [3, 8],
        {"u": {"m": M, "t": {"k": 1, "m": M}}},
    ),
}


def source(top, body):
    """The body starts on the last line but one."""
    return f"""@group(0) @binding(0) var<storage, read_write> y: array<f32>; {top}
@compute @workgroup_size(1) fn main(@builtin(workgroup_id) id: vec3u) {{ let i = id.x + 1;
{body}
}}"""


@pytest.mark.parametrize(
    "sanitize", [pytest.param(False, marks=pytest.mark.quick), True], ids=["plain", "sanitized"]
)
def test_the_right_values(ctx, sanitize):
    refused = "two parts of one array" if ctx.adapter.backend == "dx12" else None
    cases = {name: case for name, case in CASES.items() if name != refused}
    calls = {name: (source(*case[:2]), dict(*case[3:])) for name, case in cases.items()}
    # FXC refuses the checks of a store to a column that is chosen at run time.
    unchecked = "atomics, a column and private memory" if uses_fxc(ctx) else None
    code = f"""
        import json, warnings, webgpu_ops as wo
        ctx = wo.Context(sanitize={sanitize})
        for name, (text, arguments) in {calls!r}.items():
            warnings.simplefilter("ignore" if name == {unchecked!r} else "error")
            ctx.kernel(text)(y := ctx.zeros(4), workgroups=1, **arguments)
            print(json.dumps([name, y.numpy().tolist()]), flush=True)"""
    found = dict(map(json.loads, run_apart(textwrap.dedent(code)).splitlines()))
    assert found == {name: [*case[2], 0, 0, 0][:4] for name, case in cases.items()}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("var v: S; v.m = mat2x2f(1, 2, 3, 4);", "loses a store to `v.m`"),
        ("p.m[i].x = 3;", r"loses a store to `p.m\[i\].x`"),
        ("var v = array(S()); let q = &v[0].m;", r"store to `v\[0\].m\[0\]` and each"),
        ("var a = array(1f, 2); both(&a[0], &a[i]);", "two pointers into 'a'"),
        ("var a = 1f; var b = 2f; both(&a, &b); p.m[1].x = a; p = S(p.m);", None),
        ("let v = u; p.m[1] = v.m[1] + vec2f(0, f32(i & 1));", None),
    ],
)
def test_stores_that_dx12_would_lose_are_refused_there(body, cause):
    top = f"""struct S {{ m: mat2x2f }} var<private> p: S; {UNIFORM} S;
    fn both(a: ptr<function, f32>, b: ptr<function, f32>) {{ *a += *b; }}"""
    text = source(top, body + " y[0] = p.m[1].x + 0 * u.m[0].x;")
    with as_on_dx12() as dx12:
        if cause:
            with pytest.raises(wo.ShaderError, match=f":4: on DX12.*{cause}"):
                dx12.kernel(text)
        else:
            dx12.kernel(text)(y := dx12.zeros(1), m=M, workgroups=1)
            assert y.item() == 3


def test_a_browser_takes_the_mended_text(chromium):
    for name, (top, body, expected, *arguments) in CASES.items():
        if name not in ("two parts of one array", "a guarded division"):  # Only wgpu allows those.
            chromium.kernel(source(top, body))(
                y := chromium.zeros(4), threads=1, **dict(*arguments)
            )
            assert y.numpy().tolist()[: len(expected)] == expected, name


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("var a = array(1, 2); bump(&a[i]);", "takes a ptr<function, f32>, which `&a.i.` is not"),
        ("bump(&y[i]);", "takes a ptr<function, f32>"),
        ("var a = modf(y[0]); bump(&a.fract);", "the type of 'a' has no name"),
    ],
)
def test_a_wrong_pointer_is_refused(ctx, body, message):
    with pytest.raises(wo.ShaderError, match=f"<template>:4: .*{message}"):
        ctx.kernel(source(BUMP, body + " _ = &y;"))


def test_findings_in_a_copied_function_keep_their_line():
    top = "\nfn put(p: ptr<storage, array<f32>, read_write>, k: u32) {\n (*p)[k] = 1; }"
    with wo.Context(sanitize=True) as ctx:
        ctx.kernel(source(top, "put(&y, i + 3);"))(ctx.zeros(4), threads=1)
        with pytest.raises(wo.SanitizerError, match=r"<template>:3: out-of-bounds write to 'y'"):
            ctx.wait()
        accepted = top.replace("1; }", "1; // sanitize: accept bounds\n}")
        ctx.kernel(source(accepted, "put(&y, i + 3);"))(y := ctx.zeros(4), threads=1)
        assert not y.numpy().any()


@pytest.mark.parametrize("name", ["a member", "storage"])
def test_check_passes_them_with_a_note(ctx, tmp_path, name):
    (path := tmp_path / "a.wgsl").write_text(source(*CASES[name][:2]))
    report = Checker({"wgpu": ctx}).file(path, {})
    assert (report.findings, report.verdicts["wgpu"]) == ([], "accepted")
    assert "wgpu alone fails" in report.notes[0]


TABLE = f"const table = array({', '.join(['1.0'] * 256)});"


@pytest.mark.parametrize(
    ("top", "body", "message"),
    [
        ("", "var a: array<f32, 4096>; a[i] = 1;", "`a` holds 4,096 numbers.* can hold 768"),
        ("var<private> a: array<vec4f, 256>;", "y[0] = a[i].x;", "1,024 numbers"),
        (
            "fn f(p: ptr<function, array<f32, 999>>, k: u32) { p[k] = 1; }",
            "var a: array<f32, 999>; f(&a, i);",
            "999",
        ),
        (TABLE, "y[0] += table[i];" * 17, "4,096 numbers in all"),
        ("@group(0) @binding(1) var<storage> x: array<f32, 9999>;", "let a = x;", "is copied"),
        ("", "var a: array<f32, 4096>; a[5] = y[0]; y[i] = a[5];", None),
        ("var<workgroup> a: array<f32, 4096>;", "let p = &a; p[i] = 1; _ = &a;", None),
        (TABLE + "var<private> copy = table;", "y[0] += copy[i];" * 17, None),
    ],
)
def test_the_limits_on_local_arrays(top, body, message):
    interface = Interface(parse(source(top, body)), None)
    local_memory.check_local_memory(interface, local_memory.ANY_DRIVER)
    if message is None:
        local_memory.check_local_memory(interface, local_memory.LAVAPIPE)
    else:
        with pytest.raises(SourceError, match=message):
            local_memory.check_local_memory(interface, local_memory.LAVAPIPE)


def test_a_huge_variable_is_refused_on_any_device(ctx):
    for each in ctx, wo.Context(null.ADAPTER):
        with pytest.raises(wo.ShaderError, match=r"<template>:3: 'a' holds 4,194,304 .* 65,536"):
            each.kernel(source("", "var a: array<f32, 4194304>; a[i] = 1; y[0] = a[0];"))
