"""A context on an application's wgpu-py device, and buffers that both of them use."""

import gc
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
import wgpu
from processes import run_python

import webgpu_ops as wo
from webgpu_ops.backends import null
from webgpu_ops.backends.interface import BROWSER_LIMITS

EXAMPLES = Path(__file__).parents[2] / "examples"
USAGE = "STORAGE|COPY_SRC|COPY_DST"
ADD = """
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&y) { y[id.x] += x[id.x]; }
}"""


@pytest.fixture(scope="module")
def new_device(ctx):
    return ctx.adapter._handle.request_device_sync


@pytest.fixture(scope="module")
def gpu_device(new_device):
    """With WebGPU's default limits and no features."""
    return new_device(required_limits=BROWSER_LIMITS)


@pytest.fixture(scope="module")
def guest(gpu_device):
    with wo.Context.from_device(gpu_device) as context:
        yield context


@pytest.fixture(scope="module")
def sanitized(gpu_device):
    with wo.Context.from_device(gpu_device, sanitize=True) as context:
        yield context


@pytest.fixture(params=["guest", "sanitized"])
def each_guest(request):
    return request.getfixturevalue(request.param)


def holding(device, values, dtype="f4", **options):
    return device.create_buffer_with_data(data=np.asarray(values, dtype), usage=USAGE, **options)


def seen(buffer, dtype="f4"):
    """What the application reads."""
    return np.frombuffer(buffer._device.queue.read_buffer(buffer), dtype).tolist()


def test_a_context_keeps_to_what_the_device_was_opened_with(guest, new_device, ctx):
    assert (guest.features, guest.limits) == (set(), BROWSER_LIMITS)
    assert guest.adapter.name == ctx.adapter.name
    a = np.random.default_rng(0).standard_normal((33, 70), "f4")
    assert np.allclose((guest.tensor(a) @ guest.tensor(a.T)).numpy(), a @ a.T, atol=1e-4)
    names = ctx.features & {"shader-f16", "subgroups"}
    required = [name.replace("subgroups", "subgroup") for name in names]  # as wgpu-py has it
    with wo.Context.from_device(new_device(required_features=required)) as other:
        assert other.features == names
    with pytest.raises(wo.DeviceError, match="lacks shader-f16"):
        wo.Context.from_device(guest.zeros(1).wgpu_buffer._device, features=["shader-f16"])


@pytest.mark.quick
def test_both_parties_work_runs_in_the_programs_order(each_guest, gpu_device):
    buffer = holding(gpu_device, np.zeros(8))
    x, doubled = each_guest.from_buffer(buffer, (2, 4), "float32"), []
    for value in range(30):
        gpu_device.queue.write_buffer(buffer, 0, np.full(8, value, "f4"))
        x += 0.5
        doubled.append(x * 2)
        if value % 3 == 0:
            assert seen(buffer) == [value + 0.5] * 8
    assert [each.numpy()[1, 3] for each in doubled] == list(range(1, 60, 2))
    assert x.wgpu_buffer is buffer


def test_a_lent_buffer_has_the_queued_work_and_is_never_reused(each_guest):
    y = each_guest.tensor([1.0, 2.0, 3.0]) * 2
    buffer = y.wgpu_buffer
    assert buffer is y.wgpu_buffer is y.span(0, 1).wgpu_buffer
    assert buffer.usage & wgpu.BufferUsage.VERTEX
    assert seen(buffer) == [2, 4, 6]
    gc.collect()
    used = each_guest.memory.used
    del y
    assert each_guest.memory.used == used - 12
    others = [each_guest.full(3, 9.0) for _ in range(50)]
    each_guest.wait()
    assert (seen(buffer), others[0].numpy()[0]) == ([2, 4, 6], 9)
    assert (each_guest.from_buffer(buffer, 3) + 1).numpy().tolist() == [3, 5, 7]


def test_a_context_with_its_own_device_lends_too(ctx):
    with wo.Context(ctx.adapter) as own:
        x = own.tensor([1.0, 2.0]) + 1
        assert seen(x.wgpu_buffer) == [2, 3]
        assert own.from_buffer(x.wgpu_buffer, ()).item() == 2


