"""Choosing an adapter, and counting memory."""

import dataclasses
import os
import sys
from unittest import mock

import pytest
from processes import run_python

import webgpu_ops as wo
from webgpu_ops.runtime import memory
from webgpu_ops.runtime.adapters import choose_adapter


def test_hardware_comes_first_and_text_selects(ctx, monkeypatch):
    kinds = ("cpu", "integrated", "discrete")
    found = [dataclasses.replace(ctx.adapter, name=f"Card {k}", kind=k, driver="") for k in kinds]
    monkeypatch.delenv("WEBGPU_OPS_ADAPTER")
    assert choose_adapter(found, None) == found[2]
    assert choose_adapter(found, "CARD int") == found[1]
    assert choose_adapter(found, found[0]) == found[0]
    monkeypatch.setenv("WEBGPU_OPS_ADAPTER", "integrated")
    assert choose_adapter(found, None) == found[1]
    with pytest.raises(wo.ArgumentError, match=r"'Voodoo' matches none .*Card cpu"):
        choose_adapter(found, "Voodoo")


def test_two_cards_of_one_model_are_told_apart(monkeypatch):
    card = wo.adapters()[0]._handle
    twins = [mock.Mock(info=card.info, features=(), limits=card.limits) for _ in "ab"]
    monkeypatch.setattr("wgpu.gpu.enumerate_adapters_sync", lambda: twins)
    assert choose_adapter(wo.adapters(), wo.adapters()[1])._handle is twins[1]


@pytest.mark.parametrize(
    "options",
    [{"limits": "mobile"}, {"features": ["f16"]}, {"features": "subgroups"}, {"backend": "x"}],
)
def test_bad_options(options):
    with pytest.raises(wo.ArgumentError, match=next(iter(options))):
        wo.Context(**options)


@pytest.mark.skipif(sys.platform != "linux", reason="hides the Vulkan drivers")
def test_with_no_adapter_the_error_says_what_to_install():
    result = run_python("import webgpu_ops as wo; wo.Context()", VK_ICD_FILENAMES=os.devnull)
    assert "DeviceError" in result.stderr
    assert "mesa-vulkan-drivers" in result.stderr


def test_a_software_adapter_is_announced_once(ctx):
    result = run_python("import webgpu_ops as wo; wo.Context(); wo.Context()")
    assert result.returncode == 0
    assert result.stderr.count("software adapter") == (ctx.adapter.kind == "cpu")


def test_importing_loads_no_extra_and_no_device():
    result = run_python("import sys; from webgpu_ops import *; print(*sys.modules)")
    loaded = set(result.stdout.split())
    assert "webgpu_ops.models" in loaded
    assert not loaded & {"wgpu", "safetensors", "huggingface_hub", "tokenizers", "torch", "typer"}


def test_memory_is_counted_and_buffers_are_reused():
    with wo.Context() as ctx:
        assert (ctx.memory.used, ctx.memory.peak) == (0, 0)
        x = ctx.empty(1000)
        buffer, alias = x._storage.buffer, wo.ops.reshape(x, (10, 100))
        del x
        assert ctx.memory.used == 4000
        del alias
        assert (ctx.memory.used, ctx.memory.peak) == (0, 4000)
        assert ctx.empty(999)._storage.buffer is buffer


def test_tensors_dropped_while_queued_are_freed_only_afterwards(monkeypatch):
    monkeypatch.setattr(memory, "_POOL_FLOOR", 0)
    with wo.Context() as ctx:
        total = ctx.zeros(())
        for size in range(1000, 30_000, 1000):
            total = total + wo.ops.sum(ctx.full(size, 1))
        assert total.item() == sum(range(1000, 30_000, 1000))
        assert ctx.memory._idle_bytes <= 2 * ctx.memory.used
