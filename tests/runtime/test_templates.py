"""Rendering, and where errors point."""

import re
from pathlib import Path

import numpy as np
import pytest
from checking import need_feature

import webgpu_ops as wo
from webgpu_ops.wgsl.template.render import Template

FILL = """\
@group(0) @binding(0) var<storage, read_write> y: array<f32>;
@compute @workgroup_size({{ workgroupSize }})
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&y) { y[id.x] = {{ value }}; }
}
"""


def filled(ctx, source, **values):
    y = ctx.empty(3)
    ctx.kernel(source, **values)(y, threads=3)
    return y.numpy().tolist()


@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_a_shader_in_the_style_of_gpu_cpp(ctx, precision):
    if precision == "f16":
        need_feature(ctx, "shader-f16")
    kernel = ctx.kernel(
        """
        @group(0) @binding(0) var<storage, read_write> inp: array<{{precision}}>;
        @group(0) @binding(1) var<storage, read_write> out: array<{{precision}}>;
        @group(0) @binding(1) var<storage, read_write> dummy: array<{{precision}}>;
        @compute @workgroup_size({{workgroupSize}})
        fn main(@builtin(global_invocation_id) GlobalInvocationID: vec3<u32>) {
            let i: u32 = GlobalInvocationID.x;
            if (i < arrayLength(&inp)) { if (true) { out[i] = 2 * inp[i]; }}
        }""",
        precision=precision,
    )
    dtype = "float" + precision[1:]
    x, y = ctx.tensor([1, 2, 3], dtype), ctx.empty(3, dtype)
    kernel(x, y, threads=3)
    assert y.numpy().tolist() == [2, 4, 6]
    assert "@workgroup_size(256, 1, 1)" in kernel.source
    assert kernel.source.startswith("enable f16;") == (precision == "f16")


def test_imports_from_beside_the_file_and_from_the_library(each_driver, tmp_path):
    (tmp_path / "twice.j2").write_text("{% macro twice(x) %}2.0 * {{ x }}{% endmacro %}")
    header = (
        '{% from "twice.j2" import twice %}\n{% import "lib/math.wgsl.j2" as math %}\n'
        "{{ math.functions() }}\n"
    )
    path = tmp_path / "main.wgsl.j2"
    path.write_text(header + FILL.replace("{{ value }}", '{{ twice("safe_tanh(vec4f(99)).x") }}'))
    assert filled(each_driver, path) == [2, 2, 2]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_files_as_editors_save_them(ctx, tmp_path, newline, mark):
    text = "// größe /* \n/* a /* nested */ @compute fn other() {} */\n\n" + FILL.replace("y", "ÿ")
    text = text.replace("arraÿ", "array")
    path = tmp_path / "mÿ kernel.WGSL"
    path.write_bytes((mark + text.replace("\n", newline)).encode())
    assert filled(ctx, path, value=7) == [7, 7, 7]
    with pytest.raises(wo.ShaderError, match=r"mÿ kernel.WGSL:7: .*nope"):
        ctx.kernel(path, value="nope")


def test_a_tag_at_the_end_of_a_comment_does_not_swallow_the_next_line(ctx):
    source = FILL.replace("    if id", "    // {% if true %}note{% endif %}\n    if id")
    assert filled(ctx, source, value=1) == [1, 1, 1]


@pytest.mark.parametrize("precision", ["f32", "f16"])
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("let b = missing;", "missing"),
        ("let b = 1", "expected `;`"),
        ("y[0] = id.x;", "u32"),
        ("x[0] = 1.0;", "not permitted"),
        ("let b = {{ absent }};", "'absent' is undefined"),
        ("{% if %}", "Expected an expression"),
        ("let b = {{ 1 // 0 }};", "by zero"),
        ('{% include "nowhere.j2" %}', "cannot find 'nowhere.j2'"),
    ],
)
def test_errors_show_the_templates_own_file_and_line(ctx, tmp_path, precision, bad, cause):
    if precision == "f16":
        need_feature(ctx, "shader-f16")
    path = tmp_path / "broken.wgsl.j2"
    path.write_text(
        "{# two\n lines #}\n"
        "@group(0) @binding(0) var<storage, read> x: array<f32>;\n"
        "@group(0) @binding(1) var<storage, read_write> y: array<f32>;\n"
        "@compute @workgroup_size(1)\n"
        "fn main(@builtin(global_invocation_id) id: vec3u) {\n"
        "{% for i in range(30) %}\n"
        "    for (var j = 0; j < 2; j++) { var a{{ i }}: f32; }\n"
        "{% endfor %}\n"
        f"    {bad} }}\n"
    )
    with pytest.raises(wo.ShaderError) as caught:
        ctx.kernel(path, precision=precision)
    assert str(caught.value).startswith(f"{path}:10: ")
    assert cause in str(caught.value)
    assert bad in str(caught.value)


@pytest.mark.parametrize("bad", ["let b = {{ name }};", "let b = {{ absent }};"])
def test_an_error_in_an_imported_macro_points_there(ctx, tmp_path, bad):
    macros = tmp_path / "macros.j2"
    macros.write_text("{% macro body(name) %}\nlet a = 1;\n" + bad + "\n{% endmacro %}")
    path = tmp_path / "main.wgsl.j2"
    path.write_text(
        '{% import "macros.j2" as m %}\n@compute @workgroup_size(1)\n'
        'fn main() {\n{{ m.body("oops") | indent }}\n}'
    )
    with pytest.raises(wo.ShaderError) as caught:
        ctx.kernel(path)
    assert str(caught.value).startswith(f"{macros}:3: ")
    assert bad in str(caught.value)


