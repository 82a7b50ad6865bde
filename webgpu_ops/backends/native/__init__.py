"""The backend on wgpu: Vulkan, Metal and DX12."""

import os
from typing import Any

import wgpu

from ...errors import DeviceError, LimitError
from ..interface import BROWSER_LIMITS, OPTIONAL_FEATURES, VENDORS, Adapter, check_process
from . import headroom
from .device import NativeDevice
from .forking import disown_driver
from .type_names import parse_quickly

parse_quickly()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=disown_driver)

_PROCESS = os.getpid()
_BACKENDS = {"Vulkan": "vulkan", "Metal": "metal", "D3D12": "dx12"}
_KINDS: dict[str, Any] = {"DiscreteGPU": "discrete", "IntegratedGPU": "integrated", "CPU": "cpu"}
_WGPU_FEATURES = {name: name for name in OPTIONAL_FEATURES} | {"subgroups": "subgroup"}


def adapters() -> list[Adapter]:
    """OpenGL is left out: wgpu offers it when a real driver is missing, without full WebGPU."""
    check_process(_PROCESS)
    headroom.require(headroom.FOR_A_DEVICE)
    return [
        Adapter(
            name=found.info["device"],
            backend=_BACKENDS[found.info["backend_type"]],
            kind=_KINDS.get(found.info["adapter_type"], "unknown"),
            driver=found.info["description"],
            features=frozenset(
                name for name, theirs in _WGPU_FEATURES.items() if theirs in found.features
            ),
            limits={name: found.limits[name] for name in BROWSER_LIMITS},
            _handle=found,
            _position=position,
            _vendor=_vendor(found.info),
        )
        for position, found in enumerate(wgpu.gpu.enumerate_adapters_sync())
        if found.info["backend_type"] in _BACKENDS
    ]


def open_device(adapter: Adapter, features: frozenset[str]) -> NativeDevice:
    required = [_WGPU_FEATURES[name] for name in features]
    try:
        device = adapter._handle.request_device_sync(required_features=required)
        return NativeDevice(device, adapter)
    except wgpu.GPUOutOfMemoryError:
        raise LimitError(f"{adapter} has no memory for another Context") from None
    except (RuntimeError, wgpu.GPUError) as error:
        raise DeviceError(f"cannot open {adapter}: {error}") from None


def _vendor(info: dict[str, Any]) -> str:
    # Metal gives no number, and Mesa's driver for Apple gives Mesa's own.
    named = (name for name in VENDORS.values() if info["device"].casefold().startswith(name))
    return VENDORS.get(info["vendor_id"]) or next(named, "")
