"""Wherever memory runs out, the call gives its value or a LimitError, and nothing is lost."""

import itertools
import math
import sys
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import wgpu
from processes import run_python

import webgpu_ops as wo
from webgpu_ops.backends.browser import server
from webgpu_ops.backends.native import device, direct, running
from webgpu_ops.runtime import uploads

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


GAIN = """
@group(0) @binding(0) var picture: texture_2d<f32>;
@group(0) @binding(1) var out: texture_storage_2d<r32float, write>;
@group(0) @binding(2) var<uniform> gain: f32;
@compute @workgroup_size(8, 8) fn main(@builtin(global_invocation_id) id: vec3u) {
    textureStore(out, id.xy, gain * textureLoad(picture, id.xy, 0));
}"""


def textured(ctx, x):
    texels = VALUES[: 24 * 40].reshape(24, 40)
    picture, out = ctx.texture(texels), ctx.empty_texture(texels.shape, "r32float")
    amplify, gain = ctx.shader(GAIN).kernel(), ctx.tensor(1.0)
    grid = ctx.tensor([5, 3, 1], "uint32")
    with ctx.record() as recording:
        gain += 1
        amplify(picture=picture, out=out, gain=gain, workgroups=grid)
    recording.replay()
    return out, 3 * texels


class Allocator:
    """Refuses the allocations with numbers from `first` up to `end`."""

    def __init__(self):
        self.refuse(0, 0)

    def refuse(self, first, end):
        self.first, self.end, self.count = first, end, 0

    def __call__(self, create, *arguments, **named):
        self.count += 1
        if self.first < self.count <= self.end:
            raise wgpu.GPUOutOfMemoryError("Not enough memory left.")
        return create(*arguments, **named)


@pytest.fixture
def allocator(monkeypatch):
    allocator = Allocator()
    for module, name in (direct, "create_buffer"), (device, "create_texture"):
        monkeypatch.setattr(module, name, partial(allocator, getattr(module, name)))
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


@pytest.mark.parametrize(
    "program", [eager, compiled, written, recorded, profiled, differentiated, textured]
)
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


def until_the_host_is_full(function, calls):
    allowed = iter(range(calls))

    def limited(*arguments):
        if next(allowed, None) is None:
            raise MemoryError
        return function(*arguments)

    return limited


@pytest.mark.parametrize("recording", [False, True])
def test_a_write_is_all_or_nothing(anywhere, monkeypatch, recording):
    monkeypatch.setattr(uploads, "_PIECE", 64)
    old, new, refused = np.zeros(113, "float16"), np.arange(1, 114, dtype="float16"), 0
    for copies in range(5):
        x, given = anywhere.tensor(old), new.copy()
        version = x._storage.version
        with monkeypatch.context() as patch:
            patch.setattr(uploads, "_copy", until_the_host_is_full(uploads._copy, copies))
            try:
                with anywhere.record() if recording else nullcontext():
                    x.write(given)
            except wo.LimitError:
                refused += 1
        given[:] = -1
        np.testing.assert_array_equal(x.numpy(), old if x._storage.version == version else new)
        assert (x._storage.version == version) == (copies < refused)
    assert refused == (4 if recording else 1)


def test_a_textures_write_is_all_or_nothing(ctx, monkeypatch):
    texture = ctx.empty_texture((5, 8192, 1), "r8uint", dimension="2d-array")  # two pieces
    with monkeypatch.context() as patch, pytest.raises(wo.LimitError, match="no memory"):
        patch.setattr(np, "pad", until_the_host_is_full(np.pad, 1))
        texture.write(np.ones(texture.shape, "uint8"))
    assert not texture.numpy().any()


def test_a_browsers_reply_that_the_host_cannot_hold_fails_only_its_read(chromium, monkeypatch):
    def small_only(size=0):
        if size > 1000:
            raise MemoryError
        return bytearray(size)

    large, small = chromium.tensor(VALUES), chromium.tensor([1.0, 2.0])
    with monkeypatch.context() as patch:
        patch.setattr(server, "bytearray", small_only, raising=False)
        with pytest.raises(wo.LimitError, match="no memory"):
            large.numpy()
        assert small.numpy().tolist() == [1, 2]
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
        picture = ctx.empty_texture((2048, 4096), "r32float")
        (x + x).numpy(), picture.numpy()

        def leave(mebibytes):
            with open("/proc/self/statm") as sizes:
                mapped = int(sizes.read().split()[0]) * resource.getpagesize()
            limit = mapped + (mebibytes << 20)
            resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))

        leave(600)
        for _ in range(30):  # Together they would not fit.
            ctx.empty_texture((4096, 4096), "r32float", mip_levels=13).level(12).numpy()
        with pytest.raises(wo.LimitError, match="no memory"):
            [ctx.empty_texture((4096, 4096), "r32float") for _ in range(30)]
        ctx.wait()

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
            lambda: ctx.full(1 << 25, 1), lambda: x.__imul__(x), lambda: large + doubles,
            lambda: large.__setitem__(..., doubles), picture.numpy,
        ):
            with pytest.raises(wo.LimitError, match="no memory|Unable to allocate"):
                use()
        assert x.numpy().tolist() == [1] * 4

        held.clear()
        leave(800)
        assert not large.numpy()[::4096].any()
    """)
    assert result.returncode == 0, result.stderr
