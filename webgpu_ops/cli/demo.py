"""Run the core kernels, check them against NumPy, and time them."""

import time
from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

import numpy as np
import typer
from rich.console import Console
from rich.markup import escape
from rich.table import Table

from .. import ops
from ..dtypes import Array
from ..reference.attention import causal_attention_backward
from ..reference.elementwise import gelu
from ..runtime.context import Context
from ..runtime.tensor import Tensor

_TOLERANCE = 1e-4
_ROUNDS = 5


class _Case(NamedTuple):
    name: str
    shapes: Sequence[tuple[int, ...]]
    run: Callable[..., Sequence[Tensor | None]]
    expected: Callable[..., Sequence[Array]]
    work: int
    unit: str


def _attention_gradients(q: Tensor, k: Tensor, v: Tensor, dout: Tensor) -> list[Tensor | None]:
    for x in (q, k, v):
        x.requires_grad, x.grad = True, None
    ops.attention(q, k, v, causal=True).backward(dout)
    return [q.grad, k.grad, v.grad]


_CASES = [
    _Case(
        "matmul 1024 x 1024 x 1024",
        [(1024, 1024)] * 2,
        lambda a, b: [a @ b],
        lambda a, b: [a @ b],
        2 * 1024**3,
        "GFLOP/s",
    ),
    _Case(
        "GELU of 4,194,304",
        [(1 << 22,)],
        lambda x: [ops.gelu(x)],
        lambda x: [gelu(x)],
        8 << 22,
        "GB/s",
    ),
    _Case(
        "attention forward and backward",
        [(2, 12, 256, 64)] * 4,
        _attention_gradients,
        causal_attention_backward,
        # Six products, each over the causal half of the scores.
        6 * 2 * 12 * 256 * 256 * 64,
        "GFLOP/s",
    ),
]


def _measure(ctx: Context, case: _Case) -> tuple[float, float]:
    """The largest error relative to the largest value (NaN if any is), and the best time."""
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(shape, dtype="float32") for shape in case.shapes]
    tensors = [ctx.tensor(array) for array in arrays]
    expected = case.expected(*(array.astype("float64") for array in arrays))
    errors = [
        np.abs(np.asarray(result) - value).max() / np.abs(value).max()
        for result, value in zip(case.run(*tensors), expected, strict=True)
    ]
    times = []
    for _ in range(_ROUNDS):
        start = time.perf_counter()
        case.run(*tensors)
        ctx.wait()
        times.append(time.perf_counter() - start)
    return float(np.max(errors)), min(times)


def demo(
    adapter: Annotated[
        str | None, typer.Option(help="Part of an adapter's description. Default: the best.")
    ] = None,
) -> None:
    """Run matmul, GELU and attention backward, check them against NumPy, and time them."""
    console, table, passed = Console(), Table("Kernel", "Error", "Time", "Speed", ""), True
    with Context(adapter) as ctx:
        console.print(f"Adapter: {escape(str(ctx.adapter))}", soft_wrap=True, highlight=False)
        for case in _CASES:
            with console.status(f"Compiling and running {case.name}"):
                error, seconds = _measure(ctx, case)
            correct = error <= _TOLERANCE
            passed &= correct
            speed = f"{case.work / seconds / 1e9:.1f} {case.unit}"
            verdict = "[green]ok" if correct else "[red]WRONG"
            table.add_row(case.name, f"{error:.1e}", f"{seconds * 1e3:.2f} ms", speed, verdict)
    console.print(table)
    console.print("Errors are against NumPy in float64, relative to the largest value.")
    raise typer.Exit(0 if passed else 1)
