"""From a kernel's checked text to a pipeline."""

from typing import TYPE_CHECKING

from ...backends.interface import Shader
from ...wgsl.branches import check_branches
from ...wgsl.checks.instrument import Checks
from ...wgsl.hlsl import check_for_dx12
from ...wgsl.interface import Interface
from ...wgsl.local_memory import ANY_DRIVER, CPU_DRIVER, LAVAPIPE, check_local_memory
from ...wgsl.mending.overrides import with_overrides_fixed
from ...wgsl.rewrite import rewrite
from . import limits
from .compiled import Compiled, lay_out_slots
from .handles import Names
from .launch import Overrides

if TYPE_CHECKING:
    from ..context import DeviceContext
    from .kernel import Kernel

_COMPILED_BY_NAGA = ("vulkan", "metal", "dx12", "firefox")


def build(
    kernel: "Kernel",
    overrides: Overrides,
    partial_grid: bool,
    nearest: Names,
    checks: Checks | None,
) -> Compiled:
    context, interface, footprint = kernel._context, kernel._interface, kernel._footprint(overrides)
    rewritten = rewrite(
        interface,
        footprint,
        kernel_id=context._queue.faults.kernel_id(kernel._name),
        zero_workgroup_memory=not kernel._built_in,
        detect_cut_loops=context._traits.cuts_loops,
        partial_grid=partial_grid or bool(checks and checks.workgroup_cells),
        checks=checks,
    )
    slots, positions = lay_out_slots(
        interface.bindings, kernel._signature.handles.slots(nearest), rewritten
    )
    limits.check_added_slots(slots, context.adapter.limits)
    constants = tuple((interface.overrides[name].key, value) for name, value in overrides)
    source = rewritten.source
    if interface.overrides and context.adapter.backend in _COMPILED_BY_NAGA:
        source, constants = with_overrides_fixed(source, interface, dict(overrides)), ()
    trusted = kernel._built_in and checks is None
    shader = Shader("", source, rewritten.entry_point, slots, constants, trusted)
    pipeline = context._pipeline(shader)  # Kernels of any name share it.
    named = shader._replace(name=_label(kernel), written=(kernel.source, interface.entry.name))
    return Compiled(pipeline, named, footprint.workgroup_size, *positions)


def _label(kernel: "Kernel") -> str:
    """The name in a profile. A built-in op's kernels differ by template and step."""
    if not kernel._built_in:
        return kernel._name
    details = kernel._template.name.removesuffix(".wgsl.j2"), kernel._values.get("step")
    return f"{kernel._name} ({' '.join(filter(None, details))})"


def check_for_driver(interface: Interface, context: "DeviceContext") -> None:
    traits = context._traits
    if context.adapter.backend == "dx12":
        check_for_dx12(interface)
    if traits.limits_nesting:
        check_branches(interface.module, interface.entry.name)
    allowance = LAVAPIPE if traits.limits_nesting else CPU_DRIVER if traits.cpu else ANY_DRIVER
    check_local_memory(interface, allowance)
