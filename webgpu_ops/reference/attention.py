"""The twin of attention, and its backward pass."""

from typing import Any

import numpy as np

from .record import Array, Call, Dice, Reference, bools, floats, integers, torch


def _weights(scores: Array) -> Array:
    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    powers = np.exp(scores - np.where(np.isneginf(peak), 0, peak))
    total = powers.sum(-1, keepdims=True)
    return np.asarray(powers / np.where(total == 0, 1, total))


def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    causal: bool = False,
    scale: float | None = None,
    mask: Array | None = None,
    softcap: float | None = None,
    window: int | None = None,
) -> Array:
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if softcap is not None:
        scores = softcap * np.tanh(scores / softcap)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    behind = np.arange(q.shape[2])[:, None] - np.arange(k.shape[2])
    if causal or window is not None:
        scores = np.where((behind >= 0) & (behind < (window or np.inf)), scores, -np.inf)
    return np.asarray(_weights(scores) @ v)


def causal_attention_backward(q: Array, k: Array, v: Array, dout: Array) -> list[Array]:
    """dq, dk and dv, for equal numbers of heads."""
    scale = q.shape[-1] ** -0.5
    visible = np.tri(q.shape[2], k.shape[2], dtype=bool)
    weights = _weights(np.where(visible, q @ k.mT * scale, -np.inf))
    dweights = dout @ v.mT
    dscores = weights * (dweights - (weights * dweights).sum(-1, keepdims=True))
    return [scale * dscores @ k, scale * dscores.mT @ q, weights.mT @ dout]


def _peer(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    scale: float | None = None,
    mask: Any = None,
    softcap: float | None = None,
    window: int | None = None,
) -> Any:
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


def _varied(dice: Dice) -> Call:
    batch, heads, group = (dice.pick(1, 2) for _ in range(3))
    queries, keys, dim = dice.randint(1, 70), dice.randint(1, 70), dice.size()
    return Call(
        floats(batch, heads * group, queries, dim),
        floats(batch, heads, keys, dim),
        floats(batch, heads, keys, dice.size()),
        causal=dice.pick(False, True),
        window=dice.pick(None, dice.randint(2, 40)),
    )


def _sized(m: int, n: int) -> Call:
    return Call(floats(1, 2, m, 3), floats(1, 1, n, 3), floats(1, 1, n, 5))


def _call(
    heads: tuple[int, int], lengths: tuple[int, int], dims: tuple[int, int], **options: object
) -> Call:
    """Each pair is for queries then keys, except `dims`, which is for keys then values."""
    q = floats(2, heads[0], lengths[0], dims[0])
    return Call(q, *(floats(2, heads[1], lengths[1], dim) for dim in dims), **options)


_SMALL = floats(1, 2, 3, 4)
_SOME_ROWS_HIDDEN = np.where(np.arange(19)[:, None] % 3 == 0, -np.inf, np.linspace(-1, 1, 37))

REFERENCES = [
    Reference(
        "attention",
        attention,
        [
            _call((2, 2), (68, 68), (16, 16), causal=True),
            _call((2, 2), (36, 76), (16, 16), causal=True),
            _call((2, 2), (100, 40), (16, 16), window=9),
            _call((4, 2), (100, 100), (16, 16), window=37, scale=0.4),
            _call((2, 1), (19, 37), (35, 7)),
            _call((2, 1), (19, 37), (35, 7), mask=bools(2, 1, 19, 37), softcap=1.5, causal=True),
            _call((2, 1), (19, 37), (35, 7), mask=floats(2, 1, 37), softcap=1.5),
            _call((2, 1), (19, 37), (35, 7), mask=_SOME_ROWS_HIDDEN),
            _call((2, 2), (1, 13), (16, 16)),
            _call((2, 2), (3, 0), (4, 4)),
            _call((2, 2), (0, 3), (4, 4)),
        ],
        [
            (Call(floats(3, 4), _SMALL, _SMALL), r"\(batch, heads, time, dim\)"),
            (Call(_SMALL, floats(1, 2, 3, 5), _SMALL), "q and k must agree"),
            (Call(_SMALL, _SMALL, floats(1, 2, 5, 4)), "k and v must agree"),
            (Call(floats(1, 3, 3, 4), _SMALL, _SMALL), "multiple"),
            (Call(_SMALL, _SMALL, _SMALL, mask=bools(4, 3)), r"mask \(4, 3\)"),
            (Call(_SMALL, _SMALL, _SMALL, mask=bools(2, 2, 3, 3)), "larger than the scores"),
            (Call(_SMALL, _SMALL, _SMALL, mask=integers(3, 3)), "mask must be bool or float"),
            (Call(_SMALL, _SMALL, _SMALL, window=0), "window must be at least 1"),
            (Call(_SMALL, _SMALL, _SMALL, softcap=0), "softcap must be above 0"),
            (Call(_SMALL, _SMALL, _SMALL, scale=float("nan")), "scale must be a finite"),
        ],
        tolerance=2e-5,
        varied=_varied,
        sized=_sized,
        peer=_peer,
        # A NaN among hidden keys may reach a query or not.
        awkward=_sized(19, 37),
    )
]
