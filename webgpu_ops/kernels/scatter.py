"""Write, add and count by index, and compact: shaders/primitives/rows and atomics.

A table is (rows, width), `values` is (positions, width), and `ids` is (positions,). A negative id
counts from the end, and one out of range raises at the next read. Results repeat bit for bit.
"""

from typing import Any

from ..dtypes import BOOL, INT32, UINT32
from ..runtime.capture.launchers import launcher
from ..runtime.tensor import Tensor
from .elementwise.evaluate import converted, copy, materialized
from .map import empty_like, map_elements
from .operands import Operands
from .scan import scan_into
from .sort import sort_into
from .tiles import check_countable, room
from .views import View, positions, view
from .windows import binding_limit, bound_part, windows

_RUN = 32
_LOCAL_BINS = 2048


def resolved(op: str, ids: View, rows: int) -> View:
    """The ids as uint32s, with `rows` in place of any that is out of range."""
    check_countable(op, max(rows, *ids.shape))
    y, wrap = empty_like(ids.base, ids.shape, UINT32), ids.base.dtype == INT32
    map_elements(
        op, "primitives/elements", {"x": ids, "size": rows}, {"y": y}, step="ids", wrap=wrap
    )
    return view(y)


@launcher
def put_rows(op: str, table: View, values: View, ids: View, keep: View | None = None) -> None:
    """table[ids] = values, where `keep`. Kept ids must differ. One out of range is skipped."""
    count, width = values.shape
    views = {"table": table.inserted(0, count), "values": values.inserted(1)}
    for name, each in (("ids", ids), ("keep", keep)):
        if each is not None:
            views[name] = each.inserted(-1).inserted(-1)
    shape = count, table.shape[0], width
    views = {name: each.broadcast(shape) for name, each in views.items()}
    for window in windows(table.base._context, shape, views):
        own = {name: each.picked(int(name != "table"), 0) for name, each in window.views.items()}
        _launch_rows(op, "put", own, window.start[1])


def assign_rows(op: str, table: View, values: View, ids: View) -> Tensor:
    """table[ids] = values, where the last of equal ids wins. Returns which positions did."""
    won = empty_like(ids.base, ids.shape, BOOL)
    _assign(op, table, values, ids, view(won))
    return won


@launcher
def _assign(op: str, table: View, values: View, ids: View, won: View) -> None:
    ids = resolved(op, ids, table.shape[0])
    if values.shares_memory(table):
        values = view(materialized(values))
    copy(won, 0)
    # Only the entries that the ids name are touched, so a large table costs nothing here.
    winners = empty_like(ids.base, table.shape[:1], INT32)
    views = {"ids": ids, "position": positions(ids.shape, [0])}
    _launch_atomics(op, "release", winners, views)
    _launch_atomics(op, "claim", winners, views)
    _launch_atomics(op, "check", winners, views | {"won": won})
    put_rows(op, table, values, ids, won)


