"""The sanitizer on textures, records, spans, uniforms from tensors and indirect grids."""

import re
import warnings

import numpy as np
import pytest
from sanitizing import sanitizers

import webgpu_ops as wo

checked = sanitizers("default", "swiftshader", "chromium")
lavapipe = sanitizers("default")
with_nan = sanitizers("default", sanitize="nan")

MAIN = "@compute @workgroup_size(4, 2) fn main(@builtin(global_invocation_id) id: vec3u)"
IMAGE = "@group(0) @binding(0) var image: texture_storage_2d<r32float, read_write>;"


@pytest.fixture(autouse=True)
def everything_is_checked():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*does not fully check")
        yield


def finding(ctx):
    with pytest.raises(wo.SanitizerError) as raised:
        ctx.wait()
    return str(raised.value)


# The dimension, the shape, the arguments that say where, and each one's name and length.
LOADS = [
    ("1d", (5,), "at.x, 0", [("x", 5)]),
    ("2d", (6, 10), "at.xy, at.z", [("x", 10), ("y", 6), ("level", 2)]),
    (
        "2d-array",
        (3, 6, 10),
        "at.xy, at.z, at.w",
        [("x", 10), ("y", 6), ("layer", 3), ("level", 2)],
    ),
    ("3d", (3, 6, 10), "at.xyz, 0", [("x", 10), ("y", 6), ("z", 3)]),
]


@pytest.mark.parametrize(("dimension", "shape", "where", "axes"), LOADS)
def test_each_index_of_a_load_has_its_own_bound(checked, dimension, shape, where, axes):
    load = checked.shader(f"""
        @group(0) @binding(0) var source: texture_{dimension.replace("-", "_")}<u32>;
        @group(0) @binding(1) var<storage, read_write> found: u32;
        @group(0) @binding(2) var<uniform> at: vec4i;
        @compute @workgroup_size(1) fn main() {{ found = textureLoad(source, {where}).r; }}
    """).kernel()
    values = np.arange(np.prod(shape), dtype="uint32").reshape(shape)
    source = checked.texture(values, dimension=dimension, mip_levels=1 + (dimension[0] == "2"))
    found = checked.empty((), "uint32")
    last = [*(n - 1 for n in shape[::-1]), 0, 0, 0][:4]
    load(source=source, found=found, at=last, threads=1)
    assert found.numpy() == values.max()
    for position, (name, length) in enumerate(axes):
        for index in -1, length:
            load(source=source, found=found, at=np.eye(4, dtype=int)[position] * index, threads=1)
            message = (
                rf":5: out-of-bounds read of 'source'.* {name} = {index}, but .* is {length}\n"
            )
            assert re.search(message, finding(checked))


def test_a_level_has_its_own_size(checked):
    halve = checked.shader(f"""
        @group(0) @binding(0) var fine: texture_2d<f32>;
        @group(0) @binding(1) var coarse: texture_storage_2d<rgba8unorm, write>;
        @group(0) @binding(2) var<uniform> level: u32;
        {MAIN} {{
            _ = textureDimensions(fine, level);
            textureStore(coarse, id.xy, textureLoad(fine, 2 * id.xy, level));
        }}""").kernel()
    picture = np.random.default_rng(0).integers(256, size=(4, 8, 4), dtype="uint8")
    levels, other = (
        checked.texture(picture, mip_levels=3),
        checked.empty_texture((2, 4), "rgba8unorm"),
    )
    halve(fine=levels.level(0), coarse=levels.level(1), level=0, workgroups=1)
    np.testing.assert_array_equal(levels.level(1).numpy(), picture[::2, ::2])
    halve(fine=levels, coarse=other, level=1, workgroups=1)
    assert re.search("read of 'fine'.*(width is 4|height is 2)", finding(checked))
    halve(fine=levels.level(0), coarse=levels.level(2), level=0, workgroups=1)
    assert re.search("write to 'coarse'.*(width is 2|height is 1)", finding(checked))
    halve(fine=levels, coarse=other, level=3, workgroups=1)
    assert "`textureDimensions(fine, level)` has level = 3" in finding(checked)


