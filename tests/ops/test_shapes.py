"""Seeded properties: each op matches its twin, values and gradients, whatever the shapes."""

import pytest
from checking import DEVICES, check_op, on_profiles

from webgpu_ops.reference import REFERENCES
from webgpu_ops.reference.record import Dice


@pytest.mark.parametrize(("device", "name"), on_profiles(DEVICES), indirect=["device"])
def test_any_shape(device, name):
    reference, dice = REFERENCES[name], Dice(name)
    for _ in range(8 if reference.own_kernel else 2 if reference.arity else 4):
        call = reference.varied(dice)
        print(call)
        check_op(device, name, call)
