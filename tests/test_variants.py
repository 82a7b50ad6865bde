"""Every variant of every kernel family, forced in turn, at sizes that fill no tile."""

import dataclasses

import numpy as np
import pytest
from checking import assert_close, check_op

import webgpu_ops as wo
from webgpu_ops.ops._lstm_scan import LSTM
from webgpu_ops.ops._map import MAP
from webgpu_ops.ops._multiply import MATMUL
from webgpu_ops.ops._reduce import REDUCE
from webgpu_ops.ops.attention import ATTENTION
from webgpu_ops.reference import REFERENCES
from webgpu_ops.reference.record import Call, floats

CALLS = [
    (
        MATMUL,
        [
            # With their gradients, these read each operand along each axis, aligned and not.
            ("linear", Call(floats(132, 36), floats(140, 36), floats(140))),
            ("matmul", Call(floats(2, 131, 37), floats(2, 37, 133))),
            ("attention", Call(*[floats(1, 2, 150, 12)] * 3, window=70)),
        ],
    ),
    (
        MAP,
        [
            ("gelu", Call(floats(5, 256, low=-30, high=30))),
            ("mul", Call(floats(7, 512), floats(7, 1))),
            ("add", Call(floats(7, 45), floats(45))),
        ],
    ),
    (
        REDUCE,
        [(name, call) for name in ("max", "softmax") for call in REFERENCES[name].samples[:3]],
    ),
    (ATTENTION, [("attention", call) for call in REFERENCES["attention"].samples[3:9]]),
    (LSTM, [("lstm", call) for call in REFERENCES["lstm"].samples[:3]]),
]


@pytest.fixture
def force(each_driver, monkeypatch):
    """Returns the list of plans that the forced variant makes, so a test can tell that it ran."""

    def forced(family, variant):
        plans = []

        def plan(context, problem):
            plans.append(variant.plan(context, problem))
            return plans[-1]

        chosen = dataclasses.replace(variant, devices="any", plan=plan, suits=lambda problem: True)
        monkeypatch.setitem(vars(family), "variants", [chosen, *family.variants])
        # The variants for slow loads must be right wherever they can run.
        slow_loads = "shader-int64" in each_driver.features and variant.name == "octets"
        traits = dataclasses.replace(each_driver._traits, slow_loads=slow_loads)
        monkeypatch.setattr(each_driver, "_traits", traits)
        return plans

    return forced


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("family", "variant", "calls"),
    [
        pytest.param(family, variant, calls, id=f"{family.name}-{variant.name}")
        for family, calls in CALLS
        for variant in family.variants
    ],
)
def test_variant(each_driver, force, family, variant, calls, dtype):
    plans = force(family, variant)
    for name, call in calls if dtype == "float32" else calls[:1]:
        check_op(each_driver, name, call, dtype)
    if not any(plans):
        assert variant.name in ("octets", "shuffle"), "only these need an optional feature"
        pytest.skip("this adapter cannot run the variant")


@pytest.mark.parametrize("variant", MATMUL.variants, ids=lambda variant: variant.name)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_long_products_outlast_the_loop_budget_and_sum_in_float32(ctx, monkeypatch, variant, dtype):
    forced = dataclasses.replace(variant, devices="any", suits=lambda problem: True)
    monkeypatch.setitem(vars(MATMUL), "variants", [forced, *MATMUL.variants])
    a = np.where(np.arange(280_000) < 140_000, 1, -1).astype(dtype)
    a[0] = 2
    assert (ctx.tensor(a) @ ctx.full(len(a), 1, dtype)).item() == 1


@pytest.mark.parametrize("slow_loads", [False, True])
def test_large_products_with_unaligned_rows(ctx, monkeypatch, slow_loads):
    slow_loads &= "shader-int64" in ctx.features
    monkeypatch.setattr(ctx, "_traits", dataclasses.replace(ctx._traits, slow_loads=slow_loads))
    a, b = (np.random.default_rng(0).standard_normal(s) for s in [(403, 431), (431, 412)])
    assert_close(wo.ops.matmul(ctx.tensor(a), ctx.tensor(b)), a @ b)
