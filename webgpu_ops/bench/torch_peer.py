"""The cases in PyTorch, to time beside ours on the same GPU."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module, util
from typing import Any

from ..dtypes import Array
from .cases import Case


class TorchPeer:
    def __init__(self, device: str) -> None:
        self._torch, self.device = import_module("torch"), device
        name = self._torch.cuda.get_device_name() if device == "cuda" else device
        self.name = f"PyTorch {self._torch.__version__} on {name}"

    @classmethod
    def find(cls) -> "TorchPeer | None":
        """None unless PyTorch is installed and has a GPU."""
        if util.find_spec("torch") is None:
            return None
        torch = import_module("torch")
        device = next((each for each in ("cuda", "mps") if getattr(torch, each).is_available()), "")
        return cls(device) if device else None

    def wait(self) -> None:
        getattr(self._torch, self.device).synchronize()

    def runner(self, case: Case, values: Sequence[Array]) -> Callable[[], Any]:
        torch, functional = self._torch, self._torch.nn.functional
        inputs = [torch.tensor(each, device=self.device) for each in values]
        attention = partial(functional.scaled_dot_product_attention, is_causal=True)
        if case.name.startswith("adamw"):
            parameter, parameter.grad = inputs
            optimizer = torch.optim.AdamW([parameter], lr=0.1, fused=True)
            return lambda: optimizer.step() or parameter

        def gradients(*tensors: Any) -> list[Any]:
            *qkv, dout = (each.detach().requires_grad_() for each in tensors)
            return list(torch.autograd.grad(attention(*qkv), qkv, dout))

        # By the start of a case's name.
        functions: dict[str, Callable[..., Any]] = {
            "matmul": torch.matmul,
            "linear": functional.linear,
            "attention forward and backward": gradients,
            "attention": attention,
            "gelu": partial(functional.gelu, approximate="tanh"),
            "layer_norm": lambda x, weight, bias: functional.layer_norm(
                x, bias.shape, weight, bias
            ),
            "rms_norm": lambda x, weight: functional.rms_norm(x, weight.shape, weight, 1e-6),
            "softmax": lambda x: x.softmax(-1),
            "sum of rows": lambda x: x.sum(1),
            "sum of columns": lambda x: x.sum(0),
            "max of all": torch.max,
            "transpose": lambda x: x.T.contiguous(),
        }
        function = next(each for name, each in functions.items() if case.name.startswith(name))
        return partial(function, *inputs)