@pytest.mark.parametrize(
    ("source", "error", "pattern"),
    [
        ("", wo.ShaderError, "no @compute function"),
        ("/* open", wo.ShaderError, "comment"),
        ("@compute @workgroup_size(1) fn main() {", wo.ShaderError, "<template>:1"),
        ("@compute @workgroup_size(0) fn main() {}", wo.ShaderError, "<template>:1"),
        ("kernel.wgsl", wo.ArgumentError, "pass Path"),
        (Path("no such file.wgsl"), wo.ArgumentError, "no such file.wgsl"),
        (b"bytes", wo.ArgumentError, "source must be text or a Path"),
        ("{{ ''.__class__.__mro__ }}", wo.ShaderError, "unsafe"),
        (
            "@group(0) @binding(0) var t: texture_cube<f32>;"
            "@compute @workgroup_size(1) fn f() { _ = t; }",
            wo.ShaderError,
            "'t' is texture_cube<f32>, which cannot be bound",
        ),
    ],
)
def test_unusable_sources(ctx, source, error, pattern):
    with pytest.raises(error, match=pattern):
        ctx.kernel(source)


def test_a_missing_feature_is_named(context_for):
    plain = context_for("gpu-variants")
    with pytest.raises(wo.ShaderError, match="feature 'shader-f16'"):
        plain.kernel(FILL, value=1, precision="f16")
    with pytest.raises(wo.ShaderError, match="<template>:1: subgroups needs the feature"):
        plain.kernel("enable subgroups;\n" + FILL, value=1)


def test_each_entry_point_takes_only_its_own_bindings(ctx):
    source = """
        @group(0) @binding(0) var<storage, read_write> a: array<f32>;
        @group(0) @binding(0) var<storage, read_write> b: array<i32>;
        fn set_b() { b[0] = 2; }
        @compute @workgroup_size(1) fn first() { a[0] = 1; }
        @compute @workgroup_size(1) fn second() { set_b(); }"""
    b = ctx.zeros(1, "int32")
    ctx.kernel(source, entry_point="second")(b=b, threads=1)
    assert np.asarray(b).tolist() == [2]
    with pytest.raises(wo.ArgumentError, match=r"\['first', 'second'\]"):
        ctx.kernel(source)


@pytest.mark.parametrize("end", ["", "\n"])
def test_the_last_line_of_an_included_file_stays_a_line(tmp_path, end):
    (tmp_path / "part.wgsl").write_text(f"const A = 1; // a comment{end}")
    (tmp_path / "main.wgsl").write_text('{% include "part.wgsl" %}\nconst B = 2;')
    template = Template.load(tmp_path / "main.wgsl")
    assert template.render({}) == "const A = 1; // a comment\nconst B = 2;"
    assert template.place(1, {})[:2] == (str(tmp_path / "part.wgsl"), 1)


@pytest.mark.parametrize("name", ["../outside.j2", "parts/../../outside.j2", "{absolute}"])
def test_includes_stay_within_their_folders(ctx, tmp_path, name):
    (tmp_path / "outside.j2").write_text(FILL)
    (tmp_path / "my kernels" / "parts").mkdir(parents=True)
    path = tmp_path / "my kernels" / "main.wgsl"
    path.write_text(f"{{% include {name.format(absolute=tmp_path / 'outside.j2')!r} %}}")
    with pytest.raises(wo.ShaderError, match=r"main.wgsl:1: .* cannot lead out of"):
        ctx.kernel(path, value=1)


def test_an_included_file_as_editors_save_it(ctx, tmp_path):
    part, path = tmp_path / "größe 1" / "部分.j2", tmp_path / "main.wgsl"
    part.parent.mkdir()
    part.write_text(FILL, encoding="utf-8-sig", newline="\r\n")
    path.write_text('\n{% include "größe 1/部分.j2" %}', encoding="utf-8")
    assert filled(ctx, path, value=7) == [7, 7, 7]
    part.write_text(FILL, encoding="utf-16")
    with pytest.raises(wo.ShaderError, match=r"main.wgsl:2: cannot read .* as UTF-8"):
        ctx.kernel(path, value=7)
    with pytest.raises(wo.ArgumentError, match=r"部分.j2 as UTF-8"):
        ctx.kernel(part, value=7)


@pytest.mark.parametrize("name", ["परिणाम", "ผลลัพธ์", "paral·lel", "e\u0301"])
def test_names_with_marks(ctx, name):
    y = ctx.empty(3)
    ctx.kernel(re.sub(r"\by\b", name, FILL), value=7)(**{name: y}, threads=3)
    assert y.numpy().tolist() == [7, 7, 7]


@pytest.mark.parametrize("end", "\v\f\x85\u2028\u2029")
def test_every_line_end_of_wgsl_ends_a_comment(ctx, end):
    source = f"// a note{end}{FILL}"
    assert filled(ctx, source, value=7) == [7, 7, 7]
    with pytest.raises(wo.ShaderError, match=r"(?s)<template>:4: .*nope.*= \{\{ value \}\}"):
        ctx.kernel(source, value="nope")