@pytest.mark.parametrize("dimension", ["2d-array", "3d"])
def test_two_stores_to_one_texel_race(checked, dimension):
    where = "vec3(id.xy, z)" if dimension == "3d" else "id.xy, z"
    kind = f"texture_storage_{dimension}".replace("-", "_")
    paint = checked.shader(f"""
        @group(0) @binding(0) var out: {kind}<r32sint, write>;
        @group(0) @binding(1) var<uniform> stray: u32;
        {MAIN} {{
            let z = select(id.z, stray, all(id == vec3(3, 1, 0)));
            textureStore(out, {where}, vec4(7));
        }}""").kernel()
    out = checked.empty_texture((3, 2, 4), "r32sint", dimension=dimension)
    with checked.record() as recording:
        paint(out=out, stray=0, threads=(4, 2, 3))
    recording.replay()
    assert (out.numpy() == 7).all()
    paint(out=out, stray=2, threads=(4, 2, 3))
    third = "z" if dimension == "3d" else "layer"
    assert f"writes the texel at x = 3, y = 1, {third} = 2, which invocation" in finding(checked)
    paint(out=out, stray=3, threads=(4, 2, 3))
    assert f"{third} = 3, but the" in finding(checked)


@pytest.mark.parametrize(
    ("barrier", "groups", "advice"),
    [
        ("textureBarrier", 1, None),
        ("storageBarrier", 1, "No textureBarrier() lies between them"),
        (
            "textureBarrier",
            2,
            "Only textureBarrier() orders a texture, and only within a workgroup",
        ),
    ],
)
def test_only_its_own_barrier_orders_a_texture(checked, barrier, groups, advice):
    mirror = checked.shader(f"""{IMAGE} {MAIN} {{
        let other = textureLoad(image, vec2(textureDimensions(image).x - 1 - id.x, id.y));
        {barrier}();
        textureStore(image, id.xy, other);
    }}""").kernel()
    values = np.arange(8.0 * groups).reshape(2, -1)
    mirror(image=(image := checked.texture(values)), workgroups=groups)
    if advice:
        assert advice in finding(checked)
    else:
        np.testing.assert_array_equal(image.numpy(), values[:, ::-1])


def test_textures_are_followed_into_functions(checked):
    # wgpu cannot store through a parameter.
    to = "to" if checked.adapter.backend == "chromium" else "b"
    shader = checked.shader(f"""
        alias Image = texture_storage_2d<r32float, read_write>;
        @group(0) @binding(0) var a: Image;
        @group(0) @binding(1) var b: Image;
        @group(0) @binding(2) var source: texture_2d<f32>;
        @group(0) @binding(3) var<uniform> shift: vec3u;
        fn get_red(a: texture_2d<f32>, at: vec2u) -> f32 {{ return textureLoad(a, at, 0).r; }}
        fn peek(at: vec2u, image: Image) -> f32 {{ return textureLoad(image, at).r; }}
        fn relay(image: Image, at: vec2u) -> f32 {{ return peek(at, image); }}
        fn put(to: Image, at: vec2u, x: f32) {{ textureStore({to}, at, vec4(x)); }}
        fn unused() {{ _ = relay(a, vec2(0)); }}
        {MAIN} {{
            let x = relay(a, id.xy ^ vec2(1)) + relay(b, id.xy ^ shift.xy);
            put(b, id.xy, x + get_red(source, id.xy + shift.z));
        }}""")
    values = np.arange(8.0).reshape(2, 4)
    given = {name: checked.texture(values) for name in ("a", "b", "source")}
    (kernel := shader.kernel())(**given, shift=(0, 0, 0), workgroups=1)
    np.testing.assert_array_equal(given["b"].numpy(), 2 * values + values[::-1, [1, 0, 3, 2]])
    kernel(**given, shift=(0, 1, 0), workgroups=1)
    assert re.search(":(8|10): .*race on '(image|to|b)'", finding(checked))
    kernel(**given, shift=(0, 0, 1), workgroups=1)
    assert ":7: out-of-bounds read of 'a'" in finding(checked)


def test_comments_accept_and_print(lavapipe, capsys):
    kernel = lavapipe.shader(f"""{IMAGE} {MAIN} {{
        let edge = textureLoad(image, vec2(-1, 0));  // sanitize: accept bounds
        textureStore(image, vec2(0, 0), vec4(5));  // sanitize: accept race
        // sanitize: print textureLoad(image, id.xy).r, textureDimensions(image) if id.x * id.y == 3
    }}""").kernel()
    kernel(image=(image := lavapipe.texture(np.ones((2, 4)))), workgroups=1)
    assert image.numpy()[0, 0] == 5
    assert "= 1.0 (4, 2)" in capsys.readouterr().out


def test_a_nan_is_blamed_on_the_kernel_that_made_it(with_nan):
    root = with_nan.shader(f"""{IMAGE}
        @group(0) @binding(1) var source: texture_2d<f32>;
        @group(0) @binding(2) var near: sampler;
        {MAIN} {{
            let x = textureSampleLevel(source, near, (vec2f(id.xy) + 0.5) / vec2(4, 2), 0);
            textureStore(image, id.xy, sqrt(x));
        }}""").kernel()
    given = {
        "image": with_nan.empty_texture((2, 4), "r32float"),
        "near": with_nan.sampler("nearest"),
    }
    values = np.ones((2, 4))
    values[1, 2] = np.nan
    root(source=with_nan.texture(values), **given, workgroups=1)
    assert np.isnan(given["image"].numpy()[1, 2])
    values[1, 2] = -1
    root(source=with_nan.texture(values), **given, workgroups=1)
    assert "NaN written to 'image', at the texel at x = 2, y = 1" in finding(with_nan)


