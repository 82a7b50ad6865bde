"""Closing, exiting, forking, Ctrl-C, threads, finalisers, and losing the device.

Each misuse that would make wgpu abort runs in a process of its own.
"""

import concurrent.futures
import contextlib
import gc
import os
import sys
import textwrap
import threading
import weakref

import numpy as np
import pytest
from checking import map_arrays, prepare
from processes import run_python

import webgpu_ops as wo
from webgpu_ops.backends.native import direct
from webgpu_ops.reference import REFERENCES
from webgpu_ops.runtime import uploads

PRELUDE = """
import gc, os, signal, threading
import numpy as np, pytest
import webgpu_ops as wo
from webgpu_ops.runtime import memory

memory._POOL_FLOOR = 0  # Dropped buffers are destroyed at once.
ctx = wo.Context()
x = ctx.full(4, 1)
bump = ctx.kernel('''
@group(0) @binding(0) var<storage, read_write> x: array<f32>;
@compute @workgroup_size(1) fn main() { x[0] += 1; }''')

def stall():
    "Keep the device busy until the event is set."
    release = threading.Event()
    ctx._queue.device._worker.start(release.wait)
    return release
"""

WOULD_ABORT = {
    "a tensor dropped while queued": """
        y = wo.ops.sum(ctx.full(1 << 20, 2))
        gc.collect()
        assert y.item() == 2 << 20
    """,
    "a tensor dropped while being read": """
        release = stall()
        read = ctx.full(1 << 21, 3).read()
        ctx.submit()
        release.set()
        assert read.result()[-1] == 3
    """,
    "tensors dropped while recorded": """
        large = ctx.full(1 << 20, 1)
        with ctx.record() as recording:
            x += wo.ops.sum(large * 2)
        del large
        ctx.wait()
        other = ctx.full(1 << 20, 7)
        recording.replay()
        assert x.numpy()[0] == 1 + (4 << 20)
    """,
    "a recording dropped while queued": """
        with ctx.record() as recording:
            bump(x, threads=1)
        release = stall()
        recording.replay()
        read = x.read()
        del recording
        gc.collect()
        release.set()
        assert read.result()[0] == 3
    """,
    "the same work submitted twice": """
        with ctx.record() as recording:
            bump(x, threads=1)
        for _ in range(3):
            recording.replay()
            recording.replay()
            ctx.submit()
        assert x.numpy()[0] == 8
    """,
    "another device's tensor": """
        bump(x, threads=1)
        with pytest.raises(wo.ArgumentError, match="another Context"):
            bump(wo.Context().zeros(1), threads=1)
        assert x.numpy()[0] == 2
    """,
    "an empty binding": """
        bump(x, threads=1)
        with pytest.raises(wo.ArgumentError, match="at least 4 bytes"):
            bump(ctx.zeros(0), threads=1)
        assert x.numpy()[0] == 2
    """,
    "cancelled reads": """
        release = stall()
        assert all(x.read().cancel() for _ in range(20))
        bump(x, threads=1)
        reads = [x.read() for _ in range(20)]
        release.set()
        assert [read.result()[0] for read in reads] == [2] * 20
    """,
    "closing with reads pending": """
        release = stall()
        reads = [(x * factor).read() for factor in range(20)]
        threading.Timer(0.1, release.set).start()
        ctx.close()
        assert [read.result(0)[0] for read in reads] == list(range(20))
    """,
    "closing from a callback": """
        release, closed = stall(), threading.Event()
        x.read().add_done_callback(lambda _: (ctx.close(), closed.set()))
        later = x.read()
        release.set()
        assert closed.wait(60) and later.result()[0] == 1
    """,
    "closing under other threads": """
        ends, started = [], threading.Barrier(5)
        def work():
            started.wait()
            try:
                for size in range(1, 1 << 20):
                    assert (ctx.full(size, 1) + 1).numpy()[-1] == 2
            except Exception as error:
                ends.append(f"{type(error).__name__}: {error}")
        threads = [threading.Thread(target=work) for _ in range(4)]
        for thread in threads:
            thread.start()
        started.wait()
        (x + 1).numpy()
        ctx.close()
        for thread in threads:
            thread.join()
        assert ends == ["DeviceError: this Context is closed"] * 4, ends
    """,
    "a context dropped with a read pending": """
        release = stall()
        read = (x + x).read()
        del ctx, x, bump
        gc.collect()
        release.set()
        assert read.result()[0] == 2
    """,
    "a lost device": """
        release = stall()
        futures = [(x + x).read() for _ in range(5)] + [ctx.submit()]
        ctx._queue.device._device.destroy()
        with pytest.raises(wo.DeviceError, match="make a new Context.*lost"):
            ctx.empty(1 << 20)
        futures.append(x.read())
        release.set()
        assert all(type(future.exception()) is wo.DeviceError for future in futures)
        for use in (ctx.wait, x.numpy, lambda: wo.ops.exp(x)):
            with pytest.raises(wo.DeviceError, match="lost"):
                use()
        ctx.close()
        assert wo.Context().full((), 5).item() == 5
    """,
    "a device lost while a read is running": """
        from webgpu_ops.backends.native import direct
        ctx.wait()
        poll = direct.poll
        def lose(device, wait):
            poll(device, wait=True)
            device.destroy()
            poll(device, wait=True)
        direct.poll = lose
        with pytest.raises(wo.DeviceError, match="make a new Context"):
            x.numpy()
    """,
}

