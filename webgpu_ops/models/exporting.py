"""Write a model as a module: record the steps that export/js/generate.js runs."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from .. import ops
from ..autograd.engine import no_grad
from ..backends.interface import BROWSER_LIMITS
from ..dtypes import INT32
from ..errors import LimitError
from ..export.assets import bundle
from ..export.module import write_files
from ..export.program import Program
from ..kernels.sampling import choose_tokens, draw_settings
from ..recording import Recording
from ..runtime.tensor import Tensor
from .cache import Cache
from .generation import Generation, likeliest

_CHUNK = 32  # positions of a prompt in one pass
# Up to this top-k, the likeliest tokens are picked out, which is faster than sorting them all.
_FEW = 64


def export_model(
    source: Generation, path: Path, max_positions: int, stop_tokens: list[int]
) -> None:
    context, architecture, weights = source.context, source.architecture, source.weights
    most = BROWSER_LIMITS["max-storage-buffer-binding-size"] // (4 * architecture.heads.size)
    if max_positions > most:
        raise LimitError(
            f"export: max_positions is {max_positions}, "
            f"but a browser binds at most {most} positions of one head's keys"
        )
    vocabulary, chunk = architecture.vocabulary, min(_CHUNK, max_positions)
    candidates = sorted({min(_FEW, vocabulary), vocabulary})
    cache = Cache(context, architecture.heads, 1, max_positions)
    chunked = cache.by_chunks(chunk)
    ids, chunk_ids = context.zeros((1, 1), INT32), context.zeros((chunk, 1), INT32)
    settings, top_k = context.tensor(draw_settings([0] * 4, 1.0, 1.0)), context.tensor(1)

    def recorded(work: Callable[..., object], *arguments: object) -> Recording:
        with context.record() as recording:
            work(*arguments)
        return recording

    def draw_among(count: int) -> None:
        best, order = likeliest(scores, count)
        kept = ops.where(context.arange(count) < top_k, best, -np.inf)
        choose_tokens(ids, cache.positions, kept, settings, order)

    with no_grad():
        step, chunk_step = (architecture.decode_step(weights, each) for each in (cache, chunked))
        with context.record() as forward:
            scores = step(ids)._reshaped((1, vocabulary))
        steps = {
            "chunk": recorded(chunk_step.blocks, chunk_ids),
            "greedy": recorded(choose_tokens, ids, cache.positions, scores),
            "draw": recorded(choose_tokens, ids, cache.positions, scores, settings),
            **{f"top{count}": recorded(draw_among, count) for count in candidates},
        }

    # The module works out RoPE's tables as it loads, so no file grows with `max_positions`.
    angles = {f"angles{number}": x for number, x in enumerate(cache.angle_tables.values())}
    inputs: dict[str, Tensor] = {"id": ids, "position": cache.positions, **angles}
    inputs |= {"chunkIds": chunk_ids, "chunkPositions": chunked.positions}
    inputs |= {"settings": settings, "topK": top_k}
    scratch = [*cache.tensors, *angles.values(), scores]
    model = {
        "vocabSize": vocabulary,
        "maxPositions": max_positions,
        "stopTokens": stop_tokens,
        "chunk": chunk,
        "candidates": candidates,
        "frequencies": dict(zip(angles, cache.angle_tables, strict=True)),
    }
    program = Program(forward, inputs, {"id": ids}, steps=steps, scratch=scratch)
    write_files(program, path, template="model", generation=bundle("generate.js"), model=model)
