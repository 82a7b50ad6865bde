"""The sanitizer as a user meets it: reports, empty tensors, NaN, prints, replays and limits."""

import asyncio
import gc
import weakref

import numpy as np
import pytest
from checking import need_feature
from sanitizing import sanitizer_for, sanitizers

import webgpu_ops as wo
from webgpu_ops.runtime.sanitizer import launch, reports
from webgpu_ops.wgsl.checks import instrument

pytestmark = pytest.mark.filterwarnings("error")
sanitizer = sanitizers("default")
nan_finder = sanitizers("default", sanitize="nan")
browser = sanitizers("chromium", sanitize="nan")


def source(body, top="", x="array<{{ precision }}>", y="array<{{ precision }}>"):
    """The body is on line 6."""
    return f"""{{% import "lib/debug.wgsl.j2" as debug %}}
@group(0) @binding(0) var<storage, read> x: {x};
@group(0) @binding(1) var<storage, read_write> y: {y}; {top}
@compute @workgroup_size({{{{ workgroupSize }}}})
fn main(@builtin(global_invocation_id) id: vec3u) {{ let i = id.x;
    {body}
}}"""


COPY_SOME = source(
    "if i < count { y[i] = x[i]; }", "@group(0) @binding(2) var<uniform> count: u32;"
)


@pytest.mark.parametrize("value", ["yes", "NaN", 2, ["nan"], np.ones(2)])
def test_bad_setting(value):
    with pytest.raises(wo.ArgumentError, match="sanitize must be False, True or 'nan'"):
        wo.Context(sanitize=value)


def test_a_report_names_the_line_of_an_imported_template(sanitizer, tmp_path):
    need_feature(sanitizer, "shader-f16")
    (tmp_path / "parts.j2").write_bytes(
        b"\xef\xbb\xbf{% macro next(gap) %}\r\n\r\n"
        b" y[id.y] = x[id.y + {{ gap }}];\r\n{% endmacro %}"
    )
    path = tmp_path / "shift.wgsl"
    path.write_text('{% import "parts.j2" as parts %}\n' + source("{{ parts.next(1) }}"))
    kernel = sanitizer.kernel(path, workgroup_size=(1, 2), precision="f16")
    kernel(sanitizer.zeros(4, "float16"), sanitizer.zeros(4, "float16"), threads=(1, 4))
    with pytest.raises(wo.SanitizerError) as raised:
        sanitizer.wait()
    assert str(raised.value).splitlines()[:3] == [
        f"{tmp_path / 'parts.j2'}:3: out-of-bounds read of 'x': `x[id.y + 1]` has index 4, "
        "but the length is 4",
        f"    kernel {path}:main, invocation (0, 3, 0), in workgroup (0, 1, 0)",
        "    y[id.y] = x[id.y + {{ gap }}];",
    ]


def test_the_first_faulty_kernel_is_reported_once_and_its_write_is_dropped(sanitizer):
    y = sanitizer.zeros(4)
    sanitizer.kernel(source("y[4] = 1.0;"), workgroup_size=1)(y=y, threads=1)
    sanitizer.kernel(source("y[0] = 0.0;"))(y=y, threads=2)

    async def read():
        return await y.read()

    with pytest.raises(wo.SanitizerError, match="out-of-bounds write"):
        asyncio.run(read())
    assert y.numpy().tolist() == [0, 0, 0, 0]


def test_a_bad_id_stays_an_argument_error(sanitizer):
    with pytest.raises(wo.ArgumentError, match="index 7 is out of range"):
        wo.ops.embedding(sanitizer.zeros((3, 4)), sanitizer.tensor([7])).numpy()


@pytest.mark.parametrize(("dtype", "precision"), [("float32", "f32"), ("float16", "f16")])
def test_unwritten_elements_in_a_reused_buffer(sanitizer, dtype, precision):
    if precision == "f16":
        need_feature(sanitizer, "shader-f16")
    copy = sanitizer.kernel(COPY_SOME, precision=precision)
    x = sanitizer.full((5, 15), 2, dtype)
    sanitizer.full((5, 15), 3, dtype)
    y, z = sanitizer.empty((5, 15), dtype), sanitizer.empty((5, 15), dtype)
    copy(x, y, count=71, threads=75)
    with pytest.raises(wo.SanitizerError, match=r"host: 4 of 75 .* first is at index \(4, 11\)"):
        y.numpy()
    assert "never written" in repr(y)
    copy(y, z, count=72, threads=75)
    with pytest.raises(wo.SanitizerError, match=r"uninitialized read of 'x'.* x\[71\]"):
        sanitizer.wait()
    with pytest.raises(wo.SanitizerError, match="uninitialized"):
        (y + 1).numpy()
    # An op loads by the vec4, but uses only what its view holds.
    assert wo.ops.reshape(y, -1)[:71].numpy().tolist() == [2] * 71
    copy(x, y, count=75, threads=75)
    z.write(np.ones((5, 15)))
    assert (y + z).numpy().tolist() == [[3] * 15] * 5
    assert sanitizer.empty((0, 3), dtype).numpy().shape == (0, 3)


