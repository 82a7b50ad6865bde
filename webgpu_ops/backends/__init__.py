"""Devices behind one narrow interface. A backend is imported only when it is asked for."""

from ..errors import ArgumentError
from .interface import Backend

__all__: list[str] = []


def load_backend(name: str) -> Backend:
    if name == "wgpu":
        from . import native

        return native
    if name == "chromium":
        from . import chromium

        return chromium
    raise ArgumentError(f"backend must be 'wgpu' or 'chromium', not {name!r}")
