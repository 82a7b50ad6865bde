"""Zeros and scratch take no room in a module's weights, and nothing that counts is left out."""

import numpy as np
import pytest
from browsers import only_chromium
from modules import importing

import webgpu_ops as wo

COUNT = 1 << 14
SHADER = """
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
struct Settings { gain: f32, count: u32 }
@group(0) @binding(2) var<uniform> settings: Settings;
var<private> seen: f32;
fn put(at: u32) { y[at] = 1; }
fn look(at: u32) { seen = x[at]; }
fn fetch(at: u32, into: ptr<function, f32>) { *into = x[at]; }
fn positive(at: u32) -> bool { if x[at] > 0 { return true; } return false; }
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let i = id.x;
    if i >= arrayLength(&y) { return; }
    _ = settings.gain * x[0];
    BODY
}"""
OVERWRITING = [
    "y[i] = x[i];",
    "put(i);",
    "var sum = 0.0; for (var n = 0.0; n < x[i]; n += 1) { sum += n + 1; } y[i] = sum;",
    "var v = 2.0; if positive(i) { v = 3; } y[i] = v * settings.gain;",
]
KEEPING = [
    "y[i] += x[i];",
    "y[i] = max(y[i], x[i]);",
    "let p = &y[i]; *p = *p + 1;",
    "if x[i] > 0 { y[i] = 1; }",
    "if x[i] < 0 { } else { put(i); }",
    "if x[i] < 0 { return; } y[i] = 1;",
    "if positive(i) { y[i] = 1; }",
    "look(i); if seen > 0 { y[i] = 1; }",
    "var v: f32; fetch(i, &v); if v > 0 { y[i] = 1; }",
    "var at = 0u; if x[i] > 0 { at = i; } y[at] = 1;",
    "y[i * u32(x[i])] = 1;",
    "for (var n = 0; n < 1; n++) { if x[i] < 0 { continue; } y[i] = 1; }",
    "var n = 0; loop { if n == 1 { y[i] = 1; } continuing { n++; break if n > i32(x[i]); } }",
    "if i < settings.count { y[i] = 1; }",
]


def exported_bytes(recording, folder, **tensors):
    recording.export(folder / "a.js", **tensors)
    return (folder / "a.weights.bin").stat().st_size


@pytest.mark.parametrize("body", OVERWRITING + KEEPING)
def test_only_what_every_run_overwrites_is_left_out(ctx, tmp_path, body):
    x, y, count = ctx.full(COUNT, 1), ctx.full(COUNT, 7), ctx.tensor(COUNT, "uint32")
    kernel = ctx.shader(SHADER.replace("BODY", body)).kernel()
    with ctx.record() as recording:
        kernel(x, y, gain=1, count=count, threads=COUNT)
    y.write(np.full(COUNT, 7))
    size = exported_bytes(recording, tmp_path, inputs={"x": x}, outputs={"y": y})
    assert size // (4 * COUNT) == (1 if body in OVERWRITING else 2)
    assert (y.numpy() == 7).all()


def test_zeros_and_what_the_block_makes_take_no_room(ctx, tmp_path):
    x, copied, filled = ctx.full((COUNT, 4), 1), ctx.empty((COUNT, 4)), ctx.full(COUNT, 1)
    texture = ctx.empty_texture((256, 256), "rgba8unorm")
    paint = ctx.shader("""
        @group(0) @binding(0) var out: texture_storage_2d<rgba8unorm, write>;
        @compute @workgroup_size(8, 8)
        fn main(@builtin(global_invocation_id) id: vec3u) { textureStore(out, id.xy, vec4f(1)); }
    """).kernel()
    compact = ctx.shader(SHADER.replace("BODY", "if x[i] > 0 { y[i] = 1; }")).kernel()
    with ctx.record() as recording:
        total, kept = ctx.tensor(np.zeros((COUNT, 4))), ctx.empty(COUNT)
        total += wo.ops.exp(x)
        copied.write(total)
        filled.write(wo.ops.sum(copied, 1))
        compact(filled, kept, gain=1, count=0, threads=COUNT)
        paint(out=texture, threads=(256, 256))
    x.write(np.zeros((COUNT, 4)))
    outputs = {"kept": kept, "texture": texture}
    assert exported_bytes(recording, tmp_path, inputs={"x": x}, outputs=outputs) < 1024
    assert (texture.numpy() == 255).all()


def test_what_the_block_makes_is_kept_once_it_is_filled(ctx, tmp_path):
    x = ctx.zeros(COUNT)
    with ctx.record() as recording:
        total = ctx.empty(COUNT)
        total += x
    total.write(ctx.full(COUNT, 3))
    assert exported_bytes(recording, tmp_path, inputs={}, outputs={"total": total}) > 4 * COUNT


@only_chromium
def test_the_part_that_a_kernel_leaves_alone_is_kept(ctx, tab, tmp_path):
    x, y = ctx.zeros(COUNT), ctx.tensor(np.arange(COUNT) + 1.0)
    kernel = ctx.shader(SHADER.replace("BODY", "if i > 2 { y[i] = x[i] - 1; }")).kernel()
    with ctx.record() as recording:
        kernel(x, y, gain=1, count=0, threads=COUNT - 64)
    assert exported_bytes(recording, tmp_path, inputs={"x": x}, outputs={"y": y}) < 4096
    with importing(tab, tmp_path) as imported:
        assert imported("a.js").load().run()["y"] == y.numpy().tolist()
