"""Each op in PyTorch, with the differences that docs/ops.md states."""

import numpy as np
import pytest
from checking import as_tuple

torch = pytest.importorskip("torch")
F = torch.nn.functional


def reduction(function):
    def peer(x, axis=None, keepdims=False):
        if axis == ():
            return x + 0
        return function(x, tuple(range(x.ndim)) if axis is None else axis, keepdims)

    return peer


def largest(x, axes, keepdims):
    """torch.amax would share the gradient among equals."""
    axes = sorted(axis % x.ndim for axis in as_tuple(axes))
    rest = [axis for axis in range(x.ndim) if axis not in axes]
    best = x.permute(*rest, *axes).flatten(len(rest)).max(-1).values if axes else x + 0
    return best.reshape(x.amax(axes, keepdims).shape)


def paired(function):
    def peer(a, b):
        like = a if torch.is_tensor(a) else b
        return function(*(x if torch.is_tensor(x) else like.new_tensor(x) for x in (a, b)))

    return peer


def cross_entropy(logits, targets, **options):
    losses = F.cross_entropy(logits.reshape(-1, logits.shape[-1]), targets.flatten(), **options)
    return losses.reshape(targets.shape) if losses.ndim else losses


def rope(x, *, base=10000.0, offset=0):
    time, half = x.shape[2], x.shape[3] // 2
    angles = np.outer(offset + np.arange(time), base ** (-np.arange(half) / half))
    cos, sin, a, b = x.new_tensor(np.cos(angles)), x.new_tensor(np.sin(angles)), *x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def attention(q, k, v, *, causal=False, scale=None, mask=None, softcap=None, window=None):
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * (max(q.shape[-1], 1) ** -0.5 if scale is None else scale)
    if softcap is not None:
        scores = softcap * torch.tanh(scores / softcap)
    behind = torch.arange(q.shape[2])[:, None] - torch.arange(k.shape[2])
    seen = (behind >= 0) & (behind < (window or np.inf)) | (not causal and window is None)
    if mask is not None:
        seen = seen & (mask if mask.dtype == torch.bool else ~mask.isneginf())
        scores = scores if mask.dtype == torch.bool else scores + mask
    return torch._safe_softmax(scores.masked_fill(~seen, -np.inf), -1) @ v


def lstm(gates, weight, starts, *, peepholes=None, initial=None, reverse=False, **names):
    functions = {
        "sigmoid": torch.sigmoid,
        "tanh": torch.tanh,
        "relu": F.relu,
        "linear": torch.clone,
    }
    names = {"node": "tanh", "gate": "sigmoid", "state": "tanh"} | names
    node, gate, state = (functions[name] for name in names.values())
    hidden, steps = len(weight), {}

    def peep(index, c):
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


def take_along_axis(x, indices, axis):
    return torch.take_along_dim(x, indices % max(x.shape[axis], 1), axis)


def cast(x, dtype):
    """Floats stop at the ends of an integer's range, and NaN is 0."""
    if x.is_floating_point() and "int" in dtype:
        return x.double().nan_to_num().clamp(np.iinfo(dtype).min, np.iinfo(dtype).max).long()
    return x + 0 if dtype == "float32" and x.is_floating_point() else x.to(getattr(torch, dtype))


def unless_squares_overflow(x, *, centred):
    """A norm gives NaN for a row whose sum of squares is beyond float32."""
    apart = (x - x.mean(-1, keepdim=True) if centred else x).detach().float()
    return x * torch.where(apart.square().sum(-1, keepdim=True).isinf(), np.nan, 1)


def layer_norm(x, weight=None, bias=None, *, eps=1e-5):
    return F.layer_norm(unless_squares_overflow(x, centred=True), x.shape[-1:], weight, bias, eps)


def rms_norm(x, weight=None, *, eps=1e-6):
    return F.rms_norm(unless_squares_overflow(x, centred=False), x.shape[-1:], weight, eps)


PEERS = {
    **{name: getattr(torch, name) for name in ("neg", "abs", "exp", "log", "sqrt", "tanh")},
    **{name: getattr(F, name) for name in ("sigmoid", "relu", "silu", "linear")},
    **{name: paired(getattr(torch, name)) for name in ("add", "sub", "mul", "div", "pow")},
    **{name: paired(getattr(torch, name)) for name in ("maximum", "minimum")},
    **{each.__name__: each for each in (cross_entropy, rope, attention, lstm, take_along_axis)},
    "gelu": lambda x, approximate="tanh": F.gelu(x, approximate=approximate),
    "swiglu": lambda gate, up: F.silu(gate) * up,
    "geglu": lambda gate, up: F.gelu(gate, approximate="tanh") * up,
    "where": torch.where,
    "cast": cast,
    "sum": reduction(torch.sum),
    "mean": reduction(torch.mean),
    "max": reduction(largest),
    "argmax": lambda x, axis=None, keepdims=False: x.argmax(axis, keepdims),
    "softmax": lambda x, axis=-1: x.softmax(axis),
    "log_softmax": lambda x, axis=-1: x.log_softmax(axis),
    "layer_norm": layer_norm,
    "rms_norm": rms_norm,
    "reshape": lambda x, shape: x.reshape(shape),
    "flatten": lambda x, start_axis=0: x.flatten(start_axis),
    "transpose": lambda x, axes=None: x.permute(axes or (*range(x.ndim),)[::-1]),
    "tile": lambda x, reps: x.tile(as_tuple(reps)),
    "concat": lambda tensors, axis=0: torch.cat(tensors, axis),
    "embedding": lambda table, ids: table[ids],
    "matmul": torch.matmul,
}
