"""What the references' samples leave out: ties, special values, faults, and the GPU tiles."""

import dataclasses

import numpy as np
import pytest
from awkward import assert_same_bits
from checking import assert_close, check_op

import webgpu_ops as wo
from webgpu_ops import ops
from webgpu_ops.backends import null
from webgpu_ops.kernels.scatter import assign_rows
from webgpu_ops.kernels.views import view
from webgpu_ops.reference import REFERENCES
from webgpu_ops.reference.record import Call, floats, integers

SPECIAL = np.float32([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1e-40, 1, -1, 3e38])


@pytest.mark.parametrize("size", [30, pytest.param(2500, marks=pytest.mark.quick)])
def test_sorting_is_stable_and_keeps_every_bit(each_device, size):
    x = np.random.default_rng(0).choice(SPECIAL, size)
    order, on_device = np.argsort(x, kind="stable"), each_device.tensor(x)
    np.testing.assert_array_equal(ops.argsort(on_device).numpy(), order)
    assert_same_bits([ops.sort(on_device).numpy()], [x[order]])
    largest = REFERENCES["top_k"].function(x, size // 10)[1]
    np.testing.assert_array_equal(ops.top_k(on_device, size // 10).indices.numpy(), largest)


def test_unique_joins_the_zeros_and_no_nan(ctx):
    found = ops.unique_counts(ctx.tensor(np.tile(SPECIAL, 2)))
    assert found.counts.numpy().tolist() == [2, 2, 2, 4, 2, 2, 2, 2, 1, 1, 1, 1]


@pytest.mark.quick
def test_a_running_product_survives_tiles_that_overflow(each_device):
    x = np.ones((2, 5000), "float32")
    x[0, 0], x[0, 1:] = 0, 2
    x[1, 0], x[1, 4500:4503] = 2.0**-120, 2.0**70
    y = ops.cumulative_prod(each_device.tensor(x), 1).numpy()
    assert (y[0] == 0).all() and y[1, -1] == 2.0**90


def test_sums_of_many_small_terms_stay_exact(each_device):
    x = each_device.full(300_000, 0.1)
    assert_close(ops.cumulative_sum(x), np.arange(1, 300_001) * 0.1)
    total = ops.scatter_add(each_device.zeros(1), each_device.zeros(x.shape, "int32"), x)
    assert_close(total, [30_000])


def test_a_scan_down_rows_that_each_fill_a_binding(context_for):
    check_op(context_for("small-bindings"), "cumulative_sum", Call(floats(9, 1100), 0))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_histogram_has_numpys_edges(ctx, dtype):
    edges = np.linspace(0, 1, 11).astype(dtype)
    x = np.concatenate([edges, np.nextafter(edges, 2), np.nextafter(edges, -1), [np.nan, np.inf]])
    x = x.astype(dtype)
    expected = np.histogram(x, edges)[0]
    np.testing.assert_array_equal(ops.histogram(ctx.tensor(x), 10, (0, 1)).numpy(), expected)


@pytest.mark.parametrize("bad", [5, -6, 2**31 - 1])
@pytest.mark.parametrize("name", ["bincount", "scatter_add"])
def test_an_index_out_of_range_raises_at_the_read(ctx, name, bad):
    ids = ctx.tensor([0, 1, 2, 3, 4, 1, bad, 2])
    y = ops.bincount(ids, 5) if name == "bincount" else ops.scatter_add(ctx.zeros(5), ids, 1)
    with pytest.raises(wo.ArgumentError, match=f"{name}: index {bad} is out of range for size 5"):
        y.numpy()


def test_the_last_assignment_wins(each_profile):
    random = np.random.default_rng(0)
    expected, values = np.zeros((1200, 3), "float16"), random.random((2000, 3)).astype("float16")
    table, ids = each_profile.tensor(expected), random.integers(-1200, 1200, 2000)
    won = assign_rows(
        "assign", *(view(x) for x in (table, *map(each_profile.tensor, (values, ids))))
    )
    for position, row in enumerate(ids):
        expected[row] = values[position]
    np.testing.assert_array_equal(table.numpy(), expected)
    assert won.numpy().sum() == len(set(ids % 1200))


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("cumulative_sum", Call(floats(2, 2500), 1)),
        ("top_k", Call(floats(4500), 400)),
        ("argsort", Call(integers(2, 1100))),
        ("bincount", Call(integers(99), 9)),
    ],
)
def test_tiles_that_a_workgroup_shares_under_the_sanitizer(name, call):
    with wo.Context(sanitize=True) as ctx:
        ctx._traits = dataclasses.replace(ctx._traits, cpu=False)
        check_op(ctx, name, call)


def test_convolution_stores_no_patches():
    with wo.Context(null.ADAPTER) as ctx:
        x, weight = ctx.empty((4, 32, 64, 64)), ctx.empty((32, 32, 5, 5))
        before = ctx.memory.peak
        y = ops.conv2d(x, weight, padding=2)
        assert ctx.memory.peak - before < 1.5 * 4 * y.size
