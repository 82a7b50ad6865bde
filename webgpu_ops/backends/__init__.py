"""Devices behind one narrow interface. A backend is imported only when it is asked for."""

from ..errors import ArgumentError
from . import null
from .interface import Backend

__all__: list[str] = []

BROWSERS = ("chromium", "firefox")


def load_backend(name: str, adapter: object = None) -> Backend:
    if adapter is null.ADAPTER:
        return null
    if not isinstance(name, str) or name not in ("wgpu", *BROWSERS):
        raise ArgumentError(f"backend must be 'wgpu', 'chromium' or 'firefox', not {name!r}")
    if name == "wgpu":
        from . import native

        return native.borrower(adapter) or native
    from .browser import BrowserBackend

    return BrowserBackend(name)
