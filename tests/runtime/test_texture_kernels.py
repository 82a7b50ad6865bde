"""Kernels that bind textures and samplers."""

import numpy as np
import pytest
from dx12 import as_on_dx12, on_wine
from numpy.testing import assert_array_equal

import webgpu_ops as wo
from webgpu_ops.runtime.textures.formats import FORMATS
from webgpu_ops.testing import assert_close

MAIN = "@compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u)"
RANDOM = np.random.default_rng(0)
PICTURE = RANDOM.integers(0, 256, (8, 16, 4), "uint8")

HALVE = f"""
@group(0) @binding(0) var source: texture_2d<f32>;
@group(1) @binding(3) var blend: sampler;
@group(0) @binding(1) var sink: texture_storage_2d<rgba16float, write>;

fn at(t: texture_2d<f32>, weights: array<f32, 2>, s: sampler, uv: vec2f) -> vec4f {{
    return weights[0] * textureSampleLevel(t, (s), uv, 0);
}}

{MAIN} {{
    let uv = (vec2f(id.xy) + 0.5) / vec2f(textureDimensions(sink));
    textureStore(sink, id.xy, at(source, array<f32, 2>(1, 0), blend, uv));
}}"""

LIFE = f"""
@group(0) @binding(0) var before: texture_2d<u32>;
@group(0) @binding(1) var after: texture_storage_2d<r32uint, write>;

{MAIN} {{
    let size = textureDimensions(before);
    var near = 0u;
    for (var i = 0u; i < 9; i++) {{
        near += textureLoad(before, (id.xy + size + vec2u(i % 3, i / 3) - 1) % size, 0).r;
    }}
    let alive = textureLoad(before, id.xy, 0).r;
    textureStore(after, id.xy, vec4u(u32(near == 3 || near - alive == 3)));
}}"""

COUNT = f"""
@group(0) @binding(0) var counts: texture_storage_2d<r32uint, read_write>;
@group(0) @binding(1) var steps: texture_2d<u32>;
{MAIN} {{ textureStore(counts, id.xy, textureLoad(counts, id.xy) + textureLoad(steps, id.xy, 0)); }}
"""


def kernel(ctx, source):
    return ctx.shader(source).kernel()


def probe(ctx, declarations, value, count=1, **arguments):
    """The values of an expression of `id`, as vec4f."""
    out = ctx.empty((count, 4))
    bindings = [f"@group(0) @binding({n + 1}) var {x};" for n, x in enumerate(declarations)]
    source = "@group(0) @binding(0) var<storage, read_write> out: array<vec4f>;"
    source += f"{''.join(bindings)} {MAIN} {{ out[id.x] = vec4f({value}); }}"
    kernel(ctx, source)(out, threads=count, **arguments)
    return out.numpy()


def two_levels(ctx):
    texture = ctx.texture(np.ones((2, 2)), "r16float", mip_levels=2)
    texture.level(1).write([[3]])
    return texture


