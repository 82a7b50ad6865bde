"""`webgpu-ops check`: true findings at the right lines."""

import json

import pytest
from typer.testing import CliRunner

import webgpu_ops as wo
from webgpu_ops import cli
from webgpu_ops.portability import arithmetic
from webgpu_ops.portability.checker import Checker
from webgpu_ops.wgsl.syntax.declarations import parse

FRAME = """@group(0) @binding(0) var<storage, read_write> data: array<f32>;
const LIMIT = 3.0 * 5.0;
fn squash(v: f32) -> f32 { return clamp(v, -LIMIT, LIMIT); }
fn cube(v: f32) -> f32 { return pow(v, 3.0); }
fn spoil(p: ptr<function, f32>) { *p = -1.0; }
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let x = data[id.x];
    var y = 0.0;
    %s
    data[id.x] = y;
}"""


@pytest.fixture
def findings(ctx, tmp_path):
    def found(text, compilers=(), **options):
        (tmp_path / "a.wgsl").write_text(text, encoding="utf-8")
        report = Checker({"wgpu": ctx, **dict(compilers)}).file(tmp_path / "a.wgsl", options)
        return [(each.line, each.rule) for each in report.findings]

    return found


@pytest.mark.parametrize(
    "code",
    [
        "y = pow(abs(x), x) + pow(x * x + 1.0, 0.5) + pow(max(x, 0.0), 2.2) + pow(2.0, x);",
        "y = pow(f32(id.x) / 64.0, x) + pow(exp(x), x) + pow(length(vec2(x)), 3.0);",
        "y = pow(1.0 - saturate(x), 5.0) + pow(dot(vec2(x), vec2(x)), 1.5);",
        "y = tanh(clamp(x, -15.0, 15.0)) + tanh(min(max(x, -9.0), 9.0)) + tanh(2.0 * sin(x));",
        "let t = squash(x); y = tanh(0.5 * t) + cube(abs(x));",
        "y = x; y = clamp(y, -9.0, 9.0); y = tanh(y);",
        "if x > 0.0 && id.x > 3u { y = pow(x, 2.5); }",
        "if data[id.x] >= 0.0 { y = pow(data[id.x], 2.5); }",
        "if x < 0.0 { return; } y = pow(x, 2.5);",
        "y = select(tanh(x), sign(x), abs(x) > 10.0);",
        "for (var i = 0; i < 9; i++) { y += x * x * pow(f32(i), 2.0); } y = pow(y, 0.5);",
        "for (var i = 0; i < 9; i++) { var v = x; v = abs(v); y += pow(v, 2.0); }",
        "// tanh(x)\n/* pow(x, x); /* x != x */ */",
        "y = f32(x != y) + f32(data[0] == data[1]);",
        "var n = i32(); const k = i32(); y = pow(f32(n + k) + f32() + vec2f().x, 2.0);",
        "let big = 1e38; y = floor(big * big * big * big * big * big * big * big * big - exp(x));",
        "let subgroupSize = 4.0; y = subgroupSize;",
        "y = tanh(x) + pow(x, x); // Check: accept pow, tanh (x is small and positive)",
    ],
)
def test_sound_code_has_no_findings(findings, code):
    assert findings(FRAME % code) == []


