"""Every op against its twin, on every sample."""

import pytest
from checking import check_op, prepare

import webgpu_ops as wo
from webgpu_ops.reference import REFERENCES

SAMPLES = [
    pytest.param(name, call, id=f"{name}({call!r:.90})")
    for name, reference in REFERENCES.items()
    for call in reference.samples
]
ERRORS = [
    pytest.param(name, call, pattern, id=f"{name}({call!r:.90})")
    for name, reference in REFERENCES.items()
    for call, pattern in reference.errors
]


def test_every_op_has_samples_and_error_cases():
    assert set(REFERENCES) == set(wo.ops.__all__)
    assert all(reference.samples and reference.errors for reference in REFERENCES.values())


@pytest.mark.parametrize(("name", "call"), SAMPLES)
def test_values_and_gradients(each_profile, name, call):
    check_op(each_profile, name, call)


@pytest.mark.parametrize("name", REFERENCES)
def test_float16(each_profile, name):
    check_op(each_profile, name, REFERENCES[name].samples[0], "float16")


@pytest.mark.parametrize(("name", "call", "pattern"), ERRORS)
def test_bad_arguments(ctx, name, call, pattern):
    _, (args, kwargs), _ = prepare(ctx, call)
    with pytest.raises(wo.ArgumentError, match=pattern):
        getattr(wo.ops, name)(*args, **kwargs)
