"""Estimate how long a dispatch runs, so that no submit outlasts a desktop GPU's watchdog.

Windows resets a GPU that spends two seconds on one submit; Linux and macOS allow a few more.
"""

import math

from ...backends.interface import Adapter
from .launch import Launch

# In one submit: under a second at 300 and at 75 GFLOP/s.
_DISCRETE_FLOPS, _OTHER_FLOPS = 1 << 38, 1 << 36
# As FLOPs: moving a byte, and starting a workgroup.
_BYTE, _WORKGROUP = 16, 8192


def load_of_workgroup(launch: Launch, adapter: Adapter) -> float:
    """As a share of one submit. Of a user's kernel, only the bytes and the grid are known."""
    moved = _BYTE * sum([part.size for part in launch.resources]) / math.prod(launch.workgroups)
    most = _DISCRETE_FLOPS if adapter.kind == "discrete" else _OTHER_FLOPS
    return max(launch.flops, moved, _WORKGROUP) / most
