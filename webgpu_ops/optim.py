"""Optimizers. Each step is one fused kernel for each parameter, and reads nothing to the host."""

import json
import math
import zipfile
from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np

from .dtypes import FLOAT32, Array
from .errors import ArgumentError
from .files import checked_path, replacing
from .ops import _checks as check
from .ops import sqrt
from .ops._map import Input, empty_like, map_elements
from .ops._reduce import reduce_axes, summed, sums
from .ops._views import view
from .runtime.tensor import Tensor

__all__ = ["SGD", "AdamW", "clip_grad_norm"]

_STATE_FORMAT = 1


def _checked_parameters(op: str, parameters: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A tensor listed under several names counts once."""
    named = isinstance(parameters, Mapping) and all(isinstance(name, str) for name in parameters)
    if not named or not parameters:
        raise ArgumentError(f"{op}: parameters must be a dict of names to tensors, and not empty")
    check.tensors(op, **parameters)
    first_names: dict[Tensor, str] = {}
    for name, parameter in parameters.items():
        if parameter._origin is not None:
            raise ArgumentError(f"{op}: '{name}' is an op's result, which never gets a grad")
        first_names.setdefault(parameter, name)
    return {name: parameter for parameter, name in first_names.items()}


class _Optimizer:
    _SETTINGS: tuple[str, ...]
    _SLOTS: tuple[str, ...]

    def __init__(self, parameters: Mapping[str, Tensor]) -> None:
        self._name = type(self).__name__
        self._parameters = _checked_parameters(self._name, parameters)
        if not any(parameter.requires_grad for parameter in self._parameters.values()):
            raise ArgumentError(f"{self._name}: none of the parameters has requires_grad=True")
        self._steps = dict.fromkeys(self._parameters, 0)
        self._slots: dict[tuple[str, str], Tensor] = {}
        self._check(self._settings())

    def step(self) -> None:
        """Update each parameter that has a grad, in place."""
        self._check(self._settings())
        for name, parameter in self._parameters.items():
            if parameter.grad is not None:
                self._update(name, parameter, parameter.grad)
                self._steps[name] += 1

    def zero_grad(self) -> None:
        """Set each parameter's grad to None."""
        for parameter in self._parameters.values():
            parameter.grad = None

    def save(self, path: str | PathLike[str]) -> None:
        """Write the settings and the state, but not the parameters, to one file."""
        header = {"format": _STATE_FORMAT, "settings": self._settings(), "steps": self._steps}
        arrays: dict[str, Any] = {"header": json.dumps(header, default=float)}
        arrays |= {f"{slot}/{name}": x.numpy() for (slot, name), x in self._slots.items()}
        with replacing(checked_path(path, "path")) as temporary, temporary.open("wb") as file:
            np.savez(file, **arrays)

    def load(self, path: str | PathLike[str]) -> None:
        """Take the settings and the state from a file that `save` wrote for these parameters."""
        try:
            with (
                checked_path(path, "path").open("rb") as file,
                np.lib.npyio.NpzFile(file) as archive,
            ):
                settings, steps, arrays = self._read(archive)
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise ArgumentError(f"{self._name}: cannot load {path}: {error}") from None
        context = next(iter(self._parameters.values()))._context
        self._slots = {key: context.tensor(array, FLOAT32) for key, array in arrays.items()}
        self._steps = steps
        for name, value in settings.items():
            setattr(self, name, tuple(value) if isinstance(value, list) else value)

    def _read(self, archive: Any) -> tuple[Any, dict[str, int], dict[tuple[str, str], Array]]:
        header = json.loads(archive["header"].item())
        if header["format"] != _STATE_FORMAT:
            raise ValueError(f"its format {header['format']} needs a newer webgpu-ops")
        if set(header["settings"]) != set(self._SETTINGS):
            raise ValueError("it holds the state of another kind of optimizer")
        self._check(header["settings"])
        if different := set(header["steps"]) ^ set(self._parameters):
            raise ValueError(f"only one of the file and the optimizer has '{min(different)}'")
        arrays = {}
        for name, parameter in self._parameters.items():
            for slot in (slot for slot in self._SLOTS if f"{slot}/{name}" in archive):
                array = arrays[slot, name] = archive[f"{slot}/{name}"]
                if array.shape != parameter.shape:
                    raise ValueError(f"'{name}' is {array.shape} there and {parameter.shape} here")
        return header["settings"], header["steps"], arrays

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._SETTINGS}

    def _check(self, settings: dict[str, Any]) -> None:
        for name, value in settings.items():
            if name != "betas":
                check.number(self._name, name, value, 0)
                continue
            betas = value if isinstance(value, tuple | list) else ()
            if len(betas) != 2 or any(check.number(self._name, name, b, 0) >= 1 for b in betas):
                raise ArgumentError(f"{self._name}: betas must be two numbers below 1, not {value}")

    def _state(self, name: str, parameter: Tensor) -> dict[str, Tensor]:
        for slot in self._SLOTS:
            if (slot, name) not in self._slots:
                self._slots[slot, name] = parameter._context.zeros(parameter.shape)
        return {slot: self._slots[slot, name] for slot in self._SLOTS}

    def _update(self, name: str, parameter: Tensor, gradient: Tensor) -> None:
        raise NotImplementedError


