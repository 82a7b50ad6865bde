"""Tensors that share memory: spans and views. And slices, which do not."""

import warnings

import numpy as np
import pytest
from checking import assert_close

import webgpu_ops as wo
from webgpu_ops import ops

TRIPLE = """
@group(0) @binding(0) var<storage, read> x: array<{{precision}}>;
@group(0) @binding(1) var<storage, read_write> y: array<{{precision}}>;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&y) { y[id.x] = 3 * x[id.x]; }
}"""


@pytest.mark.quick
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
@pytest.mark.parametrize(("start", "stop"), [(0, 3), (1, 4), (5, 5), (64, 72), (67, 200)])
def test_a_span_changes_only_its_rows(ctx, dtype, start, stop):
    expected = np.arange(200, dtype=dtype)
    whole = ctx.tensor(expected)
    part = whole.span(start, stop)
    np.testing.assert_array_equal((part + part).numpy(), 2 * expected[start:stop], strict=True)
    part.write(-expected[start:stop])
    part += 1
    expected[start:stop] = 1 - expected[start:stop]
    np.testing.assert_array_equal(part.numpy(), expected[start:stop], strict=True)
    np.testing.assert_array_equal(whole.numpy(), expected, strict=True)


def test_ops_on_spans(each_profile):
    array = np.random.default_rng(0).normal(size=(90, 37)).astype("float32")
    whole = each_profile.tensor(array)
    a, b = whole.span(3, 40), whole.span(1, 90).span(49, 86)
    assert_close(a @ b, array[3:40] @ array[50:87])
    assert_close(ops.sum(a, 1), array[3:40].sum(1))
    assert_close(ops.transpose(b)[2:], array[50:87].T[2:])
    assert_close(wo.compile(lambda x, y: x * y + 1)(a, b), array[3:40] * array[50:87] + 1)


@pytest.mark.parametrize("sanitize", [False, True])
def test_a_users_kernel_on_spans(sanitize):
    with wo.Context(sanitize=sanitize) as ctx:
        triple, expected = ctx.kernel(TRIPLE), np.arange(200, dtype="float32")
        whole = ctx.tensor(expected)
        for source, target, count in [(0, 64, 64), (3, 131, 7), (128, 0, 5)]:
            triple(
                whole.span(source, source + count), whole.span(target, target + count), threads=64
            )
            expected[target : target + count] = 3 * expected[source : source + count]
        out = ctx.empty(200)
        triple(whole, out.span(7, 9), threads=64)
        assert out.span(7, 9).numpy().tolist() == (3 * expected[:2]).tolist()
        np.testing.assert_array_equal(whole.numpy(), expected)
        with pytest.raises(wo.ArgumentError, match="shares its memory"):
            triple(whole.span(0, 8), whole.span(7, 15), threads=8)


def test_llmc_on_pieces_of_one_buffer(ctx):
    memory = ctx.tensor(np.arange(9, dtype="float32"))
    first, second, dout = (memory.span(n, n + 3) for n in (0, 3, 6))
    wo.llmc.residual_backward(ctx, first, second, dout, 3)
    assert memory.numpy().tolist() == [6, 8, 10, 9, 11, 13, 6, 7, 8]


def test_views(ctx):
    array = np.float32([[1, -2], [0.5, 3]])
    x = ctx.tensor(array)
    for dtype in ("int32", "uint32", "float16"):
        np.testing.assert_array_equal(x.span(1, 2).view(dtype), array[1:].view(dtype), strict=True)
    bits = x.view("uint32")
    bits &= 0x7FFFFFFF
    assert x.numpy().tolist() == abs(array).tolist()


def test_refusals(ctx):
    x = ctx.zeros((4, 3), "float16")
    for call, cause in [
        (lambda: x.span(2, 5), "not a range of the 4 rows"),
        (lambda: x.span(0.5, 2), "must be integers"),
        (lambda: ctx.zeros(()).span(0, 1), "no rows"),
        (lambda: x.view("float32"), "whole elements"),
        (lambda: ops.flatten(x).span(1, 3).view("float32"), "whole elements"),
        (lambda: x.view(bool), "use cast"),
    ]:
        with pytest.raises(wo.ArgumentError, match=cause):
            call()


def test_a_written_slice_that_is_dropped_unread_warns(ctx):
    triple, x, z = ctx.kernel(TRIPLE), ctx.full(8, 1), ctx.zeros(8)
    with pytest.warns(RuntimeWarning, match="'y' was a slice.*span") as caught:
        triple(x, z[:4], threads=4)
    assert caught[0].filename == __file__
    with warnings.catch_warnings(record=True, action="always") as caught:
        for use in (wo.Tensor.numpy, ops.sum, lambda y: triple(y, z, threads=4)):
            triple(x[:4], part := z[:4], threads=4)
            use(part)
            del part
    assert caught == []
