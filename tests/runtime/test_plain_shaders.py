"""ctx.shader: plain files, their entry points, helper functions and structs."""

import json

import numpy as np
import pytest
from sanitizing import sanitizers
from typer.testing import CliRunner

import webgpu_ops as wo
from webgpu_ops.cli import _app

pytestmark = pytest.mark.filterwarnings("error")
sanitizer = sanitizers("default")

LIBRARY = """// {{ not Jinja }} {% nor this %}
struct Particle { position: vec3f, mass: f32, turn: mat3x3f, tags: array<u32, 2> }
override GAIN: f32 = 1.0;
fn luma(c: vec3f) -> f32 { return GAIN * dot(c, vec3f(0.25, 0.5, 0.25)); }
fn turned(p: Particle, by: mat3x3f) -> Particle {
    return Particle(by * p.position, p.mass, by * p.turn, array(p.tags[1], p.tags[0]));
}
fn both(flags: vec2<bool>, n: i32) -> bool { return all(flags) && n < 0; }
fn pick(a: array<vec3f, 2>, k: u32) -> vec3f { return a[k]; }
fn next(state: ptr<function, u32>) -> u32 { *state += 1; return 2 * *state; }
fn answer() -> i32 { return -42; }"""
PASSES = """diagnostic(off, derivative_uniformity);
struct Settings { shift: f32 }
@group(0) @binding(0) var<storage, read> colours: array<vec4f>;
@group(0) @binding(1) var<storage, read_write> grey: array<f32>;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;
@group(1) @binding(0) var<uniform> settings: Settings;
fn shifted(x: f32) -> f32 { return x + settings.shift; }
@compute @workgroup_size(2) fn first(@builtin(global_invocation_id) id: vec3u) {
    grey[id.x] = luma(colours[id.x].rgb);
}
@compute @workgroup_size(2) fn second(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = shifted(grey[id.x]);
}"""


@pytest.fixture
def files(tmp_path):
    paths = tmp_path / "library.wgsl", tmp_path / "passes.wgsl"
    for path, text in zip(paths, (LIBRARY, PASSES), strict=True):
        path.write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    return paths


@pytest.mark.quick
def test_one_set_of_arguments_serves_all_entry_points(ctx, files):
    shader = ctx.shader(*files)
    assert shader.entry_points == ["first", "second"]
    tensors = ctx.tensor([[4.0, 4, 4, 0], [0, 2, 0, 9]]), ctx.zeros(2), ctx.zeros(2)
    named = dict(zip(("colours", "grey", "out"), tensors, strict=True))
    for shift, by_position, by_name in (1, tensors, {}), (2, (), named):
        for name in shader.entry_points:
            shader.kernel(name, GAIN=2)(*by_position, **by_name, shift=shift, threads=2)
        assert tensors[2].numpy().tolist() == [8 + shift, 2 + shift]
    with pytest.raises(wo.ArgumentError, match="unknown argument 'shfit'"):
        shader.kernel("first")(**named, shfit=1, threads=2)
    assert shader.kernel("second").bindings == {
        "grey": (0, 1, "storage", "read_write", "array<f32>"),
        "out": (0, 2, "storage", "read_write", "array<f32>"),
        "settings": (1, 0, "uniform", "read", "Settings"),
    }


def test_slips_with_plain_files_are_explained(ctx, files):
    shader = ctx.shader(*files)
    assert "first" in repr(shader.kernel(name="first"))
    with pytest.raises(wo.ShaderError, match=r"library\.wgsl:1: .*use ctx\.shader or --plain"):
        ctx.kernel(files[0])
    with pytest.raises(wo.ArgumentError, match=r"unknown argument 'threads'$"):
        shader.function("luma")(np.eye(3), threads=3)


@pytest.mark.parametrize(
    ("which", "old", "new", "place"),
    [
        (0, "GAIN * dot", "GAIN * dott", "library.wgsl:4:"),
        (1, "shifted(grey", "shifted(gray", "passes.wgsl:12:"),
        (0, "-42; }", "-42;", "library.wgsl:11: this '{' is never closed"),
        (0, "fn both", "/* fn both", "library.wgsl:8: this comment"),
    ],
)
def test_an_error_is_at_its_own_files_line(ctx, files, which, old, new, place):
    files[which].write_text((LIBRARY, PASSES)[which].replace(old, new))
    with pytest.raises(wo.ShaderError, match=place):
        ctx.shader(*files)