NEED_POSIX = {
    "Ctrl-C during a wait": """
        release = stall()
        bump(x, threads=1)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for wait in (ctx.wait, x.numpy, ctx._queue.drain):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            with pytest.raises(KeyboardInterrupt):
                wait()
        release.set()
        assert x.numpy()[0] == 2
    """,
    "Ctrl-C at any moment": """
        def interrupt(*_):
            if armed:
                raise KeyboardInterrupt

        def work(size):
            y = ctx.full(size, 2)
            with ctx.record() as recording:
                z = y * y + 1
            recording.replay()
            assert (z.numpy() == 5).all()

        random, armed = np.random.default_rng(0), False
        signal.signal(signal.SIGALRM, interrupt)
        work(64)
        for _ in range(int(os.environ.get("INTERRUPTS", 1000))):
            size, pause = 64 * random.integers(1, 100), random.uniform(1e-6, 1e-3)
            try:
                armed = True
                signal.setitimer(signal.ITIMER_REAL, pause)
                work(size)
                armed = False
            except KeyboardInterrupt:
                armed = False
            work(size)
    """,
}


@pytest.mark.parametrize("case", WOULD_ABORT | NEED_POSIX)
def test_no_abort_and_no_lost_work(case):
    if case in NEED_POSIX and os.name != "posix":
        pytest.skip("needs signals")
    result = run_python(PRELUDE + textwrap.dedent((WOULD_ABORT | NEED_POSIX)[case]))
    assert result.returncode == 0, result.stderr


@pytest.fixture(scope="module")
def closed_context_and_inputs():
    with wo.Context() as context:
        return {name: prepare(context, each.samples[0])[1] for name, each in REFERENCES.items()}


@pytest.mark.parametrize("name", REFERENCES)
def test_every_op_refuses_a_closed_context(closed_context_and_inputs, name):
    args, kwargs = closed_context_and_inputs[name]
    with pytest.raises(wo.DeviceError, match="closed"):
        getattr(wo.ops, name)(*args, **kwargs)


@pytest.mark.parametrize("name", REFERENCES)
def test_every_op_refuses_each_tensor_from_another_context(ctx, context_for, name):
    other = context_for("gpu-variants")
    for call in REFERENCES[name].samples:
        arguments, tensors = prepare(ctx, call)[1], []
        map_arrays(tensors.append, arguments, wo.Tensor)
        for moved in tensors if len(tensors) > 1 else ():
            foreign = {moved: other.empty(moved.shape, moved.dtype)}
            args, kwargs = map_arrays(lambda x, to=foreign: to.get(x, x), arguments, wo.Tensor)
            with pytest.raises(wo.ArgumentError, match="Context"):
                getattr(wo.ops, name)(*args, **kwargs)


