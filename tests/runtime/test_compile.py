"""wo.compile: what it fuses, and that it equals the eager code whatever changes between calls."""

import gc
import threading
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from checking import assert_close
from small_models import write_gpt2

import webgpu_ops as wo
from webgpu_ops import ops
from webgpu_ops.backends import null

SCALE = """
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&y) { y[id.x] = 3 * x[id.x]; }
}"""


def drawn(ctx, *shapes, dtype="float32", requires_grad=False):
    random = np.random.default_rng(0)
    return [ctx.tensor(random.normal(size=s), dtype, requires_grad=requires_grad) for s in shapes]


def chain(x, y):
    return ops.tanh((x * y + x) * 0.5 - y) * x + 1


def stencil(u):
    return u[1:-1, 1:-1] + 0.1 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def layer(x, w, b):
    return ops.relu(ops.linear(x, w, b)) * 2


# A function, its arguments' shapes, and its dispatches forward and backward.
FUSED = {
    "chain": (chain, [(9, 13)] * 2, 1, 1),
    "broadcast": (lambda x, y: ops.exp(x) * y - 1, [(9, 1), (13,)], 1, 2),
    "stencil": (stencil, [(9, 13)], 1, None),
    "transpose": (lambda x, y: ops.transpose(x * 2)[::-1] + y, [(20, 24), (20,)], 1, None),
    "two results": (lambda x: (x + 1, ops.exp(x + 1)), [(7,)], 1, None),
    "matmul's tail": (layer, [(2, 9, 20), (12, 20), (12,)], 1, None),
    "narrow matmul": (lambda a, b, c: ops.tanh(a @ b + c), [(20, 9), (9, 3), (20, 1)], 1, None),
    "transposed factor": (lambda a, b: ops.transpose(a) @ b[:, 4:], [(20, 9), (20, 16)], 1, None),
    "gate": (lambda x, a, b: ops.swiglu(x @ a, x @ b), [(9, 20), (20, 12), (20, 12)], 2, None),
    "sum of terms": (lambda x, y: ops.sqrt(ops.mean((x - y) ** 2)), [(5, 6)] * 2, 1, None),
    "columns": (lambda x, y: ops.sum(x * x, 0) * y + 1, [(30, 13), (13,)], 1, None),
    "long sum": (lambda x: ops.tanh(ops.mean(x, 1)), [(3, 40_000)], 3, None),
    "max's tail": (lambda x: ops.exp(ops.max(x, 1)), [(5, 9)], 1, None),
}


def dispatches(ctx, function):
    function()
    ctx.wait()
    before = len(ctx._queue.device.commands)
    function()
    ctx.wait()
    return sum(hasattr(each, "workgroups") for each in ctx._queue.device.commands[before:])


def total(results):
    return sum(ops.sum(y * y) for y in results) if isinstance(results, tuple) else total((results,))


@pytest.mark.quick
@pytest.mark.parametrize("name", FUSED)
def test_dispatches(name):
    function, shapes, forward, backward = FUSED[name]
    with wo.Context(null.ADAPTER, limits="browser") as ctx:
        fast, inputs = wo.compile(function), drawn(ctx, *shapes)
        assert dispatches(ctx, lambda: fast(*inputs)) == forward
        if backward:
            inputs = drawn(ctx, *shapes, requires_grad=True)
            seed = ctx.zeros(fast(*inputs).shape)

            def both():
                for x in inputs:
                    x.grad = None
                fast(*inputs).backward(seed)

            assert dispatches(ctx, both) == forward + backward


def check_against_eager(ctx, name, dtype="float32", tolerance=1e-5):
    function, shapes, *_ = FUSED[name]
    fast, outcomes = wo.compile(function), []
    for each in (function, fast, fast):
        inputs = drawn(ctx, *shapes, dtype=dtype, requires_grad=True)
        results = each(*inputs)
        total(results).backward()
        results = results if isinstance(results, tuple) else (results,)
        outcomes.append([x.numpy() for x in (*results, *(x.grad for x in inputs))])
    for eager, first, second in zip(*outcomes, strict=True):
        assert np.isfinite(eager).all()
        assert_close(first, eager, tolerance)
        np.testing.assert_array_equal(second, first, strict=True)


