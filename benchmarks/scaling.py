"""Measure the time to a first result, peak memory, and how time grows with work.

Exits with 1 if a value is wrong or a target is missed.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Annotated

import numpy as np
import typer
from racing.ours import random_gpt2
from timing import best_seconds, finished

import webgpu_ops as wo
from webgpu_ops.bench import cases
from webgpu_ops.bench.measure import checked

MOST_MEBIBYTES, MOST_GIBIBYTES, MOST_GROWTH = 150, 2.6, 12
FIRST_PROGRAM = """
import json, sys, time
marks = {}
import numpy as np, webgpu_ops as wo
ops, side = wo.ops, int(sys.argv[1])
marks["imports"] = time.time()
ctx = wo.Context()
marks["a Context"] = time.time()
assert np.allclose(ops.gelu(ctx.full(1000, 10)).numpy(), 10)
marks["a first GELU"] = time.time()
assert ((ctx.full((side, side), 1) @ ctx.full((side, side), 1)).numpy() == side).all()
marks[f"then a matmul {side}x{side}x{side}"] = time.time()
print(json.dumps(marks))
"""


def first_results(side: int) -> bool:
    """Cold is with an empty shader cache, on Mesa and NVIDIA's drivers; warm is the next run."""
    runs = []
    with tempfile.TemporaryDirectory() as folder:
        caches = dict.fromkeys(("MESA_SHADER_CACHE_DIR", "__GL_SHADER_DISK_CACHE_PATH"), folder)
        for _ in range(2):
            start, command = time.time(), [sys.executable, "-c", FIRST_PROGRAM, str(side)]
            marks = json.loads(subprocess.check_output(command, env=os.environ | caches))
            runs.append({name: mark - start for name, mark in marks.items()})
    print("\n| Seconds from launch to | Cold | Warm |\n|---|---|---|")
    for name in runs[0]:
        print(f"| {name} | {runs[0][name]:.2f} | {runs[1][name]:.2f} |")
    return True


def attention_memory(length: int) -> bool:
    q, k, v, dout = np.random.default_rng(0).standard_normal((4, 1, 4, length, 64), "float32")
    with wo.Context() as ctx:
        inputs = [ctx.tensor(x, requires_grad=True) for x in (q, k, v)]
        out = wo.ops.attention(*inputs, causal=True)
        out.backward(ctx.tensor(dout))
        found = [np.asarray(x)[0, :, -1] for x in (out, *(each.grad for each in inputs))]
        peak = ctx.memory.peak / 2**20
    # The last query sees every key, and no other query sees the last key.
    q, dout, k, v = q[0, :, -1], dout[0, :, -1], k[0].astype("float64"), v[0]
    weights = np.exp(np.einsum("hd,htd->ht", q, k) / 8)
    weights /= weights.sum(1, keepdims=True)
    dweights = np.einsum("hd,htd->ht", dout, v)
    dscores = weights * (dweights - (weights * dweights).sum(1, keepdims=True)) / 8
    expected = [np.einsum("ht,htd->hd", *pair) for pair in ((weights, v), (dscores, k))]
    expected += [dscores[:, -1:] * q, weights[:, -1:] * dout]
    pairs = zip(found, expected, strict=True)
    right = all(np.abs(x - y).max() <= 1e-3 * np.abs(y).max() for x, y in pairs)
    print(
        f"\nAttention forward and backward at T {length}, 4 heads of 64: tensors peak at ", end=""
    )
    print(f"{peak:.0f} MiB (target {MOST_MEBIBYTES}), values {'ok' if right else 'WRONG'}")
    return right and peak <= MOST_MEBIBYTES


def training_memory(quick: bool) -> bool:
    """At GPT-2 124M's sizes. Only a second step starts with the optimizer's state."""
    layers, vocabulary, width = (1, 128, 24) if quick else (12, 50257, 768)
    config = {"model_type": "gpt2", "vocab_size": vocabulary, "n_embd": width, "n_head": 12}
    config |= {"n_layer": layers, "n_positions": 1024}
    ids, losses = np.random.default_rng(0).integers(vocabulary, size=(4, 65)), []
    with wo.Context() as ctx:
        model = random_gpt2(ctx, config)
        optimizer = wo.optim.AdamW(model.parameters(), lr=1e-4)
        for _ in range(2):
            optimizer.zero_grad()
            loss = model.loss(ids[:, :-1], ids[:, 1:])
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        peak = ctx.memory.peak / 2**30
    print(f"Training a {layers}-layer GPT-2 with AdamW at B4 T64: tensors peak at ", end="")
    print(f"{peak:.2f} GiB (target {MOST_GIBIBYTES}), loss {losses[0]:.3f} then {losses[1]:.3f}")
    return losses[1] < losses[0] and peak <= MOST_GIBIBYTES


def growth(quick: bool) -> bool:
    def sized(times: int) -> list[cases.Case]:
        side, elements = (32, 1 << 10) if quick else (512, 1 << 20)
        return [
            cases.product("rows ", times * side, side, side),
            cases.product("depth ", side, times * side, side),
            cases.attention_gradients(side // 2, batch=times),
            *cases.streams(cases.Scale(side, times * elements)),
        ]

    passed = True
    print("\n| Case | ms | Ten times the work, ms | Ratio |\n|---|---|---|---|")
    with wo.Context() as ctx:
        for pair in list(zip(sized(1), sized(10), strict=True))[: 4 if quick else None]:
            _, right, runs = zip(*(checked(ctx, case) for case in pair), strict=True)
            small, large = best_seconds([finished(ctx, run) for run in runs], 5)
            note = " WRONG" if not all(right) else " missed" * (large > MOST_GROWTH * small)
            passed &= not note
            times = f"{small * 1e3:.2f} | {large * 1e3:.2f} | {large / small:.1f}{note}"
            print(f"| {pair[0].name} | {times} |", flush=True)
    return passed


def main(
    only: Annotated[str, typer.Option(help="start, memory or growth.")] = "",
    quick: Annotated[bool, typer.Option(help="Tiny sizes, to test the script.")] = False,
) -> None:
    parts: dict[str, Callable[[], bool]] = {
        "start": lambda: first_results(16 if quick else 1024),
        "memory": lambda: attention_memory(64 if quick else 8192) & training_memory(quick),
        "growth": lambda: growth(quick),
    }
    if only and only not in parts:
        raise typer.BadParameter(f"choose from {', '.join(parts)}", param_hint="--only")
    with wo.Context() as ctx:
        print(ctx.adapter)
    passed = [part() for name, part in parts.items() if only in ("", name)]
    raise typer.Exit(int(not all(passed)))


if __name__ == "__main__":
    typer.run(main)
