"""Continue a prompt with a GPT-2, Gemma or Llama checkpoint, printing text as it comes.

python examples/generate.py "The capital of France is"
"""

import sys
from typing import Annotated

import typer
from common import load_tokenizer, run

import webgpu_ops as wo


def main(
    prompt: str,
    model: Annotated[
        str, typer.Option(help="A hub name or a folder.")
    ] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    tokens: Annotated[int, typer.Option(min=0, help="The most to generate.")] = 48,
    temperature: Annotated[float, typer.Option(help="0 takes the likeliest token.")] = 0.0,
    top_k: int | None = None,
    seed: int | None = None,
) -> None:
    """Continue PROMPT until the model ends its text."""
    language_model, tokenizer = wo.models.load(wo.Context(), model), load_tokenizer(model)
    ids = tokenizer.encode(prompt).ids
    if not ids:
        sys.exit("error: the prompt is empty")
    steps = language_model.stream([ids], tokens, temperature=temperature, top_k=top_k, seed=seed)
    endings = {id for id, token in tokenizer.get_added_tokens_decoder().items() if token.special}
    from tokenizers.decoders import DecodeStream  # Here, load_tokenizer has checked for it.

    # A character can span tokens, and a token's spacing can depend on the one before it.
    decoder = DecodeStream(skip_special_tokens=True)
    for id in ids:
        print(decoder.step(tokenizer, id) or "", end="", flush=True)
    for (id,) in steps:
        if id in endings:
            break
        print(decoder.step(tokenizer, int(id)) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    run(main)
