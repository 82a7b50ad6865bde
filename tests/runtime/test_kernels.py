"""Binding arguments to users' kernels, and the limits on them."""

import numpy as np
import pytest

import webgpu_ops as wo

SCALE = """
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(2) var<uniform> a: f32;
struct Span { count: u32 }
@group(2) @binding(0) var<uniform> span: Span;
@compute @workgroup_size({{workgroupSize}})
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < span.count { y[id.x] = a * x[id.x]; }
}"""


def declaring(ctx, declarations, body="", size="1"):
    return ctx.kernel(f"{declarations}\n@compute @workgroup_size({size}) fn main() {{ {body} }}")


OUT = "@group(0) @binding(0) var<storage, read_write> out: array<f32>;\n"


def test_by_name_and_by_position_in_binding_order(ctx):
    kernel, x = ctx.kernel(SCALE), ctx.tensor([1.0, 2.0])
    first, second, third = (ctx.empty(2) for _ in range(3))
    kernel(x=x, y=first, a=2, count=2, threads=2)
    kernel(x, second, a=np.float64(3), count=np.int64(2), workgroups=1)
    kernel(x, y=third, a=4.0, span={"count": 2}, threads=(2, 1))
    assert [y.numpy().tolist() for y in (first, second, third)] == [[2, 4], [3, 6], [4, 8]]


def test_uniforms_are_packed_as_the_shader_reads_them(each_driver):
    kernel = declaring(
        each_driver,
        OUT
        + """struct Inner { p: vec2i, @size(8) q: u32 }
        struct All { a: f32, b: vec3f, c: i32, m: mat2x3f, inner: Inner, list: array<vec4f, 2> }
        @group(0) @binding(1) var<uniform> all: All;
        @group(0) @binding(2) var<uniform> pair: vec2u;""",
        """out[0] = all.a; out[1] = all.b.z; out[2] = f32(all.c); out[3] = all.m[1].y;
        out[4] = f32(all.inner.p.y); out[5] = f32(all.inner.q); out[6] = all.list[1].w;
        out[7] = f32(pair.y);""",
    )
    out = each_driver.empty(8)
    fields = {"a": 1, "b": (0, 0, 2), "c": -3, "m": [[0, 0, 0], [0, 4, 0]]}
    fields |= {"inner": {"p": [0, -5], "q": 6}, "list": np.arange(8).reshape(2, 4)}
    kernel(out, **fields, pair=(0, 8), threads=1)
    assert out.numpy().tolist() == [1, 2, -3, 4, -5, 6, 7, 8]


def test_a_field_with_two_meanings_goes_in_a_dict(ctx):
    kernel = declaring(
        ctx,
        OUT + "struct S { n: f32 } @group(0) @binding(1) var<uniform> p: S;"
        "@group(0) @binding(2) var<uniform> q: S;",
        "out[0] = p.n - q.n;",
    )
    out = ctx.empty(1)
    with pytest.raises(wo.ArgumentError, match="'n' has several meanings"):
        kernel(out, n=1, threads=1)
    kernel(out, p={"n": 5}, q={"n": 2}, threads=1)
    assert out.item() == 3


def test_overrides(each_driver):
    kernel = each_driver.kernel(
        OUT
        + """override width: u32 = 4; @id(7) override gain: f32; override flip = false;
        var<workgroup> seen: array<f32, width * 2>;
        @compute @workgroup_size(width) fn main(@builtin(global_invocation_id) id: vec3u) {
            out[id.x] = select(gain, -gain, flip) + seen[id.x % width];
        }"""
    )
    out = each_driver.zeros(8)
    kernel(out, gain=0.5, threads=3)
    assert out.numpy().tolist() == [0.5] * 4 + [0] * 4
    kernel(out, gain=2, flip=True, width=2, threads=5)
    assert out.numpy().tolist() == [-2] * 6 + [0] * 2
    with pytest.raises(wo.ArgumentError, match="missing argument 'gain'"):
        kernel(out, threads=1)
    with pytest.raises(wo.ArgumentError, match="'width' has type u32"):
        kernel(out, gain=1, width=-1, threads=1)
    with pytest.raises(wo.LimitError, match="invocations"):
        kernel(out, gain=1, width=4096, threads=1)


