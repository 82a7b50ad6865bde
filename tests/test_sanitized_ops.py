"""Every built-in op and kernel variant gives its usual results under the sanitizer, unreported."""

import dataclasses

import pytest
from checking import check_op
from sanitizing import sanitizers
from test_multiply import check_product
from test_variants import CALLS, FOR_SLOW_LOADS, NEED_A_FEATURE

from webgpu_ops.ops._multiply_plans import MATMUL
from webgpu_ops.ops._variants import FAMILIES
from webgpu_ops.reference import REFERENCES

pytestmark = pytest.mark.filterwarnings("error:.*sanitizer")
sanitizer = sanitizers("default")


@pytest.mark.parametrize("name", REFERENCES)
def test_op(sanitizer, name):
    check_op(sanitizer, name, REFERENCES[name].samples[0])


@pytest.mark.parametrize(
    ("family", "variant"),
    [
        pytest.param(family, variant, id=f"{family.name}-{variant.name}")
        for family in FAMILIES.values()
        for variant in family.variants
    ],
)
def test_variant(sanitizer, monkeypatch, family, variant):
    plans = []

    def plan(context, problem):
        plans.append(variant.plan(context, problem))
        return plans[-1]

    chosen = dataclasses.replace(variant, devices="any", plan=plan, suits=lambda problem: True)
    monkeypatch.setitem(vars(family), "variants", [chosen, *family.variants])
    slow_loads = "shader-int64" in sanitizer.features and variant.name in (
        *FOR_SLOW_LOADS,
        "shuffle-64",
    )
    traits = dataclasses.replace(sanitizer._traits, slow_loads=slow_loads)
    monkeypatch.setattr(sanitizer, "_traits", traits)
    monkeypatch.setattr(sanitizer, "_launch_plans", {})
    if family is MATMUL:
        check_product(sanitizer, 136, 152, 72, (False, True))
    else:
        (calls,) = (calls for each, calls in CALLS if each is family)
        check_op(sanitizer, *calls[0])
    assert plans, "the call never reached this family"
    if all(plan is None for plan in plans):
        assert variant.name.startswith(NEED_A_FEATURE)
        pytest.skip("this adapter cannot run the variant")
