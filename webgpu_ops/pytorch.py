"""Use functions of our tensors, such as one's own kernels, inside a PyTorch model."""

import contextlib
import functools
import re
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from . import checks as check
from .autograd.custom import backward_from, leaves_of
from .autograd.engine import no_grad
from .context import Context
from .dtypes import host_array
from .errors import ArgumentError, Error
from .extras import require
from .runtime.capture.launchers import replaced
from .runtime.tensor import Tensor

__all__ = ["wrap"]


def wrap(ctx: Context, function: Callable[..., Tensor | Sequence[Tensor]]) -> Callable[..., Any]:
    """Make a function of our tensors a differentiable function of torch tensors.

    Torch tensors among the arguments, in lists and dicts too, are copied to `ctx`; other arguments
    pass as they are. The result, a tensor or a tuple, is copied to the first one's device.
    """
    check.context("wrap", ctx)
    if not callable(function):
        raise ArgumentError(f"wrap: function must be callable, not {type(function).__name__}")
    torch = require("torch", "torch")
    name = getattr(function, "__name__", type(function).__name__)

    @functools.wraps(function, updated=())
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        call = _Call(ctx, name)
        given = [call.upload(f"argument {index}", value) for index, value in enumerate(args)]
        named = {key: call.upload(f"argument '{key}'", value) for key, value in kwargs.items()}
        try:
            with contextlib.nullcontext() if torch.is_grad_enabled() else no_grad():
                result = function(*given, **named)
        except (TypeError, AttributeError, ValueError) as error:
            if isinstance(error, Error) or not _comes_from_torch(error):
                raise
            raise ArgumentError(
                f"wrap: {name} gives a wo.Tensor to PyTorch, which cannot take one ({error}). "
                "Wrap only functions that are made of wo.ops and your kernels; for a "
                "transformers checkpoint, use wo.models.load"
            ) from error
        outputs = call.download(result)
        return outputs[0] if isinstance(result, Tensor) else outputs

    return wrapped


def _comes_from_torch(error: Exception) -> bool:
    """A function in C leaves no frame, but its message says what it wanted."""
    modules = [
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    in_torch = any(module.partition(".")[0] in ("torch", "transformers") for module in modules)
    return (
        in_torch
        or re.search("must be Tensor|invalid combination of arguments", str(error)) is not None
    )


class _Call:
    """One call's tensors on the device, kept until its backward pass."""

    def __init__(self, ctx: Context, name: str) -> None:
        self._torch = require("torch", "torch")
        self._context, self._name = ctx, name
        self._given: list[Any] = []
        self._inputs: list[tuple[str, Tensor, Any]] = []  # label, our copy, torch's device
        self._outputs: Sequence[Tensor] = ()

    def upload(self, label: str, argument: Any) -> Any:
        def copy(given: Any) -> Tensor:
            x = self._context.tensor(host_array(given, name=f"{self._name}: {label}"))
            x.requires_grad = given.requires_grad and self._torch.is_grad_enabled()
            self._given.append(given)
            self._inputs.append((label, x, given.device))
            return x

        earlier = len(self._given)
        copied = replaced(argument, self._torch.Tensor, copy)
        return copied if len(self._given) > earlier else argument

    def download(self, result: Any) -> Any:
        outputs = result if isinstance(result, tuple | list) else [result]
        if not outputs or not all(isinstance(y, Tensor) for y in outputs):
            found = ", ".join(f"{type(y).__module__}.{type(y).__name__}" for y in outputs)
            raise ArgumentError(
                f"{self._name} must return a wo.Tensor or a tuple of them, not {found or 'nothing'}"
            )
        self._outputs, given, self._given = outputs, self._given, []
        # The function may hold parameters of its own. This makes torch come back for them.
        anchor = self._torch.empty(0, requires_grad=any(y.requires_grad for y in outputs))
        return _node().apply(self, anchor, *given)

    def forward(self) -> tuple[Any, ...]:
        device = self._inputs[0][2] if self._inputs else "cpu"
        return tuple(self._to_torch([(y, device) for y in self._outputs]))

    def constants(self, results: Sequence[Any]) -> list[Any]:
        """The results with no gradient. If none has one, backward must come and say so."""
        found = [r for r, y in zip(results, self._outputs, strict=True) if not y.requires_grad]
        return found if len(found) < len(results) else []

    def backward(self, arrived: Sequence[Any]) -> list[Any]:
        self._check_backward()
        inputs, outputs = self._inputs, self._outputs
        self._inputs, self._outputs = [], ()
        seeds = {
            index: y._context.tensor(dy, y.dtype)
            for index, (y, dy) in enumerate(zip(outputs, arrived, strict=True))
            if dy is not None and y.requires_grad
        }
        if seeds:
            backward_from([outputs[index] for index in seeds], list(seeds.values()))
        return self._to_torch([(x.grad, device) for _, x, device in inputs])

    def _check_backward(self) -> None:
        if self._torch.is_grad_enabled():
            raise ArgumentError(
                f"{self._name} has first-order gradients only, so create_graph=True cannot pass it"
            )
        if not self._outputs:
            raise ArgumentError(
                f"backward has already passed {self._name}, which retain_graph=True does not keep; "
                "add the losses up, or run the forward pass again"
            )
        reached = leaves_of(self._outputs)
        for label, x, _ in self._inputs:
            if x.requires_grad and x not in reached:
                raise ArgumentError(
                    f"{self._name} gives no gradient to {label}, which requires grad; give its "
                    "kernel one with wo.differentiable, or detach() that argument"
                )

    def _to_torch(self, placed: list[tuple[Tensor | None, Any]]) -> list[Any]:
        reads = [(None if x is None else x.read(), device) for x, device in placed]
        return [
            None if read is None else self._torch.from_numpy(read.result()).to(device)
            for read, device in reads
        ]


@functools.cache
def _node() -> Any:
    """Made on first use, so that this module imports without torch."""
    base: Any = require("torch", "torch").autograd.Function

    class WebGPU(base):  # type: ignore[misc]
        @staticmethod
        def forward(node: Any, call: _Call, *inputs: Any) -> tuple[Any, ...]:
            node.call = call
            node.set_materialize_grads(False)
            results = call.forward()
            node.mark_non_differentiable(*call.constants(results))
            return results

        @staticmethod
        def backward(node: Any, *arrived: Any) -> tuple[Any, ...]:
            return None, None, *node.call.backward(arrived)

    return WebGPU
