"""Making, writing and reading tensors."""

import asyncio
import concurrent.futures
import threading

import ml_dtypes
import numpy as np
import pytest

import webgpu_ops as wo

GRID = np.arange(12, dtype="float32").reshape(3, 4)


@pytest.mark.parametrize(
    "array",
    [
        GRID.T,
        GRID[:, ::-1],
        GRID.astype(">f4"),
        GRID.astype(">i4"),
        np.broadcast_to(GRID, (2, 3, 4)),
    ],
)
def test_any_host_layout(ctx, array):
    np.testing.assert_array_equal(ctx.tensor(array).numpy(), array)
    target = ctx.empty(array.shape)
    target.write(array)
    np.testing.assert_array_equal(np.asarray(target), array)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (3,), (5, 7)])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "uint32", "bool"])
def test_each_type_and_shape(ctx, dtype, shape):
    array = np.asarray(np.random.default_rng(0).integers(0, 3, shape), dtype)
    for tensor, expected in [
        (ctx.tensor(array), array),
        (ctx.full(shape, 1, dtype), np.ones(shape, dtype)),
        (ctx.zeros(shape, dtype), np.zeros(shape, dtype)),
    ]:
        assert (tensor.shape, tensor.dtype, tensor.size) == (shape, array.dtype, array.size)
        np.testing.assert_array_equal(tensor.numpy(), expected, strict=True)


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([0.5], "float32"),
        ([-(2**31)], "int32"),
        (np.uint8([255]), "int32"),
        (np.uint64([7]), "int32"),
        (np.array([1.5], ml_dtypes.bfloat16), "float32"),
    ],
)
def test_default_types(ctx, data, dtype):
    np.testing.assert_array_equal(ctx.tensor(data).numpy(), np.array(data, dtype), strict=True)


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda ctx: ctx.tensor([2**31]), "2147483648, which does not fit int32"),
        (lambda ctx: ctx.tensor([-1], "uint32"), "-1, which does not fit uint32"),
        (lambda ctx: ctx.tensor([1.5], "int32"), "1.5, which does not fit int32"),
        (lambda ctx: ctx.tensor([1e300]), "does not fit float32"),
        (lambda ctx: ctx.tensor([1j]), "real numbers"),
        (lambda ctx: ctx.tensor("text"), "real numbers"),
        (lambda ctx: ctx.tensor([[1], [1, 2]]), "data cannot be read"),
        (lambda ctx: ctx.tensor([1], requires_grad=True), "needs a float tensor"),
        (lambda ctx: ctx.empty(2, "float64"), "dtype 'float64' is not supported"),
        (lambda ctx: ctx.empty((2, -1)), "shape must"),
        (lambda ctx: ctx.empty(2.0), "shape must"),
        (lambda ctx: ctx.full(2, [1, 2]), "value must be one number"),
        (lambda ctx: ctx.empty(2).write([1, 2, 3]), r"shape \(3,\), but the tensor has \(2,\)"),
        (lambda ctx: ctx.zeros(2).item(), "not a single value"),
        (lambda ctx: b"ab" * ctx.zeros(2), "a must be a Tensor or a number"),
    ],
)
def test_bad_input(ctx, call, pattern):
    with pytest.raises(wo.ArgumentError, match=pattern):
        call(ctx)


def test_repr(ctx):
    assert repr(ctx.tensor([1, 2])) == "Tensor([1, 2], shape=(2,), dtype=int32)"
    assert repr(ctx.empty((100, 100))) == "Tensor(shape=(100, 100), dtype=float32)"


def test_writes_and_reads_keep_their_place_among_dispatches(ctx):
    x, host, reads = ctx.empty(3), np.zeros(3), []
    for value in range(300):
        host[:] = value
        x.write(host)
        doubled = x * 2
        reads.append((x.read(), doubled.read()) if value % 3 else (None, doubled))
    for value, (plain, doubled) in enumerate(reads):
        assert (doubled.result() if plain else doubled.numpy()).tolist() == [2 * value] * 3
        assert plain is None or plain.result().tolist() == [value] * 3


