"""Launch the counter-based generator: shaders/lib/random.wgsl.j2 and shaders/random."""

from collections.abc import Mapping

import numpy as np

from ..errors import LimitError
from ..runtime.capture.launchers import launcher
from ..runtime.tensor import Tensor
from .map import Input, map_elements
from .views import positions, view


class RandomStream:
    """What ops know of a generator: four uint32s on the device, a key and then a counter."""

    def __init__(self, state: Tensor) -> None:
        self._state = state


@launcher
def draw(op: str, step: str, y: Tensor, state: Tensor, read: Mapping[str, Input]) -> None:
    """Element i of y takes the block that is i past the counter, which stays where it is."""
    if y.size >= 2**31:
        raise LimitError(f"{op}: shape {y.shape} holds more than int32 can count")
    inputs = {"state": view(state).picked(0, 0), "position": positions(y.shape, range(y.ndim))}
    map_elements(op, "random/draw", {**inputs, **read}, {"y": y}, step=step)


@launcher
def advance(op: str, state: Tensor, count: int) -> None:
    read = {"count": np.uint32(count)}
    map_elements(op, "random/draw", read, update={"state": state}, step="advance")
