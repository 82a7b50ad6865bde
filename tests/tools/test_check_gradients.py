"""wo.testing.check_gradients passes right gradients and fails wrong ones."""

import numpy as np
import pytest

import webgpu_ops as wo
from webgpu_ops import ops
from webgpu_ops.testing import assert_close, check_gradients


def normal(ctx, *shape, scale=1.0, shift=0.0, dtype="float32"):
    values = np.random.default_rng(len(shape)).standard_normal(shape) * scale + shift
    return ctx.tensor(values, dtype, requires_grad=True)


def spoiled(ctx, function, spoil):
    """`function`, with `spoil` applied to the gradient of its input."""

    @wo.differentiable
    def identity(x):
        return x, lambda dy: ctx.tensor(spoil(dy.numpy()), x.dtype)

    return lambda x: function(identity(x))


CASES = {
    "tanh": (ops.tanh, {}),
    "relu": (ops.relu, {}),
    "gelu far out": (ops.gelu, {"scale": 4}),
    "log of small values": (ops.log, {"scale": 1e-6, "shift": 4e-6}),
    "softmax of large values": (ops.softmax, {"shift": 1000}),
    "layer norm": (ops.layer_norm, {}),
    "max": (lambda x: ops.max(x, 1), {}),
    "a scalar loss": (lambda x: ops.mean(x * x), {}),
    "two outputs": (lambda x: (x * x, ops.argmax(x), ops.tanh(x)), {}),
    "float16": (ops.tanh, {"dtype": "float16"}),
}


@pytest.mark.parametrize("name", CASES)
def test_right_passes_and_slightly_wrong_fails(ctx, name):
    function, options = CASES[name]
    x = normal(ctx, 3, 5, **options)
    check_gradients(function, x)
    factor = 1.2 if x.dtype == "float16" else 1.02
    with pytest.raises(AssertionError, match="the gradient of input 0 is wrong"):
        check_gradients(spoiled(ctx, function, lambda dx: dx * factor), x)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (np.zeros_like, "15 of 15 elements differ"),
        (lambda dx: dx * [[1], [1], [0]], "only the last row"),
        (lambda dx: dx[::-1], "10 of 15"),
        (lambda dx: np.where(np.eye(3, 5), np.nan, dx), "NaN or infinity in 3 of 15"),
    ],
)
def test_what_a_failure_says(ctx, spoil, words):
    with pytest.raises(AssertionError, match=words):
        check_gradients(spoiled(ctx, ops.tanh, spoil), normal(ctx, 3, 5))


def test_a_backward_that_ignores_the_incoming_gradient(ctx):
    square = wo.differentiable(lambda x: (x * x, lambda dy: 2 * x))
    with pytest.raises(AssertionError, match="is wrong"):
        check_gradients(square, normal(ctx, 4))


def test_one_wrong_element_in_a_large_input(ctx):
    x, factors = normal(ctx, 100, 100, scale=0.5), np.ones((100, 100))
    factors[61, 17] = 0.9
    check_gradients(ops.tanh, x)
    with pytest.raises(AssertionError, match=r"\[61, 17\]"):
        check_gradients(spoiled(ctx, ops.tanh, lambda dx: dx * factors), x)


def test_kinks_and_masks(ctx):
    x = ctx.tensor([0.0, 1e-4, -1e-4, 1.0], requires_grad=True)
    check_gradients(ops.relu, x)
    check_gradients(ops.log_softmax, ctx.tensor([0.5, -np.inf, 1.0], requires_grad=True))
    with pytest.raises(AssertionError, match=r"\[0\]: 9"):
        check_gradients(spoiled(ctx, ops.relu, lambda dx: np.r_[9, dx[1:]]), x)


def test_each_input_is_checked_and_left_as_it_was(ctx):
    a, b = normal(ctx, 2, 3), normal(ctx, 3)
    before, a.grad = a.numpy(), ctx.full((2, 3), 7)
    check_gradients(lambda a, gain, b: a * b * gain, [a, 2.0, b])
    with pytest.raises(AssertionError, match="input 1 is wrong"):
        check_gradients(lambda a, b: a * b.detach(), (a, b))
    assert_close(a, before, rtol=0)
    assert_close(a.grad, np.full((2, 3), 7))
    assert b.grad is None


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x * 1.1 + 2e6, "cannot be checked"),
        (lambda x: x.detach() + 1e12 + x * 0, "cannot be checked"),
        (lambda x: x * np.nan, "holds NaN"),
        (lambda x: x.detach(), "wo.differentiable"),
    ],
)
def test_a_check_that_shows_nothing_does_not_pass(ctx, function, words):
    with pytest.raises(AssertionError, match=words):
        check_gradients(function, ctx.tensor([0.01, 0.3, 0.4, 0.5], requires_grad=True))


def test_bad_arguments(ctx):
    x = normal(ctx, 2)
    for function, inputs, options, cause in [
        (ops.tanh, x.detach(), {}, "requires_grad=True"),
        (ops.tanh, x * 2, {}, "input 0 is an op's result"),
        (np.asarray, x, {}, "must return a Tensor"),
        (x, x, {}, "function must be callable"),
        (ops.tanh, x, {"rtol": np.nan}, "rtol"),
    ]:
        with pytest.raises(wo.ArgumentError, match=cause):
            check_gradients(function, inputs, **options)


def test_inputs_in_lists_and_dicts_are_checked(ctx):
    a, b = (ctx.tensor([1.0, 2.0], requires_grad=True) for _ in range(2))
    with pytest.raises(AssertionError, match=r"input 1\['parts'\]\[0\] is wrong"):
        wo.testing.check_gradients(lambda a, d: a * d["parts"][0].detach(), [a, {"parts": [b]}])


def test_parameters_that_the_function_holds_keep_their_grad(ctx):
    x, fresh, used = (ctx.tensor([1.0, 2.0], requires_grad=True) for _ in range(3))
    used.grad = ctx.tensor([5.0, 6.0])
    wo.testing.check_gradients(lambda x: x * fresh * used, x)
    assert (fresh.grad, used.grad.numpy().tolist()) == (None, [5, 6])