@pytest.mark.parametrize(
    ("code", "line", "rule"),
    [
        ("y = tanh(x);", 10, "tanh"),
        ("y = tanh(min(x, 9.0));", 10, "tanh"),
        ("y = tanh(9.0 * squash(x));", 10, "tanh"),
        ("y = tanh(x); // check: accept pow", 10, "tanh"),
        ("for (var i = 0; i < 99; i++) { y += 1.0; }\ny = tanh(y);", 11, "tanh"),
        ("y = pow(abs(x) - 1.0, 2.0);", 10, "pow"),
        ("y = pow(x * x * x, 2.0);", 10, "pow"),
        ("y = cube(1.0) + cube(x);", 4, "pow"),
        ("if x > 0.0 { y = 1.0; } else { y = pow(x, 2.0); }", 10, "pow"),
        ("if x > 0.0 || id.x > 3u { y = pow(x, 2.0); }", 10, "pow"),
        ("{ let x = 1.0; } y = pow(x, 2.0);", 10, "pow"),
        ("spoil(&y); y = pow(y, 2.0);", 10, "pow"),
        ("if data[0] > 0.0 { data[0] = x; y = pow(data[0], 2.0); }", 10, "pow"),
        ("loop { y = x; if id.x > 3u { break; } y = 1.0; } y = pow(y, 2.0);", 10, "pow"),
        ("for (var i = 0; i < 9; i++) { data[0] = pow(y, 2.0); y = x; }", 10, "pow"),
        ("if x != x { y = 1.0; }", 10, "nan-test"),
        ("if !(data[0] == data[ 0 ]) { y = 1.0; }", 10, "nan-test"),
        ("y = subgroupAdd(x);", 10, "subgroups"),
        ("y = f32(u64(id.x));", 10, "shader-int64"),
        ("y = z;", 10, "wgpu"),
        ("y = pow(x);", 10, "wgpu"),
        ("y = = 1;", 10, "wgpu"),
        ("y = {{ missing }};", 10, "template"),
        ("{% for _ in range(3) %}\ny += tanh(x);\n{% endfor %}", 11, "tanh"),
    ],
)
def test_faults_are_found_at_their_lines(findings, code, line, rule):
    assert findings(FRAME % code) == [(line, rule)]


def test_a_program_may_give_built_in_names_its_own_meaning(findings):
    own = "struct mix { a: f32 } alias min = f32; fn abs() -> f32 { return 1.0; }"
    code = "if abs() < x { y = mix(x).a + min(x); }"
    assert findings(own + (FRAME % code).replace("clamp(v, -LIMIT, LIMIT)", "v")) == []


def test_a_long_chain_of_calls_is_no_finding(findings):
    chain = "".join(f"fn g{i}(v: f32) -> f32 {{ return g{i + 1}(v); }}" for i in range(150))
    assert findings(f"{chain} fn g150(v: f32) -> f32 {{ return v; }}{FRAME % 'y = g0(x);'}") == []


def test_every_exceeded_limit_is_found_at_its_declaration(findings):
    source = """{% for i in range(9) %}
    @group(0) @binding({{ i }}) var<storage, read_write> b{{ i }}: array<{{ precision }}>;
    {% endfor %}
    var<workgroup> tile: array<f32, {{ tile }}>;
    @compute @workgroup_size({{ workgroupSize }})
    fn main() { {% for i in range(used) %} b{{ i }}[0] = 1.0; {% endfor %} tile[0] = 1.0; }"""
    assert findings(source, tile=4096, used=8) == []
    assert findings(source, tile=4096, used=8, precision="f16") == [(2, "shader-f16")]
    assert findings(source, tile=4097, used=9, workgroup_size=512) == [
        (line, "limit") for line in (2, 4, 5)
    ]


def test_each_compiler_gives_its_verdict(findings, chromium):
    barrier = FRAME % "if x > 0.0 { workgroupBarrier(); }"
    assert findings(barrier, {"chromium": chromium}) == [(10, "chromium")]
    constant = FRAME % "const ONE = bitcast<f32>(0x3f800000u); y = ONE;"
    assert findings(constant, {"chromium": chromium}) == [(10, "wgpu")]


def test_firefox_judges_float16_and_the_text_as_it_is_written(ctx, firefox, tmp_path):
    def judged(text):
        (tmp_path / "a.wgsl").write_text(text, encoding="utf-8")
        checker = Checker({"wgpu": ctx, "firefox": firefox}, ["shader-f16"])
        report = checker.file(tmp_path / "a.wgsl", {})
        return report.verdicts["firefox"], [(each.line, each.rule) for each in report.findings]

    assert judged("enable f16;" + FRAME % "y = f32(f16(x));") == ("accepted", [])
    assert judged(FRAME % "y = z;") == ("rejected", [(10, "firefox"), (10, "wgpu")])
    assert judged(FRAME % "var a = array(x, x); spoil(&a[1]);") == ("not asked", [])


