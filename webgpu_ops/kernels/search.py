"""Launch binary searches: shaders/primitives/search.wgsl.j2."""

from ..runtime.capture.launchers import launcher
from .elementwise.evaluate import copy
from .operands import Operands
from .tiles import check_countable
from .views import View
from .windows import windows


@launcher
def search_into(op: str, y: View, ordered: View, x: View, *, right: bool) -> None:
    """y is where each x would go in `ordered`: before its equals, or after them if `right`.

    All have one axis. x and `ordered` are both floats, or have one type.
    """
    context, shape = y.base._context, (*x.shape, *ordered.shape)
    check_countable(op, shape[1])
    if not shape[1]:
        copy(y, 0)
    views = {name: each.inserted(1, shape[1]) for name, each in (("x", x), ("y", y))}
    # Above the binding limit, each window of `ordered` adds its own count.
    for window in windows(context, shape, views | {"sorted": ordered.broadcast(shape)}):
        width, length = window.shape
        operands = Operands(context, width=width, length=length)
        operands.view("x", window.views["x"].picked(1, 0), "read")
        operands.view("sorted", window.views["sorted"].picked(0, 0), "read", "strided")
        operands.view("y", window.views["y"].picked(1, 0), "update" if window.start[1] else "write")
        values = {"right": right, "workgroupSize": 64}
        operands.launch(op, "primitives/search", values, threads=-(-width // 4))
