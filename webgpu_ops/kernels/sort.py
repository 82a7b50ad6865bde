"""Launch stable sorts of rows, and top-k: shaders/primitives/radix and bitonic.

A long row takes a pass for each four bits of its keys: count each tile's digits, scan the counts,
and move the elements. A short one is sorted in workgroup memory.
"""

from typing import Any, NamedTuple

from ..dtypes import FLOAT16, INT32, UINT32
from ..runtime.capture.launchers import launcher
from ..runtime.context import DeviceContext
from .elementwise.evaluate import copy
from .operands import Operands
from .reduce import accumulator
from .scan import scan_into
from .tiles import Tiles, check_countable, launch_tiles, room, tiled_windows, tiles_in
from .views import View, positions, view
from .windows import windows

_DIGITS = 16
_SLOTS = 1024
# A CPU driver is slow at barriers, but quicker still than 24 dispatches for this few elements.
_FEW_FOR_A_CPU = 2048


class _Rows(NamedTuple):
    """Values, and the int32s that travel with them. Either may be missing from a result."""

    values: View | None
    order: View | None

    def named(self, name: str) -> dict[str, View]:
        pairs = (name, self.values), (f"{name}_order", self.order)
        return {label: each for label, each in pairs if each is not None}


@launcher
def sort_into(
    op: str,
    values: View | None,
    order: View | None,
    x: View,
    *,
    descending: bool = False,
    bits: int = 32,
) -> None:
    """Sort each row of x, and give the values, their int32 positions in x, or both.

    These may be narrower than x, for the start of each row. Equal values keep their order, and NaN
    is the largest. A caller may promise that integers differ only in their lowest `bits`.
    """
    check_countable(op, x.shape[1])
    y = _Rows(values, order)
    *_, target = y.named("y").values()
    if 0 in target.shape:
        return
    sorter = _Sorter(op, x.base._context, 0xFFFFFFFF * descending)
    source = _Rows(x, None if order is None else positions(x.shape, [1])).named("x")
    while sorter.can_select(source["x"].shape[1], target.shape[1]):
        source = sorter.selected(source, target.shape[1])
    if sorter.is_short(*source["x"].shape):
        sorter.bitonic(y.named("y"), source)
    else:
        # A float16 has nothing in the lowest 12 bits of its key.
        shifts = range(12 * (x.base.dtype == FLOAT16), 1 if x.base.dtype.kind == "b" else bits, 4)
        sorter.radix(y.named("y"), source, shifts)


def top_k_into(op: str, values: View, indices: View, x: View) -> None:
    """The k largest of each row of x, largest first, where the results are (rows, k)."""
    sort_into(op, values, indices, x, descending=True)