class AdamW(_Optimizer):
    """Adam with decoupled weight decay. Its settings are attributes that you may change."""

    _SETTINGS = ("lr", "betas", "eps", "weight_decay")
    _SLOTS = ("first", "second")

    def __init__(
        self,
        parameters: Mapping[str, Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        self.lr, self.betas, self.eps, self.weight_decay = lr, betas, eps, weight_decay
        super().__init__(parameters)

    def _update(self, name: str, parameter: Tensor, gradient: Tensor) -> None:
        (beta1, beta2), step = self.betas, self._steps[name] + 1
        scalars = {
            "first_rate": 1 - beta1,
            "second_rate": 1 - beta2,
            "kept": 1 - self.lr * self.weight_decay,
            "step_size": self.lr / (1 - beta1**step),
            "correction": 1 / math.sqrt(1 - beta2**step),
            "eps": self.eps,
        }
        read: dict[str, Input] = {key: float(value) for key, value in scalars.items()}
        update = {"parameter": parameter, **self._state(name, parameter)}
        map_elements(
            "AdamW", "optimizers", read | {"gradient": gradient}, None, update, step="adamw"
        )


class SGD(_Optimizer):
    """Gradient descent with optional momentum, and weight decay added to the gradient."""

    _SETTINGS = ("lr", "momentum", "weight_decay")
    _SLOTS = ("velocity",)

    def __init__(
        self,
        parameters: Mapping[str, Tensor],
        lr: float = 1e-3,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
    ) -> None:
        self.lr, self.momentum, self.weight_decay = lr, momentum, weight_decay
        super().__init__(parameters)

    def _update(self, name: str, parameter: Tensor, gradient: Tensor) -> None:
        read: dict[str, Input] = {key: float(value) for key, value in self._settings().items()}
        update = {"parameter": parameter, **(self._state(name, parameter) if self.momentum else {})}
        values = {"step": "sgd", "has_momentum": bool(self.momentum)}
        map_elements("SGD", "optimizers", read | {"gradient": gradient}, None, update, **values)


def clip_grad_norm(parameters: Mapping[str, Tensor], max_norm: float) -> Tensor:
    """Scale the grads in place so that their joint norm is at most `max_norm`; return that norm."""
    op = "clip_grad_norm"
    tensors = list(_checked_parameters(op, parameters).values())
    most = math.inf if max_norm == math.inf else check.number(op, "max_norm", max_norm, 0)
    gradients = [tensor.grad for tensor in tensors if tensor.grad is not None]
    each = empty_like(tensors[0], (len(gradients),), FLOAT32)
    for index, gradient in enumerate(gradients):
        shape, write = (gradient.size,), {"total": view(each).sliced(0, index, 1)}
        read = {"x": view(gradient, shape)}
        reduce_axes(op, "reductions", shape, [0], sums("total"), read, write, step="squares")
    squares = summed(op, each, [0])._reshaped(())
    for gradient in gradients if most < math.inf else ():
        limits: dict[str, Input] = {"squares": squares, "most": most}
        map_elements(op, "optimizers", limits, None, {"gradient": gradient}, step="clip")
    return sqrt(squares)
