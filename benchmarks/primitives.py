"""Time scan, sort, top-k, scatter-add, random numbers and convolution, beside tinygrad.

Each is also measured against a yardstick of our own: a copy, or a matmul of the same arithmetic.
Exits with 1 if a value is wrong or a target is missed.
"""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import typer
from rich.console import Console
from rich.table import Table
from timing import best_seconds, finished

import webgpu_ops as wo
from webgpu_ops import ops
from webgpu_ops.dtypes import Array

SIZE = 1 << 22
# ResNet-18's 3×3 layers: channels, and the image's side.
LAYERS = [(64, 56), (128, 28), (256, 14), (512, 7)]


class Case(NamedTuple):
    name: str
    inputs: list[Array]
    ours: Callable[..., wo.Tensor]
    theirs: Callable[..., Any]
    expected: Callable[..., Array] | None
    most: float | None = None  # the target, in yardsticks
    product: tuple[int, int, int] | None = None  # the yardstick's m, k and n, if it is a matmul


def convolved(x: Array, weight: Array) -> Array:
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.asarray(np.einsum("ncyxij,ocij->noyx", patches, weight, optimize=True))


def cases(batch: int) -> Iterator[Case]:
    random = np.random.default_rng(0)
    x, ids = random.random(SIZE, "float32"), random.integers(256, size=SIZE, dtype="int32")
    total = partial(np.cumsum, dtype="float64")
    yield Case("running sum 2²²", [x], ops.cumulative_sum, lambda x: x.cumsum(), total, 3)
    yield Case("sort 2²²", [x], ops.sort, lambda x: x.sort()[0], np.sort, 80)
    yield Case(
        "top 50 of 2¹⁶",
        [x[: 1 << 16]],
        lambda x: ops.top_k(x, 50).values,
        lambda x: x.topk(50)[0],
        lambda x: np.sort(x)[:-51:-1],
    )
    yield Case(
        "scatter-add 2²² to 256",
        [np.zeros(256, "float32"), ids, x],
        ops.scatter_add,
        lambda table, ids, x: table.scatter_reduce(0, ids, x, "sum"),
        lambda table, ids, x: np.bincount(ids, x),
    )
    yield Case(
        "bincount 2²² to 256",
        [ids],
        lambda ids: ops.bincount(ids, 256),
        lambda ids: ids.one_hot(256).sum(0),
        np.bincount,
    )
    yield Case("uniform 2²²", [x], uniform, lambda x: type(x).rand(SIZE), None)
    for channels, side in LAYERS:
        shapes = (batch, channels, side, side), (channels, channels, 3, 3)
        yield Case(
            f"conv2d {batch}×{channels}×{side}×{side}",
            [random.standard_normal(shape, "float32") for shape in shapes],
            partial(ops.conv2d, padding=1),
            lambda x, weight: x.conv2d(weight, padding=1),
            convolved,
            1 / 0.6,
            (channels, 9 * channels, batch * side * side),
        )


@cache
def context() -> wo.Context:
    return wo.Context()


def uniform(x: wo.Tensor) -> wo.Tensor:
    return context().random(0).uniform(SIZE)


def check(case: Case, result: Array) -> None:
    if case.expected is None:
        np.testing.assert_allclose([result.mean(), result.var()], [1 / 2, 1 / 12], 0.01)
    else:
        expected = case.expected(*case.inputs)
        np.testing.assert_allclose(result, expected, 1e-4, 1e-4 * expected.std(), equal_nan=False)


def serve_tinygrad(pipe: Any, batch: int, name: str) -> None:
    """In a process of its own, so that a crash or a hang costs only its entry."""
    os.environ["PARALLEL"] = "0"  # Its pool of compilers would outlive a kill.
    from racing.with_tinygrad import Contestant, _call

    case = next(case for case in cases(batch) if case.name == name)
    contestant, way = Contestant(), _call(case.theirs, *case.inputs)
    way.run()
    check(case, contestant.to_host(way.run()))
    while True:
        pipe.send(None)
        pipe.recv()
        way.run()
        contestant.wait()


def race(ctx: wo.Context, case: Case, batch: int, rounds: int, patience: float) -> list[float]:
    """The best times of ours, of the yardstick and, if it got ready, of tinygrad."""
    ours = partial(case.ours, *map(ctx.tensor, case.inputs))
    check(case, ours().numpy())
    if case.product:
        m, k, n = case.product
        yardstick = partial(ops.matmul, ctx.full((m, k), 1), ctx.full((k, n), 1))
    else:
        yardstick = partial(ops.cast, ctx.tensor(case.inputs[-1]), case.inputs[-1].dtype)
    contestants = [finished(ctx, ours), finished(ctx, yardstick)]
    contestants[1]()
    if not patience:
        return best_seconds(contestants, rounds)
    spawning = multiprocessing.get_context("spawn")
    pipe, theirs = spawning.Pipe()
    process = spawning.Process(target=serve_tinygrad, args=(theirs, batch, case.name))
    process.start()
    theirs.close()

    def run_tinygrad() -> None:
        pipe.send(None)
        pipe.recv()

    try:
        if pipe.poll(patience):
            pipe.recv()
            return best_seconds([*contestants, run_tinygrad], rounds)
    except (EOFError, OSError):
        pass  # It has printed its own error.
    finally:
        process.kill()
    return best_seconds(contestants, rounds)


def main(
    only: list[str] | None = None, batch: int = 8, rounds: int = 7, patience: float = 120
) -> None:
    """ONLY picks cases by name. tinygrad gets PATIENCE seconds to get ready; 0 leaves it out."""
    ctx, missed = context(), False
    table = Table("Case", "ms", "Yardsticks", "Target", "tinygrad, ms", title=str(ctx.adapter))
    for case in cases(batch):
        if not only or any(text in case.name for text in only):
            ours, yardstick, *theirs = race(ctx, case, batch, rounds, patience)
            missed |= case.most is not None and ours > case.most * yardstick
            table.add_row(
                case.name,
                f"{ours * 1e3:.2f}",
                f"{ours / yardstick:.2f} {'matmuls' if case.product else 'copies'}",
                "" if case.most is None else f"{case.most:.3g}",
                f"{theirs[0] * 1e3:.2f}" if theirs else "no result",
            )
    Console().print(table)
    raise typer.Exit(int(missed))


if __name__ == "__main__":
    typer.run(main)
