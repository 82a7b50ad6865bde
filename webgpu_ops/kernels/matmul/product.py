"""Launch matrix products on strided views: the templates in shaders/matmul."""

import math
from typing import Any, NamedTuple

from ...dtypes import FLOAT16, FLOAT32
from ...runtime.capture.launchers import launcher
from ...runtime.context import DeviceContext
from ...wgsl.layout import round_up
from ..elementwise.evaluate import copy
from ..elementwise.tail import Tail
from ..formats import QUANTIZED
from ..map import empty_like
from ..operands import Operands, loads_octets
from ..views import View, coalesce, view
from ..windows import Window, binding_limit, windows
from .patches import Patches
from .variants import MATMUL, Problem, Tiling

# A longer sum is taken in pieces, which keeps every variant within a driver's loop budget and cuts
# rounding error: over a vocabulary, pieces of 32,768 made SmolLM2's gradients 15 times less exact.
_LONGEST_SUM, _PIECE = 4096, 2048
# Most products have at most this many batch axes, and so can share one shader.
_BATCH_RANK = 3
# From this size on, an operand is read often enough to repay copying it into aligned rows.
_WORTH_ALIGNING = 192
# A product with fewer workgroups than these splits a long sum among several.
_ENOUGH_WORKGROUPS_CPU, _ENOUGH_WORKGROUPS_GPU = 16, 256
_WORTH_SPLITTING, _SHORTEST_PART = 2048, 256
_FAR = 1 << 30
_WITH_OCTETS = ("matmul/registers", "matmul/dots")
_WITH_PATCHES = ("matmul/registers", "matmul/thin", "matmul/tiled")
_ADDING_PARTS = Tiling("matmul/parts", 64, 4, 64)


class Band(NamedTuple):
    """The elements of a matrix with low <= column − row <= high."""

    low: int = -_FAR
    high: int = _FAR

    def transposed(self) -> "Band":
        return Band(-self.high, -self.low)

    def seen_from(self, row: int, column: int) -> "Band":
        """The same band, in a block whose first element is at (row, column)."""
        low, high = (max(-_FAR, min(edge + row - column, _FAR)) for edge in self)
        return Band(low if self.low > -_FAR else -_FAR, high if self.high < _FAR else _FAR)


EVERYWHERE = Band()


@launcher
def matmul_into(
    op: str,
    c: View,
    a: View,
    b: View,
    *,
    alpha: float = 1.0,
    bias: View | None = None,
    addend: View | None = None,
    accumulate: bool = False,
    tail: Tail | None = None,
    wanted: Band = EVERYWHERE,
    nonzero: Band = EVERYWHERE,
    patches: Patches | None = None,
) -> None:
    """c = tail(alpha·a·b + bias + addend), where `accumulate` makes c itself an addend too.

    Batch axes broadcast to those of c.

    Outside `wanted`, c may be left as it was. Outside `nonzero`, a must hold zeros.
    """
    if 0 in c.shape:
        return
    ends = {"c": c, "bias": bias, "addend": addend} | (tail.views if tail else {})
    outputs = {name: each.broadcast(c.shape) for name, each in ends.items() if each is not None}
    if patches:
        _Product(op, outputs, alpha, tail, accumulate, patches=patches).run(a, b)
        return
    *_, m, n = c.shape
    if n < min(m, 8) and bias is None and wanted == nonzero == EVERYWHERE:
        # Invocations lie side by side along n, so the long side belongs there.
        a, b = b.transposed(), a.transposed()
        outputs = {name: each.transposed() for name, each in outputs.items()}
    if min(m, n, a.shape[-1]) >= _WORTH_ALIGNING:
        a, b = _aligned(a), _aligned(b)
    _Product(op, outputs, alpha, tail, accumulate, wanted, nonzero).run(a, b)