def halved(x):
    return x.reshape(len(x) // 2, 2, -1, 2, 4).mean(axis=(1, 3))


def test_mip_levels_are_made_from_each_other(anywhere):
    halve, expected = kernel(anywhere, HALVE), PICTURE / 255
    texture = anywhere.texture(expected, "rgba16float", mip_levels=4)
    for n in 1, 2, 3:
        source, sink = texture.level(n - 1), texture.level(n)
        halve(source=source, blend=anywhere.sampler(), sink=sink, threads=sink.shape[::-1])
        assert_close(sink.numpy(), expected := halved(expected), rtol=0, atol=2e-3)
    value = "textureLoad(t, vec2(1, 0), 3).xy, vec2f(vec2u(textureNumLevels(t), 0))"
    found = probe(anywhere, ["t: texture_2d<f32>"], value, t=texture)
    assert_close(found[0], [*expected[0, 1, :2], 4, 0], rtol=0, atol=2e-3)


def test_filters_and_address_modes(anywhere):
    row = anywhere.texture([[0.0, 1.0, 2.0, 4.0]], "r16float")
    places = "array(0.3125, 1.125, -0.375)[id.x]"
    for filter, address, expected in [
        ("linear", "clamp-to-edge", [0.75, 4, 0]),
        ("nearest", "repeat", [1, 0, 2]),
        ("nearest", "mirror-repeat", [1, 4, 1]),
    ]:
        declarations, sampler = (
            ["t: texture_2d<f32>", "s: sampler"],
            anywhere.sampler(filter, address),
        )
        value = f"textureSampleLevel(t, s, vec2f({places}, 0.5), 0)"
        assert_close(probe(anywhere, declarations, value, 3, t=row, s=sampler)[:, 0], expected)


def test_a_function_takes_textures_and_blends_their_levels(anywhere):
    source = """fn at(t: texture_2d<f32>, level: f32, s: sampler) -> f32 {
        return textureSampleLevel(t, s, vec2f(0.5), level).r;
    }"""
    at, texture = anywhere.shader(source).function("at"), two_levels(anywhere)
    assert_close(at(texture, [0, 0.5, 1], s=anywhere.sampler()), [1, 2, 3])
    assert_close(at(texture, [0.25, 0.75], anywhere.sampler("nearest")), [1, 3])
    with pytest.raises(wo.ArgumentError, match="at: 't' is texture_2d<f32>, but it takes a Text"):
        at(np.ones((2, 2)), 0, anywhere.sampler())


def test_names_mean_what_they_mean_in_their_scope(each_driver):
    out, source = (
        each_driver.empty(1),
        f"""
    @group(0) @binding(0) var<storage, read_write> out: f32;
    @group(0) @binding(1) var colour: texture_2d<f32>;
    @group(0) @binding(2) var blend: sampler;
    @group(0) @binding(3) var depth: texture_depth_2d;
    @group(0) @binding(4) var level: texture_2d<u32>;
    fn half(depth: f32) -> f32 {{ return depth / 2; }}
    {MAIN} {{
        for (var colour = 0; colour < 1; colour++) {{ let blend = colour; out = f32(blend); }}
        let level = half(1);
        let picture = (colour);
        let colour = blend;
        out += textureSampleLevel(picture, colour, vec2f(0.5), level).r;
    }}""",
    )
    given = {"colour": two_levels(each_driver), "blend": each_driver.sampler()}
    kernel(each_driver, source)(out, **given, threads=1)
    assert_close(out, [2])


def test_gathering_takes_any_format_and_sampler(anywhere):
    for scalar, dtype in ("f32", "float32"), ("u32", "uint32"):
        texture = anywhere.texture(np.array([[1, 2], [3, 4]], dtype))
        declarations = [f"t: texture_2d<{scalar}>", "s: sampler"]
        value = "textureGather(0, t, s, vec2f(0.5))"
        found = probe(anywhere, declarations, value, t=texture, s=anywhere.sampler())
        assert found.tolist() == [[3, 4, 2, 1]]


@pytest.mark.parametrize(
    ("format", "texel", "loaded"),
    [
        ("bgra8unorm", [255, 51, 0, 255], [0, 0.2, 1, 1]),
        ("rgba8unorm-srgb", [255, 188, 0, 51], [1, 0.5029, 0, 0.2]),
        ("rg8snorm", [-127, 127], [-1, 1, 0, 1]),
        ("rgb10a2unorm", 1023 | 341 << 20 | 2 << 30, [1, 0, 1 / 3, 2 / 3]),
        ("rg11b10ufloat", 0x3C0 | 0x400 << 11, [1, 2, 0, 1]),
        ("rgb9e5ufloat", 256 | 128 << 9 | 17 << 27, [2, 1, 0, 1]),
    ],
)
def test_what_a_shader_loads(each_driver, format, texel, loaded):
    if format == "rgb9e5ufloat" and on_wine(each_driver):
        pytest.skip("Wine's DX12 lacks this format")
    texture = each_driver.texture([[texel]], format)
    found = probe(each_driver, ["t: texture_2d<f32>"], "textureLoad(t, id.xy, 0)", t=texture)
    assert_close(found[0], loaded, rtol=0, atol=3e-3)


@pytest.mark.parametrize(
    ("dimension", "shape", "place"),
    [("1d", (5,), "id.x"), ("2d-array", (1, 3, 5), "id.xy, id.z"), ("3d", (2, 3, 5), "id")],
)
@pytest.mark.filterwarnings("error:.*sanitizer")
def test_other_dimensions_are_loaded_and_stored(anywhere, dimension, shape, place):
    name = dimension.replace("-", "_")
    source = f"""
    @group(0) @binding(0) var a: texture_{name}<i32>;
    @group(0) @binding(1) var b: texture_storage_{name}<r32sint, read>;
    @group(0) @binding(2) var c: texture_storage_{name}<r32sint, write>;
    {MAIN} {{ textureStore(c, {place}, textureLoad(a, {place}, 0) * textureLoad(b, {place})); }}"""
    texels = RANDOM.integers(-99, 99, shape)
    a, b, c = (anywhere.texture(each, dimension=dimension) for each in (texels, texels, 0 * texels))
    kernel(anywhere, source)(a=a, b=b, c=c, threads=shape[::-1])
    assert_array_equal(c.numpy(), texels**2)


def test_only_dx12_refuses_a_texture_both_sampled_and_read_as_storage():
    declarations = ["a: texture_2d<f32>", "b: texture_storage_2d<r32float, read>"]

    def squared(context):
        x, value = context.texture([[3.0]]), "textureLoad(a, id.xy, 0) * textureLoad(b, id.xy)"
        return probe(context, declarations, value, a=x, b=x)[0, 0]

    with wo.Context() as context, as_on_dx12() as dx12:
        assert context.adapter.backend == "dx12" or squared(context) == 9
        with pytest.raises(wo.ArgumentError, match=r"'b' is storage .* 'a', which DX12"):
            squared(dx12)


def test_dx12_s_wrong_count_of_layers_is_never_used():
    with as_on_dx12(sanitize=True) as dx12:
        declared = ["t: texture_2d_array<f32>"]
        t = dx12.texture(np.arange(3.0).reshape(3, 1, 1), dimension="2d-array")
        with pytest.raises(wo.ShaderError, match="textureNumLayers gives the number of mip levels"):
            probe(dx12, declared, "vec4f(f32(textureNumLayers(t)))", t=t)
        assert probe(dx12, declared, "textureLoad(t, id.xy, 2, 0)", t=t)[0, 0] == 2
        with pytest.raises(wo.SanitizerError, match="out-of-bounds"):
            probe(dx12, declared, "textureLoad(t, id.xy, 3, 0)", t=t)


def test_every_storage_format_is_stored(ctx):
    storable = [each for each in FORMATS.values() if each.storable]
    for format in storable:
        source = f"@group(0) @binding(0) var t: texture_storage_2d<{format.name}, write>;"
        source += f"{MAIN} {{ textureStore(t, id.xy, vec4<{format.scalar}>(1)); }}"
        texture = ctx.empty_texture((1, 2), format.name)
        kernel(ctx, source)(t=texture, threads=2)
        assert (texture.numpy() == (np.iinfo(format.dtype).max if format.normalized else 1)).all()
    assert len(storable) == 16


def test_float32_is_filtered_only_with_its_feature(each_device):
    ctx, halve = each_device, kernel(each_device, HALVE)
    texels = (PICTURE / 255).astype("float32")
    given = {"source": ctx.texture(texels), "sink": ctx.empty_texture((4, 8), "rgba16float")}
    if "float32-filterable" in ctx.features:
        halve(**given, blend=ctx.sampler(), threads=(8, 4))
        assert_close(given["sink"].numpy(), halved(texels), rtol=0, atol=2e-3)
    else:
        with pytest.raises(wo.ArgumentError, match=r"source. is rgba32float.*filter=.nearest"):
            halve(**given, blend=ctx.sampler(), threads=(8, 4))
    given["sink"] = ctx.empty_texture((8, 16), "rgba16float")
    halve(**given, blend=ctx.sampler("nearest"), threads=(16, 8))
    assert_close(given["sink"].numpy(), texels, rtol=0, atol=1e-3)


def test_only_the_textures_that_a_sampler_reads_must_be_filterable(context_for):
    ctx = context_for("gpu-variants")
    declarations = ["a: texture_2d<f32>", "b: texture_2d<f32>", "s: sampler", "n: sampler"]
    value = "textureSampleLevel(a, s, vec2f(0.5), 0) + textureSampleLevel(b, n, vec2f(0.9), 0)"
    a, b = (ctx.texture([[1.0, 2.0]], format) for format in ("r16float", "r32float"))
    found = probe(ctx, declarations, value, a=a, b=b, s=ctx.sampler(), n=ctx.sampler("nearest"))
    assert found[0, 0] == 3.5


def test_a_replayed_game_of_life_moves_a_glider(anywhere):
    life, board = kernel(anywhere, LIFE), np.zeros((6, 7), "uint32")
    board[[0, 1, 2, 2, 2], [1, 2, 0, 1, 2]] = 1
    a, b = anywhere.texture(board), anywhere.empty_texture((6, 7), "r32uint")
    with anywhere.record() as two_steps:
        life(before=a, after=b, threads=(7, 6))
        life(before=b, after=a, threads=(7, 6))
    with anywhere.profile() as profile:
        for _ in range(3):
            two_steps.replay()
    assert_array_equal(a.numpy(), np.roll(board, (2, 2), (0, 1)))
    assert profile.kernels["<text>:main"].calls == 6


def test_textures_made_in_a_recording_behave_as_tensors_do(anywhere):
    count = kernel(anywhere, COUNT)
    with anywhere.record() as recording:
        steps = anywhere.texture([[1, 2]], "r32uint")
        fresh, started = (
            anywhere.empty_texture((1, 2), "r32uint"),
            anywhere.texture([[5, 5]], "r32uint"),
        )
        for counts in fresh, started:
            count(counts=counts, steps=steps, threads=2)
        with pytest.raises(wo.ArgumentError, match="cannot be read while recording"):
            fresh.numpy()
    steps.write([[3, 4]])
    recording.replay()
    assert (fresh.numpy().tolist(), started.numpy().tolist()) == ([[3, 4]], [[8, 9]])
    started.write([[0, 0]])
    with pytest.raises(wo.ArgumentError, match="would undo a write"):
        recording.replay()


def test_a_recorded_write_repeats_until_that_level_is_replaced(ctx):
    count, counts = kernel(ctx, COUNT), ctx.empty_texture((1, 1), "r32uint")
    steps = ctx.empty_texture((2, 2), "r32uint", mip_levels=2)
    with ctx.record() as recording:
        steps.level(1).write([[1]])
        count(counts=counts, steps=steps.level(1), threads=1)
    recording.replay()
    steps.level(1).write([[10]])
    recording.replay()
    assert counts.numpy().item() == 12


def test_a_write_to_one_level_leaves_the_recorded_writes_to_others(ctx):
    count = kernel(ctx, COUNT)
    steps, counts = (ctx.empty_texture((2, 2), "r32uint", mip_levels=2) for _ in range(2))
    with ctx.record() as recording:
        steps.level(1).write([[1]])
        counts.level(1).write([[5]])
        count(counts=counts.level(1), steps=steps.level(1), threads=1)
    count(counts=steps.level(1), steps=counts.level(1), threads=1)
    for each in steps, counts:
        each.write([[9, 9], [9, 9]])
    recording.replay()
    assert (steps.level(1).numpy().item(), counts.level(1).numpy().item()) == (1, 6)
    assert steps.numpy().tolist() == [[9, 9], [9, 9]]


def test_a_write_to_a_span_does_not_end_a_recorded_write_to_all(ctx):
    x = ctx.zeros(3)
    with ctx.record() as recording:
        x.write([1, 1, 1])
        y = 2 * x
    x.span(0, 1).write([9])
    with pytest.raises(wo.ArgumentError, match="would undo a write to a span"):
        recording.replay()
    x.write([1, 2, 3])
    recording.replay()
    assert y.numpy().tolist() == [2, 4, 6]


def test_a_compiled_function_takes_makes_and_returns_textures(anywhere):
    ctx, count, traces = anywhere, kernel(anywhere, COUNT), []
    total = ctx.empty_texture((1, 2), "r32uint")

    @wo.compile
    def doubled_plus_ten(steps):
        traces.append(None)
        twice, out = ctx.empty_texture((1, 2), "r32uint"), ctx.empty_texture((1, 2), "r32uint")
        ten = ctx.texture([[10, 10]], "r32uint")
        for counts, added in (twice, steps), (twice, steps), (out, twice), (out, ten), (total, out):
            count(counts=counts, steps=added, threads=2)
        return out, steps, total

    results = [doubled_plus_ten(ctx.texture([[n, 2 * n]], "r32uint")) for n in (1, 2)]
    with ctx.record() as recording:
        results.append(doubled_plus_ten(given := ctx.texture([[0, 0]], "r32uint")))
    given.write([[3, 6]])
    recording.replay()
    assert [x[0].numpy().tolist() for x in results] == [[[12, 14]], [[14, 18]], [[16, 22]]]
    assert results[1][1].numpy().tolist() == [[2, 4]]
    assert (results[0][2].numpy().tolist(), len(traces)) == ([[52, 64]], 1)


def test_a_compiled_function_checks_each_new_kind_of_texture(ctx):
    count = kernel(ctx, COUNT)
    step = wo.compile(lambda a, b: count(counts=a, steps=b, threads=1))
    a, b = (ctx.texture(np.full((2, 2), n, "uint32"), mip_levels=2) for n in (1, 2))
    step(a, b)
    step(b, a)
    step(a.level(1), a.level(0))
    assert (a.numpy()[0, 0], b.numpy()[0, 0], a.level(1).numpy().item()) == (3, 5, 3)
    with pytest.raises(wo.ArgumentError, match="shares mip level 0"):
        step(a, a)
    with pytest.raises(wo.ArgumentError, match="'steps' is texture_2d<u32>"):
        step(a, ctx.texture([[1.0]]))
    with pytest.raises(wo.ArgumentError, match="cannot be read inside"):
        wo.compile(lambda x: x.numpy())(a)


def test_bindings_show_textures_and_samplers(ctx):
    assert [(name, *each) for name, each in kernel(ctx, HALVE).bindings.items()] == [
        ("source", 0, 0, "texture", "read", "texture_2d<f32>"),
        ("sink", 0, 1, "storage_texture", "write", "texture_storage_2d<rgba16float, write>"),
        ("blend", 1, 3, "sampler", "read", "sampler"),
    ]


def test_one_set_of_arguments_serves_a_file_with_aliases_and_other_stages(ctx):
    shader = ctx.shader(f"""
    alias Number = u32;
    alias Steps = texture_2d<Number>;
    @group(1) @binding(0) var shadow: texture_depth_2d;
    @group(1) @binding(1) var spare: sampler;
    @fragment fn paint() -> @location(0) vec4f {{ return vec4f(textureLoad(shadow, vec2(0), 0)); }}
    {COUNT.replace("texture_2d<u32>", "Steps")}
    @compute @workgroup_size(1) fn reset() {{ textureStore(counts, vec2(0), vec4u(7)); }}""")
    given = {"counts": ctx.texture([[1]], "r32uint"), "steps": ctx.texture([[2]], "r32uint")}
    for name in "reset", "main":
        shader.kernel(name)(**given, spare=ctx.sampler(), threads=1)
    assert given["counts"].numpy().item() == 9


@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        (lambda c, y: {"source": None}, "missing argument 'source'"),
        (lambda c, y: {"source": c.zeros(4)}, "'source' .* takes a Texture, not a Tensor"),
        (lambda c, y: {"source": PICTURE}, "'source' .* make one with ctx.texture"),
        (lambda c, y: {"blend": "linear"}, "'blend' takes a Sampler"),
        (lambda c, y: {"source": c.texture([[1]])}, "'source' .* r32sint, whose texels are i32"),
        (lambda c, y: {"source": c.texture([1.0], dimension="1d")}, "'source' .* texture is 1d"),
        (lambda c, y: {"sink": c.texture(PICTURE)}, "'sink' .* but the texture is rgba8unorm$"),
        (lambda c, y: {"sink": c.texture([[True]])}, "'sink' .* can only be sampled"),
        (lambda c, y: {"source": y}, "'sink' is written and shares mip level 1 .* 'source'"),
        (lambda c, y: {"source": y.level(1)}, "'sink' is written and shares mip level 1"),
    ],
)
def test_a_bad_binding_is_named_and_loses_no_queued_work(ctx, change, pattern):
    halve, y = kernel(ctx, HALVE), ctx.empty_texture((8, 16), "rgba16float", mip_levels=2)
    good = {"source": ctx.texture(PICTURE), "blend": ctx.sampler(), "sink": y.level(1)}
    halve(**good, threads=(8, 4))
    bad = {name: value for name, value in (good | change(ctx, y)).items() if value is not None}
    with pytest.raises(wo.ArgumentError, match=pattern):
        halve(**bad, threads=(8, 4))
    assert_close(y.level(1).numpy(), halved(PICTURE / 255), rtol=0, atol=5e-3)


