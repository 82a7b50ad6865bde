"""Choosing an adapter, and counting memory."""

import dataclasses
import os
import sys
from unittest import mock

import pytest
from processes import run_python

import webgpu_ops as wo
from webgpu_ops.backends import null
from webgpu_ops.backends.native import direct
from webgpu_ops.runtime import memory
from webgpu_ops.runtime.adapters import choose_adapter

OUT_OF_RANGE = """
@group(0) @binding(0) var<storage, read_write> x: array<u32>;
@compute @workgroup_size(1) fn main() {
    var local = array(7u, 7u, 7u, 7u);
    local[x[0]] = 9u;
    x[1] = local[x[0] + 1u];
}"""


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
    ("name", "number", "vendor"),
    [
        ("Radeon RX 6800", 0x1002, "amd"),
        ("Apple M2 Pro", 0, "apple"),
        ("Apple M1 (G13G B1)", 0x10005, "apple"),
        ("Intel(R) Iris(TM) Plus Graphics", 0, "intel"),
        ("llvmpipe", 0x10005, ""),
    ],
)
def test_the_vendor_is_known_by_number_or_by_name(monkeypatch, name, number, vendor):
    card = wo.adapters()[0]._handle
    info = {**card.info, "device": name, "vendor_id": number}
    found = mock.Mock(info=info, features=(), limits=card.limits)
    monkeypatch.setattr("wgpu.gpu.enumerate_adapters_sync", lambda: [found])
    assert wo.adapters()[0]._vendor == vendor


@pytest.mark.quick
@pytest.mark.parametrize("sanitize", [False, True])
def test_only_built_in_kernels_lose_their_checks(sanitize):
    with wo.Context(sanitize=sanitize) as ctx:
        x = ctx.full(4, 1)
        with mock.patch.object(direct, "compile_unchecked", wraps=direct.compile_unchecked) as spy:
            ctx.kernel(OUT_OF_RANGE)
            assert not spy.called
            assert (x + x).numpy().tolist() == [2] * 4
            assert spy.call_count == (not sanitize)


def test_a_users_index_cannot_leave_its_array(each_driver):
    x = each_driver.tensor([1 << 28, 0], "uint32")
    each_driver.kernel(OUT_OF_RANGE)(x, threads=1)
    assert x.numpy()[1] in (0, 7, 9)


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


def test_a_loop_gets_the_same_buffers_in_every_round():
    ctx, rounds = wo.Context(null.ADAPTER), []
    for _ in range(5):
        held = [ctx.empty(10) for _ in range(5)]
        rounds.append([each._storage.buffer for each in held])
        for index in (1, 2, 3, 4, 0):
            held[index] = None
    assert rounds[1:] == [rounds[1]] * 4


def test_tensors_dropped_while_queued_are_freed_only_afterwards(monkeypatch):
    monkeypatch.setattr(memory, "_POOL_FLOOR", 0)
    with wo.Context() as ctx:
        total = ctx.zeros(())
        for size in range(1000, 30_000, 1000):
            total = total + wo.ops.sum(ctx.full(size, 1))
        assert total.item() == sum(range(1000, 30_000, 1000))
        assert ctx.memory._idle_bytes <= 2 * ctx.memory.used
