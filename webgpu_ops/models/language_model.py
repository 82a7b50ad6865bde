"""A language model: logits, losses, generation and saving, over any architecture."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from .. import checks as check
from ..context import Context
from ..dtypes import Array, host_array
from ..errors import ArgumentError
from ..files import checked_path
from ..nn import Module
from ..ops.cross_entropy import IGNORED
from ..quantized import Weight
from ..runtime.tensor import Tensor
from . import checkpoint
from .architecture import Architecture
from .cache import Chunk
from .generation import Generation, Sampling

Tokens: TypeAlias = ArrayLike | Tensor
_Ids = TypeVar("_Ids", Array, Tensor)
_GENERATE = "generate"
_EXPORTED_POSITIONS = 2048


class LanguageModel(Module):
    """Made by `load`. Token arguments are integer arrays or tensors of shape (batch, time)."""

    def __init__(
        self, context: Context, architecture: Architecture, parameters: Mapping[str, Weight]
    ) -> None:
        self._context = context
        self._architecture = architecture
        self._parameters = parameters
        self._weights = {
            name.removeprefix(architecture.prefix): x for name, x in parameters.items()
        }
        self._generation = Generation(context, architecture, self._weights)

    @property
    def vocab_size(self) -> int:
        return self._architecture.vocabulary

    @property
    def max_positions(self) -> int:
        """The longest sequence that the model takes."""
        return self._architecture.positions

    @property
    def stop_tokens(self) -> list[int]:
        """The checkpoint's end tokens, to pass to `generate` as `stop`."""
        named = self._architecture.config.get("eos_token_id")
        ids = named if isinstance(named, list) else [named]
        return [each for each in ids if type(each) is int and 0 <= each < self.vocab_size]

    def parameters(self) -> dict[str, Any]:
        """By the checkpoint's names and in its shapes. Quantised ones are not tensors."""
        return dict(self._parameters)

    def __call__(self, tokens: Tokens) -> Tensor:
        """Logits, (batch, time, vocabulary)."""
        ids = self._ids("tokens", tokens)
        hidden = self._architecture.hidden(self._weights, ids, Chunk())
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
        tokens: Tokens | Sequence[ArrayLike],
        max_new_tokens: int,
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        seed: int | np.random.Generator | None = None,
        top_p: float | None = None,
        stop: Iterable[int] | None = None,
    ) -> Array:
        """The next ids, (batch, steps): the likeliest, or samples at a `temperature`.

        Prompts may differ in length. A row ends with the first id in `stop` that it makes, and
        repeats it until all rows have ended.
        """
        prompts = self._prompts(tokens)
        sampling = self._sampling(temperature, top_k, top_p, seed)
        steps = list(self._stream(prompts, max_new_tokens, sampling, stop))
        return np.array(steps, "int32").reshape(len(steps), len(prompts)).T.copy()

    def stream(
        self,
        tokens: Tokens | Sequence[ArrayLike],
        max_new_tokens: int,
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        seed: int | np.random.Generator | None = None,
        top_p: float | None = None,
        stop: Iterable[int] | None = None,
    ) -> Iterator[Array]:
        """As `generate`, but yields each step's ids, (batch,), as soon as they are known."""
        prompts = self._prompts(tokens)
        sampling = self._sampling(temperature, top_k, top_p, seed)
        return self._stream(prompts, max_new_tokens, sampling, stop)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write config.json and model.safetensors, which `load` and transformers both open."""
        arrays = {
            name: np.ascontiguousarray(x.numpy(), "float32") for name, x in self._parameters.items()
        }
        checkpoint.write(checked_path(folder, "folder"), self._architecture.config, arrays)

    def export(self, path: str | PathLike[str], *, max_positions: int | None = None) -> None:
        """Write an ES module (.js or .mjs) that generates in a browser, its types and its weights.

        `max_positions` sizes its key-value cache: by default 2,048, or all that the model has.
        """
        from .exporting import export_model  # Most programs never need it.

        target = checked_path(path, "path")
        if target.suffix.lower() not in (".js", ".mjs"):
            raise ArgumentError(f"export: path must end in .js or .mjs, not {target.name!r}")
        if max_positions is None:
            max_positions = min(self.max_positions, _EXPORTED_POSITIONS)
        positions = check.integer("export", "max_positions", max_positions, least=1)
        if positions > self.max_positions:
            raise ArgumentError(
                f"export: max_positions is {positions}, but the model has {self.max_positions}"
            )
        export_model(self._generation, target, positions, self.stop_tokens)

    def _loss(self, ids: Tensor, labels: Tensor, reduction: str) -> Tensor:
        hidden = self._architecture.hidden(self._weights, ids, Chunk())
        return self._architecture.loss(self._weights, hidden, labels, reduction)

    def _stream(
        self, prompts: list[Array], max_new_tokens: int, sampling: Sampling, stop: Any
    ) -> Iterator[Array]:
        count = check.integer(_GENERATE, "max_new_tokens", max_new_tokens, least=0)
        if (longest := max(map(len, prompts), default=1)) + count - 1 > self.max_positions:
            raise ArgumentError(
                f"{_GENERATE}: {longest} tokens and max_new_tokens={count} exceed the model's "
                f"{self.max_positions} positions"
            )
        if isinstance(stop, str | bytes) or not (stop is None or np.iterable(stop)):
            raise ArgumentError(f"{_GENERATE}: stop must be a list of token ids, not {stop!r}")
        given = () if stop is None else stop.numpy() if isinstance(stop, Tensor) else stop
        stops = [check.integer(_GENERATE, "each id in stop", each) for each in given]
        self._check_vocabulary("stop", np.array(stops, object))
        return self._generation.stream(prompts, count, sampling, stops)

    def _sampling(self, temperature: Any, top_k: Any, top_p: Any, seed: Any) -> Sampling:
        op, everything = _GENERATE, self.vocab_size
        kept = everything if top_k is None else check.integer(op, "top_k", top_k, least=1)
        share = 1.0 if top_p is None else check.number(op, "top_p", top_p, 0, strict=True)
        if share > 1:
            raise ArgumentError(f"{op}: top_p must be at most 1, not {top_p}")
        temperature = check.number(op, "temperature", temperature, 0)
        return Sampling(temperature, min(kept, everything), share, check.generator(op, seed))

    def _prompts(self, tokens: Any) -> list[Array]:
        self._context._queue.check_open()
        if isinstance(tokens, list | tuple) and tokens and all(map(np.iterable, tokens)):
            rows = [host_array(row, name="tokens") for row in tokens]
            return [self._checked("tokens", row[None])[0].copy() for row in rows]
        if isinstance(tokens, Tensor):
            if tokens._context is not self._context:
                raise ArgumentError(f"{_GENERATE}: tokens belongs to another Context")
            tokens = tokens.numpy()
        return list(self._checked("tokens", host_array(tokens, name="tokens")).copy())

    def _ids(self, name: str, tokens: Tokens) -> Tensor:
        if isinstance(tokens, Tensor):
            return self._checked(name, tokens)
        return self._context.tensor(self._checked(name, host_array(tokens, name=name)))

    def _checked(self, name: str, given: _Ids) -> _Ids:
        if given.ndim != 2 or given.shape[1] == 0 or given.dtype.kind not in "iu":
            raise ArgumentError(
                f"{name} must be integers of shape (batch, time) with time at least 1, "
                f"not {given.dtype} of shape {given.shape}"
            )
        if given.shape[1] > self.max_positions:
            raise ArgumentError(
                f"{name} has {given.shape[1]} positions, but the model has {self.max_positions}"
            )
        if not isinstance(given, Tensor):
            self._check_vocabulary(name, given[given != IGNORED] if name == "targets" else given)
        return given

    def _check_vocabulary(self, name: str, ids: Array) -> None:
        if (outside := ids[(ids < 0) | (ids >= self.vocab_size)]).size:
            raise ArgumentError(
                f"{name} holds {outside[0]}, which is outside the vocabulary of {self.vocab_size}"
            )
