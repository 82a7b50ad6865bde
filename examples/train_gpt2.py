"""Fine-tune GPT-2 on a text file or an llm.c token file, then sample from it and save it.

python examples/train_gpt2.py input.txt --steps 40
torchrun --standalone --nproc-per-node 2 examples/train_gpt2.py input.txt --checkpoints saved
"""

import sys
import zlib
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from checkpoints import Checkpoints
from common import load_tokenizer, read_text, run
from numpy.typing import NDArray
from rich.progress import Progress
from workers import Workers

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
    batch: Annotated[int, typer.Option(min=1, help="Sequences for each process.")] = 4,
    length: Annotated[int, typer.Option(min=1, help="Tokens in each sequence.")] = 64,
    lr: float = 1e-4,
    sample: Annotated[int, typer.Option(min=0, help="Tokens to generate at the end.")] = 48,
    seed: int = 0,
    checkpoints: Annotated[
        Path | None, typer.Option(file_okay=False, help="A folder to save to and resume from.")
    ] = None,
    save_every: Annotated[
        int | None, typer.Option(min=1, help="Steps between checkpoints.", show_default="10")
    ] = None,
) -> None:
    """Fine-tune GPT-2 on consecutive batches of DATA, then sample from it and save it."""
    if save_every and not checkpoints:
        sys.exit("error: --save-every needs a folder, given as --checkpoints")
    workers, tokenizer = Workers(), load_tokenizer(model)
    tokens, size = read_tokens(data, tokenizer), workers.count * batch * length
    if len(tokens) <= size:
        sys.exit(
            f"error: {data} has {len(tokens)} tokens, but a batch needs {size + 1}; "
            "lower --batch or --length"
        )
    settings = {"--model": model, "--lr": lr, "--length": length}
    settings |= {"--batch times processes": workers.count * batch, "data": zlib.crc32(tokens.data)}
    saved = Checkpoints(checkpoints, settings)
    workers.agree({**settings, "--steps": steps, "the latest checkpoint": saved.step})
    if saved.step > steps:
        sys.exit(f"error: {saved.latest} is already past --steps {steps}")

    ctx = workers.context()
    gpt = wo.models.load(ctx, saved.latest or model)
    # Whatever could fail after training fails here instead.
    if tokens.max() >= gpt.vocab_size:
        sys.exit(f"error: {data} holds token {tokens.max()}, outside the model's vocabulary")
    prompt = tokens[None, :1]
    gpt.stream(prompt, sample, seed=seed)
    try:
        for folder in filter(None, (out, checkpoints) if workers.leads else ()):
            folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"error: cannot make the folder {folder}: {error.strerror}")

    parameters = gpt.parameters()
    optimizer = wo.optim.AdamW(parameters, lr=lr)
    saved.restore(optimizer)
    if workers.count > 1:
        wo.distributed.broadcast_parameters(parameters)

    def update() -> None:
        optimizer.step()
        optimizer.zero_grad()

    @wo.compile
    def train(x: Any, y: Any) -> wo.Tensor:
        loss = gpt.loss(x, y)
        loss.backward()
        if workers.count == 1:
            update()
        return loss

    with Progress(disable=not workers.leads) as progress:
        for step in progress.track(range(saved.step + 1, steps + 1), description="Training"):
            start = (step - 1) % ((len(tokens) - 1) // size) * size
            x, y = (tokens[start + shift :][:size].reshape(-1, batch, length) for shift in (0, 1))
            loss = train(x[workers.rank], y[workers.rank])
            if workers.count > 1:
                # This reads the grads, which a compiled function cannot do.
                wo.distributed.average_gradients(parameters)
                update()
            mean = np.mean(workers.gather(loss.item()))
            if workers.leads:
                print(f"step {step}: loss {mean:.4f}", flush=True)
                if step % (save_every or 10) == 0 or step == steps:
                    saved.save(step, gpt, optimizer)
    workers.leave()
    if not workers.leads:
        return

    gpt.save(out)
    tokenizer.save(str(out / "tokenizer.json"))
    new = gpt.generate(prompt, sample, temperature=0.8, top_k=40, seed=seed)
    print(tokenizer.decode([*prompt[0], *new[0]]))
    print(f"Saved to {out}. Tensors peaked at {ctx.memory.peak / 2**30:.2f} GiB.")


if __name__ == "__main__":
    run(main)
