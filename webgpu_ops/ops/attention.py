"""Scaled dot-product attention."""

from collections.abc import Callable

from .. import checks as check
from ..autograd.engine import Gradients, record, wants_gradient
from ..dtypes import BOOL, FLOAT32
from ..errors import ArgumentError
from ..kernels.attention.problem import Attention
from ..kernels.attention.variants import ATTENTION
from ..kernels.elementwise.evaluate import copy
from ..kernels.map import empty_like
from ..kernels.matmul.product import EVERYWHERE, Band
from ..runtime.tensor import Tensor

__all__ = ["attention"]

_OP = "attention"


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    mask: Tensor | None = None,
    softcap: float | None = None,
    window: int | None = None,
) -> Tensor:
    """softmax(scale · q·kᵀ) · v, for tensors of shape (batch, heads, time, dim).

    k and v have their own length and may have fewer heads, each shared by a group of query heads;
    v has its own dim. `scale` defaults to 1/√dim. `causal` lets query i see keys up to i, and
    `window` only the last `window` of those. `softcap` c turns a score s into c·tanh(s/c).
    `mask` broadcasts to the scores: a bool one attends where true, and a float one is added after
    the cap. A query with no key to see gives zeros.
    """
    band = Band(high=0) if check.flag(_OP, "causal", causal) else EVERYWHERE
    if window is not None:
        band = Band(max(1 - check.integer(_OP, "window", window, least=1), band.low), 0)
    return attend(q, k, v, band, scale=scale, mask=mask, softcap=softcap)


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    band: Band,
    *,
    scale: float | None = None,
    mask: Tensor | None = None,
    softcap: float | None = None,
) -> Tensor:
    """Attention within any band of keys, such as the causal one after some cached positions."""
    _check_operands(q, k, v, mask)
    scale = max(q.shape[3], 1) ** -0.5 if scale is None else check.number(_OP, "scale", scale)
    if softcap is not None:
        softcap = check.number(_OP, "softcap", softcap, 0, strict=True)
    inputs = [q, k, v, mask]
    problem = Attention(q, k, v, mask, band, scale, softcap, any(map(wants_gradient, inputs)))
    out, half = empty_like(q, (*q.shape[:3], v.shape[3])), q.dtype != FLOAT32
    forward = ATTENTION.choose(q._context, problem) if out.size and k.shape[2] else _over_nothing
    # The gradients subtract a sum over the result from terms of its size, so it must not round.
    exact = empty_like(out, dtype=FLOAT32) if problem.needs_backward and half else out.detach()
    backward = forward(problem, exact)
    if exact.dtype != out.dtype:
        copy(out, exact)
    record(_OP, [out], inputs, backward, [*inputs, exact])
    return out


def _over_nothing(problem: Attention, out: Tensor) -> Callable[[Tensor], Gradients]:
    copy(out, 0.0)
    inputs = problem.q, problem.k, problem.v, problem.mask
    return lambda dout: [x if x is None else x._context.zeros(x.shape, x.dtype) for x in inputs]


def _check_operands(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> None:
    check.floats(_OP, q=q, k=k, v=v)
    shapes = f"q {q.shape}, k {k.shape}, v {v.shape}"
    if not q.ndim == k.ndim == v.ndim == 4:
        raise ArgumentError(f"{_OP}: each must be (batch, heads, time, dim), not {shapes}")
    if (q.shape[0], q.shape[3]) != (k.shape[0], k.shape[3]):
        raise ArgumentError(f"{_OP}: q and k must agree in batch and dim, not {shapes}")
    if k.shape[:3] != v.shape[:3]:
        raise ArgumentError(f"{_OP}: k and v must agree in batch, heads and time, not {shapes}")
    if q.shape[1] % k.shape[1] if k.shape[1] else q.shape[1]:
        raise ArgumentError(f"{_OP}: q's heads must be a multiple of k's, not {shapes}")
    if mask is None:
        return
    check.tensors(_OP, q=q, mask=mask)
    if mask.dtype != BOOL and mask.dtype.kind != "f":
        raise ArgumentError(f"{_OP}: mask must be bool or float, not {mask.dtype}")
    scores = (*q.shape[:3], k.shape[2])
    if check.broadcast(_OP, mask=mask.shape, scores=scores) != scores:
        raise ArgumentError(f"{_OP}: mask {mask.shape} is larger than the scores {scores}")
