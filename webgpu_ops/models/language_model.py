"""A language model: logits, losses, generation and saving, over any architecture."""

import math
from collections.abc import Iterator, Sequence
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .. import checks as check
from .. import ops
from ..autograd.engine import no_grad
from ..context import Context
from ..dtypes import Array, host_array
from ..errors import ArgumentError
from ..files import checked_path
from ..nn import Module
from ..ops.cross_entropy import IGNORED
from ..runtime.tensor import Tensor
from . import checkpoint
from .architecture import Architecture, Cache

Tokens: TypeAlias = ArrayLike | Tensor


class LanguageModel(Module):
    """Made by `load`. Token arguments are integer arrays or tensors of shape (batch, time)."""

    def __init__(
        self, context: Context, architecture: Architecture, parameters: dict[str, Tensor]
    ) -> None:
        self._context = context
        self._architecture = architecture
        self._parameters = parameters
        self._weights = {
            name.removeprefix(architecture.prefix): x for name, x in parameters.items()
        }

    @property
    def vocab_size(self) -> int:
        return self._architecture.vocabulary

    @property
    def max_positions(self) -> int:
        """The longest sequence that the model takes."""
        return self._architecture.positions

    def parameters(self) -> dict[str, Tensor]:
        """By the checkpoint's names and in its shapes, as float32."""
        return dict(self._parameters)

    def __call__(self, tokens: Tokens) -> Tensor:
        """Logits, (batch, time, vocabulary)."""
        ids = self._ids("tokens", tokens)
        hidden = self._architecture.hidden(self._weights, ids, Cache(keeps=False))
        return self._architecture.logits(self._weights, hidden)

    def loss(self, tokens: Tokens, targets: Tokens) -> Tensor:
        """The mean cross-entropy in nats. Targets of −100 are left out."""
        ids, labels = self._ids("tokens", tokens), self._ids("targets", targets)
        check.shape_is("loss", "targets", labels, ids.shape, "like tokens")
        return self._loss(ids, labels, "mean")

    def prompt_loss(self, tokens: Any, context_size: int | Sequence[int]) -> Tensor:
        """gemma.cpp's loss: the bits of every token after the first `context_size`, summed.

        `tokens` is one prompt or several, which may differ in length and in `context_size`.
        """
        rows = tokens.numpy() if isinstance(tokens, Tensor) else tokens
        if (
            not isinstance(rows, Sequence | np.ndarray)
            or not getattr(rows, "ndim", 1)
            or not len(rows)
        ):
            raise ArgumentError("prompt_loss: tokens must be a prompt or a list of prompts")
        prompts = [
            host_array(row, name="tokens") for row in ([rows] if np.isscalar(rows[0]) else rows)
        ]
        if any(row.ndim != 1 or len(row) < 2 or row.dtype.kind not in "iu" for row in prompts):
            raise ArgumentError("prompt_loss: each prompt in tokens needs two or more integers")
        sizes = check.integers("prompt_loss", "context_size", context_size, least=0)
        if len(sizes) not in (1, len(prompts)):
            raise ArgumentError(
                f"prompt_loss: {len(sizes)} context sizes for {len(prompts)} prompts"
            )

        inputs = np.zeros((len(prompts), max(map(len, prompts)) - 1), "int64")
        targets = np.full_like(inputs, IGNORED)
        for row, (prompt, size) in enumerate(
            zip(prompts, np.resize(sizes, len(prompts)), strict=True)
        ):
            self._check_vocabulary("tokens", prompt)
            if size > len(prompt):
                raise ArgumentError(
                    f"prompt_loss: context_size {size} exceeds {len(prompt)} tokens"
                )
            first, end = max(size - 1, 0), len(prompt) - 1
            inputs[row, :end], targets[row, first:end] = prompt[:-1], prompt[first + 1 :]
        nats = self._loss(self._ids("tokens", inputs), self._context.tensor(targets), "sum")
        return nats / math.log(2)

    def generate(
        self,
        tokens: Tokens,
        max_new_tokens: int,
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        seed: int | None = None,
    ) -> Array:
        """The next ids, (batch, max_new_tokens): the likeliest, or samples at a `temperature`."""
        ids = self._ids("tokens", tokens)
        steps = self.stream(ids, max_new_tokens, temperature=temperature, top_k=top_k, seed=seed)
        return np.array(list(steps), "int32").reshape(int(max_new_tokens), ids.shape[0]).T.copy()

    def stream(
        self,
        tokens: Tokens,
        max_new_tokens: int,
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        seed: int | None = None,
    ) -> Iterator[Array]:
        """As `generate`, but yields each step's ids, (batch,), as soon as they are known."""
        op, ids = "generate", self._ids("tokens", tokens)
        count = check.integer(op, "max_new_tokens", max_new_tokens, least=0)
        if ids.shape[1] + count - 1 > self.max_positions:
            raise ArgumentError(
                f"{op}: {ids.shape[1]} tokens and max_new_tokens={count} exceed the model's "
                f"{self.max_positions} positions"
            )
        temperature = check.number(op, "temperature", temperature, 0)
        kept = self.vocab_size if top_k is None else check.integer(op, "top_k", top_k, least=1)
        return self._steps(ids, count, temperature, kept, check.generator(op, seed))

    def save(self, folder: str | PathLike[str]) -> None:
        """Write config.json and model.safetensors, which `load` and transformers both open."""
        arrays = {name: parameter.numpy() for name, parameter in self._parameters.items()}
        checkpoint.write(checked_path(folder, "folder"), self._architecture.config, arrays)

    def _loss(self, ids: Tensor, labels: Tensor, reduction: str) -> Tensor:
        hidden = self._architecture.hidden(self._weights, ids, Cache(keeps=False))
        return self._architecture.loss(self._weights, hidden, labels, reduction)

    def _steps(
        self, ids: Tensor, count: int, temperature: float, kept: int, random: np.random.Generator
    ) -> Iterator[Array]:
        cache = Cache(keeps=True)
        for _ in range(count):
            with no_grad():
                hidden = self._architecture.hidden(self._weights, ids, cache)
                logits = self._architecture.logits(self._weights, hidden[:, -1])
            cache.length += ids.shape[1]
            if temperature == 0:
                chosen = ops.argmax(logits, -1).numpy()
            else:
                chosen = _sample(logits.numpy().astype("float64"), temperature, kept, random)
            ids = self._context.tensor(chosen[:, None])
            yield chosen

    def _ids(self, name: str, tokens: Tokens) -> Tensor:
        given = tokens if isinstance(tokens, Tensor) else host_array(tokens, name=name)
        if given.ndim != 2 or given.shape[1] == 0 or given.dtype.kind not in "iu":
            raise ArgumentError(
                f"{name} must be integers of shape (batch, time) with time at least 1, "
                f"not {given.dtype} of shape {given.shape}"
            )
        if given.shape[1] > self.max_positions:
            raise ArgumentError(
                f"{name} has {given.shape[1]} positions, but the model has {self.max_positions}"
            )
        if isinstance(given, Tensor):
            return given
        self._check_vocabulary(name, given[given != IGNORED] if name == "targets" else given)
        return self._context.tensor(given)

    def _check_vocabulary(self, name: str, ids: Array) -> None:
        if (outside := ids[(ids < 0) | (ids >= self.vocab_size)]).size:
            raise ArgumentError(
                f"{name} holds {outside[0]}, which is outside the vocabulary of {self.vocab_size}"
            )


def _sample(scores: Array, temperature: float, kept: int, random: np.random.Generator) -> Array:
    """The largest score after adding Gumbel noise is a sample from their softmax."""
    best = np.argsort(-scores, axis=-1, kind="stable")[:, :kept]
    noisy = np.take_along_axis(scores, best, -1) + temperature * random.gumbel(size=best.shape)
    return np.asarray(best[np.arange(len(best)), noisy.argmax(-1)], "int32")
