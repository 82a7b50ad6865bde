"""Gradients, their mode and faults, across threads, tasks and generators."""

import asyncio
import contextlib
import threading
import warnings

import numpy as np
import pytest

import webgpu_ops as wo


def test_threads_add_to_one_grad_and_one_tensor(ctx):
    w, count = ctx.tensor(1.0, requires_grad=True), ctx.zeros(())

    def work():
        for _ in range(300):
            (w * 1).backward()
            count.__iadd__(1)

    threads = [threading.Thread(target=work) for _ in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert (w.grad.item(), count.item()) == (1200, 1200)


@pytest.mark.quick
def test_a_task_sees_its_own_fault_whoever_reads_first(ctx):
    async def other():
        with pytest.raises(wo.ArgumentError):
            await ctx.zeros(1).read()

    async def faulty():
        result = wo.ops.embedding(ctx.zeros((2, 2)), ctx.tensor([5]))
        await asyncio.create_task(other())
        with pytest.raises(wo.ArgumentError, match="index 5"):
            await result.read()
        return (await ctx.full(1, 3).read()).item()

    assert asyncio.run(faulty()) == 3


def test_the_mode_is_right_wherever_a_block_is_left(ctx):
    w = ctx.tensor(1.0, requires_grad=True)

    def on():
        return (w * 1).requires_grad

    async def child():
        await asyncio.sleep(0)
        return on()

    async def stream():
        with wo.no_grad():
            while True:
                yield on(), await asyncio.create_task(child())

    @contextlib.asynccontextmanager
    async def inference():
        with wo.no_grad():
            yield

    def generator():
        with wo.no_grad():
            yield on()

    async def main():
        async for inside in stream():
            assert inside == (False, False)
            break
        assert on()
        await asyncio.sleep(0.01)
        assert on()
        async with inference():
            assert not on()
            outliving = asyncio.create_task(child())
        assert on() and not await outliving

    asyncio.run(main())
    suspended = generator()
    assert next(suspended) is False
    closer = threading.Thread(target=suspended.close)
    closer.start()
    closer.join()
    assert on()
    first = generator()
    next(first)
    with wo.no_grad():
        first.close()
        assert not on()
    assert on()


@pytest.mark.parametrize(
    ("dtype", "value"), [("int32", 2**30), ("int32", -(2**30)), ("uint32", 2**31)]
)
def test_an_integer_total_that_wraps_warns_at_the_next_read(each_device, dtype, value):
    x = each_device.full((2, 3001), value, dtype)
    with pytest.warns(RuntimeWarning, match="wrapped") as caught:
        found = wo.ops.sum(x, 1).numpy()
    assert caught[0].filename == __file__
    np.testing.assert_array_equal(found, x.numpy().sum(1, dtype=dtype))
    with warnings.catch_warnings(action="error"):
        # Partial sums may wrap, as long as the total fits.
        assert wo.ops.sum(each_device.tensor([2**31 - 1] * 3 + [1 - 2**31] * 2)).item() == 2**31 - 1
