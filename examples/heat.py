"""Solve the heat equation as one would in NumPy, draw the plate, and export a page that plays."""

from pathlib import Path
from typing import Annotated

import typer
from common import run

import webgpu_ops as wo

RATE = 0.24  # The explicit method is stable below 0.25.
STEPS_A_FRAME = 20
SHADES = " .:-=+*#%@"


@wo.compile
def step(u: wo.Tensor) -> None:
    """The edges keep their temperature."""
    around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    u[1:-1, 1:-1] += RATE * (around - 4 * u[1:-1, 1:-1])


def plate(ctx: wo.Context, size: int) -> wo.Tensor:
    """Cold, but for a hot ring and part of the bottom edge."""
    x, y = ctx.meshgrid(ctx.linspace(-1, 1, size), ctx.linspace(-1, 1, size))
    u = ctx.zeros((size, size))
    u[abs(wo.ops.hypot(x, y + 0.2) - 0.45) < 0.12] = 1
    u[-1, size // 4 : -size // 4] = 1
    return u


def glowing(u: wo.Tensor) -> wo.Tensor:
    """Red, green, blue and alpha: from black through red and yellow to white."""
    return (3 * u[..., None] - [0, 1, 2, -1]).clip(0, 1)


def main(
    page: Annotated[Path, typer.Argument()] = Path("heat.html"),
    size: Annotated[int, typer.Option(min=16, help="Cells along each side.")] = 256,
    steps: Annotated[int, typer.Option(min=1, help="Steps before the plate is drawn.")] = 500,
) -> None:
    """Run some steps, draw the result in the terminal, and export the next frame."""
    ctx = wo.Context()
    u = plate(ctx, size)
    for _ in range(steps):
        step(u)

    every = -(-size // 64)
    for row in (u[:: 2 * every, ::every] * (len(SHADES) - 1)).round().astype("int32").tolist():
        print("".join(SHADES[shade] for shade in row))
    print(f"After {steps} steps the mean is {u.mean():.5f}.")

    with ctx.record() as frame:
        for _ in range(STEPS_A_FRAME):
            step(u)
        picture = glowing(u)
    frame.export(page, inputs={}, outputs={"picture": picture})
    print(f"Open {page} in a browser, and press Play.")


if __name__ == "__main__":
    run(main)
