"""The decoder's layers, in two forms: ops with gradients, and fused kernels for a few rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .. import ops
from ..kernels.decoding import add_normalized
from ..kernels.map import empty_like
from ..kernels.matvec import Norm, matvec_into
from ..kernels.views import view
from ..ops.dense import Dense, affine
from ..ops.norms import normalize
from ..quantized import weight_view
from ..runtime.tensor import Tensor
from .architecture import Weights, vector

# By the name of the activation's rule.
_GATINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "silu": ops.swiglu,
    "gelu": ops.geglu,
    "gelu_exact": lambda gate, up: ops.gelu(gate, "none") * up,
}


@dataclass
class Layers:
    """A layer goes by the name of its weight, without ".weight"."""

    weights: Weights
    eps: float
    shift: float  # added to each norm's weight
    activation: str

    def norm_weight(self, name: str) -> Tensor:
        return vector(self.weights, f"{name}.weight")

    def norm(self, name: str, x: Tensor) -> Tensor:
        weight = self.norm_weight(name)
        return normalize("rms_norm", x, weight, None, self.eps, weight_shift=self.shift)

    def dense(self, name: str, x: Tensor, residual: Tensor | None = None) -> Tensor:
        layer = Dense(self.weights[f"{name}.weight"], self._bias(name), transposed=True)
        return affine("linear", x, layer, residual)

    def packed(self, norm: str, names: Sequence[str], x: Tensor) -> Tensor:
        """Projections of the normalised x, side by side."""
        normal = self.norm(norm, x)
        parts = [self.dense(name, normal) for name in names]
        return ops.concat(parts, axis=-1) if len(parts) > 1 else parts[0]

    def gated(self, norm: str, names: Sequence[str], x: Tensor) -> Tensor:
        """The activation of one projection of the normalised x, times another."""
        normal = self.norm(norm, x)
        return _GATINGS[self.activation](*(self.dense(name, normal) for name in names))

    def add_normalized(self, norm: str, x: Tensor, branch: Tensor) -> Tensor:
        return x + self.norm(norm, branch)

    def _bias(self, name: str) -> Tensor | None:
        return vector(self.weights, f"{name}.bias") if f"{name}.bias" in self.weights else None


@dataclass
class FusedLayers(Layers):
    """One dispatch each, with no gradient. Biases of packed projections are joined beforehand."""

    def __post_init__(self) -> None:
        self._biases: dict[str, Tensor] = {}

    def join_biases(self, names: Sequence[str]) -> None:
        if biases := [bias for name in names if (bias := self._bias(name)) is not None]:
            self._biases[names[0]] = ops.concat(biases)

    def packed(self, norm: str, names: Sequence[str], x: Tensor) -> Tensor:
        return self._projected(norm, names, x, gated=False)

    def gated(self, norm: str, names: Sequence[str], x: Tensor) -> Tensor:
        return self._projected(norm, names, x, gated=True)

    def add_normalized(self, norm: str, x: Tensor, branch: Tensor) -> Tensor:
        out = empty_like(x)
        add_normalized(out, x, branch, self.norm_weight(norm), self.eps, self.shift)
        return out

    def _projected(self, norm: str, names: Sequence[str], x: Tensor, *, gated: bool) -> Tensor:
        matrices = [weight_view(self.weights[f"{name}.weight"]) for name in names]
        rows, width = x.shape[0], sum(each.shape[0] for each in matrices[: 1 if gated else None])
        y, bias = empty_like(x, (rows, 1, width)), self._biases.get(names[0])
        matvec_into(
            "linear",
            view(y, (rows, width)),
            view(x, (rows, x.shape[-1])),
            matrices,
            norm=Norm(view(self.norm_weight(norm)), self.eps, self.shift),
            bias=None if bias is None else view(bias),
            activation=self.activation if gated else None,
            gated=gated,
        )
        return y
