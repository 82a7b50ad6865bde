"""Learn a text file one character at a time with the fused LSTM, then write more like it.

python examples/char_lstm.py input.txt
"""

import sys
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from common import read_text, run
from rich.progress import Progress

import webgpu_ops as wo

State = tuple[wo.Tensor, wo.Tensor]


class CharModel(wo.nn.Module):
    def __init__(
        self, ctx: wo.Context, letters: int, hidden: int, random: np.random.Generator
    ) -> None:
        self.embedding = wo.nn.Embedding(ctx, letters, 32, seed=random)
        self.lstm = wo.nn.LSTM(ctx, 32, hidden, peepholes=True, seed=random)
        self.head = wo.nn.Linear(ctx, hidden, letters, seed=random)

    def __call__(
        self, ids: wo.Tensor, starts: list[int], initial: State | None = None
    ) -> tuple[wo.Tensor, State]:
        output, cell = self.lstm(self.embedding(ids), starts, initial)
        return self.head(output), (output, cell)


def main(
    data: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    steps: Annotated[int, typer.Option(min=0)] = 300,
    batch: Annotated[int, typer.Option(min=1)] = 32,
    length: Annotated[int, typer.Option(min=1, help="Characters in each sequence.")] = 64,
    hidden: int = 64,
    lr: float = 1e-2,
    sample: Annotated[int, typer.Option(min=0, help="Characters to generate at the end.")] = 300,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Train on random stretches of DATA, then sample."""
    text = read_text(data)
    if len(text) <= length:
        sys.exit(f"error: {data} has {len(text)} characters, but needs more than --length")
    letters, ids = np.unique([ord(letter) for letter in text], return_inverse=True)
    ctx, random = wo.Context(), np.random.default_rng(seed)
    model = CharModel(ctx, len(letters), hidden, random)
    optimizer = wo.optim.AdamW(model.parameters(), lr=lr)

    starts = list(range(0, batch * length + 1, length))

    @wo.compile
    def train(given: Any, following: Any) -> wo.Tensor:
        logits, _ = model(given, starts)
        loss = wo.ops.cross_entropy(logits, following)
        loss.backward()
        wo.optim.clip_grad_norm(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    with Progress() as progress:
        for step in progress.track(range(1, steps + 1), description="Training"):
            places = (random.integers(0, len(ids) - length, (batch, 1)) + np.arange(length)).ravel()
            loss = train(ids[places], ids[places + 1])
            if step % 20 == 0 or step in (1, steps):
                print(f"step {step}: loss {loss.item():.4f}", flush=True)

    written, state = [ids[0]], None
    with wo.no_grad():
        for _ in range(sample):
            logits, state = model(ctx.tensor(written[-1:]), [0, 1], state)
            written.append(np.argmax(logits.numpy()[0] / 0.7 + random.gumbel(size=len(letters))))
    print("".join(map(chr, letters[written])))


if __name__ == "__main__":
    run(main)
