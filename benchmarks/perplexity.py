"""A model's perplexity on a text, with its weights in each type and from any GGUF files of it.

python benchmarks/perplexity.py book.txt --gguf model-Q4_K_M.gguf
"""

import math
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from tokenizers import Tokenizer

import webgpu_ops as wo
from webgpu_ops.quantized import WEIGHT_TYPES


def main(
    text: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    model: Annotated[str, typer.Option(help="A hub name.")] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    gguf: Annotated[list[Path] | None, typer.Option(exists=True, dir_okay=False)] = None,
    windows: Annotated[int, typer.Option(min=1)] = 4,
    length: Annotated[int, typer.Option(min=1, help="Each window's predictions.")] = 512,
) -> None:
    """Each window of TEXT starts with no context."""
    ids = Tokenizer.from_pretrained(model).encode(text.read_text(encoding="utf-8-sig")).ids
    if len(ids) <= windows * length:
        raise typer.BadParameter(f"{text} has only {len(ids)} tokens")
    rows = np.array([ids[n * length : (n + 1) * length + 1] for n in range(windows)])
    sources = {name: (model, name) for name in WEIGHT_TYPES}
    with wo.Context() as ctx, wo.no_grad():
        print(f"{ctx.adapter}\n{model}, {windows} windows of {length} tokens of {text.name}")
        for label, (source, dtype) in (
            sources | {x.name: (str(x), None) for x in gguf or ()}
        ).items():
            before = ctx.memory.used
            loaded = wo.models.load(ctx, source, dtype=dtype)
            size = ctx.memory.used - before
            nats = np.mean([loaded.loss(row[None, :-1], row[None, 1:]).item() for row in rows])
            print(f"{label:24} {size / 1e6:6.1f} MB, perplexity {math.exp(nats):.3f}", flush=True)
            del loaded


if __name__ == "__main__":
    typer.run(main)