def test_another_thread_never_sees_half_a_write_or_a_replay(ctx, monkeypatch):
    monkeypatch.setattr(uploads, "_PIECE", 64)
    x, total, stop = ctx.zeros(4096), ctx.zeros(1), threading.Event()
    with ctx.record() as recording:
        for _ in range(100):
            total += 1

    def change():
        while not stop.is_set():
            x.write(np.full(4096, total.item()))
            recording.replay()

    interval = sys.getswitchinterval()
    with concurrent.futures.ThreadPoolExecutor(2) as pool, contextlib.ExitStack() as stack:
        stack.callback(stop.set)
        stack.callback(sys.setswitchinterval, interval)
        sys.setswitchinterval(1e-5)
        changing = [pool.submit(change) for _ in range(2)]
        seen = [(np.ptp(x.numpy()), total.item() % 100) for _ in range(30)]
    assert [each.result() for each in changing] == [None, None]
    assert set(seen) == {(0, 0)}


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
def test_a_forked_child_is_told_to_spawn_and_can_drop_everything_and_exit():
    program = """
        import asyncio, sys
        def use_and_close():
            with wo.Context() as context:
                cycle = [context.full(4, 1) * 2]
                cycle += [cycle, cycle[0].numpy()]
        async def awaited():
            await read
        def hold_the_lock():
            with ctx._queue.lock:
                holding.set()
                release.wait()

        gc.disable()
        use_and_close()
        with ctx.record() as recording:
            bump(x, threads=1)
        recording.replay()
        release, holding, read = stall(), threading.Event(), x.read()
        threading.Thread(target=hold_the_lock).start()
        holding.wait()
        if os.fork() == 0:
            signal.alarm(60)
            for use in (
                x.numpy, read.result, ctx.wait, recording.replay, wo.Context, wo.adapters,
                ctx.profile().__enter__, lambda: x + x, lambda: ctx.empty(1),
                lambda: x.write([1] * 4), lambda: ctx.kernel(""), lambda: asyncio.run(awaited()),
            ):
                with pytest.raises(wo.DeviceError, match="'spawn'"):
                    use()
            assert ctx.memory.used == 16
            ctx.close()
            del ctx, x, bump, recording, read, use
            gc.collect()
            sys.exit(7)
        status = os.waitstatus_to_exitcode(os.wait()[1])
        release.set()
        assert (status, read.result()[0]) == (7, 3), status
    """
    result = run_python(PRELUDE + textwrap.dedent(program))
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr


def test_a_finaliser_gets_its_value_or_an_error_wherever_it_runs():
    program = """
        class Reporter:
            def __init__(self, label, tensor):
                self.label, self.tensor = label, tensor
            def __del__(self, error=wo.DeviceError):
                try:
                    print(self.label, self.tensor.numpy()[0])
                except error as cause:
                    print(self.label, str(cause).partition("used ")[2][:12])
                    self.tensor._context.close()

        # Its context is in the same cycle.
        cycle = Reporter("cycle", wo.Context().full(1, 5))
        cycle.itself = cycle
        del cycle
        gc.collect()

        held = [Reporter("worker", x)]
        device, ctx.close = ctx._queue.device, tuple
        device._worker.start(held.clear)
        ctx.wait()

        held, encode = [Reporter("encoder", x)], device._encoder.encode
        device._encoder.encode = lambda *arguments: held.clear() or encode(*arguments)
        bump(x, threads=1)
        assert x.numpy()[0] == 2
        del ctx.close, device._encoder.encode
        last = Reporter("exit", x)
    """
    result = run_python(PRELUDE + textwrap.dedent(program))
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines() == [
        "cycle 5.0",
        "worker by a __del__",
        "encoder by a __del__",
        "exit while Python",
    ]


def test_a_finaliser_or_a_signal_handler_during_a_compile_gets_no_hang():
    result = run_python("""
        import _thread, signal, webgpu_ops as wo
        from webgpu_ops.backends.native import direct
        ctx, compile_unchecked = wo.Context(), direct.compile_unchecked
        x, double = ctx.tensor([1.0]), wo.compile(lambda x: 2 * x)

        def tried(call):
            try:
                print(call(x).item())
            except wo.DeviceError as error:
                print("refused" if "__del__" in str(error) else str(error).split()[-1])

        def during_a_compile(act):
            direct.compile_unchecked = lambda *a, **k: act() or compile_unchecked(*a, **k)

        during_a_compile(lambda: tried(double))
        tried(double)
        signal.signal(signal.SIGINT, lambda *_: ctx.close())
        during_a_compile(_thread.interrupt_main)
        tried(wo.ops.exp)
    """)
    assert result.stdout.split() == ["refused", "2.0", "closed"], result.stderr