def test_closing_destroys_neither_the_device_nor_a_shared_buffer(gpu_device):
    buffer = holding(gpu_device, [1, 2, 3, 4])
    with wo.Context.from_device(gpu_device) as context:
        x = context.from_buffer(buffer, 4)
        x *= 2
        kept = x + 1
        lent = [kept.wgpu_buffer, (x + 2).wgpu_buffer]
        context.wait()
    assert list(map(seen, [buffer, *lent])) == [[2, 4, 6, 8], [3, 5, 7, 9], [4, 6, 8, 10]]
    for use in (lambda: kept.wgpu_buffer, lambda: context.from_buffer(buffer, 4)):
        with pytest.raises(wo.DeviceError, match="closed"):
            use()


@pytest.mark.parametrize(
    ("dtype", "length", "spare"),
    [("f4", 1, 0), ("f4", 1027, 0), ("f4", 5, 3), ("i4", 6, 1), ("f2", 3, 1), ("f2", 6, 0)],
)
def test_ops_take_a_buffer_of_any_length_and_touch_nothing_after_the_tensor(
    each_guest, gpu_device, dtype, length, spare
):
    values = np.arange(length + spare, dtype=dtype) % 7
    buffer = holding(gpu_device, values, dtype)
    x = each_guest.from_buffer(buffer, length, dtype)
    with each_guest.record() as recording:
        x += 1
        total = x.sum()
    recording.replay()
    values[:length] += 2
    assert seen(buffer, dtype) == values.tolist()
    assert total.item() == values[:length].sum()
    x.write(np.full(length, 5))
    assert seen(buffer, dtype) == [5] * length + values[length:].tolist()


def test_an_op_runs_in_windows_over_a_buffer_above_the_binding_limit(new_device):
    device = new_device(required_limits={"max-storage-buffer-binding-size": 4096})
    buffer = holding(device, np.arange(3001))
    with wo.Context.from_device(device) as context:
        x = context.from_buffer(buffer, 3001)
        x *= 2
    assert seen(buffer) == list(range(0, 6002, 2))


def test_tensors_on_one_buffer_are_known_to_overlap(each_guest, gpu_device):
    buffer = holding(gpu_device, np.arange(256))
    a, b = (each_guest.from_buffer(buffer, 256) for _ in "ab")
    add = each_guest.kernel(ADD)
    with pytest.raises(wo.ArgumentError, match=r"'x'.*'y'|'y'.*'x'"):
        add(a, b, threads=256)
    add(a.span(0, 128), b.span(128, 256), threads=128)
    square = each_guest.from_buffer(buffer, (16, 16))
    expected = np.concatenate([np.arange(128), np.arange(128, 384, 2)]).reshape(16, 16)
    a += b
    assert np.array_equal(square.numpy(), 2 * expected)

    weight = each_guest.tensor(np.ones(256), requires_grad=True)
    loss = (weight * a).sum()
    b += 1
    with pytest.raises(wo.ArgumentError, match="changed"):
        loss.backward()


def test_borrowed_buffers_give_a_grid_and_a_uniform(each_guest, gpu_device):
    add = each_guest.shader("""
        @group(0) @binding(0) var<storage, read_write> y: array<f32>;
        @group(0) @binding(1) var<uniform> gain: f32;
        @compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) {
            y[id.x] += gain;
        }""").kernel()
    buffer, borrow = holding(gpu_device, [0] * 5), each_guest.from_buffer
    grid = borrow(holding(gpu_device, [4, 1, 1], "u4"), 3, "uint32")
    add(borrow(buffer, 5), gain=borrow(holding(gpu_device, [3]), ()), workgroups=grid)
    assert seen(buffer) == [3, 3, 3, 3, 0]


def test_two_contexts_share_one_buffer(guest, sanitized):
    x = guest.zeros(4)
    y = sanitized.from_buffer(x.wgpu_buffer, 4)
    for _ in range(5):
        x += 1
        y *= 2
    assert x.numpy().tolist() == [62] * 4


def test_a_recordings_result_can_be_lent(each_guest):
    x = each_guest.tensor(np.arange(7.0))
    with each_guest.record() as recording:
        x += 1
        out = wo.ops.exp(x * 0).span(0, 3) + x.span(0, 3)
    buffer = out.wgpu_buffer
    recording.replay()
    assert seen(buffer) == [3, 4, 5]
    del out
    again = each_guest.from_buffer(buffer, 3)
    recording.replay()
    del recording
    gc.collect()
    others = [each_guest.zeros(3) for _ in range(50)]
    assert seen(buffer) == (again + others[0]).numpy().tolist() == [4, 5, 6]


