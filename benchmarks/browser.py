"""What a browser costs as a backend and for an export, and how near it comes on a real model."""

import statistics
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from timing import best_seconds

import webgpu_ops as wo

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))

MEGABYTES = 100
TOKENS = 16
SMALL_RUNS = 200
TARGET_MS = 10
TIME_RUNS = """async (count) => {
  const program = await (await import("./small.js")).load();
  const times = [];
  for (let x = 0; x < count; x++) {
    const start = performance.now();
    const { y } = await program.run({ x: [x] });
    times.push(performance.now() - start);
    if (y[0] !== x + 1) throw new Error(`${x} + 1 came back as ${y[0]}`);
  }
  return times;
}"""


def main(
    backend: Annotated[str, typer.Option(help="chromium or firefox.")] = "chromium",
    model: Annotated[str, typer.Option(help="Also compare this model's logits.")] = "",
) -> None:
    start = time.perf_counter()
    with wo.Context(backend=backend) as ctx:
        print(f"{ctx.adapter}\nstart-up: {time.perf_counter() - start:.1f} s")
        time_transfers(ctx)
        medians = [time_small_op(ctx)]
        if model:
            compare_logits(ctx, model)
    medians.append(time_small_export(backend))
    if not max(medians) < TARGET_MS:
        raise SystemExit(f"a small run should take under {TARGET_MS} ms")


def time_transfers(ctx: wo.Context) -> None:
    data = np.random.default_rng(0).random(MEGABYTES * 250_000, "float32")
    large = ctx.empty(data.shape)

    def upload() -> None:
        large.write(data)
        ctx.wait()

    up, down = best_seconds([upload, large.numpy], rounds=3)
    if not np.array_equal(large.numpy(), data):
        raise SystemExit("the data came back changed")
    print(f"{MEGABYTES} MB: {up:.2f} s up, {down:.2f} s down")


def time_small_op(ctx: wo.Context) -> float:
    small = ctx.zeros(1)
    seconds = timeit.repeat(lambda: (small + 1).item(), number=1, repeat=SMALL_RUNS)
    return report("one small op and its read", [1000 * each for each in seconds])


def time_small_export(backend: str) -> float:
    from browsers import launched, new_tab, served  # type: ignore[import-not-found]

    with tempfile.TemporaryDirectory() as folder, wo.Context() as ctx:
        x = ctx.zeros(1)
        with ctx.record() as recording:
            y = x + 1
        recording.export(Path(folder, "small.js"), inputs={"x": x}, outputs={"y": y})
        with served(folder) as address, launched(backend) as browser, new_tab(browser) as tab:
            tab.goto(address)
            return report("a small exported run", tab.evaluate(TIME_RUNS, SMALL_RUNS))


def report(what: str, milliseconds: list[float]) -> float:
    median = statistics.median(milliseconds)
    print(f"{what}: {median:.1f} ms in the median, {min(milliseconds):.1f} ms at best")
    return median


def compare_logits(ctx: wo.Context, name: str) -> None:
    tokens = np.random.default_rng(0).integers(0, 1000, (1, TOKENS))
    with wo.no_grad(), wo.Context() as native:
        ours, theirs = (wo.models.load(each, name)(tokens).numpy() for each in (ctx, native))
    agreed = (ours.argmax(-1) == theirs.argmax(-1)).sum()
    print(
        f"{name}, against {native.adapter.name}: largest difference "
        f"{np.abs(ours - theirs).max():.1e} in logits of up to {np.abs(theirs).max():.0f}; "
        f"the same best token in {agreed} of {TOKENS} places"
    )


if __name__ == "__main__":
    typer.run(main)
