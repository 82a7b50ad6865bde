"""Every built-in op and kernel variant gives its usual results under the sanitizer, unreported."""

from functools import partial

import pytest
from checking import check_op
from sanitizing import sanitizers
from test_matmul import check_product
from test_variants import CALLS, NEED_A_FEATURE, force_variant

from webgpu_ops.kernels.matmul.variants import MATMUL
from webgpu_ops.kernels.variants import FAMILIES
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
    plans = force_variant(sanitizer, monkeypatch, family, variant)
    if family is MATMUL:
        checks = [partial(check_product, sanitizer, m, 152, 72, (False, True)) for m in (136, 1)]
    else:
        (calls,) = (calls for each, calls in CALLS if each is family)
        checks = [partial(check_op, sanitizer, *call) for call in calls]
    # Checks take long to compile, so the first call that the variant can run has to do.
    for check in checks:
        check()
        if any(plan is not None for plan in plans):
            return
    assert plans, "no call reached this family"
    assert variant.name.startswith(NEED_A_FEATURE)
    pytest.skip("this adapter cannot run the variant")