@pytest.mark.parametrize("name", FUSED)
@pytest.mark.parametrize("profile", ["default", "gpu-variants", "small-bindings"])
def test_values_and_gradients(context_for, profile, name):
    check_against_eager(context_for(profile), name)


@pytest.mark.parametrize("name", ["chain", "matmul's tail", "sum of terms"])
def test_float16_and_the_sanitizer(ctx, name):
    check_against_eager(ctx, name, "float16", 3e-3)
    with wo.Context(sanitize=True) as checked:
        check_against_eager(checked, name)


def test_float16_rounds_and_overflows_between_fused_ops(ctx):
    fast = wo.compile(lambda x: ((x * 1000) / 1000, (x + 2048) - 2048))
    overflowed, rounded = fast(ctx.tensor([100, 0.5], "float16"))
    assert (overflowed.numpy().tolist(), rounded.numpy().tolist()) == ([np.inf, 0.5], [100, 0])


def test_a_chain_is_cut_where_bindings_run_out(context_for):
    ctx = context_for("gpu-variants")
    inputs = [ctx.tensor([float(n)], requires_grad=True) for n in range(20)]
    result = wo.compile(lambda terms: sum(x * x for x in terms))(inputs)
    result.backward()
    assert (result.item(), [x.grad.item() for x in inputs]) == (2470, [*range(0, 40, 2)])


@pytest.mark.quick
def test_signatures_nesting_and_new_results(ctx):
    calls, Pair = [], namedtuple("Pair", "low high")

    @wo.compile
    def fast(given, scale=1):
        calls.append(scale)
        x, y = given["pair"]
        return {"pair": Pair(x * scale, y), "note": "kept"}

    x = ctx.tensor([1.0])
    first, second = fast({"pair": [x, np.float64([2])]}), fast({"pair": [x + 2, np.float64([4])]})
    assert [each["pair"].low.item() for each in (first, second)] == [1, 3]
    assert (first["pair"].high.item(), second["note"], calls) == (2, "kept", [1])
    same = fast({"pair": [x, x]}, scale=2.0)["pair"].high
    same += 1
    assert (x.item(), calls) == (1, [1, 2.0])
    with wo.no_grad():
        fast({"pair": [x, x]}, scale=2.0)
    assert len(calls) == 3


def test_what_it_closes_over_is_read_at_the_call(ctx):
    class Model:
        def __init__(self):
            self.weights, self.shift = [ctx.tensor([2.0])], 0.0

    model, total, factor = Model(), ctx.zeros(1), 1

    @wo.compile
    def step(x):
        total.__iadd__(x * model.weights[0] * factor + model.shift)

    def added():
        before = total.item()
        step(np.ones(1))
        return total.item() - before

    assert [added(), added()] == [2, 2]
    model.weights[0].write([3])
    assert added() == 3
    model.weights[0] = ctx.tensor([4.0])
    assert added() == 4
    factor = 2
    assert added() == 8
    model.shift = 1.0
    assert added() == 9


def test_an_argument_that_is_also_closed_over(ctx):
    w, other = ctx.tensor([1.0, 2.0]), ctx.tensor([10.0, 20.0])

    @wo.compile
    def fast(x):
        before = x * 1
        w.__iadd__(1)
        return before + x[::-1]

    assert [fast(x).numpy().tolist() for x in (w, other, w, other)] == [
        [4, 4],
        [30, 30],
        [8, 8],
        [30, 30],
    ]


def test_a_tensor_that_is_kept_outside_stays_right_and_warns(ctx):
    state = {"h": ctx.tensor([1.0])}

    @wo.compile
    def step():
        state["h"] = state["h"] * 2 + 1

    with pytest.warns(RuntimeWarning, match="keeps a tensor outside"):
        for _ in range(9):
            step()
    assert state["h"].item() == 1023


