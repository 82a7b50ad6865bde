"""Give your own kernel a gradient, check it, and train through it.

python examples/custom_op.py
"""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from common import run

import webgpu_ops as wo

TEMPLATE = Path(__file__).with_suffix(".wgsl.j2")
Backward = Callable[[wo.Tensor], tuple[wo.Tensor, wo.Tensor]]


def make_snake(ctx: wo.Context) -> Callable[[wo.Tensor, wo.Tensor], wo.Tensor]:
    """The activation x + sin²(a·x) / a, for x of shape (rows, columns) and an `a` a column."""
    forward = ctx.kernel(TEMPLATE, entry_point="forward")
    backward = ctx.kernel(TEMPLATE, entry_point="backward")

    @wo.differentiable
    def snake(x: wo.Tensor, a: wo.Tensor) -> tuple[wo.Tensor, Backward]:
        def gradients(dy: wo.Tensor) -> tuple[wo.Tensor, wo.Tensor]:
            dx, da_terms = ctx.empty(x.shape), ctx.empty(x.shape)
            backward(x=x, a=a, dy=dy, dx=dx, da_terms=da_terms, threads=x.size)
            return dx, wo.ops.sum(da_terms, 0)

        y = ctx.empty(x.shape)
        forward(x=x, a=a, y=y, threads=x.size)
        return y, gradients

    return snake


def main(steps: Annotated[int, typer.Option(min=1)] = 100) -> None:
    """Recover the frequencies that made some data."""
    ctx = wo.Context()
    snake = make_snake(ctx)
    x = ctx.tensor(np.random.default_rng(0).uniform(-1, 1, (32, 3)), requires_grad=True)
    a = ctx.tensor([1.0, 1.0, 1.0], requires_grad=True)
    wo.testing.check_gradients(snake, [x, a])
    print("Both gradients match finite differences.")

    x = x.detach()
    wanted = snake(x, ctx.tensor([0.5, 0.8, 1.3]))
    optimizer = wo.optim.SGD({"a": a}, lr=5, momentum=0.7)
    for step in range(1, steps + 1):
        loss = wo.ops.mean((snake(x, a) - wanted) ** 2)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step == 1 or step % 20 == 0:
            print(f"step {step}: loss {loss.item():.2e} with a = {a.numpy().round(3)}")


if __name__ == "__main__":
    run(main)
