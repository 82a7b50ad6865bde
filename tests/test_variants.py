"""Every variant of every kernel family, forced in turn, at sizes that fill no tile.

Matmul's are in test_multiply.py.
"""

import dataclasses

import pytest
from checking import check_op

from webgpu_ops.ops._lstm_scan import LSTM
from webgpu_ops.ops._map import MAP
from webgpu_ops.ops._reduce import REDUCE
from webgpu_ops.ops.attention import ATTENTION
from webgpu_ops.reference import REFERENCES
from webgpu_ops.reference.record import Call, floats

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
        each_driver._launch_plans.clear()
        return plans

    yield forced
    each_driver._launch_plans.clear()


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
