"""A box blur with a gradient. Test it from this folder:

pytest --gpu-sanitize
"""

from collections.abc import Callable
from pathlib import Path

import webgpu_ops as wo

Op = Callable[[wo.Tensor], wo.Tensor]


def make_blur(ctx: wo.Context, radius: int) -> Op:
    kernel = ctx.kernel(Path(__file__).with_name("blur.wgsl.j2"), tile=64, radius=radius)

    def apply(x: wo.Tensor) -> wo.Tensor:
        y = ctx.empty(x.shape)
        kernel(x, y, threads=y.size)
        return y

    @wo.differentiable
    def blur(x: wo.Tensor) -> tuple[wo.Tensor, Op]:
        # The blur's matrix is symmetric, so it is its own backward pass.
        return apply(x), apply

    return blur
