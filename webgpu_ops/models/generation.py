"""Generate tokens. Each is one replay of a plan, which is queued before the last one is read."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..autograd.engine import no_grad
from ..context import Context
from ..dtypes import INT32, Array
from ..kernels.map import empty_like
from ..kernels.sampling import choose_tokens, draw_settings
from ..kernels.sort import top_k_into
from ..kernels.views import view
from ..quantized import weight_view
from ..random import initial_state
from ..runtime.capture.launchers import expanded
from ..runtime.capture.plans import Plan
from ..runtime.capture.trace import Trace
from ..runtime.readback import Readback
from ..runtime.tensor import Tensor
from ..wgsl.layout import round_up
from .architecture import Architecture, Weights
from .cache import Cache, Chunk

CHUNK = 512  # positions of a prompt in one pass
LEAST_CAPACITY = 256
# A GPU replays this many steps, or reads this many bytes of weights for each layer, in about the
# time that the host takes to queue a chunk op by op.
_STEPS_OF_A_CHUNK, _BYTES_OF_A_CHUNK = 48, 256 << 20
# A finished stream leaves its cache and plan to the next one, unless the cache is larger.
_KEPT_BYTES = 64 << 20


class Sampling(NamedTuple):
    temperature: float
    top_k: int
    top_p: float
    random: np.random.Generator


class _Kind(NamedTuple):
    """What decides a token's dispatches, besides the cache's capacity."""

    batch: int
    draws: bool
    candidates: int | None  # how many of the likeliest tokens are sorted out


def likeliest(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each row's largest scores in falling order, and their tokens."""
    best = empty_like(scores, (scores.shape[0], count))
    order = empty_like(best, dtype=INT32)
    top_k_into("generate", view(best), view(order), view(scores))
    return best, order


class _Decoding:
    """All that one stream has on the device."""

    def __init__(self, model: "Generation", kind: _Kind, capacity: int) -> None:
        context = self._context = model.context
        self._architecture, self._weights = model.architecture, model.weights
        self._storages = [weight_view(each).base._storage for each in model.weights.values()]
        self.kind = kind
        self.cache = Cache(context, model.architecture.heads, kind.batch, capacity)
        self.ids = context.zeros((kind.batch, 1), INT32)
        self.settings = context.zeros(6, "uint32") if kind.draws else None
        self._planned_for: tuple[int, int] | None = None

    def read_prompts(self, tokens: Array) -> None:
        if self._is_faster_by_steps(tokens.shape[1]):
            for position, ids in enumerate(tokens.T):
                self.go_on_from(ids, np.full(len(ids), position))
                self._plan.run()
            return
        for start in range(0, tokens.shape[1], CHUNK):
            ids = self._context.tensor(tokens[:, start : start + CHUNK])
            with no_grad():
                self._architecture.hidden(self._weights, ids, Chunk(start, self.cache))

    def go_on_from(self, ids: Array, positions: Array) -> None:
        if self.is_stale():
            self.plan()
        self.ids.write(ids[:, None])
        self.cache.positions.write(positions[:, None])

    def grow(self, capacity: int) -> None:
        larger = Cache(self._context, self._architecture.heads, self.kind.batch, capacity)
        larger.copy_from(self.cache)
        self.cache, self._planned_for = larger, None

    def is_stale(self) -> bool:
        """Whether the weights or the choice of kernels have changed since the plan was made."""
        return self._planned_for != self._versions()

    def plan(self) -> None:
        versions, trace = self._versions(), Trace(self._context._queue)
        self._planned_for = None
        with no_grad():
            # The step holds tensors that the plan reads.
            self._step = self._architecture.decode_step(self._weights, self.cache)
            trace.around(lambda: self._choose(self._step(self.ids)))
        self._plan = Plan(self._context, expanded(trace.steps), resident=True)
        self._planned_for = versions

    def queue_token(self) -> Readback[Array]:
        self._plan.run()
        return self.ids.read()

    def _is_faster_by_steps(self, length: int) -> bool:
        read = length * self.kind.batch * sum(each.size for each in self._storages)
        few = read <= _BYTES_OF_A_CHUNK * self._architecture.heads.layers
        return few and length <= _STEPS_OF_A_CHUNK and not self._context._traits.cpu

    def _versions(self) -> tuple[int, int]:
        return sum([each.version for each in self._storages]), self._context._plans_version

    def _choose(self, logits: Tensor) -> None:
        batch, _, candidates = self.kind
        scores, order = logits._reshaped((batch, logits.shape[-1])), None
        if candidates is not None:
            scores, order = likeliest(scores, candidates)
        choose_tokens(self.ids, self.cache.positions, scores, self.settings, order)


