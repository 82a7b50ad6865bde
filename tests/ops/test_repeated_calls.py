"""An op that is called again without gradients runs a stored plan, and must give the same bits."""

import numpy as np
import pytest
from checking import map_arrays, prepare
from numpy.testing import assert_array_equal

import webgpu_ops as wo
from webgpu_ops import ops
from webgpu_ops.reference import REFERENCES

OPS = [name for name in REFERENCES if hasattr(getattr(ops, name), "__wrapped__")]


def test_which_ops_these_are():
    assert {"matmul", "linear", "sum", "softmax", "layer_norm"} <= set(OPS)


@pytest.mark.parametrize("profile", ["default", "small-bindings"])
@pytest.mark.parametrize("name", OPS)
def test_later_calls_on_other_tensors(context_for, profile, name):
    ctx, op = context_for(profile), getattr(ops, name)
    for call in REFERENCES[name].samples:
        for turn in range(3):
            args, kwargs = prepare(ctx, call)[1]
            with wo.no_grad():
                tensors = []
                map_arrays(tensors.append, (args, kwargs), wo.Tensor)
                for x in tensors:
                    x.write(np.roll(x.numpy(), turn))
                found, expected = op(*args, **kwargs), op.__wrapped__(*args, **kwargs)
            assert_array_equal(found.numpy(), expected.numpy(), strict=True)


def test_shared_memory_spans_and_gradients_are_told_apart(ctx):
    values = np.arange(32, dtype="float32").reshape(8, 4)
    whole, other = ctx.tensor(values), ctx.tensor(-values)
    top, bottom = whole.span(0, 4), whole.span(4, 8)
    pairs = (top, top), (top, other.span(0, 4)), (top, bottom), (bottom, top)
    for a, b in pairs:
        for _ in range(3):
            assert_array_equal((a @ b).numpy(), a.numpy() @ b.numpy())
    x = ctx.tensor(values)
    for _ in range(3):
        assert ops.sum(x, 1, True).shape == (8, 1)
    with pytest.raises(wo.ArgumentError):
        ops.sum(x, 1.0, True)
    x.requires_grad = True
    ops.sum(ops.sum(x, 1, True)).backward()
    assert_array_equal(x.grad.numpy(), np.ones((8, 4)))
