"""Modules that were exported with `wo.Size`s, run at other sizes against NumPy."""

import numpy as np
import pytest
from browsers import served

import webgpu_ops as wo
from webgpu_ops.testing import assert_close

HEIGHT, WIDTH, N = wo.Size("height", 4), wo.Size("width", 8), wo.Size("n", 4)
SHAPES = [(4, 8), (8, 4), (1, 1), (1, 7), (5, 1), (3, 6), (37, 53), (4, 8)]
BLUR = """
struct Settings { radius: f32, extent: vec2i }
@group(0) @binding(0) var<storage, read> picture: array<f32>;
@group(0) @binding(1) var<storage, read_write> out: array<f32>;
@group(0) @binding(2) var<uniform> settings: Settings;
@compute @workgroup_size(8, 8) fn main(@builtin(global_invocation_id) id: vec3u) {
    let at = vec2i(id.xy);
    if any(at >= settings.extent) { return; }
    let radius = i32(settings.radius);
    var total = 0.0;
    for (var x = max(at.x - radius, 0); x <= min(at.x + radius, settings.extent.x - 1); x++) {
        total += picture[at.y * settings.extent.x + x];
    }
    out[at.y * settings.extent.x + at.x] = total;
}"""
COUNT = """
@group(0) @binding(0) var<storage, read_write> y: array<u32>;
@compute @workgroup_size(1) fn main(
    @builtin(workgroup_id) id: vec3u, @builtin(num_workgroups) grid: vec3u,
) {
    y[id.y * grid.x + id.x] += id.y * grid.x + id.x + arrayLength(&y);
}"""
HALVE = """
@group(0) @binding(0) var picture: texture_2d<f32>;
@group(0) @binding(1) var half: texture_storage_2d<r32float, write>;
@group(0) @binding(2) var<uniform> size: vec2u;
@compute @workgroup_size(8, 8) fn main(@builtin(global_invocation_id) id: vec3u) {
    let texel = textureLoad(picture, min(2 * id.xy, textureDimensions(picture) - 1), 0);
    if all(id.xy < size) && texel.x > 0.5 { textureStore(half, id.xy, texel); }
}"""
PAIRS = """
@group(0) @binding(0) var<storage, read_write> y: array<vec2f>;
@group(0) @binding(1) var<uniform> last: u32;
@compute @workgroup_size(1) fn main() { y[last] = vec2f(1, 2); }"""


@pytest.fixture
def loaded(tab, tmp_path):
    """Exports and loads a recording, and gives `run(inputs, **sizes)`."""

    def load(recording, inputs, outputs):
        recording.export(tmp_path / "sized.js", inputs=inputs, outputs=outputs)
        tab.goto(url)
        tab.evaluate("async () => { window.program = await (await import('./sized.js')).load(); }")
        return run

    def run(inputs, **sizes):
        given = {name: np.ravel(values).tolist() for name, values in inputs.items()}
        results, entries = tab.evaluate(
            "async (all) => [await program.run(...all), program.outputs]", [given, sizes]
        )
        return {name: np.reshape(x, entries[name]["shape"]) for name, x in results.items()}

    with served(tmp_path) as url:
        yield load


def drawn(*shape):
    return np.random.default_rng(shape).random(shape, "float32")


def blurring(ctx):
    picture, radius = ctx.zeros((HEIGHT, WIDTH)), ctx.tensor(2.0)
    with ctx.record() as recording:
        out = ctx.empty(picture.shape)
        extent = WIDTH, HEIGHT
        ctx.kernel(BLUR)(picture, out, extent=extent, radius=radius, threads=extent)
    return recording, {"picture": picture, "radius": radius}, {"out": out}


def test_a_kernel_runs_at_other_sizes(ctx, loaded):
    run = loaded(*blurring(ctx))
    for radius, (height, width) in enumerate(SHAPES):
        picture = drawn(height, width)
        near = abs(np.arange(width)[:, None] - np.arange(width)) <= radius
        got = run({"picture": picture, "radius": radius}, height=height, width=width)
        assert_close(got["out"], picture @ near)
    assert run({"picture": []}, height=0)["out"].shape == (0, 8)


