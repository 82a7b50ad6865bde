"""Time a row times a matrix of each weight type, beside float32.

Exits with 1 if a result is wrong or a type misses its target. Needs the `models` extra.
"""

import gguf
import numpy as np
import typer
from timing import best_seconds, finished

import webgpu_ops as wo
from webgpu_ops import ops
from webgpu_ops.kernels.formats import QUANTIZED, Format
from webgpu_ops.quantized import Blocks, Weight, stored_weight

# Speed over float32's.
TARGETS = {"float16": 1.2, "q8_0": 2.3, "q4_0": 3.0}
REPEATS = 4


def random_blocks(format: Format, shape: tuple[int, int]) -> Blocks:
    """Bytes this small make finite scales, wherever in a block those lie."""
    length, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[format.name.upper()]]
    data = np.random.default_rng(0).integers(0, 48, (shape[0], shape[1] // length * size), "uint8")
    return Blocks(format.name, shape, data)


def main(inputs: int = 768, outputs: int = 32768, rows: int = 1, rounds: int = 10) -> None:
    ctx, random, shape = wo.Context(), np.random.default_rng(0), (outputs, inputs)
    x = ctx.tensor(random.standard_normal((rows, inputs)))
    floats = random.standard_normal(shape, "float32")
    sources = {"float32": floats, "float16": floats.astype("float16")} | {
        each.name: random_blocks(each, shape)
        for each in QUANTIZED.values()
        if inputs % each.block == 0
    }
    weights: dict[str, Weight] = {}
    for name, source in sources.items():
        weights[name] = stored_weight(ctx, source, None, name)
        values = source.numpy() if isinstance(source, Blocks) else source.astype("float32")
        expected, found = x.numpy() @ values.T, ops.linear(x, weights[name]).numpy()
        np.testing.assert_allclose(found, expected, 0, 1e-5 * np.abs(expected).max(), False)

    contestants = [
        finished(ctx, lambda w=weight: [ops.linear(x, w) for _ in range(REPEATS)])  # type: ignore[misc]
        for weight in weights.values()
    ]
    times = dict(zip(weights, best_seconds(contestants, rounds), strict=True))
    print(f"{ctx.adapter}\n{rows} × {inputs} times {inputs} × {outputs}")
    speeds = {name: times["float32"] / seconds for name, seconds in times.items()}
    targets = TARGETS if rows == 1 else {}
    for name, seconds in times.items():
        target = f" (target {targets[name]})" if name in targets else ""
        print(f"{name:8} {seconds / REPEATS * 1e3:7.2f} ms {speeds[name]:5.2f} times{target}")
    raise typer.Exit(int(any(speeds[name] < least for name, least in targets.items())))


if __name__ == "__main__":
    typer.run(main)
