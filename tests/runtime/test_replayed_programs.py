"""Random programs, with aliasing and changes in place: replayed, they must equal the eager code.

PROGRAMS in the environment sets how many are tried.
"""

import itertools
import operator
import os
import random

import numpy as np
import pytest
from checking import assert_close

import webgpu_ops as wo
from webgpu_ops import ops
from webgpu_ops.compiler.composition import composed
from webgpu_ops.kernels.views import View, contiguous_strides

PROGRAMS = range(int(os.environ.get("PROGRAMS", 12)))
SIDE, GIVEN = 4, 3
PURE = [
    operator.add,
    operator.sub,
    operator.mul,
    ops.maximum,
    lambda a, b: ops.where(a > b, a, -b),
    lambda a, b: ops.tanh(a) * 3,
    lambda a, b: ops.transpose(a),
    lambda a, b: a[::-1] + b[1],
    lambda a, b: a[:, 2:3] * b[None, 0],
    lambda a, b: ops.reshape(ops.reshape(a, (2, 8))[:, ::-1], (SIDE, SIDE)),
    lambda a, b: ops.reshape(a, (SIDE, SIDE)),
    lambda a, b: ops.concat([a[2:], b[:2]]),
    lambda a, b: ops.tanh(a @ b),
    lambda a, b: ops.transpose(a) @ b * 0.25,
    lambda a, b: ops.mean(a * b, 0, keepdims=True) - a,
    lambda a, b: ops.max(a, 1, keepdims=True) * 0.5 + b,
    lambda a, b: ops.softmax(a) + a._context.tensor(np.eye(SIDE)),
]


def through_integers(assign):
    def change(a, b):
        whole = ops.cast(a * 0 + 13, "int32")
        assign(whole, ops.cast(b * 0 + 3, "int32"))
        a += ops.cast(whole, "float32") / 16

    return change


CHANGES = [
    operator.iadd,
    operator.isub,
    lambda a, b: operator.imul(a, ops.tanh(b)),
    lambda a, b: operator.itruediv(a, abs(b) + 1),
    lambda a, b: operator.ipow(operator.imul(a, 0.25), 2),
    lambda a, b: operator.imatmul(a, ops.tanh(b) * 0.25),
    lambda a, b: operator.iadd(a, ops.transpose(a)),
    lambda a, b: a.write(b),
    lambda a, b: a.write(a[::-1]),
    lambda a, b: a.write(np.arange(16).reshape(SIDE, SIDE) / 8),
    *map(through_integers, [operator.ifloordiv, operator.imod, operator.iand, operator.ior]),
    *map(through_integers, [operator.ixor, operator.ilshift, operator.irshift]),
]


def program(seed, changes):
    dice = random.Random(seed)
    steps = [
        (dice.choice(CHANGES if dice.random() < changes else PURE), dice.random(), dice.random())
        for _ in range(dice.randint(3, 12))
    ]
    picks = [dice.random() for _ in range(2)]

    def run(*tensors):
        values = list(tensors)
        for step, *places in steps:
            # Recent values more often, which makes chains.
            result = step(*(values[int(place**0.5 * len(values))] for place in places))
            if step in PURE:
                values.append(result)
        return [values[-1] * 1, *(values[int(pick * len(values))] * 1 for pick in picks)]

    return run


def inputs(ctx, seed, **options):
    drawn = np.random.default_rng(seed).uniform(-1, 1, (GIVEN + 1, SIDE, SIDE))
    return [ctx.tensor(each, **options) for each in drawn]


def assert_all_close(found, expected):
    for actual, wanted in zip(found, expected, strict=True):
        assert (actual is None) == (wanted is None)
        if wanted is not None:
            assert np.isfinite(wanted).all()
            np.testing.assert_allclose(
                actual, wanted, rtol=1e-4, atol=1e-5 * (1 + abs(wanted).max())
            )


@pytest.mark.parametrize("seed", PROGRAMS)
def test_compiled_with_aliasing_and_changes(context_for, seed):
    ctx, function, outcomes = (
        context_for("gpu-variants" if seed % 2 else "default"),
        program(seed, 0.35),
        [],
    )
    for wrap in (lambda each: each, wo.compile):
        dice, (outer, *given), seen = random.Random(seed), inputs(ctx, seed), []
        run = wrap(lambda *tensors, outer=outer: function(outer, *tensors))
        for call in range(3):
            pool = [outer, *given, ops.reshape(given[0], (SIDE, SIDE))]
            seen += run(*(dice.choices(pool, k=GIVEN) if call else given))
            dice.choice(pool).write(np.full((SIDE, SIDE), 0.5) - np.eye(SIDE))
        outcomes.append([x.numpy() for x in (*seen, outer, *given)])
    assert_all_close(*outcomes)


@pytest.mark.parametrize("seed", PROGRAMS)
def test_compiled_gradients(ctx, seed):
    function, outcomes = program(seed, 0), []
    for wrap in (lambda each: each, wo.compile):
        outer, *given = inputs(ctx, seed, requires_grad=True)
        results = wrap(lambda *tensors, outer=outer: function(outer, *tensors))(*given)
        sum(ops.sum(ops.tanh(y)) for y in results[: 1 + seed % 3]).backward()
        outcomes.append([None if x.grad is None else x.grad.numpy() for x in (outer, *given)])
    assert_all_close(*outcomes)


@pytest.mark.parametrize("seed", PROGRAMS)
def test_recorded_with_changes_between_replays(ctx, seed):
    function, outcomes = program(seed, 0.5), []
    for replays in (False, True):
        dice, tensors, seen = random.Random(seed), inputs(ctx, seed), []
        with ctx.record() as recording:
            results = function(*tensors)
        for _ in range(3):
            dice.choice(CHANGES[:3])(dice.choice(tensors), tensors[0] * 0.5)
            if replays:
                recording.replay()
            else:
                results = function(*tensors)
            seen += [x.numpy() for x in (*results, *tensors)]
        outcomes.append(seen)
    assert np.isfinite(outcomes[0]).all()
    assert_close(np.array(outcomes[1]), np.array(outcomes[0]), 0)


@pytest.mark.quick
def test_composed_views_read_what_a_copy_would_hold():
    dice, composable = random.Random(0), 0

    def scrambled(shape):
        each = View(None, shape, contiguous_strides(shape))
        for axis, size in enumerate(shape):
            taken = range(size)[
                dice.randrange(size) if dice.random() < 0.4 else None :: dice.choice([1, 1, 2, -1])
            ]
            each = each.sliced(axis, taken.start, len(taken), taken.step)
        each = each.permuted(dice.sample(range(len(shape)), len(shape)))
        return each.inserted(dice.randint(0, len(shape)), dice.choice([1, 2]))

    def addresses(each):
        indices = itertools.product(*map(range, each.shape))
        return [each.offset + int(np.dot(index, each.strides)) for index in indices]

    for _ in range(500):
        inner = scrambled(tuple(dice.choices(range(1, 6), k=3)))
        outer = scrambled(dice.choice([inner.shape, inner.shape[::-1], (inner.size,)]))
        if found := composed(outer, inner):
            composable += 1
            assert addresses(found) == np.array(addresses(inner))[addresses(outer)].tolist()
    assert 200 < composable < 500