class _Sorter(NamedTuple):
    op: str
    context: DeviceContext
    flip: int

    def is_short(self, rows: int, length: int) -> bool:
        slower = self.context._traits.cpu and length > 32 and rows * length > _FEW_FOR_A_CPU
        return length <= min(_SLOTS, room(self.context)) and not slower

    def can_select(self, length: int, wanted: int) -> bool:
        short = self.is_short(1, length) and not self.context._traits.cpu
        return 4 * wanted <= min(length, self._select_tiles().size) and not short

    def selected(self, x: dict[str, View], wanted: int) -> dict[str, View]:
        """Shorter rows that still hold the `wanted` first elements."""
        tiles, (rows, length) = self._select_tiles(), x["x"].shape
        whole, rest = divmod(length, tiles.size)
        kept = self._temporaries(x, rows, whole * wanted + min(rest, wanted))
        for window in tiled_windows(x, tiles):
            y = {
                f"y{name[1:]}": tiles_in(window, each, tiles, 1, wanted)
                for name, each in kept.items()
            }
            self._launch("select", tiles, window.views, y, wanted=wanted)
        return kept

    def bitonic(self, y: dict[str, View], x: dict[str, View]) -> None:
        (rows, length), places = x["x"].shape, next(iter(y.values())).shape[1]
        levels = (length - 1).bit_length()
        for window in windows(self.context, (rows,), x | y):
            sizes: dict[str, Any] = {
                "rows": window.shape[0],
                "length": length,
                "places": places,
                "levels": levels,
            }
            operands = Operands(self.context, flip=self.flip, **sizes)
            for name, each in window.views.items():
                operands.view(name, each, "write" if name in y else "read", "strided")
            values = {"slots": _SLOTS, "workgroupSize": 16 if self.context._traits.cpu else 256}
            groups = -(-window.shape[0] // (_SLOTS >> levels))
            operands.launch(self.op, "primitives/bitonic", values, workgroups=groups)

    def radix(self, result: dict[str, View], x: dict[str, View], shifts: range) -> None:
        tiles = Tiles(1, 2080) if self.context._traits.cpu else Tiles(128, 1024)
        tiles, (rows, length) = tiles.within(room(self.context)), x["x"].shape
        count = tiles.count(length)
        counts = self.context._empty((rows, count, _DIGITS), UINT32)
        # The scan of the counts goes after a tile of zeros. Its last tile has the row's totals.
        sums = self.context._empty((rows, count + 1, _DIGITS), UINT32)
        flat_counts, starts = (
            view(counts, (rows, count * _DIGITS)),
            view(sums, (rows, sums.size // rows)),
        )
        copy(view(sums).picked(1, 0), 0)
        for shift in shifts:
            for window in tiled_windows({"x": x["x"]}, tiles):
                own = {"counts": tiles_in(window, flat_counts, tiles, 1, _DIGITS)}
                self._launch("count", tiles, window.views, own, shift=shift)
            scan_into(self.op, view(sums).sliced(1, 1, count), view(counts), 1)
            moved = {} if shift == shifts[-1] else self._temporaries(x, rows, length)
            y = {f"y{name[1:]}": each for name, each in moved.items()} or result
            for window in tiled_windows(x, tiles):
                rows_of = window.start[0], window.shape[0]
                read = window.views | {
                    "starts": tiles_in(window, starts, tiles, 1, _DIGITS),
                    "totals": view(sums).picked(1, count).sliced(0, *rows_of),
                }
                self._scatter(tiles, read, {n: v.sliced(0, *rows_of) for n, v in y.items()}, shift)
            x = moved

    def _scatter(self, tiles: Tiles, read: dict[str, View], y: dict[str, View], shift: int) -> None:
        """An element may go anywhere in its row, so each window of y takes a launch."""
        for (row, place), (rows, places), views in windows(
            self.context, next(iter(y.values())).shape, y
        ):
            own = {name: each.sliced(0, row, rows) for name, each in read.items()}
            self._launch(
                "scatter", tiles, own, views, shift=shift, first_place=place, places=places
            )

    def _select_tiles(self) -> Tiles:
        tiles = Tiles(1, 1056) if self.context._traits.cpu else Tiles(128, 4096)
        return tiles.within(room(self.context))

    def _temporaries(self, like: dict[str, View], rows: int, length: int) -> dict[str, View]:
        dtype = like["x"].base.dtype
        dtypes = {"x": UINT32 if dtype.kind == "b" else accumulator(dtype), "x_order": INT32}
        # Rows start on a vec4.
        padded = rows, length + -length % 4
        return {
            name: view(self.context._empty(padded, dtypes[name])).sliced(1, 0, length)
            for name in like
        }

    def _launch(
        self, step: str, tiles: Tiles, read: dict[str, View], write: dict[str, View], **given: int
    ) -> None:
        views: dict[str, tuple[View, str, str | None]] = {
            name: (each, "read", None) for name, each in read.items()
        }
        for name, each in write.items():
            views[name] = each, "write", None if step == "count" else "strided"
        uniforms = {"flip": self.flip, "shift": 0, "wanted": 0, "first_place": 0, "places": 0}
        values = {"step": step, "largest_tile": tiles.size}
        launch_tiles(self.op, "primitives/radix", tiles, views, uniforms | given, **values)
