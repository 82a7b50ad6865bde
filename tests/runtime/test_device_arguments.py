"""Arguments that stay on the device: records, uniforms from tensors, and indirect grids."""

import json
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from checking import need_feature
from dx12 import as_on_dx12
from numpy.testing import assert_array_equal

import webgpu_ops as wo

MAIN = "@compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u)"

PARTICLES = f"""
struct Spin {{ axis: vec3f, rate: f32 }}
struct Particle {{ position: vec3f, age: u32, velocity: vec3f, spins: array<Spin, 2> }}
struct Cloud {{ particles: array<Particle> }}
struct Weather {{ steps: u32, wind: vec3f }}
@group(0) @binding(0) var<storage, read_write> cloud: Cloud;
@group(0) @binding(1) var<uniform> weather: Weather;
{MAIN} {{
    cloud.particles[id.x].position += cloud.particles[id.x].velocity + weather.wind;
    cloud.particles[id.x].age += weather.steps;
}}"""

UNIFORMS = f"""
struct Inner {{ shift: vec2f }}
struct Settings {{ count: u32, gain: f32, @align(16) inner: Inner, turn: mat3x3f }}
@group(0) @binding(0) var<storage, read_write> out: array<f32>;
@group(0) @binding(1) var<uniform> bias: f32;
@group(1) @binding(0) var<uniform> settings: Settings;
{MAIN} {{
    out[0] = bias;
    out[1] = f32(settings.count) * settings.gain;
    out[2] = settings.inner.shift.y;
    out[3] = settings.turn[1].z;
}}"""
HOST = {"bias": 1, "count": 2, "gain": 3, "inner": {"shift": (0, 4)}, "turn": np.eye(3)}

COMPACT = """
@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> kept: array<u32>;
@group(0) @binding(2) var<storage, read_write> counts: array<atomic<u32>, 3>;
@group(0) @binding(3) var<storage, read_write> y: array<f32>;

@compute @workgroup_size(1) fn compact(@builtin(global_invocation_id) id: vec3u) {
    if x[id.x] > 0 { kept[atomicAdd(&counts[0], 1u)] = id.x; }
}

@compute @workgroup_size(1)
fn share(@builtin(workgroup_id) id: vec3u, @builtin(num_workgroups) grid: vec3u) {
    y[kept[id.x]] = x[kept[id.x]] * f32(grid.x);
}"""

TALLY = f"""
@group(0) @binding(0) var<storage, read_write> total: array<atomic<u32>>;
{MAIN} {{ atomicAdd(&total[0], 1u); }}"""


def kernel(ctx, source):
    return ctx.shader(source).kernel()


def changed(dtype, name=None, *, to=None, format=None, offset=None, itemsize=None):
    """`dtype` with one field renamed, retyped or moved."""
    fields = {x: dtype.fields[x] for x in dtype.names}
    return np.dtype(
        {
            "names": [to if x == name and to else x for x in fields],
            "formats": [format if x == name and format else fields[x][0] for x in fields],
            "offsets": [offset if x == name and offset else fields[x][1] for x in fields],
            "itemsize": itemsize or dtype.itemsize,
        }
    )


def test_particles_move_with_a_record_as_their_uniform(anywhere):
    step = kernel(anywhere, PARTICLES)
    start, weather = np.zeros(9, step.dtype("Particle")), np.zeros((), step.dtype("Weather"))
    start["velocity"], weather["steps"], weather["wind"] = np.arange(27).reshape(9, 3), 2, (1, 0, 0)
    cloud = anywhere.tensor(start)
    step(cloud, weather=weather, threads=9)
    step(cloud, weather=anywhere.tensor(weather), threads=9)
    step(cloud.span(1, 3), weather=anywhere.tensor(np.tile(weather, 3)).span(1, 2), threads=2)
    steps = np.array([2, 3, 3, 2, 2, 2, 2, 2, 2])
    assert_array_equal(
        cloud.numpy()["position"], steps[:, None] * (start["velocity"] + np.eye(3)[0])
    )
    assert_array_equal(cloud.numpy()["age"], 2 * steps)


