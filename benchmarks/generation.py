"""Race llama.cpp's Vulkan backend at generating tokens from one GGUF file, on the same driver.

Both generate from an empty context and read each token, as `llama-bench` does. Needs the `models`
extra, and llama.cpp, which conda-forge has. Exits with 1 if a token is wrong or a target is missed.
"""

import json
import math
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import webgpu_ops as wo

# Our rate over llama.cpp's.
CPU_DRIVER_TARGET, GPU_TARGET = 5.0, 0.5
STUB_LOADER = os.environ.get("STUB_LOADER", "")


def llama_rate(program: str, model: Path, tokens: int, repeats: int) -> float:
    """Its best, with flash attention on or off."""
    options = {"-m": model, "-p": 0, "-n": tokens, "-r": repeats, "-fa": "0,1"}
    command = [*shlex.split(STUB_LOADER), program, "-o", "json"]
    command += [str(each) for pair in options.items() for each in pair]
    # Unless a device is named, it passes over CPU drivers and runs natively.
    variables = {"GGML_VK_VISIBLE_DEVICES": "0", **os.environ}
    done = subprocess.run(command, env=variables, capture_output=True, encoding="utf-8")
    if done.returncode:
        sys.exit(f"error: {program} failed:\n{done.stderr[-2000:]}")
    rows = json.loads(done.stdout)
    if "Vulkan" not in rows[0]["backends"] or not rows[0]["gpu_info"]:
        sys.exit(f"error: {program} found no Vulkan device")
    print(f"llama.cpp ran on {rows[0]['gpu_info']}", file=sys.stderr)
    return float(max(rate for row in rows for rate in row["samples_ts"]))


def our_rate(model: wo.models.LanguageModel, tokens: int, repeats: int) -> float:
    best = math.inf
    for _ in range(repeats):
        start = time.perf_counter()
        model.generate([[1]], tokens)
        best = min(best, time.perf_counter() - start)
    return tokens / best


def check_tokens(model: wo.models.LanguageModel, count: int) -> None:
    """Each must be the likeliest, within rounding, in a pass that uses no cache."""
    new = model.generate([[1]], count)[0]
    with wo.no_grad():
        logits = model([[1, *new[:-1]]]).numpy()[0]
    if not (logits.max(-1) - logits[np.arange(count), new] < 1e-3).all():
        sys.exit("error: a generated token is not the likeliest")


def main(
    file: Path,
    llama_bench: Annotated[str, typer.Option(help="The program to run.")] = "llama-bench",
    tokens: Annotated[int, typer.Option(min=1)] = 128,
    rounds: Annotated[int, typer.Option(min=1, help="Turns that each side takes.")] = 3,
    repeats: Annotated[int, typer.Option(min=1, help="Runs in a turn.")] = 5,
) -> None:
    if (program := shutil.which(llama_bench)) is None:
        sys.exit(f"error: cannot find the program {llama_bench}; name it with --llama-bench")
    ctx = wo.Context()
    model = wo.models.load(ctx, file)
    if STUB_LOADER:  # Nothing runs there, so its tokens are junk.
        model.generate([[1]], tokens)
    else:
        check_tokens(model, tokens)
    ours = theirs = 0.0
    for _ in range(rounds):
        ours = max(ours, our_rate(model, tokens, repeats))
        theirs = max(theirs, llama_rate(program, file, tokens, repeats))
    target = CPU_DRIVER_TARGET if ctx.adapter.kind == "cpu" else GPU_TARGET
    print(f"{ctx.adapter}\n{file.name}, {tokens} tokens, best of {rounds * repeats}")
    print(f"webgpu-ops {ours:,.1f} tokens a second, llama.cpp {theirs:,.1f}")
    print(f"{ours / theirs:.2f} times its rate; the target is {target}")
    raise typer.Exit(0 if ours >= target * theirs else 1)


if __name__ == "__main__":
    typer.run(main)