def test_a_closed_context_frees_its_device_without_the_cycle_collector():
    result = run_python("""
        import gc, wgpu, webgpu_ops as wo
        gc.disable()
        with wo.Context() as ctx:
            print((ctx.tensor(1) + 1).item())
        del ctx
        print(wgpu.diagnostics.wgpu_native_counts.get_dict()["Device"]["count"])
    """)
    assert result.stdout.split() == ["2", "0"], result.stderr


def test_contexts_that_are_dropped_unclosed_do_not_pile_up():
    result = run_python("""
        import gc, wgpu, webgpu_ops as wo
        gc.set_threshold(10**9)
        for _ in range(10):
            (wo.Context().tensor(1) + 1).item()
        print(wgpu.diagnostics.wgpu_native_counts.get_dict()["Device"]["count"])
    """)
    assert 0 < int(result.stdout) <= 4, result.stderr


def test_a_dropped_context_ends_its_threads():
    before = set(threading.enumerate())
    assert wo.Context().full(1, 2).item() == 2
    started = set(threading.enumerate()) - before
    for _ in range(100):
        gc.collect()
        if not (started := [each for each in started if each.join(0.1) or each.is_alive()]):
            break
    assert not started


def test_dropped_kernels_leave_nothing_behind(monkeypatch):
    monkeypatch.setattr("webgpu_ops.runtime.context._CACHED_PIPELINES", 2)
    with wo.Context() as ctx:
        x, pipelines = ctx.zeros(1), []
        for number in range(8):
            kernel = ctx.kernel(f"""
                @group(0) @binding(0) var<storage, read_write> x: array<f32>;
                @compute @workgroup_size(1) fn main() {{ x[0] += {number}; }}""")
            kernel(x, threads=1)
            pipelines.append(weakref.ref(kernel._compiled((), False).pipeline.handle))
        assert x.item() == 28
        ctx.wait()
        assert [each() is None for each in pipelines] == [True] * 6 + [False] * 2


def test_a_later_batch_starts_while_an_earlier_read_is_pending(ctx, monkeypatch):
    """No work ends here until three batches are on the device."""
    x, submitted = ctx.full(1, 1), []
    ctx.wait()
    submit, served = direct.submit, direct.all_served
    monkeypatch.setattr(direct, "submit", lambda *given: submitted.append(submit(*given)))
    monkeypatch.setattr(direct, "all_served", lambda given: len(submitted) > 2 and served(given))
    reads = [(x * factor).read() for factor in range(3)]
    assert [read.result(60)[0] for read in reads] == [0, 1, 2]


def test_threads_open_contexts_at_once():
    result = run_python("""
        import concurrent.futures, webgpu_ops as wo
        def use(number):
            with wo.Context() as ctx:
                return ctx.tensor(number).item()
        print(*concurrent.futures.ThreadPoolExecutor(4).map(use, range(12)))
    """)
    assert result.stdout.split() == [str(number) for number in range(12)], result.stderr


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
    if step == "encode" and ctx.adapter.backend == "chromium":
        pytest.skip("the browser does the encoding")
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


def test_a_batch_can_hold_more_uniforms_than_the_arena(ctx):
    add = ctx.kernel("""
        @group(0) @binding(0) var<storage, read_write> x: array<f32>;
        @group(1) @binding(0) var<uniform> table: array<vec4f, 4096>;
        @group(1) @binding(1) var<uniform> factor: f32;
        @compute @workgroup_size(1) fn main() { x[0] = x[0] * factor + table[4095].w; }""")
    x, expected = ctx.zeros(1), 0
    for number in range(40):
        add(x, table=np.full((4096, 4), number), factor=(-1) ** number, threads=1)
        expected = expected * (-1) ** number + number
    assert x.item() == expected
