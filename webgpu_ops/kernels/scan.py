"""Launch running sums and products: shaders/primitives/scan.wgsl.j2.

Each tile is reduced, the totals are scanned in the same way, and each tile is then scanned on from
its total. So no workgroup waits for another, and the order of the arithmetic is fixed.
"""

import math
from typing import NamedTuple

from ..dtypes import FLOAT32, INT32, WGSL_SCALAR, DType
from ..runtime.capture.launchers import launcher
from ..runtime.context import DeviceContext
from .elementwise.evaluate import copy
from .map import empty_like
from .reduce import accumulator
from .tiles import Tiles, launch_tiles, room, tiled_windows, tiles_in
from .transpose import reordered
from .views import View, coalesce, view

_SHORTEST_TILE = 8


@launcher
def scan_into(
    op: str, y: View, x: View, axis: int, fold: str = "sum", *, exclusive: bool = False
) -> None:
    """y gets the running "sum" or "prod" of x along an axis, worked out in y's 32-bit type.

    Both are whole tensors, though the axis may be sliced or reversed. They share no memory.
    """
    if 0 in x.shape:
        return
    axis %= len(x.shape)
    views = coalesce(coalesce({"x": x, "y": y}, axis + 1, len(x.shape)), 0, axis)
    x, y = (each.permuted([0, 2, 1]) for each in views.values())
    scan = _Scan(op, fold, accumulator(y.base.dtype), exclusive)
    if x.shape[1] > 1 and room(x.base._context, x.strides[2]) < _SHORTEST_TILE:
        # Too few steps along the axis fit one binding, so it has to become the last.
        rows = view(empty_like(y.base, y.shape))
        scan.run({"x": view(reordered(x)), "y": rows})
        copy(y, rows)
    else:
        scan.run({"x": x, "y": y})


def _tiles(context: DeviceContext, x: View, across: bool) -> Tiles:
    if context._traits.cpu:
        return Tiles(1, 256 if across else 1056)
    if across:
        return Tiles(1, 256 if math.prod(x.shape[:2]) >= 1 << 16 else 32)
    return Tiles(1, 64) if x.shape[2] <= 64 else Tiles(128, 2048)


class _Scan(NamedTuple):
    op: str
    fold: str
    dtype: DType
    exclusive: bool

    def run(self, views: dict[str, View]) -> None:
        """The views are (outer, inner, the scanned axis)."""
        x = views["x"]
        context, (outer, inner, length) = x.base._context, x.shape
        across = inner > 1 and x.strides[1] == 1
        tiles = _tiles(context, x, across).within(room(context, x.strides[2]))
        scaled = self.fold == "prod" and self.dtype == FLOAT32

        def per_tile(name: str) -> dict[str, View]:
            dtypes = {name: self.dtype} | ({f"{name}_exponent": INT32} if scaled else {})
            count, order = tiles.count(length), [0, 2, 1] if across else [0, 1, 2]
            shape = (outer, count, inner) if across else (outer, inner, count)
            return {n: view(context._empty(shape, of)).permuted(order) for n, of in dtypes.items()}

        def launch(elements: dict[str, View], of_tiles: dict[str, View]) -> None:
            for window in tiled_windows(elements, tiles):
                own = {name: tiles_in(window, each, tiles, 2) for name, each in of_tiles.items()}
                operands = {
                    name: (
                        each.transposed() if across else each,
                        "read" if name.startswith(("x", "before")) else "write",
                        "strided" if name in own and not across else None,
                    )
                    for name, each in (window.views | own).items()
                }
                values = {"fold": self.fold, "exclusive": self.exclusive, "scaled": scaled}
                values |= {"scalar": WGSL_SCALAR[self.dtype], "across": across}
                launch_tiles(self.op, "primitives/scan", tiles, operands, {"width": 1}, **values)

        before = {}
        if length > tiles.size:
            totals, before = per_tile("totals"), per_tile("before")
            launch({name: each for name, each in views.items() if name[0] == "x"}, totals)
            renamed = {name.replace("totals", "x"): each for name, each in totals.items()}
            renamed |= {name.replace("before", "y"): each for name, each in before.items()}
            self._replace(exclusive=True).run(renamed)
        launch(views, before)
