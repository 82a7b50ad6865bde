"""Walk an LSTM over its packed rows, forward or back: the templates in shaders/lstm."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ..dtypes import FLOAT32, Array
from ..runtime.capture.launchers import launcher
from ..runtime.context import DeviceContext
from ..runtime.tensor import Tensor
from ..wgsl.layout import round_up
from .map import empty_like
from .matmul.product import matmul_into
from .operands import Operands
from .variants import Family, Variant
from .views import View, view
from .windows import binding_limit, windows

# The time loop is the fused kernel's only one, so this keeps it within any driver's loop budget.
STEPS_PER_DISPATCH = 32768
# Beyond this, the weight no longer fits an invocation's registers.
_LARGEST_FUSED = 64
_KINDS = {"output": "write", "cell": "write", "dgates": "write", "state": "update"}


@dataclass(frozen=True)
class Scan:
    """One pass over all sequences. They are listed longest first, here and in `state`."""

    first_rows: Array
    lengths: Array
    weight: Tensor
    peepholes: Tensor | None
    state: Tensor
    activations: dict[str, str]
    backward: bool
    descending: bool

    @property
    def hidden(self) -> int:
        return self.weight.shape[0]

    @launcher
    def run(self, rows: dict[str, Tensor]) -> None:
        """`rows` are the kernel's inputs and outputs that have a row for each step."""
        context = self.weight._context
        advance = LSTM.choose(context, self)
        most = {0: STEPS_PER_DISPATCH} if self.lengths.max() > STEPS_PER_DISPATCH else None
        views = {name: view(tensor) for name, tensor in rows.items()}
        pieces = list(windows(context, (int(self.lengths.sum()),), views, most))
        for piece in reversed(pieces) if self.descending else pieces:
            edges = np.stack([self.first_rows, self.first_rows + self.lengths]) - piece.start[0]
            first, end = edges.clip(0, piece.shape[0])
            segments = context.tensor(np.stack([first, end - first], axis=1))
            advance(self, piece.views, segments, end - first)

    def operands(self, views: dict[str, View], **uniforms: Any) -> Operands:
        context = self.weight._context
        operands = Operands(context, hidden=self.hidden, descending=self.descending, **uniforms)
        kinds = _KINDS | {"recurrent" if self.backward else "tape": "write"}
        if self.peepholes is not None:
            views = views | {"peepholes": view(self.peepholes)}
        for name, each in views.items():
            operands.view(name, each, kinds.get(name, "read"), layout="strided")
        return operands

    @property
    def values(self) -> dict[str, Any]:
        return {**self.activations, "backward": self.backward}


# Takes a window's rows, its table of segments, and the segments' lengths on the host.
_Advance: TypeAlias = Callable[[Scan, dict[str, View], Tensor, Array], None]


def _by_sequence(count: int, **tensors: Tensor) -> Iterable[tuple[int, dict[str, View]]]:
    views = {name: view(tensor).sliced(0, 0, count) for name, tensor in tensors.items()}
    context = tensors["state"]._context
    return ((window.shape[0], window.views) for window in windows(context, (count,), views))


def _fused(
    scan: Scan, rows: dict[str, View], segments: Tensor, lengths: Array, *, parts: int, lanes: int
) -> None:
    values = scan.values | {"units": round_up(scan.hidden, 32), "parts": parts, "lanes": lanes}
    for count, own in _by_sequence(len(lengths), segments=segments, state=scan.state):
        operands = scan.operands(rows | own | {"weight": view(scan.weight)})
        flops = 2 * int(lengths.max()) * scan.weight.size
        operands.launch("lstm", "lstm/fused", values, workgroups=count, flops=flops)


def _stepwise(scan: Scan, rows: dict[str, View], segments: Tensor, lengths: Array) -> None:
    recurrent = empty_like(scan.weight, (len(lengths), 4 * scan.hidden), FLOAT32)
    for iteration in range(lengths.max()):
        active = int(np.flatnonzero(lengths > iteration)[-1]) + 1
        h = view(scan.state).sliced(0, 0, active).sliced(1, 0, scan.hidden)
        products = view(recurrent).sliced(0, 0, active)
        if not scan.backward:
            matmul_into("lstm", products, h, view(scan.weight))
        tensors = {"segments": segments, "state": scan.state, "recurrent": recurrent}
        for count, own in _by_sequence(active, **tensors):
            operands = scan.operands(rows | own, iteration=iteration)
            operands.launch("lstm", "lstm/stepwise", scan.values, threads=(scan.hidden, count))
        if scan.backward:
            matmul_into("lstm", h, products, view(scan.weight).transposed(), accumulate=True)


def _plan_fused(
    context: DeviceContext, scan: Scan, *, parts: int, shuffle: bool
) -> _Advance | None:
    lanes = context._traits.subgroup_lanes if shuffle else 0
    fits = scan.hidden <= _LARGEST_FUSED and 4 * scan.weight.size <= binding_limit(context)
    if not fits or (shuffle and not 0 < lanes <= 32):
        return None
    return partial(_fused, parts=parts, lanes=lanes)


LSTM: Family[Scan, _Advance] = Family(
    "lstm",
    [
        Variant("shuffle", "cpu", partial(_plan_fused, parts=1, shuffle=True)),
        Variant("fused", "any", partial(_plan_fused, parts=4, shuffle=False)),
        Variant("stepwise", "any", lambda *_: _stepwise),
    ],
)
