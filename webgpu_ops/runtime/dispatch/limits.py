"""Check a shader against a context's limits. wgpu checks some too late and others never."""

import math
from collections.abc import Mapping, Sequence

from ...backends.interface import Slot
from ...errors import LimitError
from ...wgsl.handles import Handle
from ...wgsl.interface import Binding, Footprint

_HANDLES = {
    "texture": "sampled textures",
    "storageTexture": "storage textures",
    "sampler": "samplers",
}


def check_bindings(bindings: Sequence[Binding], limits: Mapping[str, int]) -> None:
    uniforms = sum(binding.uniform for binding in bindings)
    storage = len(bindings) - uniforms
    _check(limits, "max-storage-buffers-per-shader-stage", storage, "storage bindings")
    _check(limits, "max-uniform-buffers-per-shader-stage", uniforms, "uniform bindings")
    _check(limits, "max-dynamic-uniform-buffers-per-pipeline-layout", uniforms, "uniform bindings")
    for binding in bindings:
        _check_place(binding, limits)
        limit = f"max-{'uniform' if binding.uniform else 'storage'}-buffer-binding-size"
        _check(limits, limit, binding.type.size, f"bytes for '{binding.name}'")


def check_handles(handles: Sequence[Handle], limits: Mapping[str, int]) -> None:
    for kind, plural in _HANDLES.items():
        if names := [each.name for each in handles if each.kind == kind]:
            limit = f"max-{plural.replace(' ', '-')}-per-shader-stage"
            _check(limits, limit, len(names), f"{plural} to reach '{names[-1]}'")
    for handle in handles:
        _check_place(handle, limits)


def check_added_slots(slots: Sequence[Slot], adapter_limits: Mapping[str, int]) -> None:
    """The runtime's own bindings count only against what the adapter can really do."""
    uniforms = sum(slot.kind == "uniform" for slot in slots)
    storage = sum(slot.kind in ("storage", "read-only-storage") for slot in slots)
    what = "storage bindings, with one for the runtime's error flag or the sanitizer"
    _check(adapter_limits, "max-storage-buffers-per-shader-stage", storage, what)
    what = "uniform bindings, with those for a grid that runs in parts or for the sanitizer"
    _check(adapter_limits, "max-dynamic-uniform-buffers-per-pipeline-layout", uniforms, what)


def check_footprint(footprint: Footprint, limits: Mapping[str, int]) -> None:
    size = footprint.workgroup_size
    what = f"invocations for its workgroup size {size}"
    _check(limits, "max-compute-invocations-per-workgroup", math.prod(size), what)
    for axis, extent in zip("xyz", size, strict=True):
        _check(limits, f"max-compute-workgroup-size-{axis}", extent, what)
    what = f"bytes of workgroup memory for {', '.join(footprint.workgroup_variables)}"
    _check(limits, "max-compute-workgroup-storage-size", footprint.workgroup_bytes, what)


def _check_place(binding: Binding | Handle, limits: Mapping[str, int]) -> None:
    where = f"to reach '{binding.name}'"
    _check(limits, "max-bind-groups", binding.group + 1, f"groups {where}")
    _check(limits, "max-bindings-per-bind-group", binding.number + 1, f"bindings {where}")


def _check(limits: Mapping[str, int], limit: str, needed: int, what: str) -> None:
    if needed > limits[limit]:
        raise LimitError(f"the shader needs {needed} {what}, but {limit} is {limits[limit]}")
