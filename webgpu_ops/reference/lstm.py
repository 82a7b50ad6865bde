"""The twin of the packed LSTM."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .elementwise import sigmoid
from .record import Array, Call, Dice, Reference, floats, torch

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "linear": lambda x: x,
}


def lstm(
    gates: Array,
    weight: Array,
    starts: Sequence[int],
    *,
    peepholes: Array | None = None,
    initial: tuple[Array, Array] | None = None,
    reverse: bool = False,
    node: str = "tanh",
    gate: str = "sigmoid",
    state: str = "tanh",
) -> tuple[Array, Array]:
    hidden = len(weight)
    node_of, gate_of, state_of = (_ACTIVATIONS[name] for name in (node, gate, state))
    p = np.zeros((3, hidden)) if peepholes is None else peepholes
    output, cell = np.zeros((2, len(gates), hidden))
    for sequence, (first, end) in enumerate(itertools.pairwise(starts)):
        h, c = np.zeros((2, hidden)) if initial is None else (x[sequence] for x in initial)
        for row in range(first, end)[:: -1 if reverse else 1]:
            a = (gates[row] + h @ weight).reshape(4, hidden)
            c = gate_of(a[2] + p[1] * c) * c + gate_of(a[1] + p[0] * c) * node_of(a[0])
            h = gate_of(a[3] + p[2] * c) * state_of(c)
            output[row], cell[row] = h, c
    return output, cell


def _peer(
    gates: Any,
    weight: Any,
    starts: Sequence[int],
    *,
    peepholes: Any = None,
    initial: Any = None,
    reverse: bool = False,
    **names: str,
) -> Any:
    names = {"node": "tanh", "gate": "sigmoid", "state": "tanh"} | names
    node, gate, state = (getattr(torch, x.replace("linear", "clone")) for x in names.values())
    hidden, steps = len(weight), {}

    def peep(index: int, c: Any) -> Any:
        return 0 if peepholes is None else peepholes[index] * c

    for sequence in range(len(starts) - 1):
        h, c = gates.new_zeros(2, hidden) if initial is None else (x[sequence] for x in initial)
        for row in range(*starts[sequence : sequence + 2])[:: -1 if reverse else 1]:
            a = (gates[row] + h @ weight).reshape(4, hidden)
            c = gate(a[2] + peep(1, c)) * c + gate(a[1] + peep(0, c)) * node(a[0])
            h = gate(a[3] + peep(2, c)) * state(c)
            steps[row] = torch.stack([h, c])
    both = [steps[row] for row in sorted(steps)]
    return (torch.stack(both, 1) if both else gates.new_zeros(2, 0, hidden)).unbind()


def lstm_call(hidden: int, starts: list[int], *, full: bool = True, **options: object) -> Call:
    """With `full`, the call has peepholes and an initial state."""
    reach = max(hidden, 4) ** -0.5
    if full:
        options["peepholes"] = floats(3, hidden, low=-0.5, high=0.5)
        options["initial"] = (floats(len(starts) - 1, hidden, low=-1, high=1),) * 2
    gates = floats(starts[-1], 4 * hidden, low=-1, high=1)
    return Call(gates, floats(hidden, 4 * hidden, low=-reach, high=reach), starts, **options)


def _varied(dice: Dice) -> Call:
    starts = [*itertools.accumulate(dice.shape(least=0, most=6), initial=0)]
    return lstm_call(dice.size(), starts, reverse=dice.pick(False, True))


def _sized(m: int, n: int) -> Call:
    """The peer walks each row in Python, so this stays short."""
    return lstm_call(min(n, 67), [0, min(m, 1), min(m, 7)])


_GATES, _WEIGHT = floats(5, 8), floats(2, 8)

REFERENCES = [
    Reference(
        "lstm",
        lstm,
        [
            lstm_call(7, [0, 3, 3, 40, 41, 60]),
            lstm_call(7, [0, 0, 3, 40, 60, 60], reverse=True),
            lstm_call(64, [0, 5, 14], full=False),
            lstm_call(5, [0, 4, 7], node="relu", gate="tanh", state="linear"),
            lstm_call(67, [0, 2, 2, 9], reverse=True, node="linear", gate="relu", state="sigmoid"),
            lstm_call(7, [0, 0]),
            lstm_call(7, [0], full=False),
        ],
        [
            (Call(_GATES, floats(3, 8), [0, 5]), r"gates \(5, 8\) and weight \(3, 8\)"),
            (Call(_GATES, _WEIGHT, [0, 4]), "starts must rise from 0 to the 5 rows"),
            (Call(_GATES, _WEIGHT, [0, 4, 3, 5]), "starts must rise"),
            (Call(_GATES, _WEIGHT, [1, 5]), "starts must rise"),
            (Call(_GATES, _WEIGHT, []), "starts must rise"),
            (Call(_GATES, _WEIGHT, [0, 2.5, 5]), "starts must be an integer"),
            (Call(_GATES, _WEIGHT, [0, 5], peepholes=floats(2, 3)), r"shape \(3, 2\)"),
            (Call(_GATES, _WEIGHT, [0, 5], initial=floats(1, 2)), "pair"),
            (Call(_GATES, _WEIGHT, [0, 5], initial=(floats(1, 2), floats(2))), "initial c"),
            (Call(_GATES, _WEIGHT, [0, 5], gate="gelu"), "gate must be one of"),
        ],
        varied=_varied,
        sized=_sized,
        peer=_peer,
        awkward=_sized(5, 7),
    )
]
