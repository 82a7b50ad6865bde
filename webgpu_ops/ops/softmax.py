"""Softmax and its logarithm."""

from .. import checks as check
from ..autograd.engine import Gradients, record
from ..kernels.map import empty_like
from ..kernels.softmax import softmax_gradient_into, softmax_into
from ..kernels.views import view
from ..runtime.tensor import Tensor
from ._shortcut import shortcut

__all__ = ["log_softmax", "softmax"]


def _softmax(op: str, x: Tensor, axis: int) -> Tensor:
    check.floats(op, x=x)
    along = check.axis(op, axis, x.shape)
    y = empty_like(x)
    softmax_into(op, view(y), view(x), along)
    saved = y.detach()

    def backward(dy: Tensor) -> Gradients:
        dx = empty_like(dy)
        softmax_gradient_into(op, dx, dy, saved, along)
        return [dx]

    record(op, [y], [x], backward, [saved])
    return y


@shortcut
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """exp(x), scaled to sum to 1 along an axis."""
    return _softmax("softmax", x, axis)


@shortcut
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of softmax, accurate where softmax would round to 0."""
    return _softmax("log_softmax", x, axis)