@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        (lambda p, s: changed(p, "age", format="f4"), "'age' is u32 there, and float32"),
        (lambda p, s: changed(p, "age", format="u1"), "'age' is u32 there, and uint8"),
        (lambda p, s: changed(p, "age", to="mass"), "'age' is not among"),
        (lambda p, s: changed(p, "age", offset=28), "'age' is at byte 12 there, and at 28"),
        (lambda p, s: changed(p, "velocity", format="2f4"), r"'velocity' is vec3<f32> .* \(2,\)"),
        (lambda p, s: changed(p, "spins", format=(s, 1)), "'spins' is array<Spin, 2>"),
        (
            lambda p, s: changed(p, "spins", format=(changed(s, "rate", format="i4"), 2)),
            "'spins.rate'",
        ),
        (lambda p, s: changed(p, itemsize=80), "64 bytes, and each record has 80"),
        (
            lambda p, s: np.dtype([(x, p[x]) for x in p.names]),
            "'spins' is at byte 32 there, and at 28",
        ),
    ],
)
def test_records_of_another_layout_name_the_field(ctx, change, pattern):
    step = kernel(ctx, PARTICLES)
    wrong = change(step.dtype("Particle"), step.dtype("Spin"))
    with pytest.raises(wo.ArgumentError, match=f"'cloud' holds Particle, but .*{pattern}"):
        step(ctx.zeros(16, wrong), steps=1, wind=(0, 0, 0), threads=1)


def test_a_record_may_name_its_padding_and_hold_a_runtime_array(ctx):
    source = f"""
    struct List {{ count: u32, items: array<vec2f> }}
    @group(0) @binding(0) var<storage, read_write> list: List;
    {MAIN} {{ list.count = arrayLength(&list.items); }}"""
    listed = np.dtype([("count", "u4"), ("pad", "u4"), ("items", "f4", (5, 2))])
    measure, one = kernel(ctx, source), ctx.zeros((), listed)
    measure(one, threads=1)
    assert one.numpy()["count"] == 5
    with pytest.raises(wo.ArgumentError, match=r"'list' .* one record"):
        measure(ctx.zeros(2, listed), threads=1)
    with pytest.raises(wo.ArgumentError, match="'total' holds u32 and no struct"):
        kernel(ctx, TALLY)(one, threads=1)


def test_uniforms_come_from_tensors_beside_host_values(anywhere):
    ctx, show, out = anywhere, kernel(anywhere, UNIFORMS), anywhere.empty(4)
    numbers, turn = ctx.tensor(np.arange(70.0)), ctx.tensor(np.arange(12.0).reshape(3, 4))
    reads = []
    for given in [
        {"bias": wo.ops.sum(numbers)},
        {"gain": numbers.span(67, 68), "turn": turn},
        {"count": ctx.tensor(5, "uint32"), "inner": {"shift": numbers.span(8, 10)}},
        {"inner": {"shift": (0, ctx.tensor(7.0))}},
        {},
    ]:
        show(out, **HOST | given, threads=1)
        reads.append(out.read())
    expected = [[2415, 6, 4, 0], [1, 134, 4, 6], [1, 15, 9, 0], [1, 6, 7, 0], [1, 6, 4, 0]]
    assert [each.result().tolist() for each in reads] == expected


def test_a_uniform_is_read_in_its_turn_in_replays_and_compiled_functions(anywhere):
    ctx, show = anywhere, kernel(anywhere, UNIFORMS)

    def twice(x):
        out = ctx.empty(4)
        show(out, **HOST | {"gain": x + 1}, threads=1)
        show(out, **HOST | {"bias": out.span(1, 2), "gain": x}, threads=1)
        return out

    x, fast = ctx.tensor(1.0), wo.compile(twice)
    with ctx.record() as recording:
        out = twice(x)
    for value in 2.0, 5.0:
        x.write(value)
        recording.replay()
        for found in out, fast(ctx.tensor(value)):
            assert found.numpy().tolist() == [2 * value + 2, 2 * value, 4, 0]


