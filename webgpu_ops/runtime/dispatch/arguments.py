"""Match a call's arguments to a shader's declarations, and check them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ...dtypes import WGSL_SCALAR
from ...errors import ArgumentError, LimitError
from ...wgsl.interface import Binding, Interface
from ...wgsl.layout import Repeated, Struct, Type, round_up, scalars_in
from ...wgsl.packing import checked_scalar, pack
from ..storage import Part
from ..tensor import Tensor
from .launch import Launch, Uniform, Variable

if TYPE_CHECKING:
    from ..context import DeviceContext
    from .kernel import Kernel

_MISSING = object()


class Signature:
    def __init__(self, interface: Interface, context: "DeviceContext") -> None:
        self._context = context
        used = [binding for binding in interface.bindings if not binding.uniform]
        self._writes = [position for position, binding in enumerate(used) if binding.writable]
        self._storage = [binding for binding in interface.declared if not binding.uniform]
        self._uniforms = [binding for binding in interface.bindings if binding.uniform]
        self._overrides = interface.overrides
        self._scalars = {
            binding.name: {scalar.name for scalar in scalars_in(binding.type)}
            for binding in self._storage
        }
        names = [binding.name for binding in self._storage] + list(self._overrides)
        names += [name for binding in self._uniforms for name in _fields(binding)]
        self._names = Counter(names)
        spare = [binding for binding in interface.declared if binding.uniform and not binding.used]
        self._spare = {name for binding in spare for name in (binding.name, *_fields(binding))}
        self._accepted = {*names, *(binding.name for binding in self._uniforms), *self._spare}

    def bind(
        self, kernel: "Kernel", tensors: Sequence[Any], named: dict[str, Any], *, idle: bool
    ) -> Launch:
        """Consumes `named`. An `idle` call launches nothing, so its tensors may be empty."""
        if len(tensors) > len(self._storage):
            names = [binding.name for binding in self._storage]
            raise ArgumentError(f"{len(tensors)} tensors were given for the bindings {names}")
        if unknown := named.keys() - self._accepted:
            raise ArgumentError(
                f"unknown argument '{min(unknown)}'; the shader takes {', '.join(self._names)}"
            )
        parts = []
        for index, binding in enumerate(self._storage):
            if index >= len(tensors) and not binding.used and binding.name not in named:
                continue
            value = tensors[index] if index < len(tensors) else self._take(named, binding.name)
            part = value if type(value) is Part else self._whole(binding, value, idle)
            if binding.used:
                parts.append((binding, part))
        _check_aliasing(parts)
        overrides = tuple(
            (name, checked_scalar(override.scalar, self._take(named, name), name))
            for name, override in self._overrides.items()
            if override.required or name in named
        )
        variables: list[tuple[Uniform, Variable]] = []
        uniforms = [self._pack(block, named, variables) for block in range(len(self._uniforms))]
        if repeated := named.keys() - self._spare:
            raise ArgumentError(f"'{min(repeated)}' was given twice")
        return Launch(
            kernel, [part for _, part in parts], self._writes, uniforms, variables, overrides
        )

    def _take(self, named: dict[str, Any], name: str, struct: str = "") -> Any:
        value = named.pop(name, _MISSING)
        if value is not _MISSING:
            return value
        if struct and (self._names[name] > 1 or name in ("threads", "workgroups")):
            raise ArgumentError(
                f"'{name}' has several meanings here; pass all of '{struct}' as a dict"
            )
        if name in ("threads", "workgroups"):
            raise ArgumentError(f"the name '{name}' is taken by the call; rename it in the shader")
        raise ArgumentError(f"missing argument '{name}'")

    def _pack(
        self, block: int, named: dict[str, Any], variables: list[tuple[Uniform, Variable]]
    ) -> bytes:
        """Adds to `variables` those among the block's fields."""
        binding = self._uniforms[block]
        data = bytearray(round_up(binding.type.size, 16))
        if isinstance(binding.type, Struct) and not isinstance(named.get(binding.name), Mapping):
            for member in binding.type.members:
                value = self._take(named, member.name, binding.name)
                if type(value) is Variable:
                    variables.append((Uniform(member.name, block, member.offset), value))
                    continue
                pack(data, member.offset, member.type, value, member.name)
        else:
            pack(data, 0, binding.type, self._take(named, binding.name), binding.name)
        return bytes(data)

    def _whole(self, binding: Binding, tensor: Any, idle: bool) -> Part:
        name = binding.name
        if not isinstance(tensor, Tensor):
            raise ArgumentError(
                f"'{name}' takes a Tensor, not a {type(tensor).__name__}; make one with ctx.tensor"
            )
        if tensor._context is not self._context:
            raise ArgumentError(f"'{name}' belongs to another Context")
        if WGSL_SCALAR[tensor.dtype] not in self._scalars[name]:
            raise ArgumentError(f"'{name}' is {binding.spelling}, but the tensor is {tensor.dtype}")
        size = tensor._storage.size
        limit = self._context.limits["max-storage-buffer-binding-size"]
        if size > limit:
            raise LimitError(
                f"'{name}' is {size:,} bytes, above the binding limit of {limit:,}; slice it "
                f"({name}[:n]) and run the kernel on each piece, or use a built-in op"
            )
        if size or not idle:
            _check_size(binding, tensor)
        return Part(tensor._storage, 0, round_up(size, 4))


def _check_aliasing(parts: list[tuple[Binding, Part]]) -> None:
    written = [(binding, part.storage.buffer) for binding, part in parts if binding.writable]
    for binding, buffer in written:
        for other, part in parts:
            if part.storage.buffer is buffer and other is not binding:
                raise ArgumentError(
                    f"'{binding.name}' is written and shares its memory with '{other.name}', "
                    "which WebGPU forbids; to work in place, use one read_write binding"
                )


def _fields(binding: Binding) -> list[str]:
    fields = binding.type.members if isinstance(binding.type, Struct) else [binding]
    return [field.name for field in fields]


def _check_size(binding: Binding, tensor: Tensor) -> None:
    size, of = tensor._storage.size, binding.type
    described = f"'{binding.name}' is {binding.spelling}"
    if size < of.size:
        raise ArgumentError(
            f"{described} and needs at least {of.size} bytes, "
            f"but a {tensor.dtype} tensor of shape {tensor.shape} has {size}"
        )
    if isinstance(of, Struct):
        size, of = size - of.members[-1].offset, of.members[-1].type
    if not isinstance(of, Repeated):
        return
    if of.kind == "runtime array" and size % of.stride:
        raise ArgumentError(
            f"{described}, with elements {of.stride} bytes apart, "
            f"but a tensor of shape {tensor.shape} has {size} bytes for them; pad it"
        )
    if _is_vec3(of.element) and tensor.shape[-1:] == (3,):
        raise ArgumentError(
            f"{described}, where each vec3 takes the room of four; pad the last axis from 3 to 4"
        )


def _is_vec3(of: Type) -> bool:
    return isinstance(of, Repeated) and of.kind == "vector" and of.count == 3
