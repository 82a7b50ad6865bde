"""Every op against its twin, in each browser."""

import pytest
from checking import check_op

from webgpu_ops.reference import REFERENCES


@pytest.mark.parametrize("name", REFERENCES)
def test_values_and_gradients_of_every_sample(chromium, name):
    for call in REFERENCES[name].samples[: None if REFERENCES[name].own_kernel else 1]:
        check_op(chromium, name, call)


# One op for each way of loading and storing. test_ops.py runs them all on the same driver.
@pytest.mark.parametrize("name", ["add", "sum", "matmul", "softmax", "embedding", "transpose"])
def test_float16(chromium, name):
    check_op(chromium, name, REFERENCES[name].samples[0], "float16")


# Firefox has float16 where Chromium's software adapter has not, and each sample compiles anew.
@pytest.mark.parametrize("name", REFERENCES)
def test_a_sample_in_firefox(firefox, name):
    check_op(firefox, name, REFERENCES[name].samples[0])
    if REFERENCES[name].own_kernel:
        assert "shader-f16" in firefox.features
        check_op(firefox, name, REFERENCES[name].samples[0], "float16")
