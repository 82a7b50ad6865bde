"""Keep copies of a model in step across processes, through torch.distributed's default group."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np

from . import checks as check
from .backends.interface import Adapter
from .dtypes import FLOAT32, Array
from .errors import ArgumentError, Error
from .extras import require
from .optim import _checked_parameters
from .runtime.adapters import adapters, choose_adapter
from .runtime.tensor import Tensor

__all__ = ["average_gradients", "broadcast_parameters", "local_adapter"]

_BUCKET_BYTES = 25 << 20


def local_adapter() -> Adapter:
    """This process's adapter, by torchrun's LOCAL_RANK. Processes share when there are too few.

    It is one of those like the default: of its kind, on its backend, and in WEBGPU_OPS_ADAPTER.
    """
    rank = os.environ.get("LOCAL_RANK", "0").strip()
    if not rank.isdecimal():
        raise ArgumentError(f"local_adapter: LOCAL_RANK must be a whole number, not {rank!r}")
    available = adapters()
    best = choose_adapter(available, None)
    if best.kind == "cpu":  # A second software driver would bring no more cores.
        return best
    part = os.environ.get("WEBGPU_OPS_ADAPTER", "").strip().casefold()
    # One card can be listed under two backends.
    alike = [each for each in available if (each.kind, each.backend) == (best.kind, best.backend)]
    allowed = [each for each in alike if part in str(each).casefold()]
    return allowed[int(rank) % len(allowed)]


def broadcast_parameters(parameters: Mapping[str, Tensor]) -> None:
    """Give every process the values that rank 0 has, in place. All of them must call it."""
    group = _Group("broadcast_parameters", parameters)
    group.agree([], {})
    for bucket in _buckets(list(group.parameters.values()), _BUCKET_BYTES):
        arrays = [x.numpy() if group.rank == 0 else np.empty(x.shape, x.dtype) for x in bucket]
        pieces = [array.reshape(-1).view("uint8") for array in arrays]
        flat = group.broadcast(np.concatenate(pieces))
        for x, piece in zip(bucket, _split(flat, pieces), strict=True):
            if group.rank != 0:
                x.write(piece.view(x.dtype).reshape(x.shape))


def average_gradients(
    parameters: Mapping[str, Tensor], *, bucket_bytes: int = _BUCKET_BYTES
) -> None:
    """Replace each grad, in place, with its mean over the processes. All of them must call it.

    A grad that only some processes have counts as zero on the others.
    """
    op = "average_gradients"
    limit = check.integer(op, "bucket_bytes", bucket_bytes, least=1)
    group = _Group(op, parameters)
    tensors = list(group.parameters.values())
    present = group.agree([x.grad is not None for x in tensors], {"bucket_bytes": limit})
    for x, anywhere in zip(tensors, np.any(present, axis=0), strict=True):
        if anywhere and x.grad is None:
            x.grad = x._context.zeros(x.shape, x.dtype)
    for bucket, arrays in _read_ahead([x.grad for x in tensors if x.grad is not None], limit):
        flat = np.concatenate([array.reshape(-1) for array in arrays], dtype=FLOAT32)
        flat /= group.size  # Before the sum, which could otherwise overflow.
        for gradient, mean in zip(bucket, _split(group.sum(flat), arrays), strict=True):
            gradient.write(mean.reshape(gradient.shape))


class _Group:
    """The processes of one call."""

    def __init__(self, op: str, parameters: Mapping[str, Tensor]) -> None:
        self._op, self._torch = op, require("torch", "torch")
        self._library = self._torch.distributed
        if not isinstance(parameters, Mapping):
            raise ArgumentError(f"{op}: parameters must be a dict, so that processes agree by name")
        _checked_parameters(op, parameters)
        # By name, so that the dicts' order does not matter.
        self.parameters = _checked_parameters(op, dict(sorted(parameters.items())))
        if not (self._library.is_available() and self._library.is_initialized()):
            raise Error(f"{op}: call torch.distributed.init_process_group('gloo') first")
        self.rank: int = self._library.get_rank()
        self.size: int = self._library.get_world_size()

    def agree(self, note: Any, settings: dict[str, int]) -> list[Any]:
        """Each process's `note`, if all make the same call. Unequal buffers would abort them."""
        facts = [f"a call of {self._op}", *(f"{key}={value}" for key, value in settings.items())]
        facts += [f"'{name}', {x.dtype} of shape {x.shape}" for name, x in self.parameters.items()]
        answers = self._gather([facts, note])
        for rank, (theirs, _) in enumerate(answers):
            for first, other in zip_longest(answers[0][0], theirs, fillvalue="no more parameters"):
                if first != other:
                    raise ArgumentError(
                        f"{self._op}: where rank 0 has {first}, rank {rank} has {other}"
                    )
        return [each for _, each in answers]

    def broadcast(self, array: Array) -> Array:
        with self._explained():
            self._library.broadcast(self._torch.from_numpy(array), 0)
        return array

    def sum(self, array: Array) -> Array:
        with self._explained():
            self._library.all_reduce(self._torch.from_numpy(array))
        return array

    def _gather(self, value: Any) -> list[Any]:
        """As JSON, because torch's own way to gather objects unpickles what it receives."""
        text = json.dumps(value).encode()
        longest = self.sum(np.where(np.arange(self.size) == self.rank, len(text), 0)).max()
        rows = np.zeros((self.size, longest), "uint8")
        rows[self.rank] = np.frombuffer(text.ljust(longest), "uint8")
        return [json.loads(row.tobytes()) for row in self.sum(rows)]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise Error(
                f"{self._op} failed on rank {self.rank}; has another process died? {error}"
            ) from None


def _buckets(tensors: list[Tensor], limit: int) -> Iterator[list[Tensor]]:
    """Runs of tensors within `limit` bytes. A larger tensor goes alone."""
    bucket: list[Tensor] = []
    filled = 0
    for x in tensors:
        size = x.size * x.dtype.itemsize
        if bucket and filled + size > limit:
            yield bucket
            bucket, filled = [], 0
        bucket.append(x)
        filled += size
    if bucket:
        yield bucket


def _read_ahead(tensors: list[Tensor], limit: int) -> Iterator[tuple[list[Tensor], list[Array]]]:
    """Each bucket with its contents. The next leaves the device while this one is on the wire."""
    started = ((bucket, [x.read() for x in bucket]) for bucket in [*_buckets(tensors, limit), []])
    for (bucket, reads), _ in pairwise(started):
        yield bucket, [read.result() for read in reads]


def _split(flat: Array, like: Sequence[Array]) -> list[Array]:
    return np.split(flat, np.cumsum([each.size for each in like[:-1]], dtype="int64"))
