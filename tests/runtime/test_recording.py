"""Replay, remembered launch plans, and planning for a browser."""

import threading

import numpy as np
import pytest
from small_models import write_gpt2

import webgpu_ops as wo
from webgpu_ops.backends.interface import Dispatch
from webgpu_ops.export.contents import rehearse, state_contents
from webgpu_ops.export.portable import plan_for_browsers

BUMP = """
@group(0) @binding(0) var<storage, read_write> x: array<f32>;
@group(0) @binding(1) var<uniform> by: f32;
@compute @workgroup_size({{ workgroupSize }})
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&x) { x[id.x] += by; }
}"""


def values(tensor):
    return tensor.numpy().tolist()


def test_a_replay_sees_later_writes_and_keeps_each_dispatchs_uniforms(each_driver):
    ctx = each_driver
    x, total, bump = ctx.tensor([1.0, 2.0]), ctx.zeros(1), ctx.kernel(BUMP)
    with ctx.record() as recording:
        y = (x + 1) * x
        for by in range(300):
            bump(total, by=by, threads=1)
    assert (values(y), total.item()) == ([2, 6], 44850)
    x.write([3, 4])
    recording.replay()
    assert (values(y), total.item()) == ([12, 20], 89700)
    assert repr(recording) == "Recording(302 dispatches)"


def test_tensors_made_in_the_block_take_writes_or_start_afresh(ctx):
    with ctx.record() as recording:
        given, zeros, total = ctx.tensor([1.0]), ctx.zeros(1), ctx.full(1, 10)
        total += given + zeros
    given.write([2])
    zeros.write([3])
    for _ in range(2):
        recording.replay()
        assert total.item() == 15


def test_a_write_that_the_block_would_undo_is_refused(ctx):
    with ctx.record() as recording:
        x = ctx.tensor([1.0])
        x += 1
    recording.replay()
    assert x.item() == 2
    x.write([5])
    with pytest.raises(wo.ArgumentError, match="would undo a write"):
        recording.replay()


def test_several_writes_in_the_block_keep_their_order(ctx):
    x = ctx.zeros(1)
    with ctx.record() as recording:
        x.write([1])
        first = x * 1
        x.write([2])
        second = x * 1
    recording.replay()
    assert (first.item(), second.item()) == (1, 2)


def test_temporaries_are_reused_inside_and_kept_from_other_work():
    with wo.Context() as ctx:
        x = ctx.full(1000, 1)
        with ctx.record() as recording:
            y = x * ctx.full(1000, 2)
            for _ in range(20):
                y = y + 1
        assert ctx.memory.used == 4 * 4000
        del x
        bystanders = [ctx.full(1000, 7) for _ in range(8)]
        recording.replay()
        assert set(values(y)) == {22}
        assert all(set(values(each)) == {7} for each in bystanders)
        del recording, bystanders
        assert ctx.memory.used == 4000
        assert set(values(ctx.full(1000, 1) + y)) == {23}


@pytest.mark.parametrize("kind", ["AdamW", "SGD"])
def test_a_replayed_training_step_gives_the_eager_losses(ctx, tmp_path, monkeypatch, kind):
    write_gpt2(tmp_path)
    batches = np.random.default_rng(0).integers(0, 29, (6, 2, 2, 8))
    runs = []
    for replays in (False, True):
        model = wo.models.load(ctx, tmp_path)
        options = {"momentum": 0.9} if kind == "SGD" else {}
        optimizer = getattr(wo.optim, kind)(model.parameters(), **options)
        tokens, targets = ctx.zeros((2, 8), "int32"), ctx.zeros((2, 8), "int32")

        def step(model=model, optimizer=optimizer, tokens=tokens, targets=targets):
            optimizer.zero_grad()
            loss = model.loss(tokens, targets)
            loss.backward()
            wo.optim.clip_grad_norm(model.parameters(), 1.0)
            optimizer.step()
            return loss

        losses = []
        for index, batch in enumerate(batches):
            tokens.write(batch[0])
            targets.write(batch[1])
            optimizer.lr = 0.1 / (index + 1)
            if index == 2:
                optimizer.save(tmp_path / "state")
            if index == 4:
                optimizer.load(tmp_path / "state")
            if not replays:
                loss = step()
            elif index == 0:
                with ctx.record() as recording:
                    loss = step()
            else:
                with monkeypatch.context() as patch:
                    patch.setattr(ctx.memory, "_take", None)
                    patch.setattr(wo.Kernel, "_commands", None)
                    recording.replay()
            losses.append(loss.item())
        runs.append(losses)
    assert np.isfinite(runs[0]).all()
    assert runs[0] == runs[1]


