"""Inputs that have broken other WebGPU libraries, and sizes past the device's limits."""

import sys

import numpy as np
import pytest
from checking import assert_close, check_op

from webgpu_ops import ops
from webgpu_ops.reference import REFERENCES
from webgpu_ops.reference.record import Call, floats

INF, NAN = np.inf, np.nan


def value_and_gradient(ctx, function, data):
    x = ctx.tensor(data, "float32", requires_grad=True)
    y = function(x)
    y.backward(ctx.full(y.shape, 1))
    return y.numpy(), x.grad.numpy()


@pytest.mark.parametrize("approximate", ["tanh", "none"])
@pytest.mark.parametrize("copies", [1, 1 << 19])
def test_gelu_of_large_arguments(each_device, approximate, copies):
    data = np.tile(np.float32([-20, 10.1, 20, -1e30, 1e30]), copies)
    y, gradient = value_and_gradient(each_device, lambda x: ops.gelu(x, approximate), data)
    np.testing.assert_array_equal(y, np.maximum(data, 0))
    np.testing.assert_array_equal(gradient, data > 0)


def test_tanh_of_large_arguments(each_device):
    y, gradient = value_and_gradient(each_device, ops.tanh, [44, 1000, -1000])
    assert y.tolist() == [1, 1, -1]
    np.testing.assert_allclose(gradient, 0, atol=1e-30)


@pytest.mark.parametrize(
    "name", ["exp", "log", "sqrt", "tanh", "sigmoid", "relu", "abs", "neg", "silu", "gelu"]
)
def test_edges_of_the_unary_ops(each_device, name):
    data = np.float32([NAN, 0, -1, 1e-30, 88.5, 89, -80, 1e30, -1e30, INF])
    with np.errstate(all="ignore"):
        expected = REFERENCES[name].function(data.astype("float64")).astype("float32")
    actual = getattr(ops, name)(each_device.tensor(data)).numpy()
    np.testing.assert_allclose(actual, expected, rtol=2e-5)


@pytest.mark.parametrize("name", ["pow", "maximum", "minimum", "div"])
def test_edges_of_the_binary_ops(each_device, name):
    edges = np.float32([NAN, -INF, -3, -1, -0.5, 0, 0.5, 1, 2, 33, INF])
    with np.errstate(all="ignore"):
        expected = REFERENCES[name].function(edges[:, None], edges)
    actual = getattr(ops, name)(each_device.tensor(edges[:, None]), each_device.tensor(edges))
    np.testing.assert_allclose(actual.numpy(), expected, rtol=2e-5, atol=1e-37)


def test_log_of_subnormals(each_driver):
    data = np.float32([1e-45, 1e-40, 1e-38])
    assert_close(ops.log(each_driver.tensor(data)), np.log(data.astype("float64")), 1e-6)


def test_nan_reaches_reductions_and_fails_comparisons(each_device):
    x = each_device.tensor([1, NAN, 3, NAN, 2])
    assert all(np.isnan(op(x).numpy()).all() for op in (ops.max, ops.sum, ops.softmax))
    assert ops.argmax(x).item() == 1
    assert (x == x).numpy().tolist() == [True, False, True, False, True]
    assert (x != x).numpy().tolist() == [False, True, False, True, False]


def test_ties_go_to_the_first(each_device):
    data = np.full(5000, -INF)
    assert ops.argmax(each_device.tensor(data)).item() == 0
    data[[1234, 1235, 4000]] = 1
    _, gradient = value_and_gradient(each_device, ops.max, data)
    assert np.flatnonzero(gradient).tolist() == [1234]


def test_colliding_embedding_gradients(each_device):
    ids = each_device.full(1024, 1, "int32")
    for _ in range(3):
        _, gradient = value_and_gradient(
            each_device, lambda x: ops.embedding(x, ids), np.ones((3, 5))
        )
        assert gradient.tolist() == [[0] * 5, [1024] * 5, [0] * 5]


@pytest.mark.parametrize("mask", [False, -INF])
def test_nothing_to_attend_to(each_device, mask):
    hidden = each_device.tensor(np.full((20, 20), mask))
    y, gradient = value_and_gradient(
        each_device, lambda x: ops.attention(x, x, x, mask=hidden), np.ones((1, 1, 20, 8))
    )
    np.testing.assert_array_equal([y, gradient], 0)


def test_no_floor_under_the_maximum(each_device):
    x = each_device.tensor([-20000, -20001, -INF])
    assert_close(ops.softmax(x), [0.731059, 0.268941, 0])
    assert_close(ops.cross_entropy(x, each_device.tensor(1)), 1.313262)


def test_layer_norm_far_from_zero(each_device):
    assert_close(ops.layer_norm(each_device.tensor(np.tile([9999.0, 10001.0], 8))), [-1, 1] * 8)


def test_more_rows_than_a_grid_has_workgroups(each_device):
    assert (ops.softmax(each_device.zeros((65537, 2))).numpy() == 0.5).all()
    batches = each_device.full((65537, 1, 1), 3)
    assert ((batches @ batches).numpy() == 9).all()


def test_odd_bytes(each_device):
    doubled = (each_device.tensor([1, 2, 3], "float16") * 2).numpy()
    np.testing.assert_array_equal(doubled, np.float16([2, 4, 6]), strict=True)