def test_a_read_is_a_future_that_can_be_awaited(ctx):
    tensors = [ctx.full(2, value) for value in range(50)]

    async def gather():
        await ctx.submit()
        return await asyncio.gather(*(tensor.read() for tensor in tensors))

    assert [array[1] for array in asyncio.run(gather())] == list(range(50))
    done, pending = concurrent.futures.wait([tensor.read() for tensor in tensors], timeout=60)
    assert (len(done), len(pending)) == (50, 0)


def test_the_event_loop_runs_while_the_device_is_busy(ctx):
    """The backend's thread stands for a device that will not finish until the loop lets it."""
    x, release = ctx.full(2, 1), threading.Event()
    (x + x).numpy()
    released = []
    ctx._queue.device._worker.start(lambda: released.append(release.wait(60)))

    async def main():
        reads = [(x + x).read() for _ in range(40)]
        reads[0].cancel()
        asyncio.get_running_loop().call_soon(release.set)
        return await asyncio.gather(*reads[1:])

    assert all(array.tolist() == [2, 2] for array in asyncio.run(main()))
    assert released == [True]


def test_a_callback_can_read(ctx):
    x, release, seen = ctx.full(1, 4), threading.Event(), concurrent.futures.Future()
    ctx._queue.device._worker.start(lambda: release.wait(60))
    x.read().add_done_callback(lambda read: seen.set_result(read.result()[0] + x.item()))
    release.set()
    assert seen.result(timeout=60) == 8


def test_threads_share_a_context(ctx):
    def work(value):
        x = ctx.full(5, value)
        for _ in range(50):
            x = x + 1
        return x.numpy().tolist()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [[value + 50] * 5 for value in range(8)]


@pytest.mark.parametrize(
    "key",
    [1, -1, np.s_[1:], np.s_[::-1, 1], np.s_[..., 1:9:2], np.s_[None, :, None, -2], np.s_[2:1], ()],
)
def test_slicing_and_its_gradient(each_profile, key):
    array = np.arange(3 * 40 * 11, dtype="float32").reshape(3, 40, 11)
    x = each_profile.tensor(array, requires_grad=True)
    y = x[key]
    np.testing.assert_array_equal(y.numpy(), array[key])
    y.backward(y.detach())
    expected = np.zeros_like(array)
    expected[key] = array[key]
    np.testing.assert_array_equal(x.grad.numpy(), expected)


@pytest.mark.parametrize("key", [3, (0, 0, 0), [0.5], [9], 1.0, np.s_[::0], (..., ...)])
def test_bad_slices(ctx, key):
    with pytest.raises(wo.ArgumentError, match="slice: "):
        ctx.tensor(GRID)[key]


@pytest.mark.parametrize(
    "expression",
    ["-a + 1", "2 - a * b", "a / 4 + 3 / b", "a ** 2 + 2 ** b", "a @ b", "np.float32(2) * a"]
    + [f"a {sign} b" for sign in ("==", "!=", "<", "<=", ">", ">=")]
    + ["1 < a", "abs(a)", "(a > 0) & (b >= 1)", "~(a > 0) | (b < 1)", "(a > 0) ^ (b > 1)"],
)
def test_operators(ctx, expression):
    host = {"a": np.float32([-1, 2, 3]), "b": np.float32([1, 2, 0.5])}
    result = eval(expression, {"np": np}, {name: ctx.tensor(x) for name, x in host.items()})
    np.testing.assert_allclose(
        result.numpy(), eval(expression, {"np": np}, host), 1e-6, strict=True
    )


def test_a_shape_that_numpy_cannot_hold_fails_the_read(ctx):
    with pytest.raises(wo.LimitError, match="NumPy cannot hold"):
        ctx.zeros((1,) * 65).read().result(timeout=60)
