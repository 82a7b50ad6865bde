"""Race the public ops against tinygrad's WebGPU backend, in one process on one driver.

Needs the `bench` extra. Exits with 1 if a value is wrong or a target is missed.
"""

import os
import platform
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pydawn
import typer
from rich.console import Console
from rich.table import Table
from timing import best_seconds

import webgpu_ops as wo
from webgpu_ops.reference import attention, elementwise, matmul

HEADS = (2, 12, 256, 64)
TOLERANCE = 1e-3
# Sizes that fill no tile must reach this share of the aligned rate.
RAGGED_SHARE = 0.7


@dataclass(frozen=True)
class Case:
    name: str
    target: float | None
    shapes: Sequence[tuple[int, ...]]
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    expected: Callable[..., Any]


def our_attention_gradients(q: Any, k: Any, v: Any, dout: Any) -> list[Any]:
    for x in (q, k, v):
        x.requires_grad, x.grad = True, None
    wo.ops.attention(q, k, v, causal=True).backward(dout)
    return [q.grad, k.grad, v.grad]


def their_attention_gradients(q: Any, k: Any, v: Any, dout: Any) -> list[Any]:
    out = q.scaled_dot_product_attention(k, v, is_causal=True)
    return list(out.gradient(q, k, v, gradient=dout))


def square_product(size: int, target: float | None) -> Case:
    shapes = [(size, size)] * 2
    return Case(f"matmul {size}³", target, shapes, wo.ops.matmul, lambda a, b: a @ b, np.matmul)


CASES = [
    square_product(1024, 5),
    square_product(1023, None),
    Case(
        "linear 256×768×3072",
        6,
        [(256, 768), (3072, 768), (3072,)],
        wo.ops.linear,
        lambda x, weight, bias: x.linear(weight.T, bias),
        matmul.linear,
    ),
    Case("GELU 2²⁴", 3, [(1 << 24,)], wo.ops.gelu, lambda x: x.gelu(), elementwise.gelu),
    Case(
        "causal attention B2 H12 T256 D64",
        4,
        [HEADS] * 3,
        lambda q, k, v: wo.ops.attention(q, k, v, causal=True),
        lambda q, k, v: q.scaled_dot_product_attention(k, v, is_causal=True),
        lambda q, k, v: attention.attention(q, k, v, causal=True),
    ),
    Case(
        "the same, forward and backward",
        5,
        [HEADS] * 4,
        our_attention_gradients,
        their_attention_gradients,
        attention.causal_attention_backward,
    ),
]


def import_tinygrad() -> Any:
    """tinygrad reads its settings when it is imported."""
    system, native = {"darwin": ("dylib", "Metal"), "win32": ("dll", "D3D12")}.get(
        sys.platform, ("so", "Vulkan")
    )
    machine = "" if system == "dll" else f"_{platform.machine()}"
    library = Path(pydawn.__path__[0], "lib", f"libwebgpu_dawn{machine}.{system}")
    os.environ["DEV"] = "WEBGPU"
    os.environ.setdefault("WEBGPU_BACKEND", f"WGPUBackendType_{native}")
    os.environ.setdefault("WEBGPU_PATH", str(library))
    import tinygrad

    return tinygrad


def listed(result: Any) -> list[Any]:
    return result if isinstance(result, list) else [result]


def race(ctx: wo.Context, tinygrad: Any, case: Case, rounds: int) -> list[float]:
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(shape, dtype="float32") for shape in case.shapes]
    expected = listed(case.expected(*(array.astype("float64") for array in arrays)))
    our_inputs = [ctx.tensor(array) for array in arrays]
    their_inputs = [tinygrad.Tensor(array).realize() for array in arrays]

    def realized(*inputs: Any) -> list[Any]:
        results = listed(case.theirs(*inputs))
        tinygrad.Tensor.realize(*results)
        return results

    compiled = tinygrad.TinyJit(realized)

    def ours() -> list[Any]:
        results = listed(case.ours(*our_inputs))
        ctx.wait()
        return results

    def theirs() -> list[Any]:
        results = listed(compiled(*their_inputs))
        tinygrad.Device["WEBGPU"].synchronize()
        return results

    best_seconds([ours, theirs], 2)  # TinyJit replays from its third call.
    for run in (ours, theirs):
        for result, value in zip(run(), expected, strict=True):
            np.testing.assert_allclose(result.numpy(), value, TOLERANCE, TOLERANCE, equal_nan=False)
    return best_seconds([ours, theirs], rounds)


def main(rounds: int = 10, only: str = "") -> None:
    """Time the cases whose names contain ONLY, taking the best of ROUNDS."""
    tinygrad, console, ctx = import_tinygrad(), Console(), wo.Context()
    table = Table("Case", "ours, ms", f"tinygrad {version('tinygrad')}, ms", "Ratio", "Target")
    table.title = str(ctx.adapter)
    missed, seconds = False, {}
    for case in (case for case in CASES if only in case.name):
        with console.status(case.name):
            ours, theirs = race(ctx, tinygrad, case, rounds)
        seconds[case.name] = ours
        met = case.target is None or theirs / ours >= case.target
        missed |= not met
        target = "" if case.target is None else f"{case.target}× {'met' if met else 'MISSED'}"
        table.add_row(
            case.name, f"{ours * 1e3:.1f}", f"{theirs * 1e3:.1f}", f"{theirs / ours:.2f}×", target
        )
    console.print(table)
    if {"matmul 1024³", "matmul 1023³"} <= seconds.keys():
        share = (1023 / 1024) ** 3 * seconds["matmul 1024³"] / seconds["matmul 1023³"]
        console.print(f"1023³ runs at {share:.0%} of the aligned rate (target {RAGGED_SHARE:.0%}).")
        missed |= share < RAGGED_SHARE
    raise typer.Exit(int(missed))


if __name__ == "__main__":
    typer.run(main)
