"""Optimizers. Each step is one fused kernel for each parameter, and reads nothing to the host."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from os import PathLike
from typing import Any, TypeAlias

import numpy as np

from . import checks as check
from .archives import Unreadable, read_archive, write_archive
from .dtypes import FLOAT32, Array, host_array
from .errors import ArgumentError
from .files import checked_path
from .kernels.map import Input, empty_like, map_elements
from .kernels.reduce import reduce_axes, summed, sums
from .kernels.views import view
from .ops.elementwise import apply
from .runtime.capture.trace import attribute, untraced
from .runtime.dispatch.launch import Variable
from .runtime.tensor import Tensor

__all__ = ["SGD", "AdamW", "clip_grad_norm"]

Parameters: TypeAlias = Mapping[str, Tensor] | Iterable[Tensor]

_STATE_FORMAT = 1


def _checked_parameters(op: str, parameters: Parameters) -> dict[str, Tensor]:
    """A list's tensors are named by position. One that is listed several times counts once."""
    if np.iterable(parameters) and not isinstance(parameters, Mapping | Tensor | str):
        parameters = {str(position): x for position, x in enumerate(parameters)}
    if not (
        isinstance(parameters, Mapping) and {isinstance(name, str) for name in parameters} == {True}
    ):
        raise ArgumentError(
            f"{op}: parameters must be a dict of names to tensors or a list of them, and not empty"
        )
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
    _KERNEL: str
    _UNIFORMS: tuple[str, ...]  # as shaders/optim/steps.wgsl.j2 names them

    def __init__(self, parameters: Parameters) -> None:
        self._name = type(self).__name__
        self._parameters = _checked_parameters(self._name, parameters)
        if not any(parameter.requires_grad for parameter in self._parameters.values()):
            raise ArgumentError(f"{self._name}: none of the parameters has requires_grad=True")
        self._context = next(iter(self._parameters.values()))._context
        self._steps = dict.fromkeys(self._parameters, 0)
        self._slots: dict[tuple[str, str], Tensor] = {}
        self._check(self._settings())

    def step(self) -> None:
        """Update each parameter that has a grad, in place."""
        with self._context._queue.held():  # No other thread sees half a step.
            self._step()

    def _step(self) -> None:
        self._check(self._settings())
        gradients = {name: x.grad for name, x in self._parameters.items() if x.grad is not None}
        slots = attribute(self, "_slots_in_use")
        with untraced():
            state = {name: {slot: self._slot(slot, name) for slot in slots} for name in gradients}
        uniforms = {name: [Variable(0.0, "f32") for _ in self._UNIFORMS] for name in gradients}
        advance = partial(self._advance, slots, uniforms, [self._settings()])
        if trace := self._context._queue.trace():
            trace.note_settings(self, self._settings)
            trace.renew([variable for row in uniforms.values() for variable in row], [advance])
        else:
            advance()
        for name, gradient in gradients.items():
            read: dict[str, Input] = {"gradient": gradient}
            read.update(zip(self._UNIFORMS, uniforms[name], strict=True))
            update = {"parameter": self._parameters[name], **state[name]}
            values = {"step": self._KERNEL, "has_momentum": bool(slots)}
            map_elements(self._name, "optim/steps", read, None, update, **values)

    def zero_grad(self) -> None:
        """Set each parameter's grad to None."""
        for parameter in self._parameters.values():
            parameter.grad = None

    def save(self, path: str | PathLike[str]) -> None:
        """Write the settings and the state, but not the parameters, to one file."""
        header = {"format": _STATE_FORMAT, "settings": self._settings(), "steps": self._steps}
        arrays = {f"{slot}/{name}": x.numpy() for (slot, name), x in self._slots.items()}
        write_archive(checked_path(path, "path"), header, arrays)

    def load(self, path: str | PathLike[str]) -> None:
        """Take the settings and the state from a file that `save` wrote for these parameters."""
        try:
            header, stored = read_archive(checked_path(path, "path"))
            settings, steps = self._read_header(header)
            arrays = self._read_slots(stored)
        except (Unreadable, ArgumentError) as error:
            raise ArgumentError(f"{self._name}: cannot load {path}: {error}") from None
        # In place, because a recording may hold these tensors.
        for key in self._slots.keys() | arrays.keys():
            slot = self._slot(*key)
            slot.write(arrays[key] if key in arrays else np.zeros(slot.shape, FLOAT32))
        self._steps = steps
        for name, value in settings.items():
            setattr(self, name, tuple(value) if isinstance(value, list) else value)

    def _read_header(self, header: dict[str, Any]) -> tuple[dict[str, Any], dict[str, int]]:
        if header["format"] != _STATE_FORMAT:
            raise Unreadable(f"its format {header['format']} needs a newer webgpu-ops")
        settings, steps = header.get("settings"), header.get("steps")
        if not isinstance(settings, dict) or not isinstance(steps, dict):
            raise Unreadable("it is not an optimizer's state")
        if set(settings) != set(self._SETTINGS):
            raise Unreadable("it holds the state of another kind of optimizer")
        self._check(settings)
        if different := set(steps) ^ set(self._parameters):
            raise Unreadable(f"only one of the file and the optimizer has '{min(different)}'")
        return settings, {name: check.integer(name, "steps", n, 0) for name, n in steps.items()}

    def _read_slots(self, stored: dict[str, Array]) -> dict[tuple[str, str], Array]:
        arrays = {}
        for key, array in stored.items():
            slot, _, name = key.partition("/")
            if slot not in self._SLOTS or name not in self._parameters:
                raise Unreadable(f"the optimizer has no place for '{key}'")
            if array.shape != (shape := self._parameters[name].shape):
                raise Unreadable(f"'{name}' is {array.shape} there and {shape} here")
            if array.dtype.name != "float32":
                raise Unreadable(f"'{key}' is {array.dtype}, not float32")
            arrays[slot, name] = array
        return arrays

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

    def _slot(self, slot: str, name: str) -> Tensor:
        if (slot, name) not in self._slots:
            self._slots[slot, name] = self._context.zeros(self._parameters[name].shape)
        return self._slots[slot, name]

    def _advance(
        self,
        slots: tuple[str, ...],
        uniforms: dict[str, list[Variable]],
        first: list[dict[str, Any]],
    ) -> None:
        """Count a step, and give each parameter's uniforms their values for it.

        `first` holds the settings at the call of `step`, for the first run. Replays follow ours.
        """
        is_replay, settings = not first, first.pop() if first else self._settings()
        self._check(settings)
        if is_replay and slots != self._slots_in_use:
            raise ArgumentError(
                f"{self._name}: momentum was turned on or off; record the step again"
            )
        counts = {self._steps[name] for name in uniforms}
        values = {
            n: host_array(self._scalars(n + 1, **settings), FLOAT32, self._name).tolist()
            for n in counts
        }
        for name, variables in uniforms.items():
            for variable, value in zip(variables, values[self._steps[name]], strict=True):
                variable.value = value
            self._steps[name] += 1

    @property
    def _slots_in_use(self) -> tuple[str, ...]:
        return self._SLOTS

    def _scalars(self, step: int, **settings: Any) -> list[float]:
        """The values of the uniforms."""
        raise NotImplementedError


