"""Launch lookups of rows by index, and their gradient: shaders/movement/gather.wgsl.j2."""

import math
from typing import Any

from ..dtypes import INT32
from ..errors import ArgumentError
from ..runtime.capture.launchers import launcher
from .map import empty_like
from .operands import Operands
from .views import Shape, View, view
from .windows import Window, windows

# Linking compares each pair of positions in a window, so longer runs take several in turn.
_LINKED_POSITIONS = 1024
_POSITION_AXIS, _ROW_AXIS = -3, -2


def _spread(table: View, picked: View, **per_position: View) -> tuple[Shape, dict[str, View]]:
    """The views over one space: batch axes, positions, the table's rows, and width."""
    shape = (*picked.shape[:-1], *table.shape[-2:])
    views = {"table": table.inserted(-3), "picked": picked.inserted(-2)}
    views |= {name: each.inserted(-1).inserted(-1) for name, each in per_position.items()}
    return shape, {name: each.broadcast(shape) for name, each in views.items()}


def _run(
    op: str, step: str, window: Window, kinds: dict[str, str], all_rows: int, reports: bool = True
) -> None:
    *positions, rows, width = window.shape
    ids = window.views["ids"].base
    pieces = 1 if step == "link" else -(-width // 4)
    count = math.prod(positions) * pieces
    sizes: dict[str, Any] = {
        "first_row": window.start[_ROW_AXIS],
        "rows": rows,
        "all_rows": all_rows,
    }
    operands = Operands(ids._context, count=count, width=width, pieces=pieces, **sizes)
    operands.extents(tuple(positions))
    for name, kind in kinds.items():
        operands.view(name, window.views[name], kind)
    wrap = op != "embedding" and ids.dtype == INT32
    values = {
        "step": step,
        "rank": len(positions) + 1,
        "wrap": wrap,
        "reports": reports,
        "workgroupSize": 64,
    }
    operands.launch(op, "movement/gather", values, threads=count)


@launcher
def gather_rows(op: str, picked: View, table: View, ids: View, *, reports: bool = True) -> None:
    """picked[..., p, :] = table[..., ids[..., p], :].

    Without `reports`, an id out of range gives zeros and no error, which spares the next read from
    fetching the fault flag.
    """
    if table.shape[-2] == 0 and 0 not in ids.shape:
        raise ArgumentError(f"{op}: every index is out of range for an axis of size 0")
    kinds = {"ids": "read", "table": "read", "picked": "write"}
    for window in windows(ids.base._context, *_spread(table, picked, ids=ids)):
        _run(op, "gather", window, kinds, table.shape[-2], reports)


@launcher
def scatter_rows(op: str, table: View, picked: View, ids: View) -> None:
    """table[..., ids[..., p], :] += picked[..., p, :], in a fixed order."""
    links = empty_like(ids.base, picked.shape[:-1], INT32)
    shape, views = _spread(table, picked, ids=ids, links=view(links))
    kinds = {"ids": "read", "links": "read", "picked": "read", "table": "update"}
    for window in windows(links._context, shape, views, {_POSITION_AXIS: _LINKED_POSITIONS}):
        _run(op, "link", window, {"ids": "read", "links": "write"}, table.shape[-2])
        _run(op, "scatter", window, kinds, table.shape[-2])
