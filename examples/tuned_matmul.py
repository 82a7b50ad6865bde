"""Take a matmul from naive to tuned, and compare it with the built-in one."""

import math
from pathlib import Path

import numpy as np
from common import run

import webgpu_ops as wo

TEMPLATE = Path(__file__).with_name("matmul.wgsl.j2")


def main(size: int = 512, budget: float = 30) -> None:
    ctx, random = wo.Context(), np.random.default_rng(0)
    a, b = (ctx.tensor(random.standard_normal((size, size))) for _ in range(2))
    arguments = {"a": a, "b": b, "c": ctx.empty((size, size)), "n": size}
    # A larger tile needs fewer invocations, so the grid is a function of the candidate.
    arguments["threads"] = lambda rows, columns: (math.ceil(size / columns), math.ceil(size / rows))

    steps = {
        "naive": {"rows": 1, "columns": 1, "workgroup_size": [(8, 8)]},
        "tiled": {"rows": 4, "columns": 4, "workgroup_size": [(8, 8)]},
        "tuned": {"rows": [8, 4, 2], "columns": [8, 4, 2], "workgroup_size": [(8, 8), (32, 4)]},
    }
    results = {
        name: wo.tune(ctx, TEMPLATE, space, arguments, reference=np.matmul, budget=budget)
        for name, space in steps.items()
    }
    results["built-in"] = wo.tune(ctx, wo.ops.matmul, None, (a, b), reference=np.matmul, budget=0)

    for name, result in results.items():
        print(f"{name:9}{2 * size**3 / result.seconds / 1e9:9.2f} GFLOP/s  {result.values}")


if __name__ == "__main__":
    run(main)
