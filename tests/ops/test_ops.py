"""Every op against its twin, on every sample."""

import pytest
from checking import PROFILES, check_op, on_profiles, prepare

import webgpu_ops as wo
from webgpu_ops.reference import REFERENCES

SAMPLES = [
    pytest.param(profile, name, call, id=f"{profile}-{name}({call!r:.90})", marks=marks)
    for profile, name in on_profiles(PROFILES)
    for number, call in enumerate(REFERENCES[name].samples)
    for quick in [REFERENCES[name].own_kernel and (profile, number) == ("default", 0)]
    for marks in [[pytest.mark.quick] * quick]
]
ERRORS = [
    pytest.param(name, call, pattern, id=f"{name}({call!r:.90})")
    for name, reference in REFERENCES.items()
    for call, pattern in reference.errors
]


def test_every_op_has_samples_and_error_cases():
    """An op may have several names, and one reference."""
    tested = {getattr(wo.ops, name) for name in REFERENCES}
    untested = {name for name in wo.ops.__all__ if getattr(wo.ops, name) not in tested}
    # These give no values to compare. test_array_api.py has them.
    assert untested == {
        "can_cast",
        "finfo",
        "iinfo",
        "isdtype",
        "result_type",
        "empty",
        "empty_like",
    }
    assert all(reference.samples and reference.errors for reference in REFERENCES.values())


@pytest.mark.parametrize(("device", "name", "call"), SAMPLES, indirect=["device"])
def test_values_and_gradients(device, name, call):
    check_op(device, name, call)


@pytest.mark.parametrize(("device", "name"), on_profiles(PROFILES), indirect=["device"])
def test_float16(device, name):
    check_op(device, name, REFERENCES[name].samples[0], "float16")


@pytest.mark.parametrize(("name", "call", "pattern"), ERRORS)
def test_bad_arguments(ctx, name, call, pattern):
    _, (args, kwargs), _ = prepare(ctx, call)
    with pytest.raises(wo.ArgumentError, match=pattern):
        getattr(wo.ops, name)(*args, **kwargs)
