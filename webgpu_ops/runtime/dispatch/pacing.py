"""Estimate how long a dispatch runs, so that no submit outlasts a GPU's watchdog.

Windows resets a GPU that spends two seconds on one submit, and Linux allows a few more. Apple's
GPUs can stop one after a few hundred milliseconds.
"""

import math
from collections.abc import Hashable
from typing import TYPE_CHECKING

from ...backends.interface import Adapter, Dispatch
from ...caches import Cache
from ..storage import Levels

if TYPE_CHECKING:
    from .launch import Launch

# In one submit: under a second at 300 and at 75 GFLOP/s, and under 0.1 s at 350.
_DISCRETE_FLOPS, _OTHER_FLOPS, _APPLE_FLOPS = 1 << 38, 1 << 36, 1 << 35
_APPLE_NANOSECONDS = 75e6
# As FLOPs: moving a byte, and starting a workgroup.
_BYTE, _WORKGROUP = 16, 8192
# The first run may also pay for waking the GPU and for zeroing new buffers.
_TIMED_RUNS = 2
_KNOWN_COSTS = 8192


def has_short_watchdog(adapter: Adapter) -> bool:
    return adapter.backend == "metal" or adapter._vendor == "apple"


def load_of_workgroup(launch: "Launch", adapter: Adapter) -> float:
    """As a share of one submit. Of a user's kernel, only the bytes and the grid are known."""
    size = sum([part.size for part in launch.resources])
    if launch.textures:
        size += sum([each.storage.size for each in launch.textures if isinstance(each, Levels)])
    moved = _BYTE * size / math.prod(launch.workgroups)
    most = _DISCRETE_FLOPS if adapter.kind == "discrete" else _OTHER_FLOPS
    most = _APPLE_FLOPS if has_short_watchdog(adapter) else most
    return max(launch.flops, moved, _WORKGROUP) / most


class Costs:
    """How long users' kernels have taken, each in a submit of its own."""

    def __init__(self) -> None:
        self._times: Cache[int] = Cache(_KNOWN_COSTS)

    def load(self, dispatch: Dispatch) -> float | None:
        """None until it has been timed."""
        if dispatch.shader.trusted:
            return dispatch.load
        if dispatch.indirect:  # An earlier time says nothing of this grid.
            return 1.0
        times = self._times.entry(_kind(dispatch))
        if len(times) < _TIMED_RUNS:
            return None
        return max(min(times) / _APPLE_NANOSECONDS, dispatch.load)

    def note(self, dispatch: Dispatch, start: int, end: int) -> None:
        self._times.entry(_kind(dispatch)).append(end - start)


def _kind(dispatch: Dispatch) -> Hashable:
    """A grid, a binding or an integer uniform that has doubled may well double the time."""
    shader, sizes = dispatch.shader, [each.size for each in dispatch.ranges]
    words = memoryview(b"".join([block[:256] for block in dispatch.uniforms])).cast("I")
    numbers = math.prod(dispatch.workgroups), *sizes, *words
    code = hash((shader.source, shader.entry_point, shader.constants))
    return code, bytes(map(int.bit_length, numbers))
