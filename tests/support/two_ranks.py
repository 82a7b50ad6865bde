"""One of the two processes of test_distributed.py. Usage: two_ranks.py RANK STORE_URL"""

import os
import sys

import numpy as np
import pytest
import torch.distributed

import webgpu_ops as wo
from webgpu_ops.distributed import average_gradients, broadcast_parameters

SHAPES = {"matrix": (3, 5), "scalar": (), "empty": (0, 2), "long": (301,), "half": (3,)}
rank = int(sys.argv[1])
ctx = wo.Context()


def values_of(seed):
    random = np.random.default_rng(seed)
    return {
        name: random.standard_normal(shape).astype("float16" if name == "half" else "float32")
        for name, shape in SHAPES.items()
    }


def parameters_of(values):
    """In another order on each rank."""
    names = list(values)[:: 1 if rank else -1]
    return {name: ctx.tensor(values[name], requires_grad=True) for name in names}


def broadcast_copies_bits():
    others = {"flags": np.array([True, False, True]), "ids": np.int32([2**31 - 1]), "nan": np.nan}
    parameters = parameters_of(values_of(rank))
    parameters |= {name: ctx.tensor(np.zeros_like(x) if rank else x) for name, x in others.items()}
    broadcast_parameters(parameters)
    for name, expected in (values_of(0) | others).items():
        np.testing.assert_array_equal(parameters[name].numpy(), expected)


def any_bucket_size_gives_the_mean():
    first, second = values_of(0), values_of(1)
    for bucket_bytes in (1, 64, 1 << 20):
        parameters = parameters_of(first)
        parameters["tied"] = parameters["matrix"]
        for name, gradient in values_of(rank).items():
            parameters[name].grad = ctx.tensor(gradient)
        average_gradients(parameters, bucket_bytes=bucket_bytes)
        for name in SHAPES:
            mean = (first[name].astype("float64") + second[name]) / 2
            wo.testing.assert_close(parameters[name].grad, mean)


def missing_and_extreme_gradients():
    parameters = parameters_of({name: np.float32(0) for name in ("one", "none", "huge", "nan")})
    parameters["one"].grad = ctx.tensor(3.0) if rank else None
    parameters["huge"].grad = ctx.tensor(3e38)
    parameters["nan"].grad = ctx.tensor(np.nan if rank else 1.0)
    average_gradients(parameters)
    assert parameters.pop("none").grad is None
    found = [parameters[name].grad.item() for name in ("one", "huge", "nan")]
    wo.testing.assert_close(found, [1.5, 3e38, np.nan], equal_nan=True)


def both_ranks_refuse_calls_that_differ():
    x = ctx.zeros(2)
    either = (average_gradients, broadcast_parameters)[rank]
    for call, cause in [
        (lambda: average_gradients({"x": ctx.zeros(2 + rank)}), r"rank 1 has 'x'.* \(3,\)"),
        (lambda: broadcast_parameters({"xy"[rank]: x}), "rank 1 has 'y'"),
        (lambda: average_gradients({"x": x, "y": x if rank else ctx.zeros(2)}), "no more"),
        (lambda: average_gradients({"x": x}, bucket_bytes=1 + rank), "bucket_bytes=2"),
        (lambda: either({"x": x}), "rank 1 has a call of broadcast_parameters"),
    ]:
        with pytest.raises(wo.ArgumentError, match=cause):
            call()


def a_death_is_an_error():
    if rank:
        os._exit(9)
    with pytest.raises(wo.Error, match="has another process died"):
        average_gradients({"x": ctx.zeros(2)})


torch.distributed.init_process_group("gloo", sys.argv[2], rank=rank, world_size=2)
broadcast_copies_bits()
any_bucket_size_gives_the_mean()
missing_and_extreme_gradients()
both_ranks_refuse_calls_that_differ()
a_death_is_an_error()
