"""Grow coral from two chemicals (the Gray–Scott model), and export it as a page that plays."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from common import run

import webgpu_ops as wo

TEMPLATE = Path(__file__).with_suffix(".wgsl.j2")
STEPS_A_FRAME = 24


def main(
    page: Annotated[Path, typer.Argument()] = Path("coral.html"),
    height: Annotated[int, typer.Option(min=16, help="The width is twice this.")] = 192,
    frames: Annotated[int, typer.Option(min=0, help="Frames to run before exporting.")] = 100,
) -> None:
    """Record one frame, replay it for a while, and export it from there."""
    ctx, grid = wo.Context(), (2 * height, height)
    react, paint = (
        ctx.kernel(TEMPLATE, workgroup_size=(8, 8), stage=stage, width=grid[0], height=grid[1])
        for stage in ("react", "paint")
    )

    start = np.zeros((height, 2 * height, 2), "float32")
    start[..., 0] = 1
    for y, x in np.random.default_rng(3).integers(0, start.shape[:2], (height // 8, 2)):
        start[y : y + 6, x : x + 6] = 0.5, 0.5
    cells, spare = ctx.tensor(start), ctx.zeros(start.shape)
    picture = ctx.empty((height, 2 * height, 4))

    with ctx.record() as frame:
        for _ in range(STEPS_A_FRAME // 2):
            react(cells, spare, threads=grid)
            react(spare, cells, threads=grid)
        paint(cells, picture, threads=grid)
    for _ in range(frames):
        frame.replay()

    frame.export(page, inputs={}, outputs={"picture": picture})
    print(f"Open {page} in a browser, and press Play.")


if __name__ == "__main__":
    run(main)