def with_handles(types, body):
    declared = (f"@group(0) @binding({i}) var t{i}: {each};\n" for i, each in enumerate(types))
    return f"{''.join(declared)}@compute @workgroup_size(1) fn main() {{ {body} }}"


@pytest.mark.parametrize(
    ("type", "most"),
    [("texture_2d<f32>", 16), ("texture_depth_2d", 16), ("texture_storage_3d<r32uint, write>", 4)],
)
def test_too_many_textures_are_found_at_the_first_past_the_limit(findings, type, most):
    def using(count):
        body = "".join(f"_ = textureDimensions(t{i});" for i in range(count))
        return findings(with_handles([type] * (most + 2), body))

    assert using(most) == []
    assert using(most + 2) == [(most + 1, "limit")]


@pytest.mark.parametrize(
    ("types", "body", "portable"),
    [
        (["texture_2d<f32>", "sampler"], "_ = textureSampleLevel(t0, t1, vec2f(), 0);", True),
        (["texture_cube<f32>", "sampler"], "_ = textureSampleLevel(t0, t1, vec3f(), 0);", True),
        (
            ["texture_depth_2d", "sampler_comparison"],
            "_ = textureSampleCompareLevel(t0, t1, vec2f(), 0);",
            True,
        ),
        (["texture_multisampled_2d<f32>"], "_ = textureLoad(t0, vec2u(), 1);", True),
        (["texture_storage_2d<r32float, read_write>"], "_ = textureLoad(t0, vec2u());", True),
        (["texture_storage_2d<rgba8unorm, read_write>"], "_ = textureLoad(t0, vec2u());", False),
        (["texture_storage_2d<r8unorm, write>"], "textureStore(t0, vec2u(), vec4f());", False),
        (["texture_storage_2d<bgra8unorm, write>"], "textureStore(t0, vec2u(), vec4f());", False),
    ],
)
def test_textures_are_held_to_core_webgpu(findings, types, body, portable):
    assert findings(with_handles(types, body)) == ([] if portable else [(1, "texture-format")])


def test_a_librarys_textures_are_held_to_it_too(findings):
    library = "\n@group(0) @binding(0) var t: texture_storage_2d<%s, write>;"
    assert findings(library % "rgba8unorm") == []
    assert findings(library % "r8unorm") == [(2, "texture-format")]


def test_names_that_look_like_types_of_texture_are_the_programs_own(findings):
    source = """alias Sky = texture_cube<f32>;
    struct Flags { sampler_comparison: u32 }
    @group(0) @binding(0) var texture_depth_in: texture_depth_2d;
    @group(0) @binding(1) var texture_external: Sky;
    @group(0) @binding(2) var<storage, read_write> flags: Flags;
    fn texture_depth_at(p: vec2u) -> f32 { return textureLoad(texture_depth_in, p, 0); }
    @compute @workgroup_size(1) fn main() {
        flags.sampler_comparison = u32(texture_depth_at(textureDimensions(texture_external)));
    }"""
    assert findings(source) == []


