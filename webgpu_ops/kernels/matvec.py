"""Launch a few rows times matrices of any weight type: shaders/matvec/product.wgsl.j2."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..errors import LimitError
from ..runtime.capture.launchers import launcher
from ..runtime.context import DeviceContext
from .elementwise.code import spelled
from .elementwise.evaluate import float_rule
from .operands import Operands
from .views import View
from .windows import binding_limit, fits, windows

# Even at a quad for each iteration, this stays within a driver's loop budget.
LONGEST_ROW = 1 << 17
_FEW_ROWS = 4


class Norm(NamedTuple):
    """x / sqrt(mean(x²) + eps) · (weight + shift)."""

    weight: View
    eps: float
    shift: float = 0.0


class Tiling(NamedTuple):
    """The template's header explains these fields."""

    workgroupSize: int
    lanes: int
    rows: int
    batch: int
    run: int
    shuffle: bool = False

    @property
    def tile_rows(self) -> int:
        return self.workgroupSize // self.lanes * self.rows


def _tiling(context: DeviceContext, m: int, k: int, gated: bool) -> Tiling:
    traits = context._traits
    if traits.cpu and traits.subgroup_lanes in (4, 8):
        run = 32 if k % 64 or m > 2 else 64
        # Eight rows take twice as long to compile, and after a norm run twice as fast.
        rows = 8 if m == 1 and k >= 512 else 4
        return Tiling(traits.subgroup_lanes, 1, rows, min(m, 4), run, shuffle=True)
    if traits.cpu:
        return Tiling(8, 1, 4 if gated or m > 1 else 8, min(m, 2), 32)
    batch = 1 if m == 1 else 2 if m == 2 or gated else 4
    lanes = 16 if k <= 768 else 32 if k < 4096 else 64
    return Tiling(64, lanes, 4, batch, 16 if batch == 1 else 8)


def suits_matvec(x: View, matrix: View) -> bool:
    """Whether this is faster than matmul, and able to take the product."""
    (m, k), limit = x.shape, binding_limit(x.base._context)
    short = 0 < k <= min(LONGEST_ROW, limit // 16)
    return m <= _FEW_ROWS and short and _in_runs(matrix, 32)


@launcher
def matvec_into(
    op: str,
    y: View,
    x: View,
    matrices: Sequence[View],
    *,
    norm: Norm | None = None,
    bias: View | None = None,
    activation: str | None = None,
    gated: bool = False,
    addend: View | None = None,
    accumulate: bool = False,
) -> None:
    """y = activation(norm(x) · matricesᵀ + bias) + addend, where `accumulate` adds y itself too.

    x is (m, k), and each of up to three matrices is (n, k); their results lie side by side in y.
    If `gated`, there are two of one shape, and the first one's activation multiplies the second.
    `activation` names a rule. This is one dispatch, unless a matrix is above the binding limit.
    """
    context, (m, k) = y.base._context, x.shape
    if k > LONGEST_ROW:
        raise LimitError(f"{op}: rows of {k:,} weights are above the limit of {LONGEST_ROW:,}")
    if 0 in y.shape:
        return
    inputs = {"x": x} | ({"gain": norm.weight.inserted(0).broadcast(x.shape)} if norm else {})
    ends = {"y": y, "bias": bias, "addend": addend}
    outputs = {name: each.broadcast(y.shape) for name, each in ends.items() if each is not None}
    product = _Product(op, _tiling(context, m, k, gated), norm, activation, gated, accumulate)
    limit = binding_limit(context)
    everything = (*matrices, *inputs.values(), *outputs.values())
    if all(fits(each, limit) for each in everything):
        product.launch(matrices, inputs, outputs)
        return
    left = 0
    for sides in [matrices] if gated else [[each] for each in matrices]:
        n = sides[0].shape[0]
        views = {f"w{number}": each.inserted(0, m) for number, each in enumerate(sides)}
        views |= {name: each.inserted(1, n) for name, each in inputs.items()}
        views |= {name: each.sliced(1, left, n) for name, each in outputs.items()}
        for *_, part in windows(context, (m, n), views):
            product.launch(
                [part[f"w{number}"].picked(0, 0) for number in range(len(sides))],
                {name: part[name].picked(1, 0) for name in inputs},
                {name: part[name] for name in outputs},
            )
        left += n


class _Product(NamedTuple):
    op: str
    tiling: Tiling
    norm: Norm | None
    activation: str | None
    gated: bool
    accumulate: bool

    def launch(
        self, matrices: Sequence[View], inputs: dict[str, View], outputs: dict[str, View]
    ) -> None:
        context, (m, k) = outputs["y"].base._context, inputs["x"].shape
        factors = {f"w{number}": each for number, each in enumerate(matrices)}
        uniforms: dict[str, Any] = {f"{name}_rows": w.shape[0] for name, w in factors.items()}
        _, eps, shift = self.norm or (None, 0.0, 0.0)
        operands = Operands(context, m=m, k=k, eps=eps, shift=shift, **uniforms)
        factors |= inputs
        aligned = all(_in_runs(each, self.tiling.run) for each in factors.values())
        tiling = self.tiling if aligned else self.tiling._replace(run=4, shuffle=False)
        for name, each in factors.items():
            if aligned:
                shared = tiling.shuffle and name in inputs
                operands.runs(name, each, tiling.run // (tiling.workgroupSize if shared else 1))
            else:
                operands.view(name, each, "read")
        for name, each in outputs.items():
            kind = "read" if name != "y" else "update" if self.accumulate else "write"
            operands.view(name, each, kind, "strided")  # A matrix's results may start anywhere.
        code = self.activation and spelled(float_rule(self.activation), ["value"], context._traits)
        values = {"count": len(matrices), "gated": self.gated, "activation": code}
        tiles = [-(-each.shape[0] // tiling.tile_rows) for each in matrices]
        operands.launch(
            self.op,
            "matvec/product",
            tiling._asdict() | values,
            workgroups=(tiles[0] if self.gated else sum(tiles), -(-m // tiling.batch)),
            flops=2 * tiling.tile_rows * tiling.batch * k * (1 + self.gated),
        )


def _in_runs(rows: View, run: int) -> bool:
    places = rows.offset, rows.shape[1], rows.strides[0]
    return rows.strides[1] == 1 and not any(place % run for place in places)