def elementwise(xp, x, row, column, rgb, height, width):
    gains = xp.asarray([0.5, 1, 2], dtype="float32")
    y = xp.where(x > 0.5, x * row, column / width) + xp.ones_like(x)
    y -= xp.zeros((height, 1)) + row
    y *= y
    y[x > 0.9] = 7
    lines = xp.empty_like(rgb)
    lines[...] = column[:, None]
    halves = xp.astype(x, "float16")
    return {
        "y": y,
        "halves": halves + xp.astype(row * 0 + 1, "float16"),
        "all halves": -halves,
        "counts": xp.astype(x * 4, "int32") * (height * width - 3) // 2,
        "mask": xp.reshape(x < column, (width * height,)),
        "rgb": xp.clip(rgb * gains * x[..., None], 0.1, 1),
        "lines": lines,
        "spread": xp.broadcast_to(xp.squeeze(column, axis=1), (width, height)),
        "rgba": xp.expand_dims(row, axis=-1) + xp.full((height, width, 4), 3.0),
        "plain": gains * (width + 1),
    }


def test_elementwise_ops_run_at_other_sizes(ctx, loaded):
    def shapes(height, width):
        return {
            "x": (height, width),
            "row": (width,),
            "column": (height, 1),
            "rgb": (height, width, 3),
        }

    inputs = {name: ctx.zeros(shape) for name, shape in shapes(HEIGHT, WIDTH).items()}
    xp = inputs["x"].__array_namespace__()
    with ctx.record() as recording:
        outputs = elementwise(xp, **inputs, height=HEIGHT, width=WIDTH)
        outputs["formula"] = ctx.elementwise("x / n + r")(x=inputs["x"], r=inputs["row"], n=HEIGHT)
        outputs["compiled"] = wo.compile(lambda x, r: x / HEIGHT + r)(inputs["x"], inputs["row"])
    run = loaded(recording, inputs, outputs)
    for height, width in SHAPES:
        given = {name: drawn(*shape) for name, shape in shapes(height, width).items()}
        expected = elementwise(np, **given, height=height, width=width)
        expected["formula"] = expected["compiled"] = given["x"] / height + given["row"]
        got = run(given, height=height, width=width)
        for name, values in expected.items():
            assert_close(got[name], values)


def test_grids_pass_the_limit_of_one_dispatch(ctx, loaded, tab):
    x = ctx.zeros((N, 1))
    with ctx.record() as recording:
        counts = ctx.zeros((HEIGHT, WIDTH), "uint32")
        ctx.kernel(COUNT)(counts, workgroups=(WIDTH, HEIGHT))
        outputs = {"counts": counts, "y": x + (N + ctx.zeros(wo.Size("columns", 1)))}
    loaded(recording, {"x": x}, outputs)
    wrong = """async (sizes) => {
        const x = new Float32Array(sizes.n).map((_, at) => at % 1000);
        const { counts, y } = await program.run({ x }, sizes);
        return [
            counts.length, counts.findIndex((count, at) => count !== at + counts.length),
            y.length, y.findIndex((value, at) => value !== x[at] + x.length),
        ];
    }"""
    for height, width, n in [(2, 70_001, 5), (65_536, 1, 65_535 * 128 + 3), (3, 2, 2)]:
        sizes = {"height": height, "width": width, "n": n}
        assert tab.evaluate(wrong, sizes) == [height * width, -1, n, -1]


def test_textures_take_other_sizes(ctx, loaded):
    picture = ctx.empty_texture((HEIGHT, WIDTH), "r32float")
    with ctx.record() as recording:
        half = ctx.empty_texture((HEIGHT + 1, WIDTH + 1), "r32float", mip_levels=2).level(1)
        size = half.shape[::-1]
        ctx.kernel(HALVE)(picture=picture, half=half, size=size, threads=size)
    run = loaded(recording, {"picture": picture}, {"half": half})
    for height, width in [*SHAPES, (150, 131)]:
        for values in drawn(height, width), 1 - drawn(height, width):
            got = run({"picture": values}, height=height, width=width)
            assert_close(got["half"], np.where(values > 0.5, values, 0)[::2, ::2])
    for sizes, cause in [({"width": 1 << 20}, "maxTextureDimension2D"), ({"width": 0}, "empty")]:
        with pytest.raises(Exception, match=f'"(picture|half)" has shape .*{cause}'):
            run({"picture": []}, **sizes)


