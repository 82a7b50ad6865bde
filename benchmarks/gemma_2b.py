"""Time a forward and backward pass at Gemma 2B's sizes, with its full vocabulary.

Each layer takes 0.82 GiB for its weights and gradients. Exits with 1 if the gradient is wrong.
"""

import time

import numpy as np
import typer

import webgpu_ops as wo


def main(layers: int = 18, tokens: int = 32) -> None:
    ctx = wo.Context()
    model = wo.models.Gemma(ctx, "2b", layers=layers)
    parameters = model.parameters()
    prompt = np.random.default_rng(0).integers(0, model.vocab_size, tokens + 1)
    ctx.wait()
    start = time.perf_counter()
    loss = model.prompt_loss(prompt, 1)
    bits, middle = loss.item(), time.perf_counter()
    loss.backward()
    ctx.wait()
    end = time.perf_counter()
    count = sum(parameter.size for parameter in parameters.values())
    print(f"{ctx.adapter}\n{layers} layers, {count:,} parameters, {tokens} tokens")
    print(f"forward {middle - start:.1f} s, backward {end - middle:.1f} s, compiling included")
    print(f"loss {bits:.1f} bits; tensors peaked at {ctx.memory.peak / 2**30:.2f} GiB", flush=True)

    # A step against the gradient must lower the loss by about what the gradient predicts.
    norm, fall = wo.optim.clip_grad_norm(parameters, float("inf")).item(), 1.0
    wo.optim.SGD(parameters, lr=fall / norm**2).step()
    with wo.no_grad():
        found = bits - model.prompt_loss(prompt, 1).item()
    print(f"a step that should lower the loss by {fall} lowered it by {found:.3f}")
    raise typer.Exit(0 if abs(found - fall) < 0.05 else 1)


if __name__ == "__main__":
    typer.run(main)
