"""Match a call's arguments to a shader's declarations, and check them."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ...dtypes import WGSL_SCALAR
from ...errors import ArgumentError, LimitError
from ...wgsl.interface import Binding, Interface
from ...wgsl.layout import Repeated, Struct, Type, round_up, scalars_in
from ...wgsl.matching import check_records
from ...wgsl.packing import checked_scalar, flat_packer, pack
from ..slices import note_reads
from ..storage import Part
from ..tensor import Tensor
from ..textures.texture import Sampler, Texture
from .handles import Handles
from .launch import Feed, Launch, Overrides, Uniform, Variable
from .spans import overlap
from .uniforms import is_laid_out, place

if TYPE_CHECKING:
    from ..context import DeviceContext
    from .kernel import Kernel

_MISSING = object()
_NO_FIT = None, None, 0


class Signature:
    def __init__(
        self,
        interface: Interface,
        context: "DeviceContext",
        settings: Mapping[str, Any],
        *,
        features: Collection[str],
        shared: bool,
    ) -> None:
        """`settings` holds overrides' values for calls that give none.

        If `shared`, a call may also give the arguments of the module's other entry points.
        """
        self._context = context
        self._interface = interface
        self.handles = Handles(interface, context, features)
        self._used = [binding for binding in interface.bindings if not binding.uniform]
        self._writes = [position for position, each in enumerate(self._used) if each.writable]
        self._storage = [binding for binding in interface.declared if not binding.uniform]
        self._uniforms = [binding for binding in interface.bindings if binding.uniform]
        self._overrides = interface.overrides
        self._settings = {
            name: checked_scalar(override.scalar, settings[name], name)
            for name, override in self._overrides.items()
            if name in settings
        }
        self._scalars = {
            binding.name: {scalar.name for scalar in scalars_in(binding.type)}
            for binding in self._storage
        }
        # For each binding, the shape, type and bytes of the last tensor that passed its checks.
        self._last_fit: dict[str, tuple[Any, Any, int]] = {}
        self._packers = [flat_packer(binding.name, binding.type) for binding in self._uniforms]
        names = (
            [binding.name for binding in self._storage] + self.handles.names + list(self._overrides)
        )
        names += [name for binding in self._uniforms for name in _fields(binding)]
        self._names = Counter(names)
        spare = [binding for binding in interface.declared if binding.uniform and not binding.used]
        self._spare = {name for binding in spare for name in (binding.name, *_fields(binding))}
        self._spare |= interface.spare_handles
        self._in_module: list[str] = []
        if shared:
            self._in_module = interface.storage_in_module
            self._spare |= interface.arguments_in_module - set(names)
        self._accepted = {*names, *(binding.name for binding in self._uniforms), *self._spare}

    def bind(
        self, kernel: "Kernel", tensors: Sequence[Any], named: dict[str, Any], *, idle: bool
    ) -> tuple[Launch, list[Tensor] | None]:
        """Consumes `named`. An `idle` call launches nothing, so its tensors may be empty.

        If any of the launch's tensors is a span, this also gives them all.
        """
        if len(tensors) > len(self._storage):
            tensors = self._name_by_module(tensors, named)
        if not self._accepted.issuperset(named):
            raise ArgumentError(
                f"unknown argument '{min(named.keys() - self._accepted)}'; "
                f"the shader takes {', '.join(self._names)}"
            )
        parts, given, spans, slices = [], [], False, False
        for index, binding in enumerate(self._storage):
            if index < len(tensors):
                value = tensors[index]
            elif binding.used or binding.name in named:
                value = self._take(named, binding.name)
            else:
                continue
            if type(value) is Part:
                part = value
            else:
                part, is_span = self._part(binding, value, idle)
                spans, slices = spans or is_span, slices or value._is_slice
            if binding.used:
                parts.append(part)
                given.append(value)
        if len({id(part.storage.buffer) for part in parts}) < len(parts):
            self._check_aliasing(parts, spans)
        overrides = self._take_overrides(named) if self._overrides else ()
        variables: list[tuple[Uniform, Variable]] = []
        feeds: list[Feed] = []
        uniforms = [self._pack(n, named, variables, feeds) for n in range(len(self._uniforms))]
        launch = Launch(kernel, parts, self._writes, uniforms, variables, overrides)
        if feeds:
            launch.feeds = feeds
        if names := self.handles.names:
            launch.textures = self.handles.bind([self._take(named, name) for name in names])
        if named and (repeated := named.keys() - self._spare):
            raise ArgumentError(f"'{min(repeated)}' was given twice")
        if slices and not idle:
            self._note_slices(kernel._name, given)
        return launch, given if spans else None

    def _name_by_module(self, tensors: Sequence[Any], named: dict[str, Any]) -> tuple[()]:
        """More tensors than this entry point takes are in the order of the whole module."""
        names = self._in_module or [binding.name for binding in self._storage]
        if any(isinstance(each, Texture | Sampler) for each in tensors):
            raise ArgumentError(f"textures and samplers go by name, here {self.handles.names}")
        if len(tensors) > len(names):
            raise ArgumentError(f"{len(tensors)} tensors were given for the bindings {names}")
        for name, tensor in zip(names, tensors, strict=False):
            if name in named:
                raise ArgumentError(f"'{name}' was given twice")
            named[name] = tensor
        return ()

    def _take_overrides(self, named: dict[str, Any]) -> Overrides:
        values = []
        for name, override in self._overrides.items():
            if name in self._settings and name not in named:
                values.append((name, self._settings[name]))
            elif override.required or name in named:
                values.append(
                    (name, checked_scalar(override.scalar, self._take(named, name), name))
                )
        return tuple(values)

    def _check_aliasing(self, parts: list[Part], spans: bool) -> None:
        """Spans of one buffer that do not overlap go through copies."""
        for position in self._writes:
            binding, written = self._used[position], parts[position]
            for other, part in zip(self._used, parts, strict=True):
                same = part.storage.buffer is written.storage.buffer and other is not binding
                if same and (not spans or overlap(part, written)):
                    raise ArgumentError(
                        f"'{binding.name}' is written and shares its memory with '{other.name}', "
                        "which WebGPU forbids; to work in place, use one read_write binding"
                    )

    def _note_slices(self, kernel: str, tensors: list[Tensor]) -> None:
        """A read_write binding is often only an input, as in all of gpu.cpp's shaders."""
        for binding, tensor in zip(self._used, tensors, strict=True):
            if tensor._is_slice and binding.name in self._interface.stored_to:
                tensor._note_kernel_write(f"{kernel}: '{binding.name}'")
            elif tensor._is_slice:
                note_reads([tensor._storage])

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
        self,
        block: int,
        named: dict[str, Any],
        variables: list[tuple[Uniform, Variable]],
        feeds: list[Feed],
    ) -> bytes:
        """Adds to `variables` and `feeds` those among the block's fields."""
        if (packer := self._packers[block]) and (packed := packer(named)):
            return packed
        binding = self._uniforms[block]
        data = bytearray(round_up(binding.type.size, 16))
        take = partial(place, self._context, block, variables, feeds)
        if isinstance(binding.type, Struct) and not _is_whole(binding, named.get(binding.name)):
            for member in binding.type.members:
                value = self._take(named, member.name, binding.name)
                if type(value) is Variable:
                    variables.append((Uniform(member.name, block, member.offset), value))
                    continue
                pack(data, member.offset, member.type, value, member.name, take)
        else:
            pack(data, 0, binding.type, self._take(named, binding.name), binding.name, take)
        return bytes(data)

    def _part(self, binding: Binding, tensor: Any, idle: bool) -> tuple[Part, bool]:
        """Its bytes, and whether it is a span."""
        name = binding.name
        if not isinstance(tensor, Tensor):
            is_handle = isinstance(tensor, Texture | Sampler)
            advice = "textures and samplers go by name" if is_handle else "make one with ctx.tensor"
            raise ArgumentError(f"'{name}' takes a Tensor, not a {type(tensor).__name__}; {advice}")
        if tensor._context is not self._context:
            raise ArgumentError(f"'{name}' belongs to another Context")
        shape, dtype, size = self._last_fit.get(name, _NO_FIT)
        if tensor._shape != shape or tensor._dtype is not dtype:
            size = self._checked_size(binding, tensor, idle)
        if size > (limit := self._context._limits["max-storage-buffer-binding-size"]):
            raise LimitError(
                f"'{name}' is {size:,} bytes, above the binding limit of {limit:,}; run the kernel "
                f"on each {name}.span(start, stop) of it, or use a built-in op"
            )
        storage = tensor._storage
        if size != storage.size:
            return tensor._part(), True
        return Part(storage, 0, size + -size % 4), False

    def _checked_size(self, binding: Binding, tensor: Tensor, idle: bool) -> int:
        name, size = binding.name, tensor._count * tensor._itemsize
        if tensor.dtype.names:
            check_records(name, binding.type, tensor.dtype, tensor._count)
        elif WGSL_SCALAR[tensor.dtype] not in self._scalars[name]:
            raise ArgumentError(f"'{name}' is {binding.spelling}, but the tensor is {tensor.dtype}")
        if size or not idle:
            _check_size(binding, tensor, size)
            self._last_fit[name] = tensor._shape, tensor.dtype, size
        return size


def _fields(binding: Binding) -> list[str]:
    fields = binding.type.members if isinstance(binding.type, Struct) else [binding]
    return [field.name for field in fields]


def _is_whole(binding: Binding, value: Any) -> bool:
    """Whether the argument of its name is all of a struct, rather than a field of that name."""
    if not is_laid_out(value):
        return isinstance(value, Mapping)
    return binding.name not in _fields(binding) or binding.name in (value.dtype.names or ())


def _check_size(binding: Binding, tensor: Tensor, size: int) -> None:
    of = binding.type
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
    if _is_vec3(of.element) and tensor._shape[-1:] == (3,):
        raise ArgumentError(
            f"{described}, where each vec3 takes the room of four; pad the last axis from 3 to 4"
        )


def _is_vec3(of: Type) -> bool:
    return isinstance(of, Repeated) and of.kind == "vector" and of.count == 3