@launcher
def add_rows(op: str, table: View, values: View, ids: View) -> None:
    """table[ids] += values, for a 32-bit table. Equal ids add up, as a tree."""
    context, (rows, width) = table.base._context, table.shape
    ids = resolved(op, ids, rows)
    if 0 in table.shape:
        return
    columns = min(width, max(room(context, table.strides[1]) // 4 * 4, 1))
    most = {0: _RUN * max(room(context, columns + 3), 1), 1: columns}
    views = {"values": values, "ids": ids.inserted(1, width)}
    for window in windows(context, values.shape, views, most):
        count, columns = window.shape
        part = table.sliced(1, window.start[1], columns)
        ordered, order = (view(context._empty((1, count), of)) for of in (UINT32, INT32))
        sort_into(
            op, ordered, order, window.views["ids"].picked(1, 0).inserted(0), bits=rows.bit_length()
        )
        read = {
            "values": window.views["values"],
            "ids": ordered.transposed(),
            "order": order.transposed(),
        }
        while read:
            runs, write = -(-read["ids"].shape[0] // _RUN), {}
            if runs > 1:
                write["carries"] = view(context._empty((runs, columns), table.base.dtype))
                write["carried_ids"] = view(context._empty((runs, 1), UINT32))
            for (first_row,), _, piece in windows(context, (rows,), {"table": part}):
                _launch_rows(op, "add", piece | read | write, first_row)
            read = {"values": write["carries"], "ids": write["carried_ids"]} if write else {}


@launcher
def count_into(op: str, counts: Tensor, ids: View, first: int | None = None) -> None:
    """counts[i] is how many ids equal i; or `first` + i, and then other ids are skipped."""
    check_countable(op, max(counts.size, *ids.shape))
    copy(counts, 0)
    _launch_atomics(op, "count", counts, {"ids": ids}, first)


def ranks_of(op: str, mask: Tensor, *, inclusive: bool = False) -> Tensor:
    """For each element of the flattened mask, how many before it are not zero."""
    check_countable(op, mask.size)
    flat, ranks = view(converted(mask, BOOL), (mask.size,)), empty_like(mask, (mask.size,), INT32)
    scan_into(op, view(ranks), flat, 0, exclusive=not inclusive)
    return ranks


def true_positions(op: str, mask: Tensor) -> Tensor:
    """Where the flattened mask is not zero, as int32s. This waits to learn how many there are."""
    mask = converted(mask, BOOL)
    ranks, keep = view(ranks_of(op, mask)), view(mask, (mask.size,))
    count = mask._context._empty((), INT32)
    if mask.size:
        copy(count, ranks.picked(0, mask.size - 1))
        copy(count, keep.picked(0, mask.size - 1), accumulate=True)
    found = empty_like(count, (count.item() if mask.size else 0,))
    put_rows(op, view(found).inserted(1), positions((mask.size, 1), [0]), ranks, keep)
    return found


def _launch_rows(op: str, step: str, views: dict[str, View], first_row: int) -> None:
    (rows, width), length = views["table"].shape, views["ids"].shape[0]
    sizes: dict[str, Any] = {"length": length, "width": width, "first_row": first_row, "rows": rows}
    operands = Operands(views["table"].base._context, **sizes)
    for name, each in views.items():
        kind = "write" if name.startswith("carrie") else "update" if name == "table" else "read"
        operands.view(name, each, kind)
    run = _RUN if step == "add" else 1
    values = {"step": step, "run": run, "workgroupSize": 64}
    operands.launch(op, "primitives/rows", values, threads=-(-length // run) * -(-width // 4))


def _launch_atomics(
    op: str, step: str, table: Tensor, views: dict[str, View], first: int | None = 0
) -> None:
    context, shape = table._context, (views["ids"].shape[0], table.size)
    spread = {name: each.inserted(1, table.size) for name, each in views.items()}
    for window in windows(context, shape, spread | {"table": view(table).broadcast(shape)}):
        (length, rows), own = window.shape, dict(window.views)
        part, offset = bound_part(own.pop("table"), binding_limit(context))
        sizes: dict[str, Any] = {
            "length": length,
            "first_row": (first or 0) + window.start[1],
            "rows": rows,
        }
        operands = Operands(context, table=part, table_offset=offset, all_rows=table.size, **sizes)
        for name, each in own.items():
            kind, layout = ("write", "strided") if name == "won" else ("read", None)
            operands.view(name, each.picked(1, 0), kind, layout)
        local = _LOCAL_BINS if step == "count" and rows <= _LOCAL_BINS else 0
        size, turns = (16, 512) if context._traits.cpu else (256, 16 if local else 1)
        values = {
            "step": step,
            "local": local,
            "strict": first is None,
            "turns": turns,
            "workgroupSize": size,
        }
        operands.launch(
            op, "primitives/atomics", values, workgroups=-(-length // (4 * size * turns))
        )