def test_state_lasts_until_its_own_shape_changes(ctx, loaded, tab):
    x, total, threes = ctx.ones((HEIGHT, WIDTH)), ctx.ones((HEIGHT, WIDTH)), ctx.full(N, 3)
    with ctx.record() as recording:
        total.write(total + x)
        outputs = {"total": total, "sixes": threes * 2}
    run = loaded(recording, {"x": x}, outputs)
    assert_close(run({})["total"], np.full((4, 8), 3))
    got = run({}, n=9)
    assert_close(got["total"], np.full((4, 8), 4))
    assert_close(got["sixes"], np.full(9, 6))
    for runs in 1, 2:
        assert_close(run({"x": np.ones(32)}, height=8, width=4)["total"], np.full((8, 4), 1 + runs))
    tab.evaluate("program.reset()")
    got = run({})
    assert_close(got["total"], np.full((4, 8), 3))
    assert_close(got["sixes"], np.full(4, 6))


def test_new_sizes_leave_the_old_memory_to_what_still_needs_it(ctx, loaded, tab):
    x, total = ctx.zeros((HEIGHT, WIDTH)), ctx.ones((HEIGHT, WIDTH))
    with ctx.record() as recording:
        total += x
    loaded(recording, {"x": x}, {"total": total})
    totals = tab.evaluate("""async () => {
        const [wide, tall] = [{ height: 1, width: 2 }, { height: 2, width: 1 }];
        const totals = [
            await program.run({ x: [1, 2] }, wide),
            await program.run({ x: program.buffers.x }, tall),
            await program.run({ x: program.buffers.total }, wide),
        ];
        const encoder = program.device.createCommandEncoder();
        program.encode(encoder, { x: [10, 20] }, wide);
        program.encode(encoder, { x: program.buffers.total }, tall);
        program.device.queue.submit([encoder.finish()]);
        return [...totals, await program.read()].map(({ total }) => [...total]);
    }""")
    assert totals == [[2, 3], [2, 3], [3, 4], [14, 25]]


def test_an_output_texture_sets_the_next_sizes(ctx, loaded, tab):
    picture = ctx.empty_texture((HEIGHT, WIDTH), "r32float")
    half = ctx.empty_texture((HEIGHT // 2, WIDTH // 2), "r32float")
    with ctx.record() as recording:
        size = half.shape[::-1]
        ctx.kernel(HALVE)(picture=picture, half=half, size=size, threads=size)
    loaded(recording, {"picture": picture}, {"half": half})({"picture": np.arange(1, 33)})
    again = "async () => [...(await program.run({ picture: program.textures.half })).half]"
    assert tab.evaluate(again) == [1, 5]


def test_sizes_that_do_not_fit_reject_with_the_cause(ctx, loaded, tab):
    x = ctx.zeros(WIDTH)
    with ctx.record() as recording:
        pairs = ctx.zeros(N)
        ctx.kernel(PAIRS)(pairs, last=HEIGHT - 3, threads=64 // (HEIGHT - 1))
        outputs = {"pairs": pairs, "y": x + ctx.zeros((N - 1, 1))}
    run = loaded(recording, {"x": x}, outputs)
    for inputs, sizes, cause in [
        ({}, {"n": 2**34}, r"n 17179869184.*\"pairs\" of shape .* bytes.* maxBufferSize"),
        ({}, {"n": 2**40, "width": 2**40}, "limit"),
        ({}, {"depth": 1}, 'no size "depth"; the sizes are "height", "n", "width"'),
        ({}, {"n": -1}, 'size "n" must be a whole number of at least 0, not -1'),
        ({}, {"n": 2.5}, "not 2.5"),
        ({}, {"n": "4"}, 'not "4"'),
        ({}, {"n": None}, "not null"),
        ({}, {"n": 0}, r"would be \[-1,.*negative"),
        ({}, {"n": 1}, "'y' would have 4 bytes, but needs at least 8"),
        ({}, {"n": 3}, "'y' would have 12 bytes, but its elements take 8 each"),
        ({}, {"height": 2}, "'last' would be -1, which does not fit u32"),
        ({}, {"height": 1}, "divides by zero"),
        ({}, {"width": 3}, 'input "x" must be given'),
        ({"x": [1, 2]}, {"width": 3}, 'input "x" must be a flat array of 3 values'),
    ]:
        with pytest.raises(Exception, match=cause):
            run(inputs, **sizes)
    for sizes in "3", "[3]", "new Map([['n', 6]])":
        with pytest.raises(Exception, match="sizes must be a plain object"):
            tab.evaluate(f"program.run({{}}, {sizes})")
    assert len(tab.evaluate("program.run({}, { n: undefined })")["pairs"]) == 4
    got = run({"x": [1, 2, 3]}, width=3, n=6, height=5)
    assert_close(got["pairs"], [0, 0, 0, 0, 1, 2])
    assert_close(got["y"], [[1, 2, 3]] * 5)
