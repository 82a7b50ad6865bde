"""The engine: accumulation, lifetimes and mistakes."""

import gc

import numpy as np
import pytest

import webgpu_ops as wo
from webgpu_ops import ops


@pytest.fixture
def x(ctx):
    return ctx.tensor([1.0, 2.0], requires_grad=True)


def test_gradients_accumulate_until_cleared(x):
    shared = x * 3
    ops.sum(shared * shared + shared).backward()
    assert x.grad.numpy().tolist() == [21, 39]
    ops.sum(x).backward()
    assert x.grad.numpy().tolist() == [22, 40]
    x.grad = None
    ops.sum(x).backward()
    assert x.grad.numpy().tolist() == [1, 1]


def test_each_grad_owns_its_memory(ctx, x):
    other, seed = ctx.tensor([0.0, 0.0], requires_grad=True), ctx.full(2, 1)
    (x + other).backward(seed)
    x.grad.write([5, 5])
    seed.write([7, 7])
    assert other.grad.numpy().tolist() == [1, 1]
    assert x.grad.numpy().tolist() == [5, 5]


def test_what_takes_no_gradient(ctx, x):
    with wo.no_grad():
        assert not (x * 2).requires_grad
    assert not any(y.requires_grad for y in (x.detach() * 2, x > 1, ops.argmax(x)))
    ids = ctx.tensor([1, 1])
    ops.sum(ops.take_along_axis(x, ids, 0) * x.detach()).backward()
    assert (x.grad.numpy().tolist(), ids.grad) == ([0, 3], None)


def test_mixed_precision(ctx):
    half = ctx.tensor([1, 2], "float16", requires_grad=True)
    assert (half * ctx.tensor(2.0)).dtype == "float16"
    y = half * ctx.tensor([3.0, 4.0]) + ops.cast(half, "float32")
    ops.sum(y).backward()
    assert y.dtype == "float32"
    np.testing.assert_array_equal(half.grad.numpy(), np.float16([4, 5]), strict=True)


@pytest.mark.parametrize("differentiate", [True, False])
def test_a_deep_graph(x, differentiate):
    y = x
    for _ in range(10_000):
        y = y + 1
    assert y.numpy().tolist() == [10_001, 10_002]
    if differentiate:
        ops.sum(y).backward()
        assert x.grad.numpy().tolist() == [1, 1]


def test_saved_tensors_are_freed_as_backward_passes_them(ctx):
    gc.collect()
    gc.disable()
    try:
        start, size = ctx.memory.used, 4 << 12
        y = x = ctx.tensor(np.zeros(size // 4), requires_grad=True)
        for _ in range(20):
            y = ops.softmax(ops.tanh(y))
        loss = ops.sum(y)
        del y
        held = ctx.memory._peak = ctx.memory.used
        loss.backward()
        assert ctx.memory.peak <= held + 3 * size
        assert ctx.memory.used - start == 2 * size + 4
        ops.softmax(x)
        assert ctx.memory.used - start == 2 * size + 4
    finally:
        gc.enable()


def overwrite_with_a_kernel(x):
    source = "@group(0) @binding(0) var<storage, read_write> x: array<f32>;"
    x._context.kernel(source + "@compute @workgroup_size(1) fn main() { x[0] = 0; }")(x, threads=1)


@pytest.mark.parametrize(
    "change",
    [lambda x: x.write([0, 0]), lambda x: ops.flatten(x).write([0, 0]), overwrite_with_a_kernel],
)
def test_changing_a_saved_tensor_is_an_error(x, change):
    needs_x, does_not = ops.sum(ops.exp(x) + x), ops.sum(x * 2)
    change(x)
    with pytest.raises(wo.ArgumentError, match="exp saved for backward has since changed"):
        needs_x.backward()
    assert x.grad is None
    does_not.backward()
    assert x.grad.numpy().tolist() == [2, 2]


def test_mistakes(ctx, x):
    loss = ops.sum(x * x)
    loss.backward()
    with pytest.raises(wo.ArgumentError, match="already passed"):
        loss.backward()
    with pytest.raises(wo.ArgumentError, match="needs a gradient argument"):
        (x * 2).backward()
    with pytest.raises(wo.ArgumentError, match=r"gradient must be float32 of shape \(2,\)"):
        (x * 2).backward(ctx.zeros(3))
    with pytest.raises(wo.ArgumentError, match="requires_grad=True"):
        ctx.zeros(()).backward()
    with pytest.raises(wo.ArgumentError, match="grad must be a Tensor"):
        x.grad = 0
    assert x.grad.numpy().tolist() == [2, 4]


def test_a_manual_update_changes_the_parameter_itself(ctx, x):
    ops.sum(x * x).backward()
    alias = x
    with pytest.raises(wo.ArgumentError, match=r"only under wo\.no_grad"):
        alias -= 0.25 * x.grad
    with wo.no_grad():
        alias -= 0.25 * x.grad
        with pytest.raises(wo.ArgumentError, match="cannot hold"):
            alias += ctx.zeros((3, 2))
    assert (alias is x, x.requires_grad, x.numpy().tolist()) == (True, True, [0.5, 1])
    total, x.grad = ctx.zeros(2), None
    total += x
    total *= 3
    ops.sum(total).backward()
    assert x.grad.numpy().tolist() == [3, 3]


def test_no_grad_nests_and_decorates(x):
    paused = wo.no_grad()
    with paused:
        with paused:
            pass
        assert not (x * 2).requires_grad
    assert not paused(lambda: x * 2)().requires_grad
    assert (x * 2).requires_grad
    with pytest.raises(wo.ArgumentError, match="generator"):
        paused(lambda: (yield))


def test_a_product_saves_only_what_its_gradients_read(ctx, x):
    loss = ctx.tensor([3.0, 4.0]) @ x + ops.sum(x @ ctx.full((2, 1), 1))
    x.write([0, 0])
    loss.backward()
    assert x.grad.numpy().tolist() == [4, 5]
