"""`check` foretells what FXC refuses, and errors name its line. On DX12, FXC itself judges."""

import numpy as np
import pytest
from dx12 import uses_fxc

import webgpu_ops as wo
from webgpu_ops.backends.interface import Shader
from webgpu_ops.backends.native.diagnostics import pipeline_error
from webgpu_ops.portability.checker import Checker

FRAME = """@group(0) @binding(0) var<storage, read_write> out: array<vec4u>;
struct S { k: u32, a: array<u32, 8>, b: array<array<u32, 2>, 2> }
var<workgroup> last: u32; var<workgroup> tile: array<vec4u, 64>; var<private> own: vec4u;
fn put(p: ptr<function, vec4u>, i: u32) { (*p)[i] += 7u; }
@compute @workgroup_size(64) fn main(@builtin(local_invocation_index) t: u32) {
    let n = out[0].x; var v = vec4u(); var s = S(); var m = mat4x4f(); var a = array<S, 2>();
    %s
    workgroupBarrier();
    out[t] = v + own + tile[t] + vec4u(m[1]) + s.a[1] + s.b[1][1] + a[1].a[1] + last;
}"""
REFUSED = {
    "for (var j = 0u; j < n; j++) { v[j % 4u] = j; }": 7,
    "var j = 0u; while j < n { v[j % 4u] = j; j++; }": 7,
    "for (var j = 0u; j < n; j++) { for (var k = 0u; k < 4u; k++) { v[k] += j; } }": 7,
    "own[n % 4u] = t;": 7,
    "m[n % 4u] = vec4f(1);": 7,
    "s.a[n % 8u] = t;": 7,
    "s.b[1][t % 2u] = t;": 7,
    "put(&v, n);": 4,
    "last = t;": 7,
    "last += 1u;": 7,
}
TAKEN = [
    "for (var j = 0u; j < 4u; j++) { v[j] = n; }",
    "for (var j = 0u; j < n; j++) { put(&v, 1u); out[j].y = v[j % 4u]; }",
    "tile[t][n % 4u] = t; let p = &out[t]; (*p)[n % 4u] = t;",
    "a[n % 2u].a[t % 8u] = t;",
    "if t == 5u { last = t; }",
    "last = 3u;",
    "var k = 0u; for (var j = 0u; j < 4u; j++) { k = j; v[k] = 1u; k = t; out[k].y++; }",
]

# Browsers refuse these too. The barrier at fault is on the last line.
DIVERGENT = [
    "if t < 3 {\n workgroupBarrier(); }",
    "if last > 0 { storageBarrier(); } if t > 60 { return; }\n storageBarrier();",
    "if last > 0 { storageBarrier(); }\n if n > 0 { workgroupBarrier(); }",
    "for (var j = 0u; j < t; j++) { out[t].y++; }\n if t < 3 { _ = workgroupUniformLoad(&last); }",
    "for (var j = 0u; j < arrayLength(&out); j++) { storageBarrier(); }\n"
    "if t < 3 { workgroupBarrier(); }",
    "for (var j = 0u; j < last; j++) {\n workgroupBarrier(); if t == j { continue; } out[t].y++; }",
]


def explained(source, said):
    report = f"Internal error: FXC D3DCompile error (0x80004005): (27,5-15): {said}"
    return pipeline_error(Shader("", source, "main", (), ()), report)


@pytest.mark.quick
@pytest.mark.parametrize("code", [*REFUSED, *TAKEN])
def test_check_foretells_it(tmp_path, code):
    (tmp_path / "a.wgsl").write_text(FRAME % code)
    found = [each[1:3] for each in Checker({}).file(tmp_path / "a.wgsl", {}).findings]
    assert found == ([(REFUSED[code], "fxc")] if code in REFUSED else [])


@pytest.mark.parametrize("code", [*REFUSED, *TAKEN])
def test_fxc_agrees(ctx, code):
    if not uses_fxc(ctx):
        pytest.skip("this adapter does not use FXC")
    if code in REFUSED:
        with pytest.raises(wo.ShaderError, match=f":{REFUSED[code]}: FXC .*dxcompiler.dll"):
            ctx.kernel(FRAME % code)
    else:
        assert isinstance(ctx.kernel(FRAME % code), wo.Kernel)


@pytest.mark.parametrize(("code", "line"), [("X3511", 7), ("X9999", None)])
def test_a_report_is_explained(code, line):
    # Too long to unroll, which only FXC can tell.
    source = FRAME % "for (var j = 0u; j < 2000u; j++) { v[j % 4u] += n; }"
    error = explained(source, f"error {code}: no.")
    assert error.line == line and f"({code}: no)" in str(error) and "27" not in str(error)
    assert ("'v[j % 4u]'" in str(error)) == bool(line)


@pytest.mark.parametrize("code", DIVERGENT)
def test_a_divergent_barrier_is_found(ctx, code):
    source = FRAME % f"tile[t].x = t; last = 3u * arrayLength(&out); {code}"
    assert explained(source, "error X3663: no.").line == 8
    if uses_fxc(ctx):
        with pytest.raises(wo.ShaderError, match=r":8: FXC .* some invocations may not reach"):
            ctx.kernel(source)


def test_an_expression_too_long_to_parse_is_found():
    error = explained(FRAME % f"v.x = t{' + n' * 99};", "memory exhausted")
    assert error.line == 7 and "split it" in str(error)


def test_the_sizes_of_two_storage_textures(ctx):
    source = """@group(0) @binding(0) var a: texture_storage_2d<r32float, read>;
        @group(0) @binding(1) var b: texture_storage_2d<r32float, write>;
        @compute @workgroup_size(1) fn main() { let last = textureDimensions(a) - 1;
            textureStore(b, textureDimensions(b) - 1, textureLoad(a, last)); }"""
    assert explained(source, "error X3003: redefinition of 'NagaRWDimensions2D'").line == 4
    if uses_fxc(ctx):
        with pytest.raises(wo.ShaderError, match=":4: on DX12, wgpu cannot take textureDim"):
            ctx.kernel(source)(ctx.texture([[1.0]]), ctx.texture([[2.0]]), threads=1)


def test_variables_of_a_type_and_of_its_alias_start_as_zeros(ctx):
    out = ctx.full(3, 9, "uint32")
    ctx.kernel("""@group(0) @binding(0) var<storage, read_write> out: array<u32>;
        const N = 2; alias V = vec4u; alias W = V; alias A = array<u32, N>;
        @compute @workgroup_size(1) fn main() {
            for (var i = 0u; i < arrayLength(&out); i++) {
                let N = 1u; var a: W; var b: vec4u; var c: A;
                a.x++; b.x++; c[i % 2u] += N;
                out[i] = a.x + b.x + c[0] + c[1];
            }
        }""")(out, workgroups=1)
    np.testing.assert_array_equal(out, 3)


def test_matrices_in_workgroup_structs_start_as_zeros(ctx):
    out = ctx.full(8, 9)
    ctx.kernel("""@group(0) @binding(0) var<storage, read_write> out: array<f32>;
        struct S { k: u32, m: array<mat4x2f, 3> }
        var<workgroup> s: S;
        @compute @workgroup_size(1) fn main(@builtin(workgroup_id) id: vec3u) {
            out[id.x] = s.m[2][3].y;
            s.m[2][3].y = 1.0;
        }""")(out, workgroups=8)
    np.testing.assert_array_equal(out, 0)
