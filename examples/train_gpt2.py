"""Fine-tune GPT-2 on a text file or an llm.c token file, then sample from it and save it.

python examples/train_gpt2.py input.txt --steps 40
"""

import sys
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from common import load_tokenizer, read_text, run
from numpy.typing import NDArray
from rich.progress import Progress

import webgpu_ops as wo

HEADER_BYTES = 1024
MAGIC = 20240520


def read_tokens(path: Path, tokenizer: Any) -> NDArray[np.int32]:
    """An llm.c file is 256 int32s (magic, version 1, count, zeros), then uint16 ids."""
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
    if path.suffix.lower() != ".bin" and not header.startswith(MAGIC.to_bytes(4, "little")):
        return np.array(tokenizer.encode(read_text(path)).ids, "int32")
    magic, version, count = np.frombuffer(header.ljust(HEADER_BYTES, b"\0"), "<i4")[:3].tolist()
    if (magic, version) != (MAGIC, 1):
        sys.exit(f"error: {path} is not a GPT-2 token file from llm.c (format version 1)")
    if path.stat().st_size != HEADER_BYTES + 2 * count:
        sys.exit(f"error: {path} should hold {count} tokens, but has {path.stat().st_size} bytes")
    return np.fromfile(path, "<u2", offset=HEADER_BYTES).astype("int32")


def main(
    data: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="Text, or llm.c tokens.")
    ],
    model: Annotated[str, typer.Option(help="A hub name or a folder.")] = "openai-community/gpt2",
    out: Annotated[Path, typer.Option(file_okay=False)] = Path("gpt2-finetuned"),
    steps: Annotated[int, typer.Option(min=0)] = 40,
    batch: Annotated[int, typer.Option(min=1)] = 4,
    length: Annotated[int, typer.Option(min=1, help="Tokens in each sequence.")] = 64,
    lr: float = 1e-4,
    sample: Annotated[int, typer.Option(min=0, help="Tokens to generate at the end.")] = 48,
    seed: int = 0,
) -> None:
    """Fine-tune GPT-2 on consecutive batches of DATA, then sample from it and save it."""
    ctx = wo.Context()
    gpt, tokenizer = wo.models.load(ctx, model), load_tokenizer(model)
    tokens, size = read_tokens(data, tokenizer), batch * length
    if len(tokens) <= size:
        sys.exit(
            f"error: {data} has {len(tokens)} tokens, but a batch needs {size + 1}; "
            "lower --batch or --length"
        )
    # Whatever could fail after training fails here instead.
    if tokens.max() >= gpt.vocab_size:
        sys.exit(f"error: {data} holds token {tokens.max()}, outside the model's vocabulary")
    prompt = tokens[None, :1]
    gpt.stream(prompt, sample, seed=seed)
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"error: cannot make the folder {out}: {error.strerror}")

    optimizer = wo.optim.AdamW(gpt.parameters(), lr=lr)
    with Progress() as progress:
        for step in progress.track(range(steps), description="Training"):
            start = step % ((len(tokens) - 1) // size) * size
            x, y = (tokens[start + shift :][:size].reshape(batch, length) for shift in (0, 1))
            loss = gpt.loss(x, y)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            print(f"step {step + 1}: loss {loss.item():.4f}", flush=True)

    gpt.save(out)
    tokenizer.save(str(out / "tokenizer.json"))
    new = gpt.generate(prompt, sample, temperature=0.8, top_k=40, seed=seed)
    print(tokenizer.decode([*prompt[0], *new[0]]))
    print(f"Saved to {out}. Tensors peaked at {ctx.memory.peak / 2**30:.2f} GiB.")


if __name__ == "__main__":
    run(main)