def test_the_cache_is_bounded_and_the_warning_names_the_argument():
    with wo.Context(null.ADAPTER) as ctx:
        x, fast = ctx.zeros((32, 32)), wo.compile(lambda x, rate: (x @ x) @ x * rate)
        with pytest.warns(RuntimeWarning, match="argument 'rate'") as caught:
            for rate in range(40):
                fast(x, rate / 2)
        assert len(caught) == 1 and caught[0].filename == __file__
        assert ctx.memory.used <= 17 * 4096
        del fast
        gc.collect()
        assert ctx.memory.used == 4096


def test_temporaries_share_memory():
    def deep(x):
        for _ in range(20):
            x = x @ x
        return x

    with wo.Context(null.ADAPTER) as ctx:
        wo.compile(deep)(ctx.zeros((32, 32)))
        assert ctx.memory.peak == 4 * 4096


def test_refusals(ctx, context_for):
    kept, leaf = [], ctx.tensor(1.0, requires_grad=True)
    x, elsewhere = ctx.tensor([1.0]), context_for("gpu-variants").zeros(1)
    for function, argument, cause in [
        (lambda x: x.item(), x, "cannot be read inside"),
        (lambda x: x + 1 if x > 0 else x, x, "cannot be read inside"),
        (lambda x: (x + 1, elsewhere + 1), x, "more than one Context"),
        (lambda given: given, {1}, "'given' must hold only"),
        (lambda state: state.update(h=state["h"] + 1), {"h": x}, "changes the items of 'state'"),
        (lambda x: x + 1, np.ones(1), "no Context"),
        (lambda x: (x * x).backward(), ctx.tensor(1.0, requires_grad=True) * 2, "op's result"),
        (lambda x: kept.append(x * x), leaf, "could not be followed"),
        (lambda x: ctx.record().__enter__(), x, "compiled function"),
    ]:
        with pytest.raises(wo.ArgumentError, match=cause):
            wo.compile(function)(argument)
    with pytest.raises(wo.ArgumentError, match="callable"):
        wo.compile(3)
    assert (x + 1).item() == 2


def test_work_before_an_error_is_done(ctx):
    x, kept = ctx.tensor([1.0]), []

    def failing(x):
        x += 1
        kept.append(x * 5)
        raise KeyError("own")

    with pytest.raises(KeyError):
        wo.compile(failing)(x)
    assert (x.item(), kept[0].item()) == (2, 10)


def test_gradients_reach_what_it_closes_over_from_several_calls(ctx):
    w, frozen, x = (ctx.tensor([value], requires_grad=value < 5) for value in (2.0, 7.0, 3.0))
    doubled = w * 2
    fast = wo.compile(lambda x: ops.exp(x * 0) * x * w * doubled * frozen)
    (fast(x) + fast(x * 2)).backward()
    assert (x.grad.item(), w.grad.item(), frozen.grad) == (168, 504, None)
    doubled, frozen.requires_grad, w.requires_grad, w.grad = doubled.detach(), True, False, None
    fast(x).backward()
    assert (frozen.grad.item(), w.grad) == (24, None)
    result = fast(x)
    x.write([1])
    with pytest.raises(wo.ArgumentError, match="has since changed"):
        result.backward()


def test_an_unused_result_adds_no_nan_and_no_grad(ctx):
    x, y = (ctx.tensor([0.0], requires_grad=True) for _ in range(2))
    used, _ = wo.compile(lambda x, y: (x * 3, ops.sqrt(x + y)))(x, y)
    used.backward()
    assert (x.grad.item(), y.grad) == (3, None)


