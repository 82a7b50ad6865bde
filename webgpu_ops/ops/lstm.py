"""The packed LSTM with peepholes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .. import checks as check
from ..autograd.engine import Gradients, record, wants_gradient
from ..dtypes import FLOAT32, Array
from ..errors import ArgumentError
from ..kernels.elementwise.evaluate import converted
from ..kernels.gather import gather_rows
from ..kernels.lstm import Scan
from ..kernels.map import empty_like
from ..kernels.matmul.product import matmul_into
from ..kernels.reduce import reduce_axes, sums
from ..kernels.views import View, view
from ..runtime.tensor import Tensor

__all__ = ["lstm"]

_OP = "lstm"
_ACTIVATIONS = ("sigmoid", "tanh", "relu", "linear")
_TAPE = ("g", "i", "f", "o", "c_before", "h_before")


def lstm(
    gates: Tensor,
    weight: Tensor,
    starts: Sequence[int],
    *,
    peepholes: Tensor | None = None,
    initial: tuple[Tensor, Tensor] | None = None,
    reverse: bool = False,
    node: str = "tanh",
    gate: str = "sigmoid",
    state: str = "tanh",
) -> tuple[Tensor, Tensor]:
    """Run an LSTM over sequences packed end to end, and return every step's (output, cell).

    `gates` is (rows, 4H): the projected inputs, ordered candidate, input, forget, output. Sequence
    s is rows `starts[s]` to `starts[s + 1]`. `weight` is (H, 4H), `peepholes` (3, H) for the
    input, forget and output gates, and `initial` a pair (h, c) of (sequences, H), zero by default.
    `reverse` walks each sequence from its last row. `node`, `gate` and `state` are the activations
    of the candidate, the gates and the cell: "sigmoid", "tanh", "relu" or "linear".
    """
    activations = {"node": node, "gate": gate, "state": state}
    for name, activation in activations.items():
        check.choice(_OP, name, activation, _ACTIVATIONS)
    reverse = check.flag(_OP, "reverse", reverse)
    edges = _check_operands(gates, weight, starts, peepholes, initial)
    context, rows, hidden = gates._context, gates.shape[0], weight.shape[0]
    order = np.argsort(-np.diff(edges), kind="stable")
    carried = context.zeros((len(order), 2 * hidden))
    for half, given in enumerate(initial or ()):
        gather_rows(_OP, _block(carried, half, hidden), view(given), view(context.tensor(order)))
    lengths = np.diff(edges)[order]
    scan = Scan(edges[order], lengths, weight, peepholes, carried, activations, False, reverse)

    inputs = [gates, weight, peepholes, *(initial or ())]
    output, cell = (empty_like(gates, (rows, hidden)) for _ in range(2))
    taped = any(map(wants_gradient, inputs))
    tape = empty_like(gates, (rows, len(_TAPE) * hidden), FLOAT32) if taped else None
    if output.size:
        scan.run(check.given(gates=gates, output=output, cell=cell, tape=tape))
    dtype, has_initial = gates.dtype, initial is not None

    def backward(doutput: Tensor | None, dcell: Tensor | None) -> Gradients:
        assert tape is not None
        dgates, dstate = empty_like(tape, (rows, 4 * hidden)), context.zeros(carried.shape)
        if dgates.size:
            back = replace(scan, state=dstate, backward=True, descending=not reverse)
            back.run(check.given(tape=tape, doutput=doutput, dcell=dcell, dgates=dgates))
        dweight = empty_like(weight)
        h_before = _block(tape, _TAPE.index("h_before"), hidden)
        matmul_into(_OP, view(dweight), h_before.transposed(), view(dgates))
        dpeepholes = (
            None if peepholes is None else converted(_peephole_gradient(tape, dgates), dtype)
        )
        dinitial = [empty_like(weight, (len(order), hidden)) for _ in range(2 * has_initial)]
        for half, result in enumerate(dinitial):
            unsorted = view(context.tensor(np.argsort(order)))
            gather_rows(_OP, view(result), _block(dstate, half, hidden), unsorted)
        return [converted(dgates, dtype), dweight, dpeepholes, *dinitial]

    record(_OP, [output, cell], inputs, backward, [weight, peepholes])
    return output, cell


def _block(rows: Tensor, index: int, hidden: int) -> View:
    return view(rows).sliced(1, index * hidden, hidden)


def _peephole_gradient(tape: Tensor, dgates: Tensor) -> Tensor:
    rows, hidden = dgates.shape[0], dgates.shape[1] // 4
    result = empty_like(dgates, (3, hidden))
    for index in range(3):
        output_gate = index == 2
        names = ("c_before", "g", "i", "f") if output_gate else ("c_before",)
        read = {name: _block(tape, _TAPE.index(name), hidden) for name in names}
        read["dgate"] = _block(dgates, index + 1, hidden)
        write, folds = {"total": view(result).sliced(0, index, 1)}, sums("total")
        shape = (rows, hidden)
        reduce_axes(_OP, "lstm/peepholes", shape, [0], folds, read, write, output_gate=output_gate)
    return result


def _check_operands(
    gates: Tensor,
    weight: Tensor,
    starts: Sequence[int],
    peepholes: Tensor | None,
    initial: tuple[Tensor, Tensor] | None,
) -> Array:
    """Returns `starts` as an array."""
    if initial is not None and not (isinstance(initial, tuple | list) and len(initial) == 2):
        raise ArgumentError(f"{_OP}: initial must be a pair of tensors (h, c)")
    states = dict(zip(("initial h", "initial c"), initial or (), strict=False))
    check.floats(_OP, gates=gates, weight=weight, **check.given(peepholes=peepholes), **states)
    if weight.ndim != 2 or not gates.shape[1:] == weight.shape[1:] == (4 * weight.shape[0],):
        raise ArgumentError(
            f"{_OP}: gates {gates.shape} and weight {weight.shape} must be (rows, 4H) and (H, 4H)"
        )
    if isinstance(starts, Tensor):
        raise ArgumentError(f"{_OP}: starts must be a list on the host, not a Tensor")
    edges = np.array(check.integers(_OP, "starts", starts))
    if not edges.size or edges[0] != 0 or edges[-1] != gates.shape[0] or (np.diff(edges) < 0).any():
        raise ArgumentError(
            f"{_OP}: starts must rise from 0 to the {gates.shape[0]} rows of gates, not {edges}"
        )
    hidden, why = weight.shape[0], f"for weight {weight.shape}"
    if peepholes is not None:
        check.shape_is(_OP, "peepholes", peepholes, (3, hidden), why)
    for name, given in states.items():
        check.shape_is(_OP, name, given, (len(edges) - 1, hidden), f"{why} and these starts")
    return edges