def test_momentum_cannot_be_turned_on_under_a_recording(ctx):
    x = ctx.tensor([1.0], requires_grad=True)
    x.grad, optimizer = ctx.tensor([1.0]), wo.optim.SGD({"x": x}, lr=0.5)
    with ctx.record() as recording:
        optimizer.step()
    optimizer.momentum = 0.9
    with pytest.raises(wo.ArgumentError, match="record the step again"):
        recording.replay()
    assert x.item() == 0.5


def test_misuse(ctx):
    x = ctx.tensor([1.0])
    with ctx.record() as good:
        y = x + 1
    with pytest.raises(wo.ArgumentError, match="read while recording"), ctx.record() as failed:
        x.item()
    with pytest.raises(wo.ArgumentError, match="it raised"):
        failed.replay()
    with pytest.raises(wo.ArgumentError, match="one block"), good:
        pass
    with ctx.record() as unfinished:
        for refused in (unfinished.replay, good.replay, ctx.record().__enter__):
            with pytest.raises(wo.ArgumentError, match="recording"):
                refused()
    assert y.item() == 2


def test_a_replay_reports_faults_and_invalidates_saved_values(ctx):
    table, ids = ctx.tensor([[1.0], [2.0]]), ctx.tensor([1])
    with ctx.record() as recording:
        y = wo.ops.embedding(table, ids)
    product = y * ctx.tensor([[1.0]], requires_grad=True)
    ctx.wait()
    ids.write([2])
    recording.replay()
    with pytest.raises(wo.ArgumentError, match="index 2"):
        y.numpy()
    with pytest.raises(wo.ArgumentError, match="has since changed"):
        product.backward()


def test_other_threads_and_contexts_stay_out_of_a_recording(ctx):
    theirs = ctx.zeros(1)
    with wo.Context() as other, ctx.record() as recording:
        thread = threading.Thread(target=lambda: theirs.__iadd__(1).item())
        thread.start()
        thread.join()
        assert (other.tensor([1.0]) + 1).item() == 2
    recording.replay()
    assert (repr(recording), theirs.item()) == ("Recording(0 dispatches)", 1)


def test_remembered_plans_tell_like_arguments_apart(ctx):
    x, y = ctx.tensor([3.0]), ctx.tensor([5.0])
    assert [(x * x).item(), (x * y).item(), (y * y).item()] == [9, 15, 25]
    assert [np.signbit((x * zero).item()) for zero in (0.0, -0.0)] == [False, True]
    assert [(x + number).item() for number in (1, 2, 1.5)] == [4, 5, 4.5]


def test_a_portable_plan_needs_no_feature_and_a_rehearsal_changes_nothing(ctx):
    x, bump = ctx.full((128, 128), 1), ctx.kernel(BUMP, workgroup_size=64)
    with ctx.record() as recording:
        bump(x, by=1, threads=x.size)
        y = wo.ops.sum(x @ x, 0)
    plan = plan_for_browsers(recording)
    sources = "".join(each.shader.source for each in plan.commands if type(each) is Dispatch)
    assert ("subgroup" in sources, "u64" in sources) == (False, False)
    assert (plan.features, plan.limits, plan.state) == (set(), {}, [x._storage.buffer])
    before = state_contents(recording)
    (output,) = rehearse(recording, [y], before)
    assert np.frombuffer(before[plan.state[0]], "float32")[0] == 2
    assert (output[0], values(y)[0], values(x)[0][0]) == (9 << 14, 4 << 14, 2)