@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        (lambda ctx, y: {"x": None}, "missing argument 'x'"),
        (lambda ctx, y: {"count": None}, "missing argument 'count'"),
        (lambda ctx, y: {"z": 1}, "unknown argument 'z'"),
        (lambda ctx, y: {"x": np.ones(2)}, "'x' takes a Tensor"),
        (lambda ctx, y: {"x": ctx.zeros(2, "int32")}, r"'x' is array<f32>.*int32"),
        (lambda ctx, y: {"x": ctx.empty(0)}, "'x' .* at least 4 bytes"),
        (lambda ctx, y: {"x": y.detach()}, "'y' is written and shares its memory with 'x'"),
        (lambda ctx, y: {"a": "2"}, "'a' takes one f32"),
        (lambda ctx, y: {"a": ctx.zeros(2)}, "'a' is f32 and needs 4 bytes"),
        (lambda ctx, y: {"a": 1e40}, "'a' has type f32"),
        (lambda ctx, y: {"count": 1.5}, "'count' has type u32"),
        (lambda ctx, y: {"count": -1}, "'count' has type u32"),
        (lambda ctx, y: {"span": {"count": 1}}, "'count' was given twice"),
        (lambda ctx, y: {"threads": None}, "exactly one of threads and workgroups"),
        (lambda ctx, y: {"workgroups": 1}, "exactly one of threads and workgroups"),
        (lambda ctx, y: {"threads": -1}, "threads must be"),
        (lambda ctx, y: {"threads": (1, 1, 1, 1)}, "threads must be"),
        (lambda ctx, y: {"threads": 2.0}, "threads must be"),
    ],
)
def test_a_bad_call_names_its_argument_and_loses_no_queued_work(ctx, change, pattern):
    kernel, y = ctx.kernel(SCALE), ctx.empty(2)
    good = {"x": ctx.tensor([1.0, 2.0]), "y": y, "a": 2, "count": 2, "threads": 2}
    kernel(**good)
    bad = {name: value for name, value in (good | change(ctx, y)).items() if value is not None}
    with pytest.raises(wo.ArgumentError, match=pattern):
        kernel(**bad)
    assert y.numpy().tolist() == [2, 4]


def test_a_tensor_of_another_context(ctx, context_for):
    foreign = context_for("gpu-variants").zeros(2)
    with pytest.raises(wo.ArgumentError, match="'x' belongs to another Context"):
        ctx.kernel(SCALE)(foreign, ctx.empty(2), a=1, count=2, threads=2)
    with pytest.raises(wo.ArgumentError, match="different Contexts"):
        foreign + ctx.zeros(2)


@pytest.mark.parametrize(
    ("declared", "shape", "pattern"),
    [
        ("array<f32, 8>", 7, "at least 32 bytes"),
        ("array<vec4f>", 6, "16 bytes apart"),
        ("array<vec3f>", (4, 3), "from 3 to 4"),
        ("S; struct S { points: array<vec3f> }", (4, 3), "from 3 to 4"),
    ],
)
def test_a_tensor_that_does_not_fill_its_type(ctx, declared, shape, pattern):
    kernel = declaring(ctx, f"@group(0) @binding(0) var<storage> data: {declared};", "_ = &data;")
    with pytest.raises(wo.ArgumentError, match=f"'data' .*{pattern}"):
        kernel(ctx.zeros(shape), threads=1)


def test_no_threads_launch_nothing_even_on_empty_tensors(ctx):
    y = ctx.empty(0)
    ctx.kernel(SCALE)(ctx.empty(0), y, a=1, count=0, threads=0)
    assert y.numpy().shape == (0,)


def test_array_length_is_the_tensors_and_not_its_buffers(ctx):
    out = ctx.zeros(37)
    declaring(ctx, OUT, "out[0] = f32(arrayLength(&out));")(out, threads=1)
    assert out.numpy()[0] == 37


def test_limits_are_checked_before_any_dispatch(context_for):
    browser = context_for("gpu-variants")
    memory = "var<workgroup> a: array<f32, 4096>; var<workgroup> b: array<f32, 4096>;"
    with pytest.raises(wo.LimitError, match=r"32768 bytes of workgroup memory for a, b.*16384"):
        declaring(browser, memory, "a[0] = b[0];")
    with pytest.raises(wo.LimitError, match="512 invocations"):
        declaring(browser, "", size="16, 32")
    with pytest.raises(wo.LimitError, match="workgroup-size-z is 64"):
        declaring(browser, "", size="1, 1, 128")
    nine = "".join(f"@group(0) @binding({i}) var<storage> x{i}: f32;" for i in range(9))
    with pytest.raises(wo.LimitError, match="9 storage bindings"):
        declaring(browser, nine, "".join(f"_ = x{i};" for i in range(9)))
    with pytest.raises(wo.LimitError, match="ids must fit 32 bits"):
        declaring(browser, "", size="256")(threads=2**33)
    with pytest.raises(wo.LimitError, match="max-buffer-size"):
        browser.empty(2**26 + 1)
    with pytest.raises(wo.LimitError, match=r"'out' .* above the binding limit.*out\.span"):
        declaring(browser, OUT)(browser.empty(2**25 + 1), threads=1)


