"""A driver or a compiler that finds no host memory ends the process, so some is always left."""

import mmap

from ...errors import LimitError

AFTER_A_BUFFER, FOR_A_COMPILE, FOR_A_DEVICE = 32 << 20, 24 << 20, 128 << 20


def require(size: int) -> None:
    try:
        mmap.mmap(-1, size).close()  # Its pages are never touched.
    except OSError:
        raise LimitError(
            f"the host has no memory left: under {size >> 20} MiB, which the driver needs"
        ) from None