def test_windows_and_packed_float16():
    with wo.Context(limits="browser", features=(), sanitize=True) as ctx:
        ctx._limits["max-storage-buffer-binding-size"] = 4096
        values = np.arange(7001, dtype="float16") % 100
        x, y = ctx.tensor(values), ctx.empty(7001, "float16")
        np.testing.assert_array_equal((x[1::2] * 2).numpy(), values[1::2] * 2)
        with pytest.raises(wo.SanitizerError, match="uninitialized"):
            y[6001:6002].numpy()


def test_a_replay_is_checked_with_its_new_data(sanitizer):
    scatter = sanitizer.kernel(source("y[x[i]] = 1;"), workgroup_size=4, precision="i32")
    places, hits = sanitizer.tensor([0, 1, 2, 3]), sanitizer.empty(5, "int32")
    with sanitizer.record() as recording:
        scatter(places, hits, threads=4)
        doubled = hits[:4] * 2
    for bad, report in ([0, 1, 5, 3], "index 5"), ([0, 1, 1, 3], r"race.* y\[1\]"):
        places.write(bad)
        recording.replay()
        with pytest.raises(wo.SanitizerError, match=report):
            doubled.numpy()
    with pytest.raises(wo.SanitizerError, match="1 of 5 elements"):
        hits.numpy()
    places.write([4, 1, 2, 3])
    recording.replay()
    assert (hits.numpy().tolist(), doubled.numpy().tolist()) == ([1] * 5, [2] * 4)


def test_workgroup_memory_of_a_grid_that_runs_in_parts(sanitizer, monkeypatch):
    monkeypatch.setattr(launch, "_WORKGROUP_WORDS", 8)
    body = """let at = i + 8u * id.y;
        pair[i % 2u] = f32(at); workgroupBarrier(); y[at] = pair[1u - i % 2u];
        if at == bad { pair[0] = 0.0; }"""
    top = "override SIZE = 1; override bad: u32; var<workgroup> pair: array<f32, SIZE>;"
    swap, y = sanitizer.kernel(source(body, top), workgroup_size=2), sanitizer.empty(24)
    swap(y=y, SIZE=2, bad=99, threads=(8, 3))
    np.testing.assert_array_equal(y, np.arange(24) ^ 1)
    swap(y=y, SIZE=2, bad=22, threads=(8, 3))
    with pytest.raises(wo.SanitizerError, match=r"(?s)race(?=.*\(6, 2, 0\))(?=.*\(7, 2, 0\))"):
        y.numpy()


def test_a_tensor_too_large_for_the_shadow_is_named(sanitizer, monkeypatch):
    monkeypatch.setattr(sanitizer._sanitizer, "_most_words", 1000)
    y = sanitizer.empty(2048)
    with pytest.warns(RuntimeWarning, match="races in only the first .* of the 2,048 .* 'y'"):
        sanitizer.kernel(source("y[i] = 1.0;"))(y=y, threads=2048)
    assert y.numpy().sum() == 2048


TRICKY = source(
    """/* y[i] = 0; */ let x = &x[i]; var sum = 0.0;
    for (y[i].n = 0; y[i].n < 3; y[u32(i)].n++) { sum += (*x).y + x.xy[1]; }
    y[next(i)].n <<= 1u; y[i].m = mat2x2f(*x, vec2(sum)); y[i].m *= 2.0; y[i].m[1][i % 2u] -= 1;
    switch y[i].n { case 6: { y[i].n += calls; } default: { y[i].n = -1; } }
    loop { continuing { y[i].v = // y[i]
        array(x.x, f32(min)); break if y[i].n > 0; } }
    { let y = array(1, 2); _ = y[i % 2u]; }
    if !atomicCompareExchangeWeak(&once, 1, 2).exchanged { y[i].n += atomicLoad(&once); }""",
    """struct Item { m: mat2x2f, n: i32, @align(8) v: array<f32, 2> } const min = 3;
    var<private> calls = 0; var<workgroup> once: atomic<i32>;
    fn next(i: u32) -> u32 { calls++; return i; }
    @group(0) @binding(2) var<storage, read_write> other: f32;
    @compute @workgroup_size(1) fn another() { other = f32(next(0)); }""",
    x="array<vec2f>",
    y="array<Item>",
)