def test_wrong_requests(ctx):
    library, both = ctx.shader(LIBRARY), ctx.shader(LIBRARY, PASSES)
    assert library.entry_points == []
    luma = library.function("luma")
    for call, message in [
        (ctx.shader, "at least one source"),
        (lambda: ctx.shader("blur.wgsl"), "pass Path"),
        (lambda: ctx.shader([LIBRARY]), "text or a Path"),
        (library.kernel, "no @compute"),
        (both.kernel, "first.*second"),
        (lambda: both.kernel("first", GIAN=2), "GIAN"),
        (lambda: both.function("first"), "one of the functions"),
        (lambda: both.dtype("Particel"), "one of the structs"),
        (luma, "missing argument 'c'"),
        (lambda: luma(np.ones((5, 4))), r"'c' is vec3<f32>.*\(n, 3\), not \(5, 4\)"),
        (lambda: luma(np.full((5, 3), 1e40)), "cannot hold 1e"),
        (lambda: library.function("next")([-1]), "cannot hold -1"),
        (lambda: library.function("both")(np.ones((2, 2)), [1, 2, 3]), "equally many rows"),
        (lambda: library.function("turned")([1.0], np.eye(3)), "structured array"),
    ]:
        with pytest.raises(wo.Error, match=message):
            call()


def test_a_structs_dtype_has_wgsls_offsets(ctx):
    shader = ctx.shader(LIBRARY, PASSES)
    particle = shader.dtype("Particle")
    assert particle == shader.kernel("first").dtype("Particle")
    found = {name: (at, of.shape, of.base) for name, (of, at) in particle.fields.items()}
    assert particle.itemsize == 80
    assert found == {
        "position": (0, (3,), "float32"),
        "mass": (12, (), "float32"),
        "turn": (16, (3, 4), "float32"),
        "tags": (64, (2,), "uint32"),
    }


@pytest.mark.parametrize("where", ["ctx", "sanitizer", "chromium"])
def test_functions_of_each_type(ctx, sanitizer, request, where):
    shader = (sanitizer if where == "sanitizer" else request.getfixturevalue(where)).shader(
        LIBRARY, PASSES
    )
    colours = np.arange(300.0).reshape(100, 3)
    luma = shader.function("luma")
    np.testing.assert_array_equal(
        luma(colours, GAIN=2), 2 * colours[:, 1].astype("f4"), strict=True
    )
    assert luma(np.zeros((0, 3))).shape == (0,)

    given = np.zeros(2, shader.dtype("Particle"))
    given["position"], given["mass"], given["tags"] = colours[:2], [5, 6], [[1, 2], [3, 2**32 - 1]]
    given["turn"][..., :3] = np.eye(3)
    columns = np.arange(9.0).reshape(3, 3)
    found = shader.function("turned")(given, by=columns)
    assert (found.dtype, found["mass"].tolist()) == (given.dtype, [5, 6])
    np.testing.assert_array_equal(found["position"], colours[:2] @ columns)
    np.testing.assert_array_equal(found["turn"][..., :3], [columns, columns])
    np.testing.assert_array_equal(found["tags"], given["tags"][:, ::-1])

    flags = [[True, True], [True, False], [True, True]]
    assert shader.function("both")(flags, [-1, -1, 1]).tolist() == [True, False, False]
    assert [x.tolist() for x in shader.function("next")([1, 5])] == [[4, 12], [2, 6]]
    if where == "ctx":
        assert ctx.shader("fn idle(x: f32) {}").function("idle")([1, 2]) is None
        assert shader.function("answer")().tolist() == [-42]
        assert shader.function("shifted")([1, 2], shift=0.5).tolist() == [1.5, 2.5]


def test_the_sanitizer_names_a_functions_line_and_row(sanitizer, files):
    pick, pairs = sanitizer.shader(files[0]).function("pick"), np.arange(18).reshape(3, 2, 3)
    assert pick(pairs, [1, 0, 1]).tolist() == [[3, 4, 5], [6, 7, 8], [15, 16, 17]]
    with pytest.raises(wo.SanitizerError, match=r"(?s)library.wgsl:9: out-of.*invocation \(1, 0"):
        pick(pairs, [1, 2, 1])


def test_the_commands_take_plain_files(files):
    def command(*words):
        result = CliRunner().invoke(_app, [*map(str, words), "--json"], catch_exceptions=False)
        return result.exit_code, json.loads(result.stdout)

    call = ["-D", "entry_point=second", "-o", "grey=2", "-o", "out=2", "-s", "shift=3"]
    code, ran = command("run", files[1], "--with", files[0], *call, "--threads", 2)
    assert (code, ran["outputs"]["out"]["first"]) == (0, [3, 3])
    assert command("check", files[1], "--with", files[0], "--no-browser")[0] == 0
    assert command("check", files[0], "--plain", "--no-browser")[0] == 0
    assert command("check", files[0], "--no-browser")[0] == 1
