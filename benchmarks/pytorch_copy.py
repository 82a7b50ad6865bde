"""Measure what wo.pytorch.wrap adds to GELU forward and backward, by copying through the host."""

import torch
import typer
from timing import best_seconds

import webgpu_ops as wo


def compare(ctx: wo.Context, size: int, rounds: int) -> list[float]:
    theirs, their_dy = torch.randn(size, requires_grad=True), torch.randn(size)
    ours, our_dy = ctx.tensor(theirs, requires_grad=True), ctx.tensor(their_dy)
    gelu = wo.pytorch.wrap(ctx, wo.ops.gelu)

    def on_the_device() -> None:
        ours.grad = None
        wo.ops.gelu(ours).backward(our_dy)
        ctx.wait()

    def wrapped() -> None:
        theirs.grad = None
        gelu(theirs).backward(their_dy)

    seconds = best_seconds([on_the_device, wrapped], rounds)
    assert ours.grad is not None
    wo.testing.assert_close(theirs.grad, ours.grad)
    return seconds


def main(rounds: int = 7) -> None:
    with wo.Context() as ctx:
        print(f"{ctx.adapter}\n")
        print("| Elements | On the device, ms | Wrapped, ms |\n|---|---|---|")
        for size in (1 << 10, 1 << 20, 1 << 24):
            plain, wrapped = compare(ctx, size, rounds)
            print(f"| {size:,} | {1e3 * plain:.2f} | {1e3 * wrapped:.2f} |")


if __name__ == "__main__":
    typer.run(main)
