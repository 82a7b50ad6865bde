"""Wherever memory runs out, the call gives its value or a LimitError, and nothing is lost."""

import itertools
import math
import sys

import numpy as np
import pytest
import wgpu
from processes import run_python

import webgpu_ops as wo
from webgpu_ops.backends.native import direct, running

VALUES = np.arange(400_000, dtype=np.float32) % 97  # several of the reserve's pieces


def eager(ctx, x):
    rows = wo.ops.reshape(x, (400, -1))
    return wo.ops.sum(rows * 2 + 1, 1), (2 * VALUES + 1).reshape(400, -1).sum(1)


def compiled(ctx, x):
    total = ctx.zeros(x.shape)

    @wo.compile
    def step(y):
        total.__iadd__(y - wo.ops.max(y * 2))
        return total + 1

    step(x)
    return step(x), 2 * (VALUES - 192) + 1


def written(ctx, x):
    y = ctx.zeros(x.shape)
    y.write(VALUES[::-1])
    return y + ctx.full(x.shape, 3), VALUES[::-1] + 3


def recorded(ctx, x):
    total = ctx.zeros(x.shape)
    with ctx.record() as recording:
        total += x * 2
    recording.replay()
    recording.replay()
    return total, 6 * VALUES


def profiled(ctx, x):
    with ctx.profile():
        return x + x + x, 3 * VALUES


def differentiated(ctx, x):
    w = ctx.tensor(VALUES, requires_grad=True)
    wo.ops.sum(w * x).backward()
    return w.grad, VALUES


class Allocator:
    """Refuses the allocations with numbers from `first` up to `end`."""

    def __init__(self, create):
        self.create = create
        self.refuse(0, 0)

    def refuse(self, first, end):
        self.first, self.end, self.count = first, end, 0

    def __call__(self, *arguments, **named):
        self.count += 1
        if self.first < self.count <= self.end:
            raise wgpu.GPUOutOfMemoryError("Not enough memory left.")
        return self.create(*arguments, **named)


@pytest.fixture
def allocator(monkeypatch):
    monkeypatch.setattr(direct, "create_buffer", allocator := Allocator(direct.create_buffer))
    return allocator


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "sanitized"])
def own(request):
    with wo.Context(sanitize=request.param) as context:
        yield context


def empty_the_pools(ctx):
    ctx.memory._take_returns()
    ctx.memory._shrink_pool(0)
    ctx.wait()
    ctx._queue.device._staging.clear()


@pytest.mark.parametrize("program", [eager, compiled, written, recorded, profiled, differentiated])
@pytest.mark.parametrize("failures", [1, math.inf])
def test_each_allocation_fails_in_turn(own, allocator, program, failures):
    x, counter, refused = own.tensor(VALUES), own.zeros(()), 0
    for first in itertools.count():
        empty_the_pools(own)
        counter += 1  # still queued when memory runs out
        allocator.refuse(first, first + failures)
        try:
            result, expected = program(own, x)
        except wo.LimitError:
            refused += 1
        else:
            np.testing.assert_array_equal(result.numpy(), expected)
        result, reached = None, allocator.count > first
        np.testing.assert_array_equal(x.numpy(), VALUES)
        assert counter.item() == first + 1
        allocator.refuse(0, 0)
        if not reached:
            break
    assert first > 1
    assert own._sanitizer or bool(refused) == (failures > 1)


def test_each_allocation_of_a_new_context_fails_in_turn(allocator):
    for first in itertools.count():
        allocator.refuse(first, math.inf)
        try:
            context = wo.Context()
        except wo.LimitError:
            continue
        allocator.refuse(0, 0)
        with context:
            assert first and context.full(1, 2).item() == 2
        return


@pytest.mark.quick
def test_a_read_that_the_host_cannot_hold_loses_no_fault(ctx, monkeypatch):
    table, large = ctx.zeros((2, 4)), ctx.tensor(VALUES)
    with monkeypatch.context() as patch:
        patch.setattr(running, "_host_bytes", lambda data: bytearray(data[: 99 * (len(data) < 99)]))
        wo.ops.embedding(table, ctx.tensor([5]))
        with pytest.raises(wo.ArgumentError, match="index 5"):
            large.numpy()
        with pytest.raises(wo.LimitError, match="no memory"):
            large.numpy()
    np.testing.assert_array_equal(large.numpy(), VALUES)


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


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_memory_that_really_runs_out(ctx):
    if ctx.adapter.kind != "cpu":
        pytest.skip("only a software driver's memory is the process's")
    result = run_python("""
        import resource, numpy as np, pytest, webgpu_ops as wo
        ctx = wo.Context()
        x, large, data = ctx.full(4, 1), ctx.zeros(1 << 25), np.ones(1 << 20, "float32")
        (x + x).numpy()

        def leave(mebibytes):
            with open("/proc/self/statm") as sizes:
                mapped = int(sizes.read().split()[0]) * resource.getpagesize()
            limit = mapped + (mebibytes << 20)
            resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))

        leave(270)
        queued, held = x + x, []
        with pytest.raises(wo.LimitError, match="no memory"):
            while True:
                held.append(ctx.tensor(data))
        assert queued.numpy().tolist() == [2] * 4
        assert all(each.numpy().all() for each in held)
        assert wo.ops.softmax(x).numpy().tolist() == [0.25] * 4

        leave(4)
        doubles = np.broadcast_to(1.0, 1 << 25)
        for use in (
            large.numpy, wo.Context, lambda: large.write(doubles), lambda: ctx.tensor(doubles),
            lambda: ctx.full(1 << 25, 1), lambda: x.__imul__(x),
        ):
            with pytest.raises(wo.LimitError, match="no memory"):
                use()
        assert x.numpy().tolist() == [1] * 4

        held.clear()
        leave(800)
        assert not large.numpy()[::4096].any()
    """)
    assert result.returncode == 0, result.stderr
