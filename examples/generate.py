"""Chat with a language model, printing its answers as they come.

python examples/generate.py                                     # a conversation
python examples/generate.py "What is a GPU?" --dtype q8_0       # one answer
python examples/generate.py "The capital of France is" --raw    # a continuation
"""

import json
import sys
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, NoReturn

import numpy as np
import typer
from common import load_tokenizer, run
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

import webgpu_ops as wo
from webgpu_ops.models.gguf_file import GGUFCheckpoint
from webgpu_ops.models.loading import open_checkpoint


def main(
    prompt: Annotated[str | None, typer.Argument(help="Without one, each line is a turn.")] = None,
    model: Annotated[
        str, typer.Option(help="A hub name, a folder or a GGUF file.")
    ] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    dtype: Annotated[str | None, typer.Option(help="float32, float16, q8_0 or q4_0.")] = None,
    tokens: Annotated[int, typer.Option(min=0, help="The most in one answer.")] = 256,
    temperature: Annotated[float, typer.Option(help="0 takes the likeliest token.")] = 0.0,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: Annotated[int | None, typer.Option(min=0)] = None,
    system: Annotated[str | None, typer.Option(help="The system message.")] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Continue PROMPT, with no template.")] = False,
) -> None:
    """Answer PROMPT. A model that has no chat template continues it instead."""
    if prompt is not None and not prompt.strip():
        sys.exit("error: the prompt is empty")
    language_model = wo.models.load(wo.Context(), model, dtype=dtype)
    tokenizer, template, special_tokens = read_text_format(model)
    template = None if raw else template
    if system is not None and template is None:
        sys.exit("error: --system needs a chat template")
    messages = [] if system is None else [{"role": "system", "content": system}]
    random = np.random.default_rng(seed)
    stop = stop_tokens(language_model, tokenizer, special_tokens)
    for turn in read_turns() if prompt is None else [prompt]:
        messages.append({"role": "user", "content": turn})
        text = turn if template is None else render(template, messages, special_tokens)
        # A template writes the tokens that start a text itself.
        ids = tokenizer.encode(text, add_special_tokens=template is None).ids
        count = min(tokens, max(language_model.max_positions - len(ids), 1))
        steps = language_model.stream(
            [ids], count, temperature=temperature, top_k=top_k, top_p=top_p, seed=random, stop=stop
        )
        answer = show(tokenizer, ids if template is None else [], steps, stop)
        messages.append({"role": "assistant", "content": answer})


def read_text_format(model: str) -> tuple[Any, str | None, dict[str, str]]:
    """The tokenizer, the chat template, and the special tokens that the template may name."""
    checkpoint = open_checkpoint(model)
    if isinstance(checkpoint, GGUFCheckpoint):
        return checkpoint.tokenizer(), checkpoint.chat_template, checkpoint.special_tokens
    return load_tokenizer(model), *checkpoint.chat_format()


def stop_tokens(
    model: wo.models.LanguageModel, tokenizer: Any, special_tokens: dict[str, str]
) -> list[int]:
    """Some checkpoints name the end of a turn only in their tokenizer's settings."""
    end = tokenizer.token_to_id(special_tokens.get("eos_token", ""))
    return model.stop_tokens + ([] if end is None else [end])


def read_turns() -> Iterator[str]:
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "").lstrip("\ufeff").strip()
        except EOFError:
            return
        if line:
            yield line


def render(template: str, messages: list[dict[str, str]], special_tokens: dict[str, str]) -> str:
    """Templates are written for the settings and helpers that transformers gives them."""

    def refuse(message: str) -> NoReturn:
        raise TemplateError(message)

    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    jinja.filters["tojson"] = lambda x, **more: json.dumps(x, **{"ensure_ascii": False} | more)
    helpers = {"raise_exception": refuse, "strftime_now": datetime.now().strftime}
    try:
        return jinja.from_string(template).render(
            helpers | special_tokens, messages=messages, add_generation_prompt=True
        )
    except (TemplateError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
        sys.exit(f"error: the model's chat template failed: {error}. --raw does without it.")


def show(tokenizer: Any, echoed: list[int], steps: Iterator[Any], stop: list[int]) -> str:
    """Print the text and its speed, and return the text."""
    from tokenizers.decoders import DecodeStream  # Loading the tokenizer has checked for it.

    # A character can span tokens, and a token's spacing can depend on the one before it.
    decoder, pieces, times = DecodeStream(skip_special_tokens=True), [], [time.perf_counter()]
    print(*(decoder.step(tokenizer, id) or "" for id in echoed), sep="", end="", flush=True)
    for (id,) in steps:
        times.append(time.perf_counter())
        if id not in stop:
            pieces.append(decoder.step(tokenizer, int(id)) or "")
            print(pieces[-1], end="", flush=True)
    print()
    if count := len(times) - 1:
        # The first token also waits for the prompt, and for shaders to compile.
        rate = (count - 1) / (times[-1] - times[1]) if count > 1 else 1 / (times[1] - times[0])
        first = times[1] - times[0]
        print(f"[{count} tokens; the first after {first:.2f} s, then {rate:.1f} tokens a second]")
    return "".join(pieces)


if __name__ == "__main__":
    run(main)
