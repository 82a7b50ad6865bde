"""A forked child has none of the driver's threads, so nothing in it may wait for them."""

import ctypes
import platform

from wgpu.backends.wgpu_native import _api


def disown_driver() -> None:
    """Call it in the child."""
    _api.libf = None  # wgpu-py releases nothing once its library is gone.
    if platform.libc_ver()[0] == "glibc":
        # Mesa's exit handler joins its threads. Handlers run newest first, so after Python has
        # shut down these two flush C's files and end the process, with its status, before that.
        libc = ctypes.CDLL(None)
        libc.on_exit(libc._exit, None)
        libc["__cxa_atexit"](libc.fflush, None, None)
