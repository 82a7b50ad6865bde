"""Every variant of every kernel family, forced in turn, at sizes that fill no tile.

Matmul's are in test_matmul.py.
"""

import dataclasses
from functools import partial

import numpy as np
import pytest
from checking import assert_close, check_op, put_first

import webgpu_ops as wo
from webgpu_ops.kernels.attention.variants import ATTENTION
from webgpu_ops.kernels.lstm import LSTM
from webgpu_ops.kernels.map import MAP
from webgpu_ops.kernels.reduce import REDUCE
from webgpu_ops.kernels.rows import ROWS
from webgpu_ops.kernels.transpose import TRANSPOSE
from webgpu_ops.reference import REFERENCES
from webgpu_ops.reference.record import Call, floats

FOR_SLOW_LOADS = ("octets", "one-subgroup", "serial", "blocks-8", "shuffle-64", "row-dots")
NEED_A_FEATURE = ("octets", "row-dots", "shuffle", "one-subgroup", "subgroups", "spread")
CALLS = [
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
        [
            ("sum", Call(floats(3, 1000), 1)),
            ("sum", Call(floats(40_001))),
            *((name, call) for name in ("max", "softmax") for call in REFERENCES[name].samples[:3]),
        ],
    ),
    (
        ROWS,
        [
            ("layer_norm", Call(floats(3, 7, 136), floats(136), floats(136))),
            ("rms_norm", Call(floats(5, 37), floats(37))),
            ("softmax", Call(floats(9, 136, low=-30, high=30))),
            ("log_softmax", Call(floats(9, 37))),
            ("sum", Call(floats(8200, 12), 0)),
            (
                "attention",
                Call(floats(2, 4, 9, 8), *[floats(2, 2, 40, 8)] * 2, window=7, softcap=2),
            ),
            # In pieces, of which the last is short.
            ("layer_norm", Call(floats(2, 8232), floats(8232), floats(8232))),
        ],
    ),
    (
        TRANSPOSE,
        [
            ("transpose", Call(floats(36, 72))),
            ("transpose", Call(floats(2, 40, 72), (0, 2, 1))),
            ("transpose", Call(floats(37, 2, 3, 70), (2, 3, 1, 0))),
        ],
    ),
    (ATTENTION, [("attention", call) for call in REFERENCES["attention"].samples[3:9]]),
    (LSTM, [("lstm", call) for call in REFERENCES["lstm"].samples[:3]]),
]


def force_variant(ctx, monkeypatch, family, variant):
    plans = put_first(monkeypatch, family, variant)
    # The variants for slow loads must be right wherever they can run.
    slow_loads = "shader-int64" in ctx.features and variant.name in FOR_SLOW_LOADS
    monkeypatch.setattr(ctx, "_traits", dataclasses.replace(ctx._traits, slow_loads=slow_loads))
    ctx._forget_plans()
    return plans


@pytest.fixture
def force(each_driver, monkeypatch):
    yield partial(force_variant, each_driver, monkeypatch)
    each_driver._forget_plans()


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
    if all(plan is None for plan in plans):
        assert variant.name in NEED_A_FEATURE
        pytest.skip("this adapter cannot run the variant")


@pytest.mark.parametrize("name", ["one-subgroup", "tree"])
def test_hard_rows_held_in_registers(each_driver, force, name):
    force(ROWS, next(variant for variant in ROWS.variants if variant.name == name))
    inf, nan = np.inf, np.nan
    rows = np.zeros((5, 37))
    rows[0], rows[1], rows[2, 1:], rows[3, 5], rows[4, 36] = (
        -2e4 - np.arange(37),
        -inf,
        -inf,
        nan,
        inf,
    )
    with np.errstate(invalid="ignore"):
        expected = REFERENCES["log_softmax"].function(rows)
    assert_close(wo.ops.log_softmax(each_driver.tensor(rows)), expected)
    for width in (136, 8232):
        far = np.float32(1000 + np.random.default_rng(0).standard_normal((2, width)))
        ones, zeros = each_driver.full(width, 1), each_driver.zeros(width)
        found = wo.ops.layer_norm(each_driver.tensor(far), ones, zeros)
        assert_close(found, REFERENCES["layer_norm"].function(far.astype("float64")), 1e-4)


@pytest.mark.parametrize("name", ["one-subgroup", "tree"])
def test_hard_attention_in_one_pass(each_driver, force, monkeypatch, name):
    """Queries that see no key, huge scores, NaN, and windows that start inside a head."""
    if name == "one-subgroup" and not each_driver._traits.subgroup_lanes:
        pytest.skip("this adapter cannot run the variant")
    force(ATTENTION, ATTENTION.variants[-1])  # A GPU would take flash attention.
    plans = force(ROWS, next(variant for variant in ROWS.variants if variant.name == name))
    monkeypatch.setitem(each_driver._limits, "max-storage-buffer-binding-size", 8192)
    random = np.random.default_rng(0)
    q, k, v = (np.float32(random.standard_normal((2, 2, rows, 8))) for rows in (60, 40, 40))
    q[0, 0, 30] *= 1e4
    q[1, 1, 35, 0] = np.nan
    expected = REFERENCES["attention"].function(*(np.float64(x) for x in (q, k, v)), window=9)
    found = wo.ops.attention(*map(each_driver.tensor, (q, k, v)), window=9)
    assert any(plans) and np.isnan(expected).sum() == 8 and not expected[0, 0].any(1).all()
    assert_close(found, expected, 2e-5)


def test_rows_past_the_binding_limit(context_for, monkeypatch):
    ctx = context_for("small-bindings")
    monkeypatch.setattr(ctx, "_traits", dataclasses.replace(ctx._traits, cpu=False))
    ctx._forget_plans()
    check_op(ctx, "layer_norm", Call(floats(70, 136), floats(136), floats(136)))
    ctx._forget_plans()