def test_every_part_of_a_large_grid_sees_the_uniform_as_it_was(ctx):
    source = f"""
    @group(0) @binding(0) var<storage, read_write> total: atomic<u32>;
    @group(0) @binding(1) var<uniform> added: u32;
    {MAIN} {{ atomicAdd(&total, added); }}"""
    total, count = ctx.tensor(3, "uint32"), ctx.limits["max-compute-workgroups-per-dimension"] + 2
    kernel(ctx, source)(total, added=total, workgroups=count)
    assert total.item() == 3 + 3 * count


def test_a_float16_tensor_leaves_its_neighbours_alone(ctx):
    need_feature(ctx, "shader-f16")
    source = f"""enable f16;
    struct Halves {{ a: f16, b: f16, c: f16, d: f16, e: vec3h, f: f16 }}
    @group(0) @binding(0) var<storage, read_write> out: Halves;
    @group(0) @binding(1) var<uniform> halves: Halves;
    {MAIN} {{ out = halves; }}"""
    x, out = ctx.tensor(np.arange(8), "float16"), ctx.empty(8, "float16")
    given = {"a": -1, "b": x.span(2, 3), "c": x.span(5, 6), "d": x.span(7, 8), "e": x.span(1, 4)}
    kernel(ctx, source)(out, **given, f=-2, threads=1)
    assert out.numpy().tolist() == [-1, 2, 5, 7, 1, 2, 3, -2]


@pytest.mark.parametrize(
    ("given", "pattern"),
    [
        (lambda c: {"gain": c.tensor(1)}, "'gain' is f32, but the tensor is int32"),
        (lambda c: {"gain": c.zeros(2)}, "'gain' is f32 and needs 4 bytes"),
        (lambda c: {"bias": c.zeros(0)}, "'bias' is f32 and needs 4 bytes"),
        (lambda c: {"turn": c.zeros((3, 3))}, r"'turn' .* needs the shape \(3, 4\)"),
        (lambda c: {"turn": c.zeros((4, 3))}, r"'turn' .* needs the shape \(3, 4\)"),
        (lambda c: {"inner": {"shift": c.zeros(3)}}, "'inner.shift' is vec2<f32>"),
        (lambda c: {"inner": c.zeros((), [("shift", "2i4")])}, "'inner' .* field 'shift'"),
        (lambda c: {"inner": np.zeros(2, [("shift", "2f4")])}, "'inner' is Inner and needs 8"),
        (lambda c: {"settings": c.zeros(16)}, "'settings' .* mixes f32 and u32"),
    ],
)
def test_a_uniform_of_another_layout_is_named(ctx, given, pattern):
    with pytest.raises(wo.ArgumentError, match=pattern):
        kernel(ctx, UNIFORMS)(ctx.empty(4), **HOST | given(ctx), threads=1)


def test_compaction_sizes_the_next_dispatch(anywhere):
    ctx, shader = anywhere, anywhere.shader(COMPACT)
    compact, share = shader.kernel("compact"), shader.kernel("share")

    def shared(x):
        counts = ctx.tensor([0, 1, 1], "uint32")
        given = x, ctx.empty(6, "uint32"), counts, ctx.zeros(6)
        compact(*given, threads=6)
        share(*given, workgroups=counts)
        return given[-1]

    x, fast = ctx.zeros(6), wo.compile(shared)
    with ctx.record() as recording:
        y = shared(x)
    for values in np.array([[1, -1, 2, 0, 3, -4], [-1] * 6, [1, 2, 3, 4, 5, 6]], "float32"):
        x.write(values)
        recording.replay()
        for found in y, shared(x), fast(x):
            assert_array_equal(found.numpy(), np.maximum(values, 0) * (values > 0).sum())


def test_dx12_is_told_an_indirect_grid_through_a_uniform():
    source = """
    @group(0) @binding(0) var<storage, read_write> out: vec3u;
    @group(0) @binding(1) var<uniform> gain: u32;
    @compute @workgroup_size(1) fn main(@builtin(num_workgroups) n: vec3u) { out = gain * n; }"""
    with as_on_dx12() as context:
        out, gain = context.empty(3, "uint32"), context.tensor(10, "uint32")
        counts = context.tensor([2, 3, 4], "uint32")
        with mock.patch.object(context, "_pipeline", wraps=context._pipeline) as built:
            kernel(context, source)(out, gain=gain, workgroups=counts)
        assert any("wo_grid.total" in call.args[0].source for call in built.call_args_list)
        assert out.numpy().tolist() == [20, 30, 40]


