"""Export an image filter as a page that paints a visitor's own picture, at its own size."""

from pathlib import Path
from typing import Annotated

import numpy as np
import numpy.typing as npt
import typer
from common import run

import webgpu_ops as wo

SHADER = Path(__file__).with_suffix(".wgsl")


def landscape(height: int, width: int) -> npt.NDArray[np.uint8]:
    """Grainy hills at sunset, to show until the visitor brings a picture."""
    random = np.random.default_rng(7)
    y, x = np.mgrid[:height, :width][..., None] / height
    colours = (1 - 1.6 * y) * [0.16, 0.24, 0.5] + 1.6 * y * [1.0, 0.62, 0.36]
    colours = np.where(np.hypot(x - 1.0, y - 0.36) < 0.11, [1.0, 0.93, 0.7], colours)
    hills = [0.62, 0.38, 0.46], [0.38, 0.28, 0.46], [0.18, 0.24, 0.36], [0.08, 0.17, 0.2]
    for row, colour in enumerate(hills):
        waves = (np.sin(3 * 2**n * x + random.uniform(0, 7)) / 1.9**n for n in range(7))
        colours = np.where(y > 0.46 + 0.13 * row + 0.05 * sum(waves), colour, colours)
    colours += random.normal(0, 0.06, y.shape)
    return np.asarray(255 * colours.clip(0, 1), np.uint8)


def main(
    page: Annotated[Path, typer.Argument()] = Path("oil_paint.html"),
    rows: Annotated[int, typer.Option(min=2, help="The height of the first picture.")] = 320,
) -> None:
    """Record the filter once, with a height and a width that the page may change."""
    ctx = wo.Context()
    paint = ctx.shader(SHADER).kernel()
    height, width = wo.Size("height", rows), wo.Size("width", rows * 3 // 2)
    picture = ctx.empty_texture((height, width), "rgba8unorm")
    picture.write(landscape(rows, rows * 3 // 2))
    brush = ctx.tensor(5)

    with ctx.record() as recording:
        painting = ctx.empty_texture((height, width), "rgba8unorm")
        paint(
            picture=picture, painting=painting, brush=brush, saturation=1.2, threads=(width, height)
        )

    recording.export(
        page,
        inputs={"picture": picture, "brush": brush},
        outputs={"painting": painting},
        ranges={"brush": (0, 12)},
    )
    print(f"Open {page} in a browser, load a picture, and move the slider.")


if __name__ == "__main__":
    run(main)
