"""Long work is cut up, so that no submit outlasts a desktop GPU's watchdog."""

import numpy as np
import pytest

import webgpu_ops as wo
from webgpu_ops.backends.interface import Dispatch, Script
from webgpu_ops.runtime.dispatch import pacing

BUDGET = 1 << 22
CASES = {
    "matmul": (wo.ops.matmul, [(384, 128), (128, 384)]),
    "attention": (wo.ops.attention, [(2, 4, 128, 32)] * 3),
}


@pytest.fixture
def batches(each_device, monkeypatch):
    """The dispatches of each submit."""
    device, seen = each_device._queue.device, []
    submit = device.submit

    def watched(commands, done):
        scripts = [each.dispatches for each in commands if type(each) is Script]
        seen.append([each for each in commands if type(each) is Dispatch] + [*sum(scripts, ())])
        submit(commands, done)

    each_device.wait()
    monkeypatch.setattr(device, "submit", watched)
    return seen


def shorten_the_watchdog(ctx, monkeypatch):
    ctx._forget_plans()
    monkeypatch.setattr(pacing, "_DISCRETE_FLOPS", 2 * BUDGET)
    monkeypatch.setattr(pacing, "_OTHER_FLOPS", 2 * BUDGET)


@pytest.mark.parametrize("name", CASES)
def test_one_long_op_becomes_several_submits_with_the_same_bits(
    each_device, batches, monkeypatch, name
):
    op, shapes = CASES[name]
    random = np.random.default_rng(0)
    inputs = [each_device.tensor(random.normal(size=shape)) for shape in shapes]
    whole = op(*inputs).numpy()
    assert len(batches) == 1

    shorten_the_watchdog(each_device, monkeypatch)
    with each_device.record() as recording:
        result = op(*inputs)
    each_device.wait()
    result.write(np.zeros(result.shape))
    eager = len(batches) - 1
    recording.replay()
    np.testing.assert_array_equal(result.numpy().view("u4"), whole.view("u4"))
    assert eager >= 3 and len(batches) - 1 - eager >= 3
    # A batch closes once it is full, so it can hold two budgets, or one large workgroup.
    for batch in batches[1:]:
        assert sum(each.load for each in batch[:-1]) < 2
        assert all(
            each.load <= 1 or each.workgroups == (1, 1, 1) for each in batch if name == "matmul"
        )


def test_large_dispatches_of_a_users_kernel_get_a_submit_each(each_device, batches, monkeypatch):
    shorten_the_watchdog(each_device, monkeypatch)
    bump = each_device.kernel("""
        @group(0) @binding(0) var<storage, read_write> x: array<f32>;
        @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
            x[id.x] += 1;
        }""")
    x = each_device.zeros(BUDGET // 16)
    for _ in range(3):
        bump(x, threads=x.size)
    assert (x.numpy() == 3).all()
    assert [len(batch) for batch in batches] == [1, 1, 1, 0]
