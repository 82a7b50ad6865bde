"""List adapters and choose one."""

import logging
import os
import sys
from functools import cache

from ..backends import BROWSERS, load_backend
from ..backends.interface import Adapter
from ..errors import ArgumentError, DeviceError

_KIND_ORDER = ("discrete", "integrated", "unknown", "cpu")
_BACKEND_ORDER = ("metal", "vulkan", "dx12", *BROWSERS)
_ADVICE = {
    "linux": "Install your GPU's Vulkan driver, or Mesa's software one: on Debian and Ubuntu, "
    "`sudo apt-get install mesa-vulkan-drivers libvulkan1`.",
    "win32": "Install the current driver from your GPU's maker; it brings Vulkan and DirectX 12.",
    "darwin": "Metal is part of macOS; a virtual machine needs GPU acceleration turned on.",
}


def adapters() -> list[Adapter]:
    """The Vulkan, Metal and DX12 adapters on this machine, best first."""
    return _ranked(load_backend("wgpu").adapters())


def choose_adapter(available: list[Adapter], wanted: Adapter | str | None) -> Adapter:
    if not available:
        advice = _ADVICE.get(sys.platform, _ADVICE["linux"])
        raise DeviceError(f"no Vulkan, Metal or DX12 adapter was found. {advice}")
    origin = "adapter"
    if wanted is None:
        origin, wanted = "WEBGPU_OPS_ADAPTER", os.environ.get("WEBGPU_OPS_ADAPTER", "")
    if isinstance(wanted, Adapter):
        matches = [adapter for adapter in available if adapter == wanted]
    elif isinstance(wanted, str):
        part = wanted.strip().casefold()
        matches = [adapter for adapter in _ranked(available) if part in str(adapter).casefold()]
    else:
        raise ArgumentError(f"adapter must be an entry of adapters() or text, not {wanted!r}")
    if not matches and origin != "adapter" and available[0].backend in BROWSERS:
        # The variable usually names a native adapter, which a browser need not have.
        matches = _ranked(available)
    if not matches:
        listing = "; ".join(map(str, available))
        raise ArgumentError(f"{origin} {wanted!r} matches none of the adapters: {listing}")
    if matches[0].kind == "cpu":
        _announce_software(matches[0].name)
    return matches[0]


def _ranked(available: list[Adapter]) -> list[Adapter]:
    return sorted(
        available, key=lambda one: (_KIND_ORDER.index(one.kind), _BACKEND_ORDER.index(one.backend))
    )


@cache
def _announce_software(name: str) -> None:
    logging.getLogger("webgpu_ops").warning(
        "webgpu-ops: %s is a software adapter, so kernels run on the CPU.", name
    )
