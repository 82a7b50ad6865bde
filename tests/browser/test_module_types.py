"""TypeScript accepts right uses of a module's declarations, and refuses wrong ones."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from small_models import write_gpt2

import webgpu_ops as wo
from webgpu_ops.backends import null

SHADER = """
struct Particle { place: vec2f }
@group(0) @binding(0) var picture: texture_2d<f32>;
@group(0) @binding(1) var out: texture_storage_2d<rgba8unorm, write>;
@group(0) @binding(2) var<storage, read_write> particles: array<Particle>;
@compute @workgroup_size(1)
fn main() {
    particles[0].place.x += 1;
    textureStore(out, vec2u(), textureLoad(picture, vec2u(), 0));
}"""


def succeed(folder, program, *arguments):
    command = [shutil.which(program), *arguments]
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert ended.returncode == 0, ended.stdout + ended.stderr


def test_tsc_checks_an_application(ctx, tmp_path):
    if not shutil.which("npm") and not os.environ.get("CI"):
        pytest.skip("needs npm")
    shutil.copytree(Path(__file__).with_name("typescript"), tmp_path, dirs_exist_ok=True)
    kernel = ctx.shader(SHADER).kernel()
    picture, out = (ctx.empty_texture((2, 2), "rgba8unorm") for _ in range(2))
    particles = ctx.zeros(1, kernel.dtype("Particle"))
    x, gain, ids = ctx.zeros(wo.Size("n", 4)), ctx.tensor(1.0), ctx.tensor([1, 2])
    with ctx.record() as recording:
        kernel(picture=picture, out=out, particles=particles, workgroups=1)
        outputs = {'"*/ y': x * gain, "__proto__": ids + 1, "out": out, "particles": particles}
    inputs = {"picture": picture, "particles": particles, "x": x, "gain": gain}
    recording.export(tmp_path / "filter.js", inputs=inputs, outputs=outputs)
    write_gpt2(tmp_path, n_layer=1)
    with wo.Context(null.ADAPTER) as nowhere:
        wo.models.load(nowhere, tmp_path).export(tmp_path / "model.js")

    succeed(tmp_path, "npm", "install", "--include=dev", "--prefer-offline", "--no-audit")
    options = "--strict", "--noEmit", "--skipDefaultLibCheck", "--module", "nodenext"
    tsc = "node", "node_modules/typescript/bin/tsc", *options, "--lib", "es2022,dom"
    succeed(tmp_path, *tsc, "--types", "@webgpu/types", "application.ts", "chat.ts")
    succeed(tmp_path, *tsc, "plain.ts")
