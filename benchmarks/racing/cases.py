"""What is raced. Every contestant draws the same float32 inputs from a case."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from webgpu_ops.dtypes import Array
from webgpu_ops.models.gpt2 import GPT2
from webgpu_ops.reference import attention, elementwise, matmul

LEARNING_RATE = 1e-4
# Sizes that fill no tile must reach this share of the aligned rate.
RAGGED_SHARE = 0.7


class Way(NamedTuple):
    """One way for a contestant to do a case. `run` only queues the work, if it can."""

    run: Callable[[], Any]
    # From what `run` returned to a list of arrays. The default is the contestant's `to_host`.
    fetch: Callable[[Any], list[Array]] | None = None


# By name. Each is built only when its turn comes, so that its failure costs no other.
Ways = dict[str, Callable[[], Way]]


class Unable(Exception):
    """A contestant cannot run a case, for the reason given."""


@dataclass(frozen=True)
class Case:
    key: str
    title: str
    kind: str  # the name of each contestant's method for it
    shapes: list[tuple[int, ...]]
    # What the second call gives. Without it, a peer's results are the standard.
    expected: Callable[..., Any] | None
    target: float | None = None  # times faster than tinygrad
    calls: int = 1  # in one timing, with one wait at the end
    tolerance: float = 1e-3
    settings: dict[str, Any] = field(default_factory=dict)

    def inputs(self) -> list[Array]:
        random = np.random.default_rng(0)
        if "config" in self.settings:
            return [random.integers(self.settings["config"]["vocab_size"], size=self.shapes[0])]
        return [random.standard_normal(shape, "float32") for shape in self.shapes]

    def weights(self) -> dict[str, Array]:
        return random_weights(self.settings["config"])


def random_weights(config: dict[str, Any]) -> dict[str, Array]:
    """A GPT-2's, by Hugging Face's names. Large positions keep its tokens varied."""
    random, weights = np.random.default_rng(1), {}
    for name, shape in GPT2(config).shapes().items():
        spread = 0.5 if name == "wpe.weight" else 0.02
        middle = "ln_" in name and name.endswith("weight")
        weights[name] = middle + spread * random.standard_normal(shape, "float32")
    return weights


def all_cases(quick: bool) -> list[Case]:
    side, (m, k, n), power = (64, (16, 48, 96), 12) if quick else (1024, (256, 768, 3072), 24)
    heads = (1, 2, 32, 16) if quick else (2, 12, 256, 64)
    vocabulary, layers, batch = (128, 1, (2, 8)) if quick else (32768, 6, (4, 64))
    config = {"model_type": "gpt2", "vocab_size": vocabulary, "n_embd": k, "n_head": 12}
    model = {"config": config | {"n_layer": layers, "n_positions": 1024}}
    sequences, steps, hidden = (4, 3, 8) if quick else (32, 50, 64)
    new = 4 if quick else 16

    def square(key: str, size: int, target: float | None) -> Case:
        return Case(key, f"matmul {size}³", "matmul", [(size, size)] * 2, np.matmul, target)

    def small(kind: str, title: str) -> Case:
        return Case(kind, title, kind, [(256,)] * 2, np.add, 15, calls=100)

    return [
        square("matmul", side, 10),
        square("ragged", side - 1, None),
        Case("linear", f"linear {m}×{k}×{n}", "linear", [(m, k), (n, k), (n,)], matmul.linear, 10),
        Case(
            "matvec",
            f"matrix × vector {k}×{vocabulary}",
            "matvec",
            [(1, k), (k, vocabulary)],
            np.matmul,
            2,
        ),
        Case("gelu", f"GELU of {2**power:,}", "gelu", [(2**power,)], elementwise.gelu, 4),
        Case(
            "attention",
            "causal attention, B{} H{} T{} D{}".format(*heads),
            "attention",
            [heads] * 3,
            lambda q, k, v: attention.attention(q, k, v, causal=True),
            8,
        ),
        Case(
            "backward",
            "attention forward and backward",
            "backward",
            [heads] * 4,
            attention.causal_attention_backward,
            9,
        ),
        small("eager", "one small op, eager"),
        small("replayed", "one small op, replayed"),
        Case("readback", "small readback", "readback", [(256,)], lambda x: x, 2, calls=20),
        Case(
            "lstm",
            f"LSTM forward and backward, B{sequences} T{steps} H{hidden}",
            "lstm",
            [(sequences, steps, hidden), *[(4 * hidden, hidden)] * 2, (sequences, steps, hidden)],
            None,
            settings={"scale": hidden**-0.5},
        ),
        Case(
            "generation",
            f"generating {new} tokens after 8, {layers}-layer GPT-2",
            "generation",
            [(1, 8)],
            None,
            settings=model | {"tokens": new},
        ),
        # The second step's loss is right only if the first step's gradients and update were.
        Case(
            "training",
            f"training step, {layers}-layer GPT-2, B{batch[0]} T{batch[1]}",
            "training",
            [(batch[0], batch[1] + 1)],
            None,
            8,
            tolerance=1e-4,
            settings=model,
        ),
    ]
