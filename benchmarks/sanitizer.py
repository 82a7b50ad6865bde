"""Measure how much slower kernels run under the sanitizer, and how much longer they compile.

Exits with 1 if a result differs from that without it.
"""

import os
import time
from collections.abc import Callable
from typing import Literal

import numpy as np
import typer
from timing import best_seconds, finished

import webgpu_ops as wo
from webgpu_ops import ops

Work = Callable[[], wo.Tensor]

BLOCK_SUMS = """
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> sums: array<f32>;
var<workgroup> tile: array<f32, 256>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) t: u32) {
    tile[t] = x[id.x];
    for (var gap = 128u; gap > 0u; gap /= 2u) {
        workgroupBarrier();
        if t < gap { tile[t] += tile[t + gap]; }
    }
    if t == 0u { sums[id.x / 256u] = tile[0]; }
}"""


def workloads(ctx: wo.Context) -> dict[str, Work]:
    random = np.random.default_rng(0)
    x, a, q, few = (
        ctx.tensor(random.standard_normal(shape))
        for shape in [(1024, 1024), (256, 256), (1, 4, 256, 64), (64,)]
    )
    kernels: list[wo.Kernel] = []

    def block_sums() -> wo.Tensor:
        if not kernels:
            kernels.append(ctx.kernel(BLOCK_SUMS))
        sums = ctx.empty(x.size // 256)
        kernels[0](x, sums, threads=x.size)
        return sums

    def small_ops() -> wo.Tensor:
        y = few
        for _ in range(100):
            y = y + few
        return y

    return {
        "gelu, 1024 × 1024": lambda: ops.gelu(x),
        "softmax, 1024 × 1024": lambda: ops.softmax(x),
        "matmul, 256³": lambda: a @ a,
        "attention, 4 heads of 256 × 64": lambda: ops.attention(q, q, q, causal=True),
        "tree sums in workgroup memory, 2²⁰": block_sums,
        "100 additions of 64 elements": small_ops,
    }


def main(rounds: int = 5, nan: bool = False) -> None:
    os.environ["MESA_SHADER_CACHE_DISABLE"] = "true"  # so that a first call includes compiling
    mode: bool | Literal["nan"] = "nan" if nan else True
    with wo.Context() as plain, wo.Context(sanitize=mode) as checked:
        print(f"{plain.adapter}\n")
        print("| Work | Off, ms | On, ms | Slowdown | First call off, s | First call on, s |")
        print("|---|---|---|---|---|---|")
        pairs = zip(workloads(plain).items(), workloads(checked).values(), strict=True)
        for (name, off), on in pairs:
            results, first = [], []
            for work in off, on:
                start = time.perf_counter()
                results.append(work().numpy())
                first.append(time.perf_counter() - start)
            if not np.allclose(results[0], results[1], rtol=1e-5, atol=1e-5):
                print(f"{name}: the results differ")
                raise typer.Exit(1)
            fast, slow = best_seconds([finished(plain, off), finished(checked, on)], rounds)
            print(
                f"| {name} | {1e3 * fast:.1f} | {1e3 * slow:.1f} | {slow / fast:.1f}× "
                f"| {first[0]:.2f} | {first[1]:.2f} |"
            )


if __name__ == "__main__":
    typer.run(main)
