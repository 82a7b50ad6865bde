"""Launch pooling and its gradient: shaders/primitives/pool.wgsl.j2."""

import math
from typing import Any, NamedTuple

from ..dtypes import FLOAT32
from ..runtime.capture.launchers import launcher
from .elementwise.evaluate import copy
from .map import empty_like
from .operands import Operands
from .sliding import Piece, Slide, packed, pieces
from .views import View, view


class Pool(NamedTuple):
    kind: str  # "max" or "avg"
    slides: tuple[Slide, ...]
    counts_padding: bool = False
    divisor: float = 0.0  # in place of a window's count


@launcher
def pool_into(op: str, pool: Pool, y: View, place: View | None, x: View) -> None:
    """All are (planes, 1, rows, columns). `place` gets where in its plane each maximum is."""
    for piece in pieces(op, y, x, pool.slides):
        _launch(op, pool, piece, x, packed(piece.of_input(x)), y, place, backward=False)


@launcher
def pool_gradient(op: str, pool: Pool, dx: View, dy: View, place: View | None) -> None:
    parts = list(pieces(op, dy, dx, pool.slides))
    if len(parts) == 1 and parts[0].of_input(dx).shape == dx.shape:
        _launch(op, pool, parts[0], dx, dx, dy, place, backward=True)
        return
    copy(dx, 0.0)
    for piece in parts:  # Their inputs may overlap.
        share = view(empty_like(dx.base, piece.of_input(dx).shape, FLOAT32))
        _launch(op, pool, piece, dx, share, dy, place, backward=True)
        copy(piece.of_input(dx), share, accumulate=True)


def _launch(
    op: str,
    pool: Pool,
    piece: Piece,
    whole: View,
    x: View,
    y: View,
    place: View | None,
    *,
    backward: bool,
) -> None:
    y = piece.of_output(y)
    count = math.prod((x if backward else y).shape)
    uniforms: dict[str, Any] = {
        "count": count,
        "whole_width": whole.shape[3],
        "divisor": pool.divisor,
    }
    for index, axis in enumerate("yx"):
        corner, margin = (
            piece.inputs[1 + index].start,
            pool.slides[index].padding * pool.counts_padding,
        )
        own = piece.slides[index]._asdict() | {
            "inputs": x.shape[2 + index],
            "outputs": y.shape[2 + index],
            "corner": corner,
            "low": -margin - corner,
            "high": whole.shape[2 + index] + margin - corner,
        }
        uniforms |= {f"{name}_{axis}": value for name, value in own.items()}
    operands = Operands(x.base._context, **uniforms)
    for name, each in (("x", x), ("y", y), ("place", place and piece.of_output(place))):
        if each is not None:
            kind = "write" if (name == "x") == backward else "read"
            operands.view(name, each.picked(1, 0), kind, "strided")
    values = {"kind": pool.kind, "backward": backward, "workgroupSize": 64}
    operands.launch(op, "primitives/pool", values, threads=count)
