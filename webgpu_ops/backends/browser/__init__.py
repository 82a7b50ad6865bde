"""The backend on headless Chromium. Each device has a browser of its own."""

import contextlib
import os
import weakref
from typing import Any

from ...errors import DeviceError
from ..interface import BROWSER_FEATURES, BROWSER_LIMITS, VENDORS, Adapter, Device, check_process
from .browser import gpu_needs_vulkan
from .commands import limit_name
from .device import ChromiumDevice
from .link import Link

_PROCESS = os.getpid()
_VULKAN_SECONDS = 10
_ADAPTER_SECONDS = 60
_KINDS: dict[str, Any] = {"discrete GPU": "discrete", "integrated GPU": "integrated", "CPU": "cpu"}


class _Unopened:
    """The browser that listed some adapters. It ends with them, unless a device takes it over."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.ending = weakref.finalize(self, link.release)
        self.ending.atexit = False


def adapters() -> list[Adapter]:
    check_process(_PROCESS)
    if gpu_needs_vulkan():
        # With no Vulkan driver that suits it, Chromium then offers nothing, hangs or crashes.
        with contextlib.suppress(DeviceError):
            return _start_and_list(vulkan=True, patience=_VULKAN_SECONDS)
    return _start_and_list(vulkan=False, patience=_ADAPTER_SECONDS)


def open_device(adapter: Adapter, features: frozenset[str]) -> Device:
    browser, request = adapter._handle
    opened = browser.link.call(
        "open",
        request=request,
        features=sorted(features),
        limits={limit_name(name): value for name, value in adapter.limits.items()},
        # Each submit that ends shows progress, and one dispatch on the CPU can take a minute.
        dispatchesPerSubmit=1 if adapter.kind == "cpu" else 64,
    )
    if opened.error:
        browser.link.close()
        raise DeviceError(f"cannot open {adapter}: {opened.error['message']}")
    browser.ending.detach()
    return ChromiumDevice(browser.link)


def _start_and_list(*, vulkan: bool, patience: float) -> list[Adapter]:
    link = Link(vulkan=vulkan)
    browser = _Unopened(link)
    try:
        if not (found := link.call("adapters", seconds=patience).value):
            raise DeviceError(
                f"Chromium {link.version} offers no WebGPU adapter; install a current version"
            )
    except DeviceError:
        link.close()
        raise
    return list(dict.fromkeys(_adapter(browser, each) for each in found))


def _adapter(browser: _Unopened, found: dict[str, Any]) -> Adapter:
    return Adapter(
        name=found["name"],
        backend="chromium",
        kind="cpu"
        if found.get("isFallbackAdapter")
        else _KINDS.get(found.get("type", ""), "unknown"),
        driver=f"Chromium {browser.link.version}",
        features=BROWSER_FEATURES.intersection(found["features"]),
        limits={name: found["limits"][limit_name(name)] for name in BROWSER_LIMITS},
        _handle=(browser, found["request"]),
        _vendor=found["vendor"] if found["vendor"] in VENDORS.values() else "",
    )