BODIES = """
struct Body { mass: f32, position: vec3f, inertia: mat3x3f }
@group(0) @binding(0) var<storage, read_write> bodies: array<Body>;
@group(0) @binding(1) var<uniform> model: Body;
@compute @workgroup_size(1)
fn copy(@builtin(global_invocation_id) id: vec3u) { bodies[id.x] = model; }
@compute @workgroup_size(1)
fn weigh(@builtin(global_invocation_id) id: vec3u) { bodies[id.x].mass = 1; }
"""


def test_a_records_padding_need_not_be_written(checked):
    shader = checked.shader(BODIES)
    body, copy = shader.dtype("Body"), shader.kernel("copy")
    model = np.zeros((), body)
    model["position"] = 1, 2, 3
    first, second = checked.empty(5, body), checked.empty(5, body)
    shader.kernel("weigh")(first, threads=5)
    with pytest.raises(wo.SanitizerError, match=r"5 of 5 elements.* index 0, in 'position'"):
        first.numpy()
    copy(first, model=model, threads=4)
    with pytest.raises(wo.SanitizerError, match=r"1 of 5 elements.* index 4"):
        first.numpy()
    copy(second, model=first.span(3, 4), threads=5)
    first.write(second)
    assert first.numpy()["position"].tolist() == [[1, 2, 3]] * 5
    assert len(second.span(1, 3).numpy()) == 2


def test_a_uniform_from_an_unwritten_tensor(checked):
    shader = checked.shader(BODIES)
    models, bodies = (checked.empty(3, shader.dtype("Body")) for _ in range(2))
    shader.kernel("weigh")(models, threads=3)
    shader.kernel("copy")(bodies, model=models.span(1, 2), threads=3)
    assert re.search(
        r":4: uninitialized read of 'model': model\.(position|inertia)", finding(checked)
    )


def test_an_indirect_grid_is_checked_as_it_is_at_each_replay(checked):
    shader = checked.shader(BODIES)
    bodies, grid = checked.zeros(3, shader.dtype("Body")), checked.tensor([2, 1, 1], "uint32")
    with checked.record() as recording:
        shader.kernel("weigh")(bodies, workgroups=grid)
    assert bodies.numpy()["mass"].tolist() == [1, 1, 0]
    grid.write([4, 1, 1])
    recording.replay()
    assert "has index 3, but the length is 3" in finding(checked)
    grid.write([1, 2, 1])
    recording.replay()
    assert "race on 'bodies'" in finding(checked)


def test_a_grid_that_nothing_wrote_is_named_and_starts_no_kernel(checked):
    shader = checked.shader(BODIES)
    bodies = checked.zeros(3, shader.dtype("Body"))
    for leftover in 1, 1 << 30:
        checked.full(3, leftover, "uint32")  # Its buffer goes back to the pool.
        shader.kernel("weigh")(bodies, workgroups=checked.empty(3, "uint32"))
        assert finding(checked).startswith("<text>:weigh: uninitialized read of 'workgroups'")
        assert not bodies.numpy()["mass"].any()


SOME = """
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@compute @workgroup_size(1)
fn main(@builtin(global_invocation_id) id: vec3u) { y[id.x] = x[id.x] + 1; }
"""


@pytest.mark.parametrize("how", ["eager", "replayed", "compiled"])
def test_a_spans_hidden_copy_keeps_what_is_unwritten(checked, how):
    kernel, zeros = checked.shader(SOME).kernel(), checked.zeros(50)
    x, y = checked.empty(100), checked.empty(100)

    def work(x, y):
        kernel(zeros, x.span(3, 53), threads=37)
        kernel(x.span(5, 70), y.span(17, 90), threads=35)

    if how == "replayed":
        with checked.record() as recording:
            work(x, y)
        recording.replay()
    else:
        (wo.compile(work) if how == "compiled" else work)(x, y)
    assert y.span(17, 52).numpy().tolist() == [2] * 35
    for whole, unwritten in (x, 63), (y, 65):
        with pytest.raises(wo.SanitizerError, match=f"{unwritten} of 100 elements"):
            whole.numpy()
    kernel(x.span(5, 70), zeros, threads=36)
    assert ":5: uninitialized read of 'x': `x[id.x]` reads x[35]" in finding(checked)
