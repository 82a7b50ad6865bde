"""Copy a view whose axes are out of order: shaders/movement/transpose.wgsl.j2."""

import math

from ..runtime.capture.launchers import launcher
from ..runtime.tensor import Tensor
from .elementwise.evaluate import copy
from .map import empty_like
from .operands import Operands, in_octets
from .variants import Family, Variant, if_tuned
from .views import Shape, View, coalesce, view
from .windows import windows

_SHORTEST_SIDE = 16

# The plan is a workgroup's side, in blocks; 0 copies element by element.
TRANSPOSE: Family[Shape, int] = Family(
    "transpose",
    [
        Variant("blocks-8", "any", lambda *_: 8, lambda shape: min(shape[-2:]) >= _SHORTEST_SIDE),
        Variant("blocks-16", "any", lambda *_: 16, if_tuned),
        Variant("elements", "any", lambda *_: 0),
    ],
)


def reordered(source: View) -> Tensor:
    """A new tensor that holds a permuted view's values."""
    out = empty_like(source.base, source.shape)
    reorder_into(view(out), source)
    return out


@launcher
def reorder_into(out: View, x: View) -> None:
    views = coalesce({"x": x, "out": out}, 0, len(out.shape))
    strides, context = views["x"].strides, out.base._context
    if 1 not in strides[:-1]:
        copy(out, x)
        return
    along = strides.index(1)
    order = [*(axis for axis in range(len(strides) - 1) if axis != along), along, -1]
    views = {name: each.permuted(order) for name, each in views.items()}
    side = TRANSPOSE.choose(context, views["x"].shape)
    if not side:
        copy(out, x)
        return
    for window in windows(context, views["x"].shape, views):
        *batch, rows, columns = window.shape
        operands = Operands(context, rows=rows, columns=columns)
        operands.extents(tuple(batch))
        source, target = window.views["x"].transposed(), window.views["out"]
        block, layout = (8, "octet") if in_octets(source) and in_octets(target) else (4, None)
        operands.view("x", source, "read", layout)
        operands.view("out", target, "write", layout)
        blocks = -(-columns // block), -(-rows // block), math.prod(batch)
        values = {"rank": len(batch), "side": side, "block": block}
        operands.launch("transpose", "movement/transpose", values, threads=blocks)
