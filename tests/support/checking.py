"""Compare ops with their float64 twins."""

import pytest

from webgpu_ops.kernels.variants import Variant
from webgpu_ops.reference import REFERENCES
from webgpu_ops.verify.compare import (  # noqa: F401
    FLOAT16_TOLERANCE,
    as_tuple,
    assert_close,
    backward,
    check_function,
    check_gradient,
    check_op,
    made,
    map_arrays,
    poison_pool,
    prepare,
)

DRIVERS = ["default", "swiftshader"]
DEVICES = [*DRIVERS, "gpu-variants"]
PROFILES = [*DEVICES, "small-bindings"]


def need_feature(context, name):
    if name not in context.features:
        pytest.skip(f"the adapter has no {name}")


def on_profiles(profiles, names=REFERENCES):
    """(profile, name) pairs. An op with no kernel of its own gets only the first profile."""
    return [
        (profile, name)
        for name in names
        for profile in (profiles if REFERENCES[name].own_kernel else profiles[:1])
    ]


def put_first(monkeypatch, family, variant):
    """Returns the list of plans that the variant then makes, so a test can tell that it ran."""
    plans = []

    def plan(context, problem):
        plans.append(variant.plan(context, problem))
        return plans[-1]

    chosen = Variant(variant.name, "any", plan)
    monkeypatch.setitem(vars(family), "variants", [chosen, *family.variants])
    return plans