class AdamW(_Optimizer):
    """Adam with decoupled weight decay. Its settings are attributes that you may change."""

    _SETTINGS = ("lr", "betas", "eps", "weight_decay")
    _SLOTS = ("first", "second")
    _KERNEL = "adamw"
    _UNIFORMS = ("beta1", "rate1", "beta2", "rate2", "kept", "step_size", "correction", "eps")

    def __init__(
        self,
        parameters: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        self.lr, self.betas, self.eps, self.weight_decay = lr, betas, eps, weight_decay
        super().__init__(parameters)

    def _scalars(self, step: int, **settings: Any) -> list[float]:
        lr, (beta1, beta2) = settings["lr"], settings["betas"]
        kept, step_size = 1 - lr * settings["weight_decay"], lr / (1 - beta1**step)
        correction = 1 / math.sqrt(1 - beta2**step)
        return [beta1, 1 - beta1, beta2, 1 - beta2, kept, step_size, correction, settings["eps"]]


class SGD(_Optimizer):
    """Gradient descent with optional momentum, and weight decay added to the gradient."""

    _SETTINGS = ("lr", "momentum", "weight_decay")
    _SLOTS = ("velocity",)
    _KERNEL = "sgd"
    _UNIFORMS = ("lr", "momentum", "weight_decay")

    def __init__(
        self,
        parameters: Parameters,
        lr: float = 1e-3,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
    ) -> None:
        self.lr, self.momentum, self.weight_decay = lr, momentum, weight_decay
        super().__init__(parameters)

    @property
    def _slots_in_use(self) -> tuple[str, ...]:
        return self._SLOTS if self.momentum else ()

    def _scalars(self, step: int, **settings: Any) -> list[float]:
        return [settings[name] for name in self._UNIFORMS]


def clip_grad_norm(parameters: Parameters, max_norm: float) -> Tensor:
    """Scale the grads in place so that their joint norm is at most `max_norm`; return that norm."""
    op = "clip_grad_norm"
    tensors = list(_checked_parameters(op, parameters).values())
    most = check.limit(op, "max_norm", max_norm)
    gradients = [tensor.grad for tensor in tensors if tensor.grad is not None]
    each = empty_like(tensors[0], (len(gradients),), FLOAT32)
    for index, gradient in enumerate(gradients):
        shape, write = (gradient.size,), {"total": view(each).sliced(0, index, 1)}
        read = {"x": view(gradient, shape)}
        reduce_axes(op, "reduce/values", shape, [0], sums("total"), read, write, step="squares")
    squares = summed(op, each, [0])._reshaped(())
    for gradient in gradients if most < math.inf else ():
        limits: dict[str, Input] = {"squares": squares, "most": most}
        map_elements(op, "optim/steps", limits, None, {"gradient": gradient}, step="clip")
    return apply("sqrt", squares)
