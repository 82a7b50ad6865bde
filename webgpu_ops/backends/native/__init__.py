"""The backend on wgpu: Vulkan, Metal and DX12."""

import gc
import itertools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import wgpu
from wgpu.backends.wgpu_native import GPUDevice

from ...errors import ArgumentError, DeviceError, LimitError
from ..interface import (
    BROWSER_LIMITS,
    OFFSET_ALIGNMENT,
    OPTIONAL_FEATURES,
    VENDORS,
    Adapter,
    Backend,
    check_process,
)
from . import headroom
from .device import NativeDevice
from .forking import disown_driver
from .type_names import parse_quickly

parse_quickly()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=disown_driver)

_PROCESS = os.getpid()
# wgpu's OpenGL adapters share one EGL context, and it aborts if two threads make or drop them.
# Wine's Vulkan aborts if two open devices.
_LISTING = threading.Lock()
_OPENED = itertools.count(1)
_BACKENDS = {"Vulkan": "vulkan", "Metal": "metal", "D3D12": "dx12"}
_KINDS: dict[str, Any] = {"DiscreteGPU": "discrete", "IntegratedGPU": "integrated", "CPU": "cpu"}
_WGPU_FEATURES = {name: name for name in OPTIONAL_FEATURES} | {"subgroups": "subgroup"}


@dataclass(frozen=True)
class _Borrowed:
    """The handle of an adapter that stands for an application's device, and its backend."""

    device: Any

    def adapters(self) -> list[Adapter]:
        return [borrowed_adapter(self.device)]

    def open_device(self, adapter: Adapter, features: frozenset[str]) -> NativeDevice:
        with _opening(adapter):
            return NativeDevice(self.device, adapter, borrowed=True)


def adapters() -> list[Adapter]:
    """OpenGL is left out: wgpu offers it when a real driver is missing, without full WebGPU."""
    check_process(_PROCESS)
    headroom.require(headroom.FOR_A_DEVICE)
    with _LISTING:
        return [
            replace(_described(found.info, found), _handle=found, _position=position)
            for position, found in enumerate(wgpu.gpu.enumerate_adapters_sync())
            if found.info["backend_type"] in _BACKENDS
        ]


def open_device(adapter: Adapter, features: frozenset[str]) -> NativeDevice:
    # A context that was dropped unclosed holds its memory until the cycle collector finds it.
    if next(_OPENED) % 3 == 0 and gc.isenabled():
        gc.collect()
        gc.collect()  # for wgpu-py's device, a cycle that the first one lets go of
    required = [_WGPU_FEATURES[name] for name in features]
    with _opening(adapter):
        with _LISTING:
            device = adapter._handle.request_device_sync(required_features=required)
        return NativeDevice(device, adapter)


def borrowed_adapter(device: object) -> Adapter:
    """It has the device's own features and limits, and a context on it uses that device."""
    check_process(_PROCESS)
    if not isinstance(device, GPUDevice):
        raise ArgumentError(f"device must be a wgpu.GPUDevice, not {type(device).__name__}")
    if (kind := device.adapter.info["backend_type"]) not in _BACKENDS:
        raise ArgumentError(f"device runs on {kind}; it must be on Vulkan, Metal or DX12")
    for limit in ("min-storage-buffer-offset-alignment", "min-uniform-buffer-offset-alignment"):
        if (value := device.limits[limit]) > OFFSET_ALIGNMENT:
            raise ArgumentError(f"device has a {limit} of {value}, above {OFFSET_ALIGNMENT}")
    return replace(_described(device.adapter.info, device), _handle=_Borrowed(device))


def borrower(adapter: object) -> Backend | None:
    """The backend for what `borrowed_adapter` gave."""
    handle = adapter._handle if isinstance(adapter, Adapter) else None
    return handle if isinstance(handle, _Borrowed) else None


@contextmanager
def _opening(adapter: Adapter) -> Iterator[None]:
    try:
        yield
    except wgpu.GPUOutOfMemoryError:
        raise LimitError(f"{adapter} has no memory for another Context") from None
    except (RuntimeError, wgpu.GPUError) as error:
        raise DeviceError(f"cannot open {adapter}: {error}") from None


def _described(info: dict[str, Any], offers: Any) -> Adapter:
    """`offers` is wgpu's adapter or device."""
    return Adapter(
        name=info["device"],
        backend=_BACKENDS[info["backend_type"]],
        kind=_KINDS.get(info["adapter_type"], "unknown"),
        driver=info["description"],
        features=frozenset(
            name for name, theirs in _WGPU_FEATURES.items() if theirs in offers.features
        ),
        limits={name: offers.limits[name] for name in BROWSER_LIMITS},
        _vendor=_vendor(info),
    )


def _vendor(info: dict[str, Any]) -> str:
    # Metal gives no number, and Mesa's driver for Apple gives Mesa's own.
    named = (name for name in VENDORS.values() if info["device"].casefold().startswith(name))
    return VENDORS.get(info["vendor_id"]) or next(named, "")
