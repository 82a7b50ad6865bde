"""gemma.cpp's training test: a tiny Gemma learns to reverse eight strings of digits.

A prompt is n digits, token 10, the digits reversed, and token 11. The test passes if the mean loss
of a prompt falls below 0.5 bits in under 300 steps and all eight are then generated correctly.
"""

import sys
from typing import Annotated

import numpy as np
import typer
from common import run

import webgpu_ops as wo

REVERSE, END = 10, 11
PROMPTS = 8
MOST_STEPS = 300
GOAL_BITS = 0.5


def main(seed: Annotated[int, typer.Option(min=0)] = 0) -> None:
    """Train on one fixed batch until the loss is low, then generate each answer."""
    random = np.random.default_rng(seed)
    lengths = random.choice([9, 11, 13, 15], PROMPTS)
    strings = [random.integers(0, 10, int(length)).tolist() for length in lengths]
    prompts = [[*digits, REVERSE, *digits[::-1], END] for digits in strings]
    context_sizes = [len(digits) + 1 for digits in strings]

    model = wo.models.Gemma(wo.Context(), "tiny", seed=seed)
    optimizer = wo.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0)

    @wo.compile
    def loss_and_gradients() -> wo.Tensor:
        loss = model.prompt_loss(prompts, context_sizes)
        loss.backward()
        return loss

    for step in range(MOST_STEPS):
        bits = loss_and_gradients().item() / PROMPTS
        if step % 10 == 0 or bits < GOAL_BITS:
            print(f"step {step}: {bits:.3f} bits a prompt", flush=True)
        if bits < GOAL_BITS:
            break
        optimizer.step()
        optimizer.zero_grad()
    else:
        sys.exit(f"FAILED: the loss is still {bits:.3f} after {MOST_STEPS} steps")

    correct = 0
    for prompt, size in zip(prompts, context_sizes, strict=True):
        answer = model.generate([prompt[:size]], len(prompt) - size)[0].tolist()
        correct += answer == prompt[size:]
        print(*prompt[: size - 1], "->", *answer[:-1])
    print(f"{correct} of {PROMPTS} reversed correctly after {step} steps")
    sys.exit(correct != PROMPTS)


if __name__ == "__main__":
    run(main)