def test_tricky_code_gives_the_same_bits(ctx, sanitizer, browser):
    results = []
    for each in ctx, sanitizer, browser:
        x, y = each.tensor(np.arange(32.0)), each.zeros((16, 8))
        each.kernel(TRICKY, workgroup_size=16)(x, y, threads=16)
        results.append(y.numpy().view("int32").tolist())
    assert results[0] == results[1] == results[2]
    assert [row[4] for row in results[0]] == [7] * 16


CHECKED = {
    "a pointer argument": ("put(&y[K]);", "fn put(p: ptr<storage, f32, read_write>) { *p = 2.0; }"),
    "a pointer in a header": ("var n = 0; for (let p = &y[K]; n < 2; *p += 1) { n++; }", ""),
    "a call in a header": (
        "for (; calls < 2; y[next(K)] += 1) {}",
        "var<private> calls = 0; fn next(i: u32) -> u32 { calls++; return i; }",
    ),
    "a built-in struct": ("y[i] = 4 * frexp(vec2f(1)).fract[K];", ""),
    "an override": ("let w = vec3f(1.0); y[i] += w.x; y[K] = k;", "override k: f32 = 2.0;"),
}


@pytest.mark.parametrize("name", CHECKED)
def test_unusual_code_is_checked(sanitizer, name):
    def run(index):
        y, text = sanitizer.zeros(2), source(*CHECKED[name]).replace("K", index)
        sanitizer.kernel(text, workgroup_size=2)(y=y, threads=2)
        return y.numpy().tolist()

    assert run("i") == [2, 2]
    with pytest.raises(wo.SanitizerError, match=r"out-of-bounds .* index 2"):
        run("2u * i")


def test_a_kernel_that_cannot_be_checked_is_named(sanitizer, monkeypatch):
    def give_up(walker, function):
        raise instrument.Unreadable("it is odd")

    monkeypatch.setattr(instrument._Walker, "function", give_up)
    with pytest.warns(RuntimeWarning, match=r"<template>:5: .* checks nothing, because it is odd"):
        kernel = sanitizer.kernel(source("y[i] = 2;"), workgroup_size=4)
    kernel(y=(y := sanitizer.empty(4)), threads=4)
    assert y.numpy().tolist() == [2] * 4


def test_a_name_that_hides_what_the_checks_call(sanitizer):
    with pytest.raises(wo.ShaderError, match=r"<template>:3: .* needs WGSL's own 'select'"):
        sanitizer.kernel(source("y[i] = select();", "fn select() -> f32 { return 1.0; }"))


def test_uniform_values_stay_uniform_for_browsers(browser):
    body = """var counts = array(1, 2);
        for (var k = 0; k < counts[i32(x[0])]; k++) { workgroupBarrier(); }
        if workgroupUniformLoad(&flags[i32(x[0])]) == 0 { storageBarrier(); }
        {{ debug.assert("i < 4u") }} workgroupBarrier(); y[i] = 1.0;"""
    y = browser.empty(4)
    kernel = browser.kernel(source(body, "var<workgroup> flags: array<i32, 2>;"), workgroup_size=4)
    kernel(browser.tensor([1.0]), y, threads=4)
    assert y.numpy().tolist() == [1] * 4


def test_the_first_kernel_to_make_a_nan(sanitizer, nan_finder):
    def run(ctx, values):
        x, y = ctx.tensor(values), ctx.empty(4)
        ctx.kernel(source("y[i] = x[i] / x[i];\n y[i] *= 2.0;"), workgroup_size=4)(x, y, threads=4)
        return (y + 1).numpy()

    assert np.isnan(run(sanitizer, [1.0, 1, 0, 1])[2])
    with pytest.raises(wo.SanitizerError, match=r"<template>:6: NaN written to 'y', at y\[2\]"):
        run(nan_finder, [1.0, 1, 0, 1])
    assert np.isnan(run(nan_finder, [1.0, 1, np.nan, 1])[2])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_an_op_that_makes_a_nan(nan_finder, browser, dtype):
    for ctx in nan_finder, browser:
        x = ctx.tensor([1.0, 2, 4], dtype)
        # The padding of the last vec4 divides zero by zero.
        assert (x / x).numpy().tolist() == [1, 1, 1]
        with pytest.raises(wo.SanitizerError, match=r"NaN written.*\n *kernel log,"):
            wo.ops.exp(wo.ops.log(x - 2)).numpy()
    assert (-nan_finder.tensor([1, 2])).numpy().tolist() == [-1, -2]


