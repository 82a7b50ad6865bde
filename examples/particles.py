"""Move particles along the Lorenz attractor, and draw them with pygfx from the same buffers."""

import sys
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from common import run

import webgpu_ops as wo
from webgpu_ops.extras import require

STEPS_A_FRAME, DT = 200, 0.002
ADVANCE = """
@group(0) @binding(0) var<storage, read_write> positions: array<array<f32, 3>>;
@group(0) @binding(1) var<storage, read_write> colors: array<vec4f>;
override steps: u32;
override dt: f32;

fn velocity(p: vec3f) -> vec3f {
    return vec3f(10 * (p.y - p.x), p.x * (28 - p.z) - p.y, p.x * p.y - 8.0 / 3 * p.z);
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= arrayLength(&colors) { return; }
    let start = positions[id.x];
    var p = vec3f(start[0], start[1], start[2]);
    for (var step = 0u; step < steps; step++) {
        p += dt * velocity(p + dt / 2 * velocity(p));
    }
    positions[id.x] = array(p.x, p.y, p.z);
    let speed = saturate(length(velocity(p)) / 200);
    colors[id.x] = vec4f(mix(vec3f(0.1, 0.5, 1), vec3f(1, 0.6, 0.1), speed), 1);
}"""


def drawable(gfx: Any, rows: wo.Tensor) -> Any:
    """A pygfx buffer that has no data on the host, only the tensor's memory."""
    (count, width), shared = rows.shape, rows.wgpu_buffer
    buffer = gfx.Buffer(nbytes=shared.size, nitems=count, format=f"{width}xf4", usage=shared.usage)
    buffer._wgpu_object = shared  # pygfx has no public way to adopt a buffer.
    return buffer


def draw(count: int, frames: int, size: int) -> tuple[np.ndarray, wo.Tensor]:
    """The last frame's pixels, and the particles' positions in it."""
    gfx = require("pygfx", "pictures")
    canvas = require("rendercanvas.offscreen", "pictures").RenderCanvas(size=(size, size))
    renderer = gfx.WgpuRenderer(canvas, pixel_ratio=1, ppaa="none")
    ctx = wo.Context.from_device(renderer.device)

    positions = ctx.random(0).normal((count, 3)) * 8 + [0, 0, 25]
    colors = ctx.zeros((count, 4))
    advance = ctx.shader(ADVANCE).kernel()

    geometry = gfx.Geometry(positions=drawable(gfx, positions), colors=drawable(gfx, colors))
    points = gfx.Points(geometry, gfx.PointsMaterial(size=1.5, color_mode="vertex"))
    scene = gfx.Scene().add(gfx.Background.from_color("black"), points)
    camera = gfx.OrthographicCamera(56, 56)
    camera.local.position = 0, -100, 25
    camera.world.reference_up = 0, 0, 1
    camera.look_at((0, 0, 25))
    canvas.request_draw(lambda: renderer.render(scene, camera))

    for _ in range(frames):
        # Work on a shared buffer is submitted at once, so the renderer's comes after it.
        advance(positions, colors, steps=STEPS_A_FRAME, dt=DT, threads=count)
        renderer.render(scene, camera)
    return np.asarray(canvas.draw()), positions


def main(
    picture: Annotated[Path, typer.Argument()] = Path("particles.png"),
    count: Annotated[int, typer.Option(min=1, help="Particles.")] = 30_000,
    frames: Annotated[int, typer.Option(min=1, help="Frames, of which the last is saved.")] = 20,
    size: Annotated[int, typer.Option(min=16, max=4096, help="Pixels along each side.")] = 512,
) -> None:
    """Draw some frames offscreen. Only the last picture comes to the host."""
    images = require("PIL.Image", "pictures")
    pixels, _ = draw(count, frames, size)
    try:
        images.fromarray(pixels).save(picture)
    except (OSError, ValueError) as error:
        sys.exit(f"error: cannot write {picture}: {error}")
    print(f"Drew {count:,} particles after {frames * STEPS_A_FRAME} steps in {picture}.")


if __name__ == "__main__":
    run(main)
