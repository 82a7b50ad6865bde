"""wo.differentiable: users' own gradients, and the checks on them."""

import gc

import numpy as np
import pytest

import webgpu_ops as wo
from webgpu_ops.testing import assert_close


@pytest.fixture
def x(ctx):
    return ctx.tensor([1.0, 2.0, 3.0], requires_grad=True)


@wo.differentiable
def scaled_product(gain, a, b):
    return a * b * gain, lambda dy: (dy * b * gain, dy * a * gain)


def with_backward(backward):
    @wo.differentiable
    def double(x):
        return x * 2, backward

    return double


def test_it_mixes_with_built_in_ops(ctx, x):
    other = ctx.tensor([4.0, 5.0, 6.0], requires_grad=True)
    wo.ops.sum(scaled_product(b=other, a=x * 2, gain=3) + scaled_product(1, x, x)).backward()
    assert_close(x.grad, [26, 34, 42])
    assert_close(other.grad, [6, 12, 18])
    assert scaled_product.__name__ == "scaled_product"


def test_only_the_given_backward_counts(x):
    wo.ops.sum(with_backward(lambda dy: dy * 7)(x)).backward()
    assert_close(x.grad, [7, 7, 7])
    with wo.no_grad():
        assert not scaled_product(1, x, x).requires_grad
    assert not scaled_product(1, x.detach(), x.detach()).requires_grad


def test_several_outputs_and_lists_of_inputs(ctx, x):
    @wo.differentiable
    def mix(parts, ids, bias=None):
        def backward(d_sum, d_ids, d_difference):
            assert d_ids is None
            return d_sum + d_difference, d_sum - d_difference, None, None

        return (parts[0] + parts[1], ids, parts[0] - parts[1]), backward

    other = ctx.tensor([4.0, 5.0, 6.0], requires_grad=True)
    _, ids, difference = mix([x, other], ctx.tensor([1]))
    assert not ids.requires_grad
    wo.ops.sum(difference).backward()
    assert_close([x.grad, other.grad], [[1] * 3, [-1] * 3])


def test_inputs_may_be_returned_as_outputs_and_as_gradients(x):
    y = wo.differentiable(lambda x: (x, lambda dy: x))(x)
    wo.ops.sum(y).backward()
    assert_close(x.grad, [1, 2, 3])
    x.grad.write(np.zeros(3))
    assert_close(x, [1, 2, 3])


def test_a_backward_that_reads_the_output_does_not_keep_it_alive(ctx, x):
    @wo.differentiable
    def exp(x):
        y = wo.ops.exp(x)
        return y, lambda dy: dy * y

    gc.collect()
    gc.disable()
    try:
        before = ctx.memory.used
        exp(x)
        assert ctx.memory.used == before
    finally:
        gc.enable()


@pytest.mark.parametrize("changed", ["input", "output", "captured"])
def test_values_changed_since_the_forward_pass(ctx, x, changed):
    captured = ctx.zeros(3)
    y = with_backward(lambda dy: dy * captured)(x)
    loss = wo.ops.sum(y)
    {"input": x, "output": y, "captured": captured}[changed].write(np.ones(3))
    with pytest.raises(wo.ArgumentError, match="double saved for backward has since changed"):
        loss.backward()
    assert x.grad is None


@pytest.mark.parametrize(
    ("backward", "cause"),
    [
        (lambda dy: None, "returned None for x, which requires grad"),
        (lambda dy: (dy, dy), r"each tensor argument \(x\), but returned 2"),
        (lambda dy: (), "but returned 0"),
        (lambda dy: dy.numpy(), "gradient of x must be a Tensor, not ndarray"),
        (lambda dy: dy[:2], r"shape \(3,\), not float32 of shape \(2,\)"),
        (lambda dy: dy > 0, "not bool"),
        (lambda dy: dy.write(np.ones(3)) or dy, "wrote to the gradient that it was given"),
    ],
)
def test_a_bad_backward(x, backward, cause):
    with pytest.raises(wo.ArgumentError, match=f"the backward of double.*{cause}"):
        wo.ops.sum(with_backward(backward)(x)).backward()
    assert x.grad is None


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x * 2, r"must return \(outputs, backward\)"),
        (lambda x: (x, x), "backward is a function"),
        (lambda x: (x.numpy(), print), "not ndarray"),
        (lambda x: (x.write(np.ones(3)) or x, print), "wrote to x, which requires grad"),
        (3, "takes a function"),
    ],
)
def test_a_bad_forward(x, function, cause):
    with pytest.raises(wo.ArgumentError, match=cause):
        wo.differentiable(function)(x)
