"""The Metal paths, on the usual driver, with mocks that fail as wgpu does on Metal."""

import dataclasses
import threading
from unittest import mock

import numpy as np
import pytest
from checking import need_feature

import webgpu_ops as wo
from webgpu_ops.backends import native
from webgpu_ops.backends.interface import Dispatch, Script
from webgpu_ops.backends.native import direct
from webgpu_ops.runtime.adapters import choose_adapter

SPIN = """
@group(0) @binding(0) var<storage, read_write> x: array<u32>;
@group(0) @binding(1) var<uniform> milliseconds: u32;
@compute @workgroup_size(1) fn main() { x[0] += milliseconds; }"""


@pytest.fixture
def metal():
    found = [dataclasses.replace(choose_adapter(wo.adapters(), None), backend="metal")]
    poll = direct.poll

    def never_waiting(device, *, wait):
        assert not wait or device is not context._queue.device._device, "this can hang on Metal"
        poll(device, wait=wait)

    with mock.patch.object(native, "adapters", lambda: found):
        context = wo.Context(found[0])
    with mock.patch.object(direct, "poll", never_waiting), context:
        yield context


def assert_failed(context, tensor):
    for use in (tensor.numpy, tensor.numpy, context.wait):
        with pytest.raises(wo.DeviceError, match=r"make a new Context.*Metal did not finish"):
            use()
    context.close()


@pytest.mark.quick
@pytest.mark.parametrize("earlier_ops", [0, 300])
def test_a_failed_submit_never_reads_as_old_values(metal, monkeypatch, earlier_ops):
    assert (metal.tensor([1.0, 2.0]) * 2).numpy().tolist() == [2, 4]
    submit, skipped = direct.submit, [lambda *_: None]
    monkeypatch.setattr(direct, "submit", lambda *x: (skipped.pop() if skipped else submit)(*x))
    x = metal.tensor([50.0, 60.0])
    for _ in range(earlier_ops):
        x = x * 1
    assert_failed(metal, x * 2)


@pytest.mark.parametrize("lost", range(5))
def test_any_one_command_buffer_of_a_submit_can_fail(metal, monkeypatch, lost):
    """Each pass is one, and so is each run of copies between them."""
    x = metal.tensor([1.0, 2.0])
    (x * 2).numpy()
    compute, copy, ended = direct.Commands.compute, direct.Commands.copy, []

    def dropping_compute(self, *arguments):
        if 2 * len(ended) + 1 != lost:
            compute(self, *arguments)
        else:
            self.passes += 1
        ended.append(self)

    def dropping_copy(self, *arguments):
        if 2 * len(ended) != lost:
            copy(self, *arguments)

    monkeypatch.setattr(direct.Commands, "compute", dropping_compute)
    monkeypatch.setattr(direct.Commands, "copy", dropping_copy)
    x.write([50, 60])
    assert_failed(metal, x * 2)
    monkeypatch.undo()
    assert len(ended) == 2


def test_no_submit_outlasts_the_watchdog(metal, monkeypatch):
    """The kernel's uniform says how long it takes, on a clock that only it moves."""
    device, now, lengths = metal._queue.device, [0], []
    submit = device.submit

    def timed(commands, done):
        scripts = [each.dispatches for each in commands if type(each) is Script]
        dispatches = [each for each in commands if type(each) is Dispatch] + [*sum(scripts, ())]
        length = sum(int.from_bytes(each.uniforms[0][:4], "little") for each in dispatches)
        lengths.append(length)

        def ended(outcome):
            now[0] += length * 1_000_000
            done(outcome)

        submit(commands, ended)

    monkeypatch.setattr(device, "submit", timed)
    monkeypatch.setattr("webgpu_ops.runtime.queue.perf_counter_ns", lambda: now[0])
    spin, x = metal.kernel(SPIN), metal.zeros(1, "uint32")
    for milliseconds in (1, 30):
        with metal.record() as recording:
            for _ in range(40):
                spin(x, milliseconds=milliseconds, threads=1)
        metal.wait()
        learning = len(lengths)
        recording.replay()
        metal.wait()
        assert len(lengths) - learning <= milliseconds + 1, "known kernels share submits"
    assert x.item() == sum(lengths) == 80 * 31
    assert max(lengths) <= 100


def test_unsubmitted_command_buffers_are_bounded(metal, monkeypatch):
    """wgpu makes up to three for a pass, and loses the device at 4,096."""
    unsubmitted, waiting, peak = [], threading.Event(), [0]
    compute, submit = direct.Commands.compute, direct.submit
    drain = metal._queue.device._worker.drain

    def counted_compute(*arguments):
        unsubmitted.append(None)
        peak[0] = max(peak[0], 3 * len(unsubmitted))
        compute(*arguments)

    def slow_submit(*arguments):
        waiting.wait(20)
        del unsubmitted[:2]  # the op's pass, and the one that counts the read
        submit(*arguments)

    def noticed_drain():
        waiting.set()
        drain()
        waiting.clear()

    x = metal.full(1, 1)
    (x + x).numpy()
    monkeypatch.setattr(direct.Commands, "compute", counted_compute)
    monkeypatch.setattr(direct, "submit", slow_submit)
    monkeypatch.setattr(metal._queue.device._worker, "drain", noticed_drain)
    reads = [(x * number).read() for number in range(1500)]
    waiting.set()
    assert [read.result()[0] for read in reads] == list(range(1500))
    monkeypatch.undo()
    assert 500 < peak[0] < 1500


def profile_of_three(context, x):
    with context.profile() as profile:
        for _ in range(3):
            wo.ops.exp(x)
    assert np.isclose(wo.ops.exp(x).numpy()[0], np.e)
    ((calls, seconds),) = profile.kernels.values()
    assert calls == 3 and seconds > 0
    assert all(span.nanoseconds for span in profile._finished())
    return str(profile)


def test_timestamps_are_resolved_in_a_later_submit(metal, monkeypatch):
    need_feature(metal, "timestamp-query")
    compute, resolve, stamping = direct.Commands.compute, direct.Commands.resolve, []

    def noted_compute(self, steps, queries=None, first=0):
        stamping.extend([self] if queries else [])
        compute(self, steps, queries, first)

    def zeros_if_early(self, *arguments):
        if self not in stamping:
            resolve(self, *arguments)

    monkeypatch.setattr(direct.Commands, "compute", noted_compute)
    monkeypatch.setattr(direct.Commands, "resolve", zeros_if_early)
    assert "Device time" in profile_of_three(metal, metal.full(1000, 1))


@pytest.mark.parametrize("good_batches", [0, 1])
def test_missing_timestamps_give_way_to_the_wall_clock(metal, monkeypatch, good_batches):
    period, good = direct.timestamp_period, [True] * good_batches
    monkeypatch.setattr(direct, "timestamp_period", lambda x: period(x) * bool(good and good.pop()))
    assert "Wall time" in profile_of_three(metal, metal.full(1000, 1))