def test_each_of_many_queued_dispatches_keeps_its_own_uniforms(ctx):
    kernel = declaring(
        ctx,
        OUT + "@group(0) @binding(1) var<uniform> i: u32;"
        "@group(0) @binding(2) var<uniform> large: array<vec4f, 512>;",
        "out[i] = large[511].w;",
    )
    out = ctx.zeros(200)
    for i in range(200):
        kernel(out, i=i, large=np.full((512, 4), i), threads=1)
    assert out.numpy().tolist() == list(range(200))


def test_unused_declarations_keep_their_place_but_need_no_argument(ctx):
    kernel = declaring(
        ctx,
        """@group(0) @binding(0) var<storage> spare: array<f32>;
        @group(0) @binding(1) var<storage, read_write> out: array<f32>;
        @group(0) @binding(2) var<uniform> unread: f32;
        @group(0) @binding(3) var picture: texture_2d<f32>;
        @group(0) @binding(4) var<uniform> min: u32;
        override idle: f32;""",
        "for (var i = 0u; i < min; i++) { out[0] += 1; }",
    )
    out = ctx.zeros(1)
    kernel(out=out, min=2, threads=1)
    kernel(ctx.zeros(1), out, unread=1, idle=1, min=3, threads=1)
    assert out.item() == 5


def test_sizes_and_override_types_follow_wgsls_arithmetic(ctx):
    kernel = ctx.kernel(
        OUT
        + """const SHARE: f32 = 0.29; const FOUR = 4u;
        @compute @workgroup_size(u32(SHARE * 100.0))
        fn main(@builtin(global_invocation_id) id: vec3u) { var a: f32; out[id.x] = a + 1; }
        override large = FOUR; override angle = sin(1.0);
        @compute @workgroup_size(1) fn other() { out[0] = f32(large) * angle; }"""
    )
    out = ctx.zeros(64)
    kernel(out, threads=29)
    assert out.numpy().sum() == 29
    ctx.kernel(kernel.source, entry_point="other")(out, large=3 << 30, angle=0.5, threads=1)
    assert out.numpy()[0] == 3 << 29


SETTABLE = """
override G: f32 = 1.0; override workgroup_size = 2u;
@group(0) @binding(0) var<storage, read_write> y: array<f32>;
@compute @workgroup_size(workgroup_size) fn main(@builtin(local_invocation_index) t: u32) {
    y[t] = G;
}"""


@pytest.mark.filterwarnings("error")
def test_a_value_that_no_template_reads_sets_an_override(ctx):
    def run(text, values, **call):
        ctx.kernel(text, **values)(y := ctx.zeros(3), workgroups=1, **call)
        return y.numpy().tolist()

    assert run(SETTABLE, {"G": 2.0}) == [2, 2, 0]
    assert run(SETTABLE, {"G": 2.0, "workgroup_size": 3}, G=5) == [5, 5, 5]
    assert run(SETTABLE.replace("1.0", "{{ 10 * G }}"), {"G": 2.0}) == [20, 20, 0]
    assert run("{% for G in [7] %}// {{ G }}{% endfor %}" + SETTABLE, {"G": 2.0}) == [2, 2, 0]
    with pytest.raises(wo.ArgumentError, match="'G' takes one f32"):
        ctx.kernel(SETTABLE, G="two")


@pytest.mark.filterwarnings("error")
def test_a_value_that_nothing_uses_warns(ctx, tmp_path):
    with pytest.warns(RuntimeWarning, match=r"g has no effect.* Is it G\?") as caught:
        ctx.kernel(SETTABLE, g=2.0)
    assert caught[0].filename == __file__
    (tmp_path / "part.j2").write_text("// {{ radius }}")
    (path := tmp_path / "k.wgsl").write_text(
        '{% if on %}{% include "part.j2" %}{% endif %}' + SETTABLE
    )
    ctx.kernel(path, on=False, radius=3, workgroup_size=(2, 2), precision="i32")
