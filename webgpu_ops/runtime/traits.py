"""What a driver is like, found by running small kernels on it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..wgsl.template.render import Template
from .dispatch.kernel import Kernel
from .faults import LOOP_BUDGET

if TYPE_CHECKING:
    from .context import DeviceContext


@dataclass(frozen=True)
class Traits:
    cpu: bool = False
    # A GPU's maker, as `Adapter._vendor` names it; empty if unknown. It only steers speed.
    vendor: str = ""
    # Shaders go through FXC, which takes seconds over one with nested or unrolled loops.
    compiles_slowly: bool = False
    cuts_loops: bool = False
    # A workgroup of this size is exactly one subgroup, with its lanes in order; 0 if unknown.
    subgroup_lanes: int = 0
    # A load costs so much for each component that floats are best moved two at a time, as u64s.
    # It only steers speed. It is not found by timing, because it changes the order of sums.
    slow_loads: bool = False
    # What WGSL leaves open: f32 converts to the nearest f16, and overflow gives infinity.
    rounds_to_nearest: bool = False
    overflows_to_infinity: bool = False
    # Deeply nested branches are miscompiled; see wgsl/branches.py.
    limits_nesting: bool = False


def probe(context: "DeviceContext") -> Traits:
    """Only CPU drivers cut loops, and only their kernels count on a subgroup's size."""
    adapter = context.adapter
    lavapipe = "llvmpipe" in adapter.name
    if adapter.kind != "cpu":
        # wgpu offers neither feature without DXC. An unknown vendor's kernels are the smallest.
        fxc = adapter.backend == "dx12" and not adapter.features & {"shader-f16", "subgroups"}
        vendor = "" if fxc else adapter._vendor
        # Through Wine's DX12, lavapipe passes for a GPU.
        return Traits(vendor=vendor, compiles_slowly=fxc, limits_nesting=lavapipe)
    count = context.zeros(1, "uint32")
    _probe(context, "loops", 1)(count, iterations=2 * LOOP_BUDGET, workgroups=1)
    lanes = _subgroup_lanes(context) if "subgroups" in context.features else 0
    cuts_loops = count.item() < 2 * LOOP_BUDGET
    # Firefox does not name its driver, but no other one cuts loops.
    lavapipe |= cuts_loops
    return Traits(
        cpu=True,
        cuts_loops=cuts_loops,
        subgroup_lanes=lanes,
        slow_loads=lavapipe and "shader-int64" in context.features,
        rounds_to_nearest=lavapipe,
        overflows_to_infinity=lavapipe,
        limits_nesting=lavapipe,
    )


def _probe(context: "DeviceContext", name: str, size: int) -> Kernel:
    values = {"probe": name, "precision": "f32", "workgroupSize": str(size)}
    return Kernel(context, Template.built_in("runtime/probe"), values)


def _subgroup_lanes(context: "DeviceContext") -> int:
    found = context.zeros((128, 3), "uint32")
    _probe(context, "subgroups", 128)(found, workgroups=1)
    lanes = int(found.numpy()[0, 0])
    if not 4 <= lanes <= 128:
        return 0
    _probe(context, "subgroups", lanes)(found, workgroups=1)
    expected = [[lanes, lane, lanes - 1] for lane in range(lanes)]
    return lanes if np.array_equal(found.numpy()[:lanes], expected) else 0
