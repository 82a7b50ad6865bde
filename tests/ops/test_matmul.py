"""Every variant of matmul, forced in turn; split sums; and what a product does as it finishes."""

import dataclasses
import itertools

import numpy as np
import pytest
from checking import FLOAT16_TOLERANCE, assert_close, poison_pool

from webgpu_ops.kernels.elementwise.evaluate import float_rule
from webgpu_ops.kernels.elementwise.formula import Formula
from webgpu_ops.kernels.elementwise.gradient import gradient_of
from webgpu_ops.kernels.elementwise.tail import Tail
from webgpu_ops.kernels.matmul.product import Band, matmul_into
from webgpu_ops.kernels.matmul.variants import MATMUL, Problem
from webgpu_ops.kernels.variants import Variant
from webgpu_ops.kernels.views import view
from webgpu_ops.reference.elementwise import gelu

VARIANTS = {variant.name: variant for variant in MATMUL.variants}
# One of each way through the templates. The others differ from these only in their numbers.
REPRESENTATIVES = ["dots", "row-dots", "row", "shuffle-8", "shuffle"]
REPRESENTATIVES += ["thin-4", "tiled-64x64x16-8x4", "small"]


@pytest.fixture
def force(monkeypatch):
    contexts = []

    def forced(ctx, name, **problem):
        variant = VARIANTS[name]
        if variant.plan(ctx, Problem(1, 1, 1, 1, **problem)) is None:
            pytest.skip("this adapter cannot run the variant")
        monkeypatch.setitem(vars(MATMUL), "variants", [Variant(name, "any", variant.plan)])
        ctx._forget_plans()
        contexts.append(ctx)

    yield forced
    for ctx in contexts:
        ctx._forget_plans()


def drawn(*shapes, dtype="float32"):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(dtype).astype("float64") for shape in shapes]


def stored(ctx, array, dtype="float32", turned=False):
    """A view of the array, which lies in memory by columns if `turned`."""
    if turned:
        return view(ctx.tensor(array.swapaxes(-1, -2), dtype)).transposed()
    return view(ctx.tensor(array, dtype))


def check_product(ctx, m, n, k, turned=(False, False), dtype="float32", band=None):
    a, b, bias = drawn((2, m, k), (k, n), n, dtype=dtype)
    bands = {}
    if band is not None:
        a, bands = np.tril(np.triu(a, band.low), band.high), {"nonzero": band}
    poison_pool(ctx)
    c = ctx.full((2, m, n), np.nan, dtype)
    factors = (stored(ctx, x, dtype, turn) for x, turn in zip((a, b), turned, strict=True))
    matmul_into("test", view(c), *factors, alpha=0.5, bias=stored(ctx, bias, dtype), **bands)
    assert_close(c, 0.5 * a @ b + bias, 1e-5 if dtype == "float32" else FLOAT16_TOLERANCE)


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_with_aligned_rows(ctx, force, name):
    force(ctx, name)
    for turned in (False, True), (True, False):
        check_product(ctx, 136, 152, 72, turned)
        check_product(ctx, 8, 536, 280, turned)
        check_product(ctx, 136, 152, 136, turned, band=Band(-45, 3))


@pytest.mark.parametrize("name", REPRESENTATIVES)
def test_variant_with_ragged_rows_and_float16(each_driver, force, name):
    force(each_driver, name)
    check_product(each_driver, 67, 133, 37, (True, True))
    check_product(each_driver, 68, 132, 36, dtype="float16")


@pytest.mark.parametrize("name", ["tiled-128x128x16-8x8", "tiled-32x32x16-4x4"])
def test_float16_tiles(ctx, force, name):
    force(ctx, name)
    check_product(ctx, 136, 152, 72, (False, True), "float16")


@pytest.mark.parametrize("profile", ["default", "gpu-variants"])
def test_plans_keep_to_the_limits(context_for, profile):
    ctx = context_for(profile)
    for variant, along, half in itertools.product(MATMUL.variants, "kn", (False, True)):
        if plan := variant.plan(ctx, Problem(1, 64, 64, 64, along, half)):
            assert plan.workgroupSize <= ctx.limits["max-compute-invocations-per-workgroup"]
            assert not plan.half or "shader-f16" in ctx.features
            assert "subgroups" in ctx.features or not (plan.shuffle or "dots" in plan.template)