def test_a_recording_does_not_reuse_a_buffer_that_it_has_lent(guest):
    x = guest.tensor([1.0, 2.0])
    with guest.record() as recording:
        buffer = (x * 2).wgpu_buffer
        later = x * 3
    x += 1
    recording.replay()
    assert (seen(buffer), later.numpy().tolist()) == ([4, 6], [6, 9])


def test_a_compiled_function_takes_a_borrowed_tensor(guest, gpu_device):
    @wo.compile
    def step(x):
        x += x * x

    buffer = holding(gpu_device, [1, 2, 3])
    for _ in range(2):
        step(guest.from_buffer(buffer, 3))
    assert seen(buffer) == [6, 42, 156]
    with pytest.raises(wo.ArgumentError, match=r"wgpu_buffer.*compiled function"):
        wo.compile(lambda x: (x + 1).wgpu_buffer)(guest.zeros(2))


def test_the_sanitizer_trusts_what_the_application_may_have_written(sanitized, gpu_device):
    x = sanitized.empty(4)
    gpu_device.queue.write_buffer(x.wgpu_buffer, 0, np.ones(4, "f4"))
    assert (x + 1).numpy().tolist() == [2] * 4
    with pytest.raises(wo.SanitizerError, match=r"out of bounds|out-of-bounds"):
        sanitized.kernel(ADD)(sanitized.from_buffer(x.wgpu_buffer, 2), x * 1, threads=4)
        sanitized.wait()


def test_a_dropped_tensor_lets_go_of_the_applications_buffer(each_guest, gpu_device):
    buffer = gpu_device.create_buffer(size=17 << 20, usage=USAGE)
    x = each_guest.from_buffer(buffer, 4)
    x += 1
    gone = weakref.ref(buffer), weakref.ref(x._storage.buffer)
    del x, buffer
    each_guest.wait()
    each_guest._queue.device._worker.drain()
    gc.collect()
    assert [each() for each in gone] == [None, None]


def test_wrong_arguments_are_named(guest, gpu_device, new_device):
    def buffer(size=16, usage=USAGE, **options):
        return gpu_device.create_buffer(size=size, usage=usage, **options)

    (destroyed := buffer()).destroy()
    for arguments, message in [
        ((np.zeros(4), 4), "buffer must be a wgpu.GPUBuffer, not ndarray"),
        ((holding(new_device(), [1]), 1), "another device"),
        ((buffer(usage="VERTEX|COPY_DST"), 4), "lacks STORAGE and COPY_SRC"),
        ((buffer(), 5), r"16 bytes.*float32 of shape \(5,\) needs 20"),
        ((buffer(6), 3, "float16"), "4 bytes in whole words"),
        ((buffer(0), 0), "0 bytes"),
        ((buffer(mapped_at_creation=True), 4), "buffer is mapped"),
        ((destroyed, 4), "buffer has been destroyed"),
        ((buffer(), -1), "shape"),
        ((buffer(), wo.Size("n", 4)), "from_buffer"),
        ((buffer(), 2, "float64"), "dtype"),
    ]:
        with pytest.raises(wo.ArgumentError, match=message):
            guest.from_buffer(*arguments)
    with pytest.raises(wo.ArgumentError, match="starts at byte 8"):
        _ = guest.zeros(4).span(2, 4).wgpu_buffer
    for device in (None, gpu_device.adapter, guest):
        with pytest.raises(wo.ArgumentError, match=r"device must be a wgpu\.GPUDevice"):
            wo.Context.from_device(device)
    elsewhere = wo.Context(null.ADAPTER)
    for use in (lambda: elsewhere.zeros(1).wgpu_buffer, lambda: elsewhere.from_buffer(buffer(), 1)):
        with pytest.raises(wo.ArgumentError, match="needs the wgpu backend"):
            use()
    assert guest.from_buffer(buffer(), (0, 3)).numpy().shape == (0, 3)