class Generation:
    def __init__(self, context: Context, architecture: Architecture, weights: Weights) -> None:
        self.context, self.architecture, self.weights = context, architecture, weights
        self._idle: deque[_Decoding] = deque(maxlen=1)

    def stream(
        self, prompts: Sequence[Array], count: int, sampling: Sampling, stop: Sequence[int]
    ) -> Iterator[Array]:
        if not prompts or not count:
            yield from np.zeros((0 if stop else count, 0), INT32)
            return
        steps = self._tokens(prompts, count, sampling)
        if not stop:
            yield from steps
            return
        # The device goes on with a row that has ended, which costs no more than waiting would.
        last, ended = np.zeros(len(prompts), INT32), np.zeros(len(prompts), bool)
        stops = np.zeros(self.architecture.vocabulary, bool)
        stops[list(stop)] = True
        for ids in steps:
            last = np.where(ended, last, ids)
            ended = stops[last]
            yield last.copy()
            if ended.all():
                return

    def _tokens(self, prompts: Sequence[Array], count: int, sampling: Sampling) -> Iterator[Array]:
        self._check_untraced()
        # A prompt's last token is the first step's input. Shorter prompts are padded at their
        # ends, where no earlier position looks, and their own steps then overwrite the padding.
        starts = np.array([len(prompt) - 1 for prompt in prompts], INT32)
        longest = int(starts.max())
        tokens = np.zeros((len(prompts), longest), INT32)
        for row, prompt in zip(tokens, prompts, strict=True):
            row[: len(prompt) - 1] = prompt[:-1]
        ids = np.array([prompt[-1] for prompt in prompts], INT32)
        batch, most = len(prompts), longest + count
        capacity = self._capacity(batch, longest + min(count, LEAST_CAPACITY // 2), most)
        decoding = self._decoding(batch, capacity, sampling)
        try:
            decoding.read_prompts(tokens)
            coming = None
            for step in range(count):
                self._check_untraced()
                # A token that was queued ahead is made again if the weights have changed since.
                if coming is None or decoding.is_stale():
                    decoding.go_on_from(ids, starts + step)
                    coming = decoding.queue_token()
                current = coming
                if step + 1 < count:
                    if (needed := longest + step + 2) > decoding.cache.capacity:
                        decoding.grow(self._capacity(batch, needed, most))
                        decoding.plan()
                    coming = decoding.queue_token()
                ids = current.result()[:, 0]
                yield ids.copy()
        finally:
            if decoding.cache.nbytes <= _KEPT_BYTES:
                self._idle.append(decoding)

    def _capacity(self, batch: int, needed: int, most: int) -> int:
        """It doubles. A small batch's is also round enough that similar calls share a plan."""
        doubled = max(1 << (needed - 1).bit_length(), LEAST_CAPACITY)
        enough = round_up(most, max(LEAST_CAPACITY >> (batch - 1).bit_length(), 1))
        return min(doubled, enough, self.architecture.positions)

    def _decoding(self, batch: int, capacity: int, sampling: Sampling) -> _Decoding:
        temperature, top_k, top_p, random = sampling
        draws = temperature > 0 and top_k > 1
        sorts = draws and (top_k < self.architecture.vocabulary or top_p < 1)
        kind = _Kind(batch, draws, top_k if sorts else None)
        try:
            decoding = self._idle.pop()
        except IndexError:
            decoding = None
        if decoding is None or (decoding.kind, decoding.cache.capacity) != (kind, capacity):
            del decoding
            decoding = _Decoding(self, kind, capacity)
        if decoding.settings is not None:
            state = initial_state("generate", random)
            decoding.settings.write(draw_settings(state, temperature, top_p))
        return decoding

    def _check_untraced(self) -> None:
        if trace := self.context._queue.trace():
            trace.check_read()