@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 70_001), (3, 5, 9000), (20, 24, 4200)])
def test_long_sums_with_few_outputs(each_profile, m, n, k):
    check_product(each_profile, m, n, k)


def test_a_split_sum_takes_few_dispatches_and_repeats_exactly(each_device):
    a, b = (each_device.tensor(x) for x in drawn((3, 100_000), (100_000, 4)))
    with each_device.profile() as profile:
        first = (a @ b).numpy()
    assert sum(kernel.calls for kernel in profile.kernels.values()) <= 3
    np.testing.assert_array_equal(a @ b, first)


@pytest.mark.parametrize("name", ["dot", "row", "thin-1", "small"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_long_products_outlast_the_loop_budget_and_sum_in_float32(ctx, force, name, dtype):
    force(ctx, name)
    a = np.where(np.arange(280_000) < 140_000, 1, -1).astype(dtype)
    a[0] = 2
    # A band keeps the sum from being split among workgroups.
    for band in Band(), Band(low=0):
        c, ones = ctx.empty((1, 1), dtype), ctx.full((len(a), 1), 1, dtype)
        matmul_into("test", view(c), stored(ctx, a[None], dtype), view(ones), nonzero=band)
        assert c.item() == 1


@pytest.mark.parametrize("slow_loads", [False, True])
def test_large_products_with_unaligned_rows(ctx, monkeypatch, slow_loads):
    slow_loads &= "shader-int64" in ctx.features
    monkeypatch.setattr(ctx, "_traits", dataclasses.replace(ctx._traits, slow_loads=slow_loads))
    ctx._forget_plans()
    a, b = drawn((403, 431), (431, 412))
    assert_close(ctx.tensor(a) @ ctx.tensor(b), a @ b)


@pytest.mark.parametrize(("m", "n", "k"), [(9, 12, 20), (20, 3, 8), (2, 12, 4400), (3, 8, 0)])
def test_an_activation_sees_the_whole_sum(each_profile, m, n, k):
    ctx, step = each_profile, 1e-6
    a, b, addend, at = drawn((m, k), (k, n), (m, n), (m, n))
    a /= max(k, 1) ** 0.5
    c, before = ctx.empty((m, n)), ctx.empty((m, n))
    operands = "test", view(c), stored(ctx, a), stored(ctx, b)
    function = float_rule("gelu")
    tail = Tail(Formula(function.nodes, (*function.outputs, 0)), [None], [view(before)])
    matmul_into(*operands, addend=stored(ctx, addend), tail=tail)
    assert_close(before, a @ b + addend)
    assert_close(c, gelu(a @ b + addend))
    tail = Tail(gradient_of(function, (0,))[0], [stored(ctx, at), None])
    matmul_into(*operands, accumulate=True, tail=tail)
    slope = (gelu(at + step) - gelu(at - step)) / (2 * step)
    assert_close(c, (gelu(a @ b + addend) + a @ b) * slope)


@pytest.mark.parametrize("name", ["shuffle-64", "shuffle-8", "row-dots", "row"])
def test_padding_after_ragged_rows_never_counts(ctx, force, name):
    def padded(array, turned):
        lines = array.T if turned else array
        whole = np.pad(lines, [(0, 0), (0, -lines.shape[1] % 8)], constant_values=np.nan)
        ragged = view(ctx.tensor(whole)).sliced(-1, 0, lines.shape[1])
        return ragged.transposed() if turned else ragged

    force(ctx, name)
    for (m, n, k), turned in itertools.product([(67, 133, 37), (9, 11, 3)], (False, True)):
        a, b = drawn((m, k), (k, n))
        c = ctx.full((m, n), np.nan)
        matmul_into("test", view(c), padded(a, turned), padded(b, turned))
        assert_close(c, a @ b)
