"""The exceptions that webgpu-ops raises."""

import sys

__all__ = ["ArgumentError", "DeviceError", "Error", "LimitError", "SanitizerError", "ShaderError"]


class Error(Exception):
    """The base of every error from webgpu-ops."""


class ArgumentError(Error, ValueError):
    """An argument is missing or unknown, or has the wrong type, shape or value."""


class ShaderError(Error):
    """A template does not render, or its WGSL does not compile."""


class LimitError(Error):
    """The work does not fit the device's limits or its memory."""


class DeviceError(Error):
    """There is no usable device, or it has failed or been closed."""


class SanitizerError(Error):
    """A kernel did something whose result depends on the driver."""


def no_host_memory(what: str, error: MemoryError) -> LimitError:
    return LimitError(f"the host has no memory for {what}. {error}".strip())


def caller_level() -> int:
    """The `stacklevel` that makes a warning point at the user's line."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(
        (f"{__package__}.", "weakref")
    ):
        level, frame = level + 1, frame.f_back
    return level