PRINTING = source(
    """{{ debug.print("a */ b {0} \\"é\\"", "x[i]", "i32(i) - 2", when="i == 1u || i == 3u") }}
    {{ debug.print("", "vec2(i, 4294967295u)", "i > 0", "mat2x2f()", when="i == 1u") }}
    {{ debug.assert("x[i] < 9.0") }} y[i] = 1.0;"""
)


def test_prints_come_in_order_at_the_next_read(sanitizer, capsys):
    kernel = sanitizer.kernel(PRINTING, workgroup_size=2)
    for first in 0.5, 4.5:
        kernel(sanitizer.tensor(first + np.arange(4)), sanitizer.empty(4), threads=4)
    sanitizer.wait()
    lines = capsys.readouterr().out.replace("<template>:main ", "").splitlines()
    assert lines[:4] == [
        '(1, 0, 0): a */ b {0} "é" 1.5 -1',
        "(1, 0, 0): (1, 4294967295) true (0.0, 0.0, 0.0, 0.0)",
        '(3, 0, 0): a */ b {0} "é" 3.5 1',
        '(1, 0, 0): a */ b {0} "é" 5.5 -1',
    ]
    sanitizer.wait()
    assert (len(lines), capsys.readouterr().out) == (6, "")


def test_too_many_prints_are_counted(sanitizer, capsys):
    kernel = sanitizer.kernel(source('{{ debug.print("i", "i") }}'))
    for _ in range(2):
        kernel(threads=1280)
    sanitizer.wait()
    lines = capsys.readouterr().out.splitlines()
    assert (len(lines), lines[-1][:24]) == (1025, "... and 1,536 more lines")


def test_prints_and_asserts_are_comments_without_the_sanitizer(ctx, capsys):
    kernel, y = ctx.kernel(PRINTING, workgroup_size=4), ctx.empty(4)
    assert [binding.name for binding in kernel._interface.bindings] == ["y"]
    kernel(ctx.full(4, 10), y, threads=4)
    assert (y.numpy().tolist(), capsys.readouterr().out) == ([1] * 4, "")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ('print("a", "missing")', "missing"),
        ('print("a", "u64(i)")', "convert it"),
        ('print("a", "mat4x4f()", "i")', "at most 16 numbers"),
        ('print("a", where="true")', "where"),
    ],
)
def test_bad_prints(sanitizer, call, message):
    if "u64" in call:
        need_feature(sanitizer, "shader-int64")
    with pytest.raises(wo.ShaderError, match=message):
        sanitizer.kernel(source(f"{{{{ debug.{call} }}}}"))


def test_only_recent_and_recorded_kernels_are_remembered(context_for, monkeypatch):
    monkeypatch.setattr(reports, "_RECENT_PROGRAMS", 2)
    with sanitizer_for(context_for, "default") as ctx:
        y = ctx.zeros(4)

        def run(*indices):
            for index in indices:
                ctx.kernel(source(f"y[{index}] = 1.0;"), workgroup_size=1)(y=y, threads=1)
            gc.collect()

        with ctx.record() as recording:
            run(4)
        for _ in range(2):
            run(0, 1, 2)
            with pytest.raises(wo.SanitizerError, match="index 4"):
                ctx.wait()
            recording.replay()
        with pytest.raises(wo.SanitizerError, match="index 4"):
            ctx.wait()
        run(5, 0, 1)
        with pytest.raises(wo.SanitizerError, match="since been dropped"):
            ctx.wait()
        assert len(ctx._sanitizer.queue.reports._programs) == 3


def test_a_dropped_context_is_freed_at_once(context_for):
    ctx = sanitizer_for(context_for, "default")
    ctx.kernel(source("y[i] = 1.0;"))(y=ctx.empty(256), threads=256)
    ctx.wait()
    queue = weakref.ref(ctx._queue)
    gc.disable()
    try:
        del ctx
        assert queue() is None
    finally:
        gc.enable()