@pytest.mark.parametrize("start", [0, 1, 63, 130])
def test_the_counts_may_be_a_span_of_a_tensor_that_the_kernel_writes(anywhere, start):
    values = np.zeros(140, "uint32")
    values[start : start + 3] = 2, 3, 4
    total = anywhere.tensor(values)
    kernel(anywhere, TALLY)(total, workgroups=total.span(start, start + 3))
    assert total.numpy()[0] == values[0] + 24


@pytest.mark.parametrize("axis", range(3))
def test_a_count_past_the_limit_raises_at_the_next_read(anywhere, axis):
    ctx, tally, total = anywhere, kernel(anywhere, TALLY), anywhere.zeros(1, "uint32")
    limit, counts = ctx.limits["max-compute-workgroups-per-dimension"], ctx.tensor([1, 1, 1], "u4")
    with ctx.record() as recording:
        tally(total, workgroups=counts)
    runs = recording.replay, lambda: tally(total, workgroups=counts)
    for run, count in zip(runs, (limit + 1, 2**32 - 1), strict=True):
        counts.write(np.roll([count, 1, 1], axis))
        run()
        tally(total, workgroups=ctx.tensor([2, 1, 1], "uint32"))
        with pytest.raises(wo.LimitError, match=f"<text>:main: workgroups .* {count:,}, above"):
            total.numpy()
    assert total.item() == 5


def test_a_count_may_reach_the_limit_and_be_a_record(ctx):
    limit, total = ctx.limits["max-compute-workgroups-per-dimension"], ctx.zeros(1, "uint32")
    counts = ctx.tensor(np.array((limit, 1, 1), [("x", "u4"), ("y", "u4"), ("z", "u4")]))
    kernel(ctx, TALLY)(total, workgroups=counts)
    assert total.item() == limit


def test_threads_each_get_their_own_grid(ctx):
    tally = kernel(ctx, TALLY)

    def counted(count):
        total, counts = ctx.zeros(1, "uint32"), ctx.tensor([count, 1, 1], "uint32")
        for _ in range(50):
            tally(total, workgroups=counts)
        return total.item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(counted, range(4))) == [0, 50, 100, 150]


def test_a_profile_shows_the_guard_apart(ctx, tmp_path):
    tally, total = kernel(ctx, TALLY), ctx.zeros(1, "uint32")
    with ctx.profile() as profile:
        tally(total, workgroups=ctx.tensor([2, 2, 1], "uint32"))
    assert total.item() == 4
    assert set(profile.kernels) == {"<text>:main", "<text>:main (runtime/indirect)"}
    profile.save(tmp_path / "trace.json")
    last = json.loads((tmp_path / "trace.json").read_text())["traceEvents"][-1]
    assert last["args"] == {"workgroups": "indirect"}


def test_bad_counts_are_refused(ctx, context_for):
    tally, total, other = kernel(ctx, TALLY), ctx.zeros(1, "uint32"), context_for("gpu-variants")
    for given, pattern in [
        ({"workgroups": ctx.zeros(3, "int32")}, "workgroups takes a tensor of three uint32s"),
        ({"workgroups": ctx.zeros(4, "uint32")}, "three uint32s"),
        ({"workgroups": ctx.zeros(3, "bool")}, "three uint32s"),
        ({"workgroups": other.zeros(3, "uint32")}, "workgroups belongs to another Context"),
        ({"threads": ctx.zeros(3, "uint32")}, "threads cannot be a tensor"),
    ]:
        with pytest.raises(wo.ArgumentError, match=pattern):
            tally(total, **given)
    with pytest.raises(wo.ArgumentError, match="'gain' belongs to another Context"):
        kernel(ctx, UNIFORMS)(ctx.empty(4), **HOST | {"gain": other.tensor(1.0)}, threads=1)
