"""Seeded properties: each op matches its twin, values and gradients, whatever the shapes."""

import pytest
from checking import check_op
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as shapes

import webgpu_ops as wo
from webgpu_ops.reference.lstm import lstm_call
from webgpu_ops.reference.record import Call, bools, floats, integers

SIZE = st.integers(1, 13)
SHAPE = shapes.array_shapes(max_dims=3, max_side=9)


def broadcasting(count):
    found = shapes.mutually_broadcastable_shapes(
        num_shapes=count, max_dims=3, min_side=0, max_side=5
    )
    return found.map(lambda each: each.input_shapes)


def positive(*shape):
    return floats(*shape, low=0.5)


def with_axis(draw):
    shape = draw(SHAPE)
    return shape, draw(st.integers(-len(shape), len(shape) - 1))


def unary(draw):
    return Call(positive(*draw(shapes.array_shapes(min_dims=0, max_dims=3, min_side=0))))


def binary(draw):
    return Call(*(positive(*shape) for shape in draw(broadcasting(2))))


def where(draw):
    condition, a, b = draw(broadcasting(3))
    return Call(bools(*condition), floats(*a), floats(*b))


def reduction(draw):
    shape = draw(SHAPE)
    axis = draw(st.none() | shapes.valid_tuple_axes(len(shape)))
    return Call(positive(*shape), axis=axis, keepdims=draw(st.booleans()))


def along_axis(draw):
    shape, axis = with_axis(draw)
    return Call(floats(*shape), axis)


def transpose(draw):
    shape = draw(SHAPE)
    return Call(floats(*shape), draw(st.permutations(range(len(shape)))))


def concat(draw):
    shape, axis = with_axis(draw)
    other = list(shape)
    other[axis] = draw(SIZE)
    return Call([floats(*shape), floats(*other)], axis)


def take_along_axis(draw):
    shape, axis = with_axis(draw)
    other = [draw(st.sampled_from([1, size])) for size in shape]
    other[axis] = draw(SIZE)
    return Call(floats(*shape), integers(*other, high=shape[axis]), axis)


def embedding(draw):
    count = draw(SIZE)
    return Call(floats(count, draw(SIZE)), integers(*draw(SHAPE), high=count))


def matmul(draw):
    signature = "(m?,k),(k,n?)->(m?,n?)"
    found = draw(shapes.mutually_broadcastable_shapes(signature=signature, max_dims=2, max_side=7))
    return Call(*(positive(*shape) for shape in found.input_shapes))


def linear(draw):
    shape, outputs = draw(SHAPE), draw(SIZE)
    return Call(positive(*shape), positive(outputs, shape[-1]), positive(outputs))


def cross_entropy(draw):
    *rows, classes = draw(SHAPE)
    how = draw(st.sampled_from(["mean", "sum", "none"]))
    return Call(floats(*rows, classes), integers(*rows, high=classes), reduction=how)


def norm(draw):
    width = draw(SIZE) + 3
    return Call(floats(*draw(SHAPE), width), floats(width))


def attention(draw):
    batch, heads, group = (draw(st.integers(1, 2)) for _ in range(3))
    queries, keys = (draw(st.integers(1, 70)) for _ in range(2))
    dim, value_dim = draw(SIZE), draw(SIZE)
    return Call(
        floats(batch, heads * group, queries, dim),
        floats(batch, heads, keys, dim),
        floats(batch, heads, keys, value_dim),
        causal=draw(st.booleans()),
        window=draw(st.none() | st.integers(2, 40)),
    )


def lstm(draw):
    lengths = draw(st.lists(st.integers(0, 6), min_size=1, max_size=4))
    starts = [sum(lengths[:index]) for index in range(len(lengths) + 1)]
    return lstm_call(draw(SIZE), starts, reverse=draw(st.booleans()))


CALLS = {
    **dict.fromkeys(["neg", "abs", "exp", "log", "sqrt", "tanh", "sigmoid"], unary),
    **dict.fromkeys(["relu", "silu", "gelu", "flatten"], unary),
    **dict.fromkeys(["add", "sub", "mul", "div", "pow", "maximum", "minimum"], binary),
    **dict.fromkeys(["swiglu", "geglu"], binary),
    **dict.fromkeys(["sum", "mean", "max"], reduction),
    **dict.fromkeys(["argmax", "softmax", "log_softmax"], along_axis),
    **dict.fromkeys(["layer_norm", "rms_norm"], norm),
    **{each.__name__: each for each in (where, transpose, concat, take_along_axis, embedding)},
    **{each.__name__: each for each in (matmul, linear, cross_entropy, attention, lstm)},
    "cast": lambda draw: Call(*unary(draw).args, draw(st.sampled_from(["int32", "float32"]))),
    "reshape": lambda draw: Call(floats(*draw(SHAPE)), (1, -1)),
    "tile": lambda draw: Call(floats(*draw(SHAPE)), draw(shapes.array_shapes(max_side=3))),
    "rope": lambda draw: Call(floats(1, 2, draw(SIZE), 2 * draw(SIZE)), offset=draw(SIZE)),
}


@pytest.mark.parametrize("name", wo.ops.__all__)
@settings(max_examples=8, suppress_health_check=[HealthCheck.differing_executors])
@given(data=st.data())
def test_any_shape(each_device, name, data):
    check_op(each_device, name, CALLS[name](data.draw))
