"""Random creates, writes, dispatches, reads, drops and replays, against a model in NumPy."""

import os

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    consumes,
    precondition,
    rule,
    run_state_machine_as_test,
)

import webgpu_ops as wo
from webgpu_ops.runtime import memory, queue

RUNS = int(os.environ.get("STATE_MACHINE_RUNS", 25))
# The small ones share a class of the pool, so they reuse each other's buffers.
SIZES = st.sampled_from([0, 1, 7, 64, 1031])
NUMBERS = st.integers(-100, 100)
STIR = """
@group(0) @binding(0) var<storage, read_write> x: array<i32>;
@group(0) @binding(1) var<uniform> a: i32;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&x) { x[id.x] = 3 * x[id.x] + a + i32(id.x); }
}"""


class Twin:
    """A tensor and what it should hold. int32 wraps alike in both, so they match exactly."""

    def __init__(self, tensor, model):
        self.tensor, self.model = tensor, np.array(model, "int32")


def stir(model, a):
    model[:] = 3 * model + a + np.arange(model.size, dtype="int32")


class Program(RuleBasedStateMachine):
    twins = Bundle("twins")
    recordings = Bundle("recordings")

    def __init__(self, ctx, kernel):
        super().__init__()
        self.ctx, self.kernel, self.reads = ctx, kernel, []

    @rule(target=twins, size=SIZES, value=NUMBERS, how=st.sampled_from(["tensor", "full", "zeros"]))
    def create(self, size, value, how):
        if how == "tensor":
            return Twin(self.ctx.tensor(np.arange(size) + value), np.arange(size) + value)
        if how == "full":
            return Twin(self.ctx.full(size, value, "int32"), np.full(size, value))
        return Twin(self.ctx.zeros(size, "int32"), np.zeros(size))

    @rule(x=twins, value=NUMBERS)
    def write(self, x, value):
        x.model[:] = np.arange(x.model.size) * value
        source = x.model.copy()
        x.tensor.write(source)
        source[:] = -1

    @rule(x=twins, a=NUMBERS, times=st.sampled_from([1, 1, 2, 9]))
    def dispatch(self, x, a, times):
        for turn in range(times):
            self.kernel(x.tensor, a=a + turn, threads=x.model.size)
            stir(x.model, a + turn)

    @rule(target=twins, x=twins, y=twins)
    def op(self, x, y):
        return Twin(x.tensor + wo.ops.sum(y.tensor), x.model + y.model.sum(dtype="int32"))

    @rule(x=twins)
    def refused_call(self, x):
        with pytest.raises(wo.ArgumentError):
            self.kernel(x.tensor, threads=1)
        with pytest.raises(wo.ArgumentError):
            x.tensor.write(np.zeros(x.model.size + 1))

    @rule(x=twins)
    def read(self, x):
        np.testing.assert_array_equal(x.tensor.numpy(), x.model)

    @rule(x=twins, cancel=st.booleans())
    def start_a_read(self, x, cancel):
        future = x.tensor.read()
        if not (cancel and future.cancel()):
            self.reads.append((future, x.model.copy()))

    @precondition(lambda self: self.reads)
    @rule()
    def finish_the_newest_read(self):
        future, expected = self.reads.pop()
        np.testing.assert_array_equal(future.result(), expected)

    @rule(x=consumes(twins))
    def drop(self, x):
        self.start_a_read(x, cancel=False)
        x.tensor = None

    @rule(target=recordings, x=twins, y=twins, a=NUMBERS)
    def record(self, x, y, a):
        def model():
            x.model += (y.model * a).sum(dtype="int32")
            stir(y.model, a)

        with self.ctx.record() as recording:
            x.tensor += wo.ops.sum(y.tensor * a)
            self.kernel(y.tensor, a=a, threads=y.model.size)
        model()
        return [recording, model]

    @rule(pair=recordings)
    def replay(self, pair):
        pair[0].replay()
        pair[1]()

    @rule(pair=consumes(recordings))
    def drop_a_recording(self, pair):
        self.replay(pair)
        pair.clear()

    def teardown(self):
        for reference in self.bundle("twins"):
            self.read(self.names_to_values[reference.name])
        while self.reads:
            self.finish_the_newest_read()


@pytest.mark.parametrize("pooled", [True, False])
def test_random_programs_match_the_model(each_driver, monkeypatch, pooled):
    monkeypatch.setattr(queue, "_ONE_COMMAND", 1 / 8)
    if not pooled:
        monkeypatch.setattr(memory.Memory, "_release_surplus", empty_the_pool)
    kernel = each_driver.kernel(STIR)
    limits = settings(max_examples=RUNS, stateful_step_count=50)
    run_state_machine_as_test(lambda: Program(each_driver, kernel), settings=limits)


def empty_the_pool(self):
    self._take_returns()
    self._shrink_pool(0)
