"""Keep the device busy while the host works: compress each frame as the next one is computed.

python examples/async_readback.py
"""

import asyncio
import time
import zlib
from collections.abc import Iterator
from typing import Annotated

import numpy as np
import typer
from common import run

import webgpu_ops as wo


def frames(ctx: wo.Context, size: int, count: int) -> Iterator[wo.Tensor]:
    """Ripples that spread. Each step only queues its work, and does not wait for it."""
    ripple = ctx.elementwise("127 + 127 * sin(40 * sqrt(x * x + y * y) - t)", dtype="uint32")
    axis = np.linspace(-1, 1, size)
    x, y = ctx.tensor(axis), ctx.tensor(axis[:, None])
    return (ripple(x=x, y=y, t=0.2 * step) for step in range(count))


def in_turn(tensors: Iterator[wo.Tensor]) -> list[bytes]:
    """The host idles while the device computes, then the device while the host compresses."""
    return [zlib.compress(tensor.numpy().tobytes(), 1) for tensor in tensors]


async def overlapped(tensors: Iterator[wo.Tensor]) -> list[bytes]:
    """`read` starts the work and returns at once, so the device stays one frame ahead."""
    compressed, pending = [], next(tensors).read()
    for tensor in tensors:
        earlier, pending = pending, tensor.read()
        compressed.append(zlib.compress((await earlier).tobytes(), 1))
    return [*compressed, zlib.compress((await pending).tobytes(), 1)]


def main(
    size: Annotated[int, typer.Option(min=1, help="A frame's width and height.")] = 1024,
    count: Annotated[int, typer.Option(min=1, help="How many frames.")] = 30,
) -> None:
    """Compute and compress the same frames in turn, then overlapped."""
    with wo.Context() as ctx:
        in_turn(frames(ctx, size, 1))  # The first call compiles the kernel.
        start = time.perf_counter()
        first = in_turn(frames(ctx, size, count))
        middle = time.perf_counter()
        second = asyncio.run(overlapped(frames(ctx, size, count)))
        end = time.perf_counter()
    print(f"In turn: {middle - start:.3f} s. Overlapped: {end - middle:.3f} s.")
    print(f"Both ways gave the same {len(set(second))} frames: {first == second}.")


if __name__ == "__main__":
    run(main)