def test_grads_add_up_inside_as_they_do_outside(ctx):
    w, x = ctx.tensor([2.0], requires_grad=True), ctx.tensor([3.0], requires_grad=True)
    fast = wo.compile(lambda x: (w * x).backward())
    seen = []
    for clear in (False, False, True, False):
        fast(x)
        seen.append((w.grad, x.grad))
        if clear:
            w.grad = None
    assert [(a.item(), b.item()) for a, b in seen] == [(3, 2), (6, 4), (9, 6), (3, 8)]


@pytest.mark.parametrize("passes_parameters", [False, True])
def test_a_training_step_gives_the_eager_losses(ctx, tmp_path, passes_parameters):
    write_gpt2(tmp_path)
    batches, runs = np.random.default_rng(0).integers(0, 29, (5, 2, 2, 8)), []
    for wrap in (lambda function: function, wo.compile):
        model, traces = wo.models.load(ctx, tmp_path), []
        optimizer = wo.optim.AdamW(model.parameters())

        @wrap
        def step(tokens, targets, given, model=model, optimizer=optimizer, traces=traces):
            traces.append(1)
            optimizer.zero_grad()
            loss = model.loss(tokens, targets)
            loss.backward()
            wo.optim.clip_grad_norm(given or model.parameters(), 1.0)
            optimizer.step()
            return loss

        losses = []
        for index, batch in enumerate(batches):
            optimizer.lr = 0.1 / (index + 1)
            losses.append(step(*batch, model.parameters() if passes_parameters else None))
        runs.append([loss.item() for loss in losses])
    assert_close(np.float32(runs[1]), runs[0], 1e-4)
    assert len(traces) == 1 + passes_parameters


def test_users_kernels_nested_functions_and_faults(ctx):
    scale, inner = ctx.kernel(SCALE), wo.compile(lambda x: x + ctx.tensor([1.0, 2.0]))
    table = ctx.tensor([[1.0], [2.0]])

    @wo.compile
    def fast(x, ids):
        y = ctx.empty(2)
        scale(inner(x) * 2, y, threads=2)
        return y + ops.embedding(table, ids)[0]

    for _ in range(2):
        assert fast(ctx.tensor([1.0, 1.0]), np.int32([1])).numpy().tolist() == [14, 20]
    with pytest.raises(wo.ArgumentError, match="index 2"):
        fast(ctx.tensor([1.0, 1.0]), np.int32([2])).numpy()


def test_inside_a_recording(ctx, tmp_path):
    x, y = drawn(ctx, (5,), (5,))
    with ctx.record() as recording:
        result = wo.compile(chain)(x, y)
    x.write(np.ones(5))
    recording.replay()
    assert_close(result, chain(x, y).numpy())
    assert repr(recording) == "Recording(1 dispatches)"
    recording.export(tmp_path / "chain.js", inputs={"x": x}, outputs={"result": result})


def test_two_compiled_optimizer_steps_in_a_recording(ctx):
    found = []
    for records in (False, True):
        w = ctx.tensor([1.0], requires_grad=True)
        optimizer = wo.optim.AdamW({"w": w}, lr=0.1)

        @wo.compile
        def step(w=w, optimizer=optimizer):
            (w * w).backward()
            optimizer.step()
            optimizer.zero_grad()

        with ctx.record() as recording:
            step(), step()
        recording.replay() if records else (step(), step())
        found.append(w.item())
    assert found[0] == found[1] < 0.7


def test_threads_share_a_compiled_function(ctx):
    fast, found = wo.compile(lambda x: ops.softmax(x * 0) + x), {}

    def work(number):
        found[number] = {fast(ctx.full(2, number)).numpy()[0] for _ in range(50)}

    threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert found == {n: {n + 0.5} for n in range(4)}


def both_ways(scenario):
    eager, compiled = (np.array(scenario(wrap)) for wrap in (lambda each: each, wo.compile))
    assert np.isfinite(eager).all()
    np.testing.assert_allclose(compiled, eager, rtol=1e-6)