def test_a_replayed_backward_serves_an_eager_optimizer(ctx):
    x = ctx.tensor([8.0], requires_grad=True)
    optimizer = wo.optim.SGD({"x": x}, lr=0.25)
    with ctx.record() as recording:
        (x * x).backward()
    for _ in range(3):
        recording.replay()
        optimizer.step()
        optimizer.zero_grad()
    assert x.item() == 1


def test_replays_add_to_a_grad_from_before_the_block(ctx):
    x, batch = ctx.tensor([1.0], requires_grad=True), ctx.tensor([1.0])
    x.grad = ctx.zeros(1)
    with ctx.record() as recording:
        (x * batch + x).backward()
    batch.write([9])
    recording.replay()
    recording.replay()
    assert x.grad.item() == 22
    for start, total in ((None, 10), (ctx.full(1, 100), 110)):
        x.grad = start
        recording.replay()
        assert x.grad.item() == total


def test_a_grad_left_from_before_the_block_counts_only_once(ctx):
    x = ctx.tensor([100.0], requires_grad=True)
    optimizer = wo.optim.SGD({"x": x}, lr=1)
    (x * 10).backward()
    with ctx.record() as recording:
        (x * 1).backward()
        optimizer.step()
        optimizer.zero_grad()
    recording.replay()
    recording.replay()
    assert (x.item(), x.grad) == (87, None)


def test_a_replayed_optimizer_serves_an_eager_backward(ctx):
    x = ctx.tensor([16.0], requires_grad=True)
    optimizer = wo.optim.SGD({"x": x}, lr=0.25)
    (x * x).backward()
    with ctx.record() as recording:
        optimizer.step()
        optimizer.zero_grad()
    with pytest.raises(wo.ArgumentError, match="run backward first"):
        recording.replay()
    for _ in range(3):
        (x * x).backward()
        recording.replay()
    assert x.item() == 1


def test_a_write_in_the_block_is_repeated_until_another_replaces_it(ctx):
    w, x = ctx.tensor([1.0, 1.0], requires_grad=True), ctx.zeros(2)
    w.grad = ctx.zeros(2)
    with ctx.record() as recording:
        x.write([1, 2])
        w.grad.write([0, 0])
        wo.ops.sum(w * x).backward()
    for _ in range(2):
        x += 5
        recording.replay()
        assert values(w.grad) == [1, 2]
    x.write([3, 4])
    for _ in range(2):
        recording.replay()
        assert values(w.grad) == [3, 4]


def test_a_tensor_written_from_another_carries_over(ctx):
    u, alive = ctx.tensor([1.0, 3.0]), ctx.tensor([True, True])
    with ctx.record() as recording:
        u.write(u[::-1] * 2)
        alive &= u < 5
    recording.replay()
    assert (values(u), values(alive)) == ([4, 12], [False, False])


def test_an_assignment_that_cannot_carry_over_warns(ctx):
    w, total, wide = ctx.tensor(3.0, requires_grad=True), ctx.zeros(()), ctx.tensor([True])
    with ctx.record():
        loss = w * 1
        loss += w
        with pytest.warns(RuntimeWarning, match="will not carry it over"):
            total += loss
        with pytest.warns(RuntimeWarning, match="will not carry it over"):
            wide |= ctx.tensor([True, False])


def test_freezing_and_thawing_after_the_recording(ctx):
    w, frozen = ctx.tensor([2.0], requires_grad=True), ctx.tensor([3.0])
    with ctx.record() as recording:
        (w * frozen).backward()
    w.requires_grad = False
    with pytest.raises(wo.ArgumentError, match="requires_grad is now False"):
        recording.replay()
    w.requires_grad = frozen.requires_grad = True
    with pytest.warns(RuntimeWarning, match="requires_grad has changed"):
        recording.replay()
