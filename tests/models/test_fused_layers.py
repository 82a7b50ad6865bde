"""Fused layers, and gradients that add up inside the kernels that compute them."""

import gc
import itertools

import numpy as np
import pytest
from checking import FLOAT16_TOLERANCE, assert_close, check_function
from small_models import write_gpt2

import webgpu_ops as wo
from webgpu_ops import ops
from webgpu_ops.ops.cross_entropy import linear_cross_entropy
from webgpu_ops.ops.dense import Dense, feed_forward
from webgpu_ops.reference.elementwise import gelu
from webgpu_ops.reference.record import Call, floats
from webgpu_ops.reference.rows import cross_entropy


def drawn(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype("float32")


@pytest.mark.parametrize(
    ("activation", "approximate", "dtype"),
    [("gelu", "tanh", "float32"), ("gelu_exact", "none", "float32"), ("gelu", "tanh", "float16")],
)
def test_feed_forward(ctx, activation, approximate, dtype):
    def fused(x, w1, b1, w2, b2):
        return feed_forward(x, Dense(w1, b1), activation, Dense(w2, b2, True), residual=x)

    def twin(x, w1, b1, w2, b2):
        return gelu(x @ w1 + b1, approximate) @ w2.T + b2 + x

    call = Call(floats(2, 5, 8), floats(8, 12), floats(12), floats(8, 12), floats(8))
    check_function(ctx, fused, twin, call, dtype, 1e-5 if dtype == "float32" else FLOAT16_TOLERANCE)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_grad_that_the_user_holds_never_changes(ctx, dtype):
    table, x = ctx.tensor(drawn(8, 4), dtype, requires_grad=True), ctx.tensor(drawn(4, 4), dtype)
    ids = ctx.tensor([1, 1, 5, 0])
    products = np.tile(drawn(4, 4).sum(0), (8, 1))
    picks = np.tile(np.bincount([1, 1, 5, 0], minlength=8)[:, None], 4)
    terms = [lambda: ops.sum(ops.linear(x, table)), lambda: ops.sum(ops.embedding(table, ids))]
    held = []
    for first, second in terms, terms[::-1], terms:
        (first() + second() + first() + second()).backward()
        held.append(table.grad)
    for passes, grad in enumerate(held, 1):
        assert grad.dtype == dtype
        np.testing.assert_array_equal(grad, 2 * passes * (products + picks))


@pytest.mark.parametrize("leaf", [True, False])
def test_a_gradient_that_two_inputs_share_never_changes(ctx, leaf):
    a, b = (ctx.tensor(drawn(4, 4), requires_grad=True) for _ in range(2))
    weight, seed = drawn(4, 4) + 1, ctx.tensor(drawn(4, 4))
    x, y = (a, b) if leaf else (a * 1, b * 1)
    # The sums hand the seed itself to x and to y, before the products add to x's gradient.
    (x @ ctx.tensor(weight) + x @ ctx.tensor(weight) + (x + y)).backward(seed)
    np.testing.assert_array_equal(seed, drawn(4, 4))
    np.testing.assert_array_equal(b.grad, drawn(4, 4))
    np.testing.assert_array_equal(a.grad, drawn(4, 4) + 2 * drawn(4, 4) @ weight.T)


def test_a_square_takes_both_its_gradients(ctx):
    x, dy = ctx.tensor(drawn(4, 4), requires_grad=True), drawn(4, 4) + 1
    (x @ x).backward(ctx.tensor(dy))
    np.testing.assert_array_equal(x.grad, dy @ drawn(4, 4).T + drawn(4, 4).T @ dy)


def test_a_step_holds_the_logits_and_the_tied_tables_gradient_once(ctx, tmp_path):
    vocabulary, width = 8191, 12
    write_gpt2(tmp_path, vocab_size=vocabulary)
    model = wo.models.load(ctx, tmp_path)
    tokens = np.random.default_rng(0).integers(0, vocabulary, (1, 9))
    logits = model(tokens[:, :-1]).detach()
    expected = ops.cross_entropy(logits, ctx.tensor(tokens[:, 1:])).item()
    gc.collect()
    start = ctx.memory._peak = ctx.memory.used
    loss = model.loss(tokens[:, :-1], tokens[:, 1:])
    loss.backward()
    assert_close(loss, expected)
    assert ctx.memory.peak - start < 1.2 * 4 * (logits.size + vocabulary * width)


def test_the_loss_of_a_layer_with_rows_that_need_padding(each_profile):
    def fused(x, weight, bias, targets):
        return linear_cross_entropy(x, Dense(weight, bias, True), targets, "mean")

    def twin(x, weight, bias, targets):
        return cross_entropy(x @ weight.T + bias, targets)

    targets = np.array([[3, -100, 36], [0, 0, 9]])
    check_function(
        each_profile, fused, twin, Call(floats(2, 3, 8), floats(37, 8), floats(37), targets)
    )


def test_new_batch_sizes_and_lengths_compile_few_shaders(ctx, tmp_path):
    write_gpt2(tmp_path, n_layer=1, n_embd=16, n_head=2, n_positions=64)

    def train(batch, time):
        for parameter in model.parameters().values():
            parameter.grad = None
        model.loss(*np.ones((2, batch, time), int)).backward()

    def generate(batch, time):
        model.generate(np.ones((batch, time), int), 9)

    def compiled_by(run, *size):
        before = fresh._pipeline.cache_info().misses
        run(*size)
        return fresh._pipeline.cache_info().misses - before

    with wo.Context(ctx.adapter) as fresh:
        model = wo.models.load(fresh, tmp_path)
        for run in train, generate:
            assert compiled_by(run, 2, 8) > 0
            if not fresh._traits.cpu:  # A GPU's tiles change at 8, 16 and 32 rows.
                run(2, 12), run(5, 8)
            assert compiled_by(run, 3, 12) == 0
            # Single rows, and rows that are no whole number of vec4s, have a few of their own.
            assert compiled_by(run, 2, 9) <= 3
            assert compiled_by(run, 1, 10) <= 8
            sizes = itertools.product((1, 2, 5), (11, 16, 23, 30))
            assert sum(compiled_by(run, *size) for size in sizes) <= 1
