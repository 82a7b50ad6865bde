"""A twin of the device's random generator."""

import numpy as np

from .record import Array

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)


def blocks(seed: int, counter: int, count: int) -> tuple[Array, Array]:
    """Both words of Threefry-2x32-20, for `count` counters from `counter` on."""
    keys = np.array([seed % 2**32, seed >> 32, seed % 2**32 ^ seed >> 32 ^ 0x1BD11BDA], "uint32")
    counters = np.arange(count, dtype="uint64") + np.uint64(counter)
    a, b = counters.astype("uint32") + keys[0], (counters >> 32).astype("uint32") + keys[1]
    for number in range(20):
        turn = _ROTATIONS[number % 8]
        a = a + b
        b = (b << turn | b >> 32 - turn) ^ a
        if number % 4 == 3:
            injection = number // 4 + 1
            a, b = a + keys[injection % 3], b + keys[(injection + 1) % 3] + injection
    return a, b
