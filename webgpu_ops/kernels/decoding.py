"""Launch the kernels that take each row of a batch one position further: shaders/decoding."""

from typing import Any, NamedTuple

from ..errors import LimitError
from ..runtime.capture.launchers import launcher
from ..runtime.context import DeviceContext
from ..runtime.tensor import Tensor
from .map import empty_like
from .operands import Operands
from .views import View, view
from .windows import windows

_OP, _TEMPLATE = "generate", "decoding/attention"
_MOST_LANES = 256
# Up to here one workgroup takes all positions, since joining runs would cost a dispatch.
_UNSPLIT_POSITIONS = 256
# A run loops about once for each position, and a CPU driver may cut long loops.
_SHORTEST_RUN, _LONGEST_RUN = 64, 1 << 14
_BUSY_GPU, _BUSY_CPU = 1024, 16  # workgroups


class Scoring(NamedTuple):
    """A query sees the last `window` keys, its own included. `cap` is the scores' soft cap."""

    scale: float
    window: int | None = None
    cap: float | None = None


class HeadNorms(NamedTuple):
    """RMS norms of each head of the queries and keys, which multiply by weight + shift."""

    query: Tensor
    key: Tensor
    eps: float
    shift: float


def piece_width(head_size: int) -> int:
    """How many features of a cached key lie together."""
    return 1 if head_size % 4 else 4


def team_method(context: DeviceContext) -> str:
    return "subgroups" if "subgroups" in context.features else "tree"


@launcher
def attend_to_cache(
    out: Tensor,
    packed: Tensor,
    keys: Tensor,
    values: Tensor,
    positions: Tensor,
    scoring: Scoring,
    angles: Tensor | None = None,
    norms: HeadNorms | None = None,
) -> None:
    """Store each row's new key and value at its position, and attend to all up to there.

    A row of `packed` holds the queries, keys and values of all heads. `keys` is (batch, key heads,
    pieces, capacity, piece width) and `values` (batch, key heads, capacity, head size). `angles`
    holds RoPE's cosines and sines, (2, capacity, 1, head size / 2).

    A cache of one row also takes many rows, which are then successive positions of that one.
    """
    context, (cached_rows, key_heads, capacity, size) = out._context, values.shape
    batch = positions.size
    heads, width = out.shape[-1] // size, piece_width(size)
    group, columns = heads // key_heads, size // width
    if columns > _MOST_LANES:
        raise LimitError(
            f"{_OP}: a head has {size} features; the most is {4 * _MOST_LANES:,}, "
            f"or {_MOST_LANES} if it is no multiple of 4"
        )
    together = min(group, 4)
    parts = -(-group // together)
    window = min(scoring.window or capacity, capacity)
    # On a CPU driver, each barrier costs time for every invocation.
    lanes = max(32 if context._traits.cpu else 128, 1 << (columns - 1).bit_length())
    # Joining the runs takes an invocation for each.
    splits = min(_count_runs(context, window, batch * key_heads * parts), lanes)
    runs = out if splits == 1 else empty_like(out, (batch, heads, splits, size + 2 * width))
    shared = {"size": size, "width": width, "lanes": lanes, "method": team_method(context)}
    pieces = "wide" if width == 4 else "strided"

    def by_head(x: Tensor, count: int = key_heads) -> View:
        rows = x.shape[0]
        features = x.size // (rows * count)
        return view(x, (rows, count, features)).broadcast((batch, count, features))

    views = {"keys": by_head(keys), "values": by_head(values), "out": by_head(runs)}
    for name, x in ("packed", packed), ("positions", positions):
        views[name] = view(x, (batch, x.size // batch)).inserted(1, key_heads)
    tables = {} if angles is None else {"angles": view(angles, (1, 2, angles.size // 2))}
    uniforms: dict[str, Any] = {"capacity": capacity, "window": window, "group": group}
    uniforms |= {"keys_start": heads * size, "values_start": (heads + key_heads) * size}
    uniforms |= {"scale": scoring.scale, "cap": scoring.cap or 0.0, "eps": 0.0, "shift": 0.0}
    if norms is not None:
        tables["query_norm"], tables["key_norm"] = (view(x, (1, 1, size)) for x in norms[:2])
        uniforms |= {"eps": norms.eps, "shift": norms.shift}
    options: dict[str, Any] = {"together": together, "in_runs": splits > 1}
    options |= {"rotates": angles is not None, "normed": norms is not None}
    options["capped"] = scoring.cap is not None

    def launch(step: str, *, stores: bool) -> None:
        for part in windows(context, (batch, key_heads), views):
            operands = Operands(context, splits=splits, first_head=part.start[1], **uniforms)
            bound = part.views | tables
            for name in "keys", "values":
                operands.view(name, bound.pop(name), "update" if stores else "read", pieces)
            result = bound.pop("out")
            if step == "attend":
                operands.view("out", result, "write", pieces)
            for name, each in bound.items():
                operands.view(name, each, "read", "strided")
            grid = splits if step == "attend" else 1, part.shape[1] * parts, part.shape[0]
            own = {"step": step, "stores": stores}
            operands.launch(_OP, _TEMPLATE, shared | options | own, workgroups=grid)

    if batch > cached_rows:
        launch("store", stores=True)
    launch("attend", stores=batch == cached_rows)
    if splits == 1:
        return
    views = {"runs": by_head(runs, heads), "out": by_head(out, heads)}
    for part in windows(context, (batch, heads), views):
        operands = Operands(context, splits=splits)
        operands.view("runs", part.views["runs"], "read", pieces)
        operands.view("out", part.views["out"], "write", pieces)
        options = {"step": "combine", "together": 1}
        operands.launch(_OP, _TEMPLATE, shared | options, workgroups=(1, *part.shape[::-1]))


@launcher
def add_normalized(
    out: Tensor, x: Tensor, branch: Tensor, weight: Tensor, eps: float, shift: float
) -> None:
    """out = x + rms_norm(branch) · (weight + shift), in one dispatch, for a few rows."""
    context, width = out._context, weight.size
    shape = out.size // width, width
    views = {"out": view(out, shape), "x": view(x, shape), "branch": view(branch, shape)}
    views["weight"] = view(weight).broadcast(shape)
    for part in windows(context, shape[:1], views):
        operands = Operands(context, width=width, eps=eps, shift=shift)
        operands.views(part.views, ["out"])
        values = {"lanes": _MOST_LANES, "method": team_method(context)}
        operands.launch(_OP, "decoding/add_normalized", values, workgroups=part.shape)


def _count_runs(context: DeviceContext, positions: int, workgroups: int) -> int:
    """Into how many runs to cut the positions, when one run takes `workgroups`."""
    if positions <= _UNSPLIT_POSITIONS:
        return 1
    busy = -(-(_BUSY_CPU if context._traits.cpu else _BUSY_GPU) // workgroups)
    needed = -(-positions // _LONGEST_RUN)
    return max(min(busy, positions // _SHORTEST_RUN), needed)