class _Product(NamedTuple):
    """All of a product but its factors. `outputs` holds c and the other views of its shape."""

    op: str
    outputs: dict[str, View]
    alpha: float = 1.0
    tail: Tail | None = None
    accumulate: bool = False
    wanted: Band = EVERYWHERE
    nonzero: Band = EVERYWHERE
    patches: Patches | None = None

    def run(self, a: View, b: View) -> None:
        c, k = self.outputs["c"], a.shape[-1]
        context = c.base._context
        if k == 0:
            zero = view(empty_like(c.base, (), FLOAT32))
            copy(zero, 0.0)
            self._add_parts(zero.broadcast((1, *c.shape)))
            return
        *batch, m, n = c.shape
        half = a.base.dtype == b.base.dtype == FLOAT16
        problem = Problem(math.prod(batch), m, n, k, _vector_axis(b.transposed(), "n"), half)
        problem = problem._replace(b_along="n") if self.patches else problem
        plan = MATMUL.choose(context, problem)
        if self.patches and plan.template not in _WITH_PATCHES:
            plan = MATMUL.default(context, problem)[1]
        banded = not self.wanted == self.nonzero == EVERYWHERE
        size = k if banded else _part_size(context, problem, plan)
        pieces = self._pieces(plan, a, b) if size >= k else []
        # Windows along k add up in c itself, which only works for plain float32 sums.
        plain = c.base.dtype == FLOAT32 and self.tail is None
        if pieces and (plain or not any(piece.start[-1] for piece in pieces)):
            self._launch(plan, pieces)
        else:
            self._add_parts(self._in_parts(plan, a, b, size))

    def _pieces(self, plan: Tiling, a: View, b: View) -> list[Window]:
        factors = {"a": a.inserted(-2), "b": b.transposed().inserted(-3)}
        long = a.shape[-1] > _LONGEST_SUM * plan.lanes
        return self._windows(factors, a.shape[-1], {-1: _PIECE * plan.lanes} if long else None)

    def _windows(
        self, inputs: dict[str, View], k: int, most: dict[int, int] | None = None
    ) -> list[Window]:
        """Cover the space of batch axes, m, n and k."""
        c = self.outputs["c"]
        views = inputs | {name: each.inserted(-1) for name, each in self.outputs.items()}
        views = {name: each.broadcast((*c.shape, k)) for name, each in views.items()}
        views = coalesce(views, 0, len(c.shape) - 2, _BATCH_RANK)
        return list(windows(c.base._context, views["c"].shape, views, most))

    def _in_parts(self, plan: Tiling, a: View, b: View, size: int) -> View:
        """The float32 products over each run of `size` steps of k, along a new first axis."""
        c = self.outputs["c"]
        batch = c.shape[:-2]
        whole, rest = divmod(a.shape[-1], size)
        parts = view(empty_like(c.base, (whole + (rest > 0), *c.shape), FLOAT32))
        for first, count, length in ((0, whole, size), (whole, 1, rest)):
            if length:
                left, right = (
                    each.broadcast((*batch, *each.shape[-2:])).runs(first * size, count, length)
                    for each in (a, b.transposed())
                )
                outputs = {"c": parts.sliced(0, first, count)}
                partial = _Product(self.op, outputs, wanted=self.wanted, nonzero=self.nonzero)
                partial = partial._replace(patches=self.patches)
                partial._launch(plan, partial._pieces(plan, left, right.transposed()))
        return parts

    def _add_parts(self, parts: View) -> None:
        last = parts.permuted([*range(1, len(parts.shape)), 0])
        self._launch(_ADDING_PARTS, self._windows({"parts": last}, parts.shape[0]))

    def _launch(self, plan: Tiling, pieces: list[Window]) -> None:
        for (*_, row, column, depth), (*batch, m, n, k), views in pieces:
            uniforms: dict[str, Any] = {"m": m, "n": n, "k": k, "alpha": self.alpha}
            uniforms["wanted_low"], uniforms["wanted_high"] = self.wanted.seen_from(row, column)
            uniforms["nonzero_low"], uniforms["nonzero_high"] = self.nonzero.seen_from(row, depth)
            if "parts" in views:
                uniforms["part_stride"] = views["parts"].strides[-1]
            elif self.patches:
                uniforms |= self.patches.uniforms(column)
            operands = Operands(views["c"].base._context, **uniforms)
            operands.extents(tuple(batch))
            values = plan._asdict() | {"batch_rank": len(batch), "tail": None}
            if self.tail:
                operands.scalars(self.tail.scalars)
                values["tail"] = self.tail.code(views["c"].base._context._traits)
            values |= _bind_inputs(operands, plan, views, bool(self.patches))
            kind = "update" if self.accumulate or depth > 0 else "write"
            operands.view("c", views["c"].picked(-1, 0), kind)
            for name in self.outputs if depth == 0 else ():
                if name != "c":
                    kind = "write" if name.startswith("tail_out") else "read"
                    operands.view(name, views[name].picked(-1, 0), kind)
            grid = -(-m // plan.tile_rows), -(-n // plan.tile_columns), math.prod(batch)
            flops = 2 * plan.tile_rows * plan.tile_columns * k
            operands.launch(self.op, plan.template, values, workgroups=grid, flops=flops)


def _part_size(context: DeviceContext, problem: Problem, plan: Tiling) -> int:
    """How many steps of k one workgroup takes: all, unless too few workgroups would run."""
    batch, m, n, k, *_ = problem
    tiles = batch * -(-m // plan.tile_rows) * -(-n // plan.tile_columns)
    enough = _ENOUGH_WORKGROUPS_CPU if context._traits.cpu else _ENOUGH_WORKGROUPS_GPU
    shortest = _SHORTEST_PART * max(plan.lanes // 8, 1)
    # The parts of one sum must share a binding.
    parts = min(enough // tiles, binding_limit(context) // round_up(4 * batch * m * n, 16))
    if parts < 4 or k < max(_WORTH_SPLITTING, 4 * shortest):
        return k
    return round_up(-(-k // parts), shortest)


def _bind_inputs(
    operands: Operands, plan: Tiling, views: dict[str, View], patches: bool
) -> dict[str, str]:
    """Returns the axes that the factors' vec4s run along."""
    if "parts" in views:
        # Several parts fit one binding, so a view of the first binds them all.
        parts = views["parts"]
        layout = "strided" if parts.strides[-1] % 4 else None
        operands.view("parts", parts.picked(-1, 0), "read", layout)
        return {"a_along": "", "b_along": ""}
    a, b = views["a"].picked(-2, 0), views["b"].picked(-3, 0)
    a_along = "k" if plan.a_rows % 4 else _vector_axis(a, "m")
    b_along = "k" if plan.template == "matmul/dots" else _vector_axis(b, "n")
    factors = [("a", a, a_along, plan.a_rows), ("b", b, b_along, 4 * plan.quads)]
    if patches:
        factors, b_along = factors[:1], "n"
        operands.view("b", b.transposed()._replace(tensor=None), "read")
        image = view(b.base, (*[1] * (len(b.shape) - 1), b.base.size))
        operands.view("image", image, "read", "strided")
    for name, factor, along, count in factors:
        lines, length = (factor, plan.depth) if along == "k" else (factor.transposed(), count)
        octets = plan.template in _WITH_OCTETS and length % 8 == 0 and _reads_octets(lines)
        operands.view(name, lines, "read", "octet" if octets else None)
    return {"a_along": a_along, "b_along": b_along}


def _reads_octets(lines: View) -> bool:
    """A ragged last octet is fine where the tensor, bound whole, has room for it."""
    base = lines.base
    size = base._storage.size
    whole = base.dtype in QUANTIZED or size // base._itemsize % 8 == 0
    roomy = whole and size <= binding_limit(base._context)
    *outer, width = lines.shape
    return loads_octets(lines._replace(shape=(*outer, round_up(width, 8))) if roomy else lines)


def _aligned(operand: View) -> View:
    """The operand, copied if need be so that its rows can be read by the vec4 or the octet."""
    if operand.strides[-1] != 1:
        return _aligned(operand.transposed()).transposed() if operand.strides[-2] == 1 else operand
    *outer, width = operand.shape
    context, padded = operand.base._context, (*outer, round_up(width, 8))
    too_large = math.prod(padded) * 4 > binding_limit(context)
    if too_large or not any(place % 4 for place in (operand.offset, *operand.strides[:-1])):
        return operand
    aligned = view(context._scratch(padded, operand.base.dtype)).sliced(-1, 0, width)
    # Apart from its ragged end, a row can be written by the vec4.
    for start, count in ((0, width - width % 4), (width - width % 4, width % 4)):
        copy(aligned.sliced(-1, start, count), operand.sliced(-1, start, count))
    return aligned


def _vector_axis(operand: View, outer: str) -> str:
    """The axis along which an operand of shape (..., outer, k) lies next to itself in memory."""
    return (
        outer if operand.shape[-2] > 1 and operand.strides[-2] == 1 != operand.strides[-1] else "k"
    )