def test_state_that_it_reads_and_changes(ctx):
    def scenario(wrap):
        a, b, rows = ctx.zeros(1), ctx.zeros(1), ctx.zeros(4)
        state = SimpleNamespace(position=0, first=True)

        @wrap
        def step():
            nonlocal a, b
            if state.first:
                a.write([1])
                state.first = False
            b.write(a + 1)
            a, b = b, a
            rows[state.position] = a[0]
            state.position += 1

        for _ in range(4):
            step()
        return rows.numpy()

    both_ways(scenario)


def test_a_counter_is_no_reason_to_trace_again(ctx):
    count, tally, state = 0, {"list": [0]}, SimpleNamespace(calls=0)

    @wo.compile
    def fast(x):
        nonlocal count
        count += 1
        state.calls += 1
        tally["list"][0] += 1
        return x + 1

    for size in (1, 2, 1, 2):
        fast(ctx.zeros(size))
    assert (count, state.calls, tally["list"]) == (2, 2, [2])


def test_settings_of_layers_and_callees(ctx):
    class Net(wo.nn.Module):
        gain = 1.0

        def __init__(self):
            self.layers, self.options = [wo.nn.Linear(ctx, 2, 2, seed=0)], {"shift": 0.0}
            self.table = np.zeros(2, "float32")

        def forward(self, x):
            return self.layers[0](x) * self.gain + self.options["shift"] + self.table

    def scenario(wrap):
        net, spare = Net(), wo.nn.Linear(ctx, 2, 2, seed=1)
        fast, first, found = wrap(net), net.layers[0], []
        for change in [
            lambda: None,
            lambda: setattr(net, "gain", 2.0),
            lambda: net.options.update(shift=3.0),
            lambda: net.table.fill(5),
            lambda: net.layers.insert(0, spare),
            lambda: setattr(spare, "bias", first.bias),
        ]:
            change()
            found.append(fast(ctx.tensor([1.0, 2.0])).numpy())
        return found

    both_ways(scenario)


def test_settings_that_change_between_two_steps(ctx):
    def steps(wrap):
        w = ctx.tensor([1.0], requires_grad=True)
        optimizer = wo.optim.SGD([w])

        def two():
            for optimizer.lr in (1, 0.01):
                (w * 1).backward()
                optimizer.step()
                optimizer.zero_grad()

        return w, wrap(two)

    def scenario(wrap):
        w, two = steps(wrap)
        two(), two()
        return w.numpy()

    both_ways(scenario)
    with ctx.record() as recording:
        steps(lambda each: each)[1]()
    with pytest.raises(wo.ArgumentError, match="between its steps"):
        recording.replay()


def test_threads_add_to_one_grad_and_draw_apart(ctx):
    w, generator, draws = ctx.tensor(1.0, requires_grad=True), ctx.random(0), []
    fast = wo.compile(lambda: (w * 2).backward())

    def work(number):
        for _ in range(100):
            fast() if number else (w * 2).backward()
            draws.append(generator.integers(0, 2**31 - 1))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
        with pytest.raises(wo.ArgumentError, match="no other thread"):
            wo.compile(lambda x: pool.submit(lambda: x * 2).result())(ctx.zeros(()))
    assert (w.grad.item(), len({each.item() for each in draws})) == (600, 300)


def test_what_it_does_to_arguments_and_generators(ctx):
    @wo.compile
    def fast(x):
        x.requires_grad = True
        return x * x, ctx.random().uniform()

    found = []
    for _ in range(2):
        square, draw = fast(x := ctx.tensor(3.0))
        square.backward()
        found.append((x.grad.item(), draw.item()))
    assert found[0][0] == found[1][0] == 6 and found[0][1] != found[1][1]


def test_freezing_after_a_compiled_step_was_recorded(ctx):
    w = ctx.tensor(1.0, requires_grad=True)
    with ctx.record() as recording:
        wo.compile(lambda: (w * w).backward())()
    w.requires_grad = False
    with pytest.raises(wo.ArgumentError, match="requires_grad is now False"):
        recording.replay()
