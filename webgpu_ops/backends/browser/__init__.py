"""The backends on headless Chromium and Firefox. Each device has a browser of its own."""

import contextlib
import os
import weakref
from typing import Any, NamedTuple

from ...errors import DeviceError
from ..interface import BROWSER_FEATURES, BROWSER_LIMITS, VENDORS, Adapter, Device, check_process
from .chromium import CHROMIUM, gpu_needs_vulkan, running_chromium
from .commands import limit_name
from .device import BrowserDevice
from .firefox import FIREFOX, running_firefox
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


class BrowserBackend(NamedTuple):
    name: str

    def adapters(self) -> list[Adapter]:
        check_process(_PROCESS)
        if self.name == "firefox":
            return _list_adapters(Link(FIREFOX, running_firefox()), _ADAPTER_SECONDS)
        if gpu_needs_vulkan():
            # With no Vulkan driver that suits it, Chromium then offers nothing, hangs or crashes.
            with contextlib.suppress(DeviceError):
                link = Link(CHROMIUM, running_chromium(vulkan=True))
                return _list_adapters(link, _VULKAN_SECONDS)
        return _list_adapters(Link(CHROMIUM, running_chromium()), _ADAPTER_SECONDS)

    def open_device(self, adapter: Adapter, features: frozenset[str]) -> Device:
        browser, request = adapter._handle
        opened = browser.link.call(
            "open",
            request=request,
            features=sorted(features),
            limits={limit_name(name): value for name, value in adapter.limits.items()},
            # Each submit that ends shows progress, and one dispatch on the CPU can take a minute.
            # Firefox tells of none until it has worked through all that it was sent.
            dispatchesPerSubmit=1 if (self.name, adapter.kind) == ("chromium", "cpu") else 64,
        )
        if opened.error:
            browser.link.close()
            raise DeviceError(f"cannot open {adapter}: {opened.error['message']}")
        browser.ending.detach()
        return BrowserDevice(browser.link)


def _list_adapters(link: Link, patience: float) -> list[Adapter]:
    browser = _Unopened(link)
    try:
        if not (found := link.call("adapters", seconds=patience).value):
            raise DeviceError(
                f"{link.name} offers no WebGPU adapter; install a current version, "
                "and check the drivers with `webgpu-ops info`"
            )
    except DeviceError:
        link.close()
        raise
    return list(dict.fromkeys(_adapter(browser, each) for each in found))


def _adapter(browser: _Unopened, found: dict[str, Any]) -> Adapter:
    software = found.get("isFallbackAdapter")
    return Adapter(
        # Firefox keeps an adapter's name to itself.
        name=found["name"].strip() or ("Fallback adapter" if software else "GPU"),
        backend=browser.link.name.lower(),
        kind="cpu" if software else _KINDS.get(found.get("type", ""), "unknown"),
        driver=f"{browser.link.name} {browser.link.version or found['version']}",
        features=BROWSER_FEATURES.intersection(found["features"]),
        limits={name: found["limits"][limit_name(name)] for name in BROWSER_LIMITS},
        _handle=(browser, found["request"]),
        _vendor=found["vendor"] if found["vendor"] in VENDORS.values() else "",
    )