@pytest.mark.parametrize(
    ("type", "base", "signed"),
    [
        ("texture_2d<f32>", "textureLoad(t, vec2u(), 0)", True),
        ("texture_2d<f32>", "textureGather(0, t, t1, vec2f())", True),
        ("texture_2d<f32>", "vec4f(vec2f(1) / vec2f(textureDimensions(t)), 0, 1)", False),
        ("texture_2d<i32>", "vec4f(textureLoad(t, vec2u(), 0))", True),
        ("texture_2d<u32>", "vec4f(textureLoad(t, vec2u(), 0)) / 255", False),
        ("texture_2d<u32>", "vec4f(textureGather(0, t, t1, vec2f()))", False),
        ("texture_depth_2d", "textureGather(t, t1, vec2f())", True),
        ("texture_storage_2d<rgba8snorm, read>", "textureLoad(t, vec2u())", True),
        ("texture_storage_2d<rgba8unorm, read>", "textureLoad(t, vec2u())", False),
    ],
)
def test_a_textures_type_bounds_what_it_gives(findings, type, base, signed):
    helper = f"fn gamma(t: {type}) -> vec4f {{ return pow({base}, vec4f(2.2)); }}\n"
    source = helper + with_handles([type, "sampler"], "_ = gamma(t0);")
    assert findings(source) == [(1, "pow")] * signed


def test_records_are_held_to_the_limits_by_their_layout(findings):
    source = """struct Body { @align(16) at: vec3f, @size(20) mass: f32, turn: mat3x3f }
    struct Bodies { count: atomic<u32>, all: array<Body> }
    @group(0) @binding(0) var<storage, read_write> bodies: Bodies;
    @group(0) @binding(1) var<uniform> given: array<Body, {{ count }}>;
    @compute @workgroup_size(1) fn main() { bodies.all[atomicAdd(&bodies.count, 1)] = given[0]; }"""
    assert findings(source, count=65536 // 80) == []
    assert findings(source, count=65536 // 80 + 1) == [(4, "limit")]


def test_the_command(ctx, tmp_path, monkeypatch):
    def check(*arguments):
        result = CliRunner().invoke(cli._app, ["check", *arguments], catch_exceptions=False)
        return result.exit_code, result.stdout

    def without_browser(backend):
        if backend != "wgpu":
            raise wo.DeviceError(f"{backend.title()} was not found")
        return wo.Context()

    monkeypatch.setattr("webgpu_ops.cli.check.Context", without_browser)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "part.j2").write_text("\ny = {{ f }}(x);\ny += 1.0;\n")
    text = "override N: u32;\n" + (FRAME % '{% include "part.j2" %}').replace("(64)", "(N)")
    (tmp_path / "a.WGSL").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))

    status, output = check("a.WGSL", "-D", "f=tanh", "--accept", "limit,TANH")
    assert status == 0
    assert "chromium was not there to ask: Chromium was not found" in output
    assert "give --set N=VALUE" in output
    status, output = check("a.WGSL", "absent.wgsl", "-Df=tanh", "-s", "N=512", "--json")
    first, second = json.loads(output)["files"]
    assert status == 1
    assert first["verdicts"] == {
        "wgpu": "accepted",
        "chromium": "not asked",
        "firefox": "not asked",
    }
    places = [(each["file"], each["line"], each["rule"]) for each in first["findings"]]
    assert places == [("a.WGSL", 7, "limit"), ("part.j2", 2, "tanh")]
    assert "cannot read absent.wgsl" in second["findings"][0]["message"]
    assert check("a.WGSL", "-Df=tanh")[1].startswith("part.j2:2: tanh of a large value")
    with pytest.raises(wo.DeviceError, match="--browser: Chromium was not found"):
        check("a.WGSL", "--browser")
    with pytest.raises(wo.DeviceError, match="--firefox: Firefox was not found"):
        check("a.WGSL", "--no-browser", "--firefox")
    assert "not there" not in check("a.WGSL", "--no-browser")[1]


def test_deep_programs_are_quick():
    """Each function calls the next with two new ranges, which would make 2 ** 40 cases."""
    source = "fn f40(x: f32) -> f32 { return tanh(x); }\n@compute fn main() { _ = f0(1.0); }"
    for i in range(40):
        source += (
            f"fn f{i}(x: f32) -> f32 {{ return f{i + 1}(x * 2.0) + f{i + 1}(x * 2.0 + 1.0); }}"
        )
    assert [(line, rule) for line, rule, _ in arithmetic.find(parse(source), ["main"])] == [
        (1, "tanh")
    ]
