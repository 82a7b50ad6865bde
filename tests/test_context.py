"""Choosing an adapter, memory, and the ends of a context's life."""

import dataclasses
import gc
import os
import subprocess
import sys
import textwrap

import pytest

import webgpu_ops as wo
from webgpu_ops.runtime import memory
from webgpu_ops.runtime.adapters import choose_adapter


def run_python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )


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


def test_running_out_of_memory_empties_the_pool_and_leaves_the_context_usable(monkeypatch):
    with wo.Context() as ctx:
        kept = ctx.full(3, 2) * 2
        ctx.empty(1 << 20)

        def refuse(size):
            raise wo.LimitError("no memory")

        with monkeypatch.context() as patch, pytest.raises(wo.LimitError):
            patch.setattr(ctx._queue.device, "create_buffer", refuse)
            ctx.empty(1 << 21)
        assert ctx.memory._idle_bytes == 0
        assert (kept + 1).numpy().tolist() == [5, 5, 5]


def test_closing_finishes_reads_and_refuses_later_use():
    with wo.Context() as ctx:
        x = ctx.full(2, 3)
        kernel = ctx.kernel("@compute @workgroup_size(1) fn main() {}")
        read = (x + x).read()
    assert read.result(timeout=0).tolist() == [6, 6]
    ctx.close()
    uses = [x.numpy, ctx.wait, lambda: x + x, lambda: x.write([1, 2]), lambda: ctx.empty(1)]
    for use in [*uses, lambda: kernel(threads=1), lambda: ctx.kernel("")]:
        with pytest.raises(wo.DeviceError, match="closed"):
            use()


def test_exit_with_work_in_flight():
    result = run_python("""
        import webgpu_ops as wo
        ctx = wo.Context()
        x = ctx.full(1 << 22, 1)
        reads = [(x + x).read() for _ in range(5)]
        reads[-1].add_done_callback(lambda read: print(read.result()[0]))
        x + x
    """)
    assert (result.returncode, result.stdout.strip()) == (0, "2.0")
    assert "Traceback" not in result.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("use", ["x.numpy()", "wo.Context().zeros(1).numpy()"])
def test_a_forked_child_is_told_to_spawn(use):
    result = run_python(f"""
        import os, signal, webgpu_ops as wo
        x = wo.Context().zeros(1)
        if os.fork() == 0:
            signal.alarm(20)
            try:
                {use}
            except wo.DeviceError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """)
    assert "'spawn'" in result.stdout


def test_a_context_outlives_the_main_thread():
    result = run_python("""
        import atexit, threading, webgpu_ops as wo
        x = wo.Context().full(1, 3)
        atexit.register(lambda: print(x.item()))
        def later():
            threading.main_thread().join()
            print(x.item())
        threading.Thread(target=later).start()
    """)
    assert result.stdout.split() == ["3.0", "3.0"]


@pytest.mark.parametrize("step", ["encode", "start"])
def test_an_interrupted_submit_runs_its_work_exactly_once(ctx, monkeypatch, step):
    x = ctx.zeros(1)
    x += 1
    device = ctx._queue.device
    owner = device._encoder if step == "encode" else device._worker
    original = getattr(owner, step)

    def interrupted(*arguments):
        original(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, step, interrupted)
        x.read()
    assert x.item() == 1


def test_a_tensor_freed_by_the_cycle_collector_returns_a_usable_buffer(ctx):
    cycle = [ctx.empty(54321)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert ctx.full(54321, 3).numpy()[-1] == 3