@pytest.mark.parametrize("whose", ["borrowed", "lent"])
def test_a_destroyed_buffer_is_refused_and_nothing_else_is_lost(each_guest, gpu_device, whose):
    x = each_guest.tensor([1.0, 2.0, 3.0, 4.0])
    if whose == "borrowed":
        x = each_guest.from_buffer(holding(gpu_device, [1, 2, 3, 4], label="points"), 4)
    buffer, other = x.wgpu_buffer, each_guest.zeros(4)
    with each_guest.record() as recording:
        doubled = x * 2
    pending = x.read()
    other += 1
    buffer.destroy()
    for use in (lambda: x + 1, x.numpy, lambda: x.write([0] * 4), recording.replay):
        with pytest.raises(wo.ArgumentError, match=r"wgpu buffer ('points' )?has been destroyed"):
            use()
    assert pending.result().tolist() == [1, 2, 3, 4]
    assert other.numpy().tolist() == [1] * 4
    if not each_guest._sanitizer:
        assert doubled.numpy().tolist() == [2, 4, 6, 8]


def test_the_application_may_work_on_another_thread(guest, gpu_device):
    theirs, found = holding(gpu_device, [0]), []

    def work():
        for value in range(100):
            gpu_device.queue.write_buffer(theirs, 0, np.float32([value]))
            found.extend(seen(theirs))
        with pytest.raises(wgpu.GPUValidationError):
            gpu_device.create_shader_module(code="wrong")
        found.append("its own error")

    (thread := threading.Thread(target=work)).start()
    x = guest.from_buffer(holding(gpu_device, [0] * 4), 4)
    reads = [x.__iadd__(1).read() for _ in range(200)]
    thread.join()
    assert found == [*range(100), "its own error"]
    assert [read.result()[0] for read in reads] == list(range(1, 201))


DESTROYING = """
import numpy as np, pytest, webgpu_ops as wo

adapter = wo.Context().adapter._handle
for busy in (False, True):
    device = adapter.request_device_sync(required_features=["timestamp-query"])
    ctx = wo.Context.from_device(device)
    x, big = ctx.tensor([1.0, 2.0]), ctx.zeros(1 << 22)
    x.wgpu_buffer
    reads = [(big + 1).read() for _ in range(3 * busy)]
    big += 1
    device.destroy()
    for read in reads:
        assert isinstance(read.exception(), wo.DeviceError) or (read.result() == 1).all()
    for use in (big.numpy, x.numpy, lambda: x + 1, lambda: ctx.zeros(12345), ctx.wait):
        with pytest.raises(wo.DeviceError, match="device is lost"):
            use()
    ctx.close()
    with pytest.raises(wo.DeviceError, match="device is lost"):
        wo.Context.from_device(device)
print("refused")
"""


def test_a_destroyed_device_is_an_error_and_no_abort():
    ended = run_python(DESTROYING)
    assert (ended.returncode, ended.stdout) == (0, "refused\n"), ended.stderr


def test_pygfx_draws_the_particles_where_they_are(tmp_path):
    pytest.importorskip("pygfx")
    ended = run_python(f"""
        import sys, numpy as np, webgpu_ops as wo
        from unittest import mock
        from PIL import Image
        sys.path.insert(0, {str(EXAMPLES)!r})
        import particles

        drawn, draw, read = [], particles.draw, wo.Tensor.read
        def without_reads(*options):
            with mock.patch.object(wo.Tensor, "read", autospec=True, side_effect=read) as reads:
                drawn.extend(draw(*options))
            assert all(call.args[0].ndim < 2 for call in reads.mock_calls)  # a context's probes
            return drawn
        particles.draw = without_reads
        particles.main(path := {str(tmp_path / "particles.png")!r}, count=40, frames=2, size=112)
        found = drawn[1].numpy()

        def velocity(x, y, z):
            return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])
        p = (drawn[1].device.random(0).normal((40, 3)).numpy() * 8 + [0, 0, 25]).T
        for _ in range(2 * particles.STEPS_A_FRAME):
            p += particles.DT * velocity(*p + particles.DT / 2 * velocity(*p))
        np.testing.assert_allclose(found, p.T, atol=0.01)

        lit = np.argwhere(np.asarray(Image.open(path))[..., :3].any(-1)) + 0.5
        places = 56 + 2 * np.stack([25 - p[2], p[0]], -1)
        distances = np.linalg.norm(lit[:, None] - places, axis=-1)
        assert distances.min(1).max() < 1.5
        assert distances.min(0)[(abs(places - 56) < 55).all(-1)].max() < 1.5
    """)
    assert ended.returncode == 0, ended.stderr