def test_textures_go_by_name_and_stay_in_their_context(ctx, context_for):
    count, texture = kernel(ctx, COUNT), ctx.texture([[1]], "r32uint")
    with pytest.raises(wo.ArgumentError, match="go by name"):
        count(texture, texture, threads=1)
    foreign = context_for("gpu-variants").texture([[1]], "r32uint")
    with pytest.raises(wo.ArgumentError, match="'steps' belongs to another Context"):
        count(counts=texture, steps=foreign, threads=1)


@pytest.mark.parametrize(
    ("declared", "pattern"),
    [
        ("texture_storage_2d<r8unorm, write>", "write access only to .* rgba8unorm"),
        ("texture_storage_2d<bgra8unorm, write>", "write access only to"),
        ("texture_storage_2d<rgba8unorm, read_write>", "read_write access only to .* r32float"),
        ("texture_depth_2d", "cannot be bound"),
        ("texture_cube<f32>", "cannot be bound"),
        ("texture_external", "cannot be bound"),
        ("texture_multisampled_2d<f32>", "cannot be bound"),
    ],
)
def test_declarations_beyond_core_colour_textures_are_refused(ctx, declared, pattern):
    with pytest.raises(wo.ShaderError, match=f"'t' is {declared}.*{pattern}"):
        probe(ctx, [f"t: {declared}"], "f32(textureDimensions(t).x)")


def test_wgpu_s_refusal_of_a_store_to_a_parameter_is_explained(ctx):
    if ctx.adapter.backend == "chromium":
        pytest.skip("Chromium's compiler takes it")
    source = "\nfn f(t: texture_storage_1d<r32uint, write>) { textureStore(t, 0, vec4u()); }"
    with pytest.raises(wo.ShaderError, match=":2: wgpu cannot store to a texture that is a param"):
        ctx.shader(source)


@pytest.mark.parametrize(
    ("declared", "count", "limit"),
    [
        ("texture_2d<f32>", 17, "sampled-textures"),
        ("texture_storage_2d<r32float, write>", 5, "storage-textures"),
    ],
)
def test_too_many_textures_are_refused(context_for, declared, count, limit):
    value = " + ".join(f"f32(textureDimensions(t{n}).x)" for n in range(count))
    with pytest.raises(wo.LimitError, match=f"'t{count - 1}', but max-{limit}-per-shader-stage"):
        probe(context_for("gpu-variants"), [f"t{n}: {declared}" for n in range(count)], value)
