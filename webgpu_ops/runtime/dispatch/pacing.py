"""Estimate how long a dispatch runs, so that no submit outlasts a desktop GPU's watchdog.

Windows resets a GPU that spends two seconds on one submit; Linux and macOS allow a few more.
"""

import math

from ...backends.interface import Adapter
from ...wgsl.interface import Triple
from .arguments import Bound

# Multiply-adds in one submit: under a second at 300 and at 75 GFLOP/s.
_DISCRETE_EFFORT, _OTHER_EFFORT = 1 << 37, 1 << 35
# In multiply-adds: moving a byte, and starting a workgroup.
_BYTE, _WORKGROUP = 8, 4096


def load_of_workgroup(bound: Bound, workgroups: Triple, adapter: Adapter) -> float:
    """As a share of one submit. Of a user's kernel, only the bytes and the grid are known."""
    moved = _BYTE * sum([part.size for part in bound.parts]) / math.prod(workgroups)
    most = _DISCRETE_EFFORT if adapter.kind == "discrete" else _OTHER_EFFORT
    return max(bound.effort, moved, _WORKGROUP) / most