def test_past_the_binding_limit(each_device):
    twos = each_device.full(2**25 + 1, 1) + 1
    assert (twos.numpy() == 2).all()
    assert ops.sum(twos).item() == pytest.approx(2**26 + 2, rel=1e-7)


def test_empty(each_device):
    zeros = each_device.zeros
    assert (zeros((2, 0)) + zeros((2, 1))).shape == (2, 0)
    assert ops.sum(zeros(0)).item() == 0
    assert np.isnan(ops.mean(zeros(0)).item())
    assert (zeros((2, 0)) @ zeros((0, 3))).numpy().tolist() == [[0] * 3] * 2
    gates, weight = each_device.full((3, 8), 0.5), each_device.full((2, 8), 0.5)
    with_gap, without = (ops.lstm(gates, weight, s)[0].numpy() for s in ([0, 2, 2, 3], [0, 2, 3]))
    assert (with_gap == without).all()


def test_one_tensor_as_both_operands(each_device):
    y, gradient = value_and_gradient(each_device, lambda x: x * x, [1, 2, 3])
    assert (y.tolist(), gradient.tolist()) == ([1, 4, 9], [2, 4, 6])


def test_negative_base(each_device):
    y, gradient = value_and_gradient(each_device, lambda x: x**2, [-3, 2])
    assert (y.tolist(), gradient.tolist()) == ([9, 4], [-6, 4])


@pytest.mark.parametrize("columns", [1, 3])
def test_long_product(each_device, columns):
    product = each_device.full((1, 100000), 1) @ each_device.full((100000, columns), 1)
    assert product.numpy().tolist() == [[100000] * columns]


@pytest.mark.parametrize(("steps", "hidden"), [(2000, 64), (70000, 1)])
def test_long_lstm(each_driver, steps, hidden):
    weight, linear = each_driver.zeros((hidden, 4 * hidden)), "linear"

    def last_output(gates):
        return ops.lstm(gates, weight, [0, steps], node=linear, gate=linear, state=linear)[0][-1]

    y, gradient = value_and_gradient(each_driver, last_output, np.ones((steps, 4 * hidden)))
    assert (y == steps).all()
    assert (gradient[:, :hidden] == 1).all()


def test_one_long_row_is_summed_accurately(each_device):
    data = np.random.default_rng(0).random(1 << 23, "float32")
    assert_close(ops.mean(each_device.tensor(data)), data.mean(dtype="float64"), 2e-7)


def test_attention_over_more_keys_than_the_loop_budget(each_device):
    random = np.random.default_rng(0)
    arrays = [random.standard_normal((1, 1, length, 4)) + 1 for length in (16, 300_000, 300_000)]
    actual = ops.attention(*map(each_device.tensor, arrays))
    assert_close(actual, REFERENCES["attention"].function(*arrays), 1e-4)


@pytest.mark.parametrize("profile", ["default", "gpu-variants"])
def test_attention_holds_no_square_of_scores(context_for, profile):
    ctx, length = context_for(profile), 6144
    before = ctx.memory._peak = ctx.memory.used
    y, gradient = value_and_gradient(
        ctx, lambda x: ops.attention(x, x, x, window=64), np.ones((1, 1, length, 4))
    )
    assert_close(y, np.ones(y.shape))
    assert_close(gradient.sum(), 4 * length)
    assert ctx.memory.peak - before < length**2


@pytest.mark.parametrize("value", [10.1, 100.1, 1000.1])
def test_layer_norm_of_a_constant_row_is_zero(each_device, value):
    np.testing.assert_array_equal(ops.layer_norm(each_device.full((2, 1000), value)).numpy(), 0)


@pytest.mark.parametrize("shape", [(8,), (2, 7)])
def test_float16_overflows_to_infinity(each_device, shape):
    data = np.resize(np.float32([65519, 65520, -1e9, INF, -INF, NAN, -65504, 1]), shape)
    half = ops.cast(ops.transpose(each_device.tensor(data.T)), "float16")
    with np.errstate(over="ignore"):
        expected = data.astype("float16")
    for result in (half, ops.transpose(ops.transpose(half)), ops.cast(half, "float32")):
        np.testing.assert_array_equal(result.numpy(), expected)


def test_float16_compares_with_a_number_in_its_own_precision(ctx):
    half = ctx.tensor([0.1, 0.3], "float16")
    assert (half == 0.1).numpy().tolist() == [True, False]
    assert (ctx.tensor(0.3) >= half).numpy().tolist() == [True, True]


def test_layer_norm_of_long_rows_within_a_browsers_eight_bindings(context_for):
    call = Call(floats(2, 8232), floats(8232), floats(8232))
    check_op(context_for("gpu-variants"), "layer_norm", call)


def test_rope_keeps_no_large_table(ctx, monkeypatch):
    module = sys.modules[ops.rope.__module__]
    monkeypatch.setattr(module, "_MOST_KEPT_ANGLES", 8)
    module._kept_table.cache_clear()
    check_op(ctx, "rope", Call(floats(1, 1, 3, 6)))
    assert module._kept_table.cache_info().currsize == 0
    for offset in range(9):
        check_op(ctx, "rope", Call(floats(1, 1, 2, 6), offset=offset))
    assert module._kept_table.cache_info().currsize == 2
