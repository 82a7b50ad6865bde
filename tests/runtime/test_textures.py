"""Textures by themselves: formats, shapes, levels and memory."""

import asyncio
import copy
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from dx12 import on_wine
from numpy.testing import assert_array_equal

import webgpu_ops as wo
from webgpu_ops.runtime.textures.formats import FORMATS

SHAPES = {"1d": (37,), "2d": (5, 67), "2d-array": (3, 4, 9), "3d": (6, 5, 13)}


def random_texels(name, shape):
    format, random = FORMATS[name], np.random.default_rng(len(name))
    shape = (*shape, format.channels) if format.channels > 1 else shape
    if format.dtype.kind == "f":
        return random.normal(size=shape).astype(format.dtype)
    if name.endswith("ufloat"):  # Finite, and with the one spelling that a number has.
        return random.integers(0, 2**32, shape, "uint32") & 0xBBDF7BBF | 0x04020100
    least, most = np.iinfo(format.dtype).min, np.iinfo(format.dtype).max
    return random.integers(least + (least < 0), most, shape, format.dtype, endpoint=True)


@pytest.mark.parametrize("dimension", SHAPES)
def test_every_format_reads_back(anywhere, dimension):
    shape, pending = SHAPES[dimension], []
    lacking = ["rgb9e5ufloat"] * on_wine(anywhere)
    for name in (name for name in FORMATS if name not in lacking):
        texels = random_texels(name, shape)
        texture = anywhere.texture(texels, name, dimension=dimension)
        assert (texture.shape, texture.format, texture.dtype) == (shape, name, texels.dtype)
        pending.append((name, texture.read(), texels))
    for name, read, texels in pending:
        assert_array_equal(read.result(), texels, name, strict=True)
    assert len(pending + lacking) == 37


@pytest.mark.parametrize("width", [1, 3, 63, 64, 65, 255, 256, 257])
def test_any_width_reads_back(ctx, width):
    for name in "r8unorm", "rg8unorm", "rgba16float":
        texels = random_texels(name, (3, width))
        assert_array_equal(ctx.texture(texels, name).numpy(), texels, strict=True)


@pytest.mark.parametrize(
    ("dtype", "channels", "format"),
    [
        ("uint8", (), "r8unorm"),
        ("uint8", (1,), "r8unorm"),
        ("uint8", (2,), "rg8unorm"),
        ("uint8", (4,), "rgba8unorm"),
        ("bool", (), "r8unorm"),
        ("float32", (), "r32float"),
        ("float64", (2,), "rg32float"),
        (">f4", (4,), "rgba32float"),
        ("float16", (4,), "rgba16float"),
        ("uint16", (), "r16uint"),
        ("uint32", (), "r32uint"),
        ("int64", (), "r32sint"),
    ],
)
def test_default_formats(ctx, dtype, channels, format):
    assert ctx.texture(np.ones((2, 3, *channels), dtype)).format == format


@pytest.mark.parametrize(("dtype", "opaque"), [("uint8", 255), ("float32", 1), ("uint32", 1)])
def test_three_channels_get_an_opaque_alpha(ctx, dtype, opaque):
    rgb = np.arange(18).reshape(2, 3, 3).astype(dtype)
    texture = ctx.texture(rgb)
    assert_array_equal(texture.numpy(), np.dstack([rgb, np.full((2, 3), opaque)]))
    texture.write(rgb[::-1, ::-1])
    assert_array_equal(np.asarray(texture)[..., :3], rgb[::-1, ::-1])


def test_floats_are_fractions_for_a_normalized_format(ctx):
    assert ctx.texture([[0.0, 0.5, 1.0]], "r8unorm").numpy().tolist() == [[0, 128, 255]]
    assert ctx.texture([[-1.0, 0.0, 1.0]], "r8snorm").numpy().tolist() == [[-127, 0, 127]]
    assert ctx.texture([[False, True]]).numpy().tolist() == [[0, 255]]


@pytest.mark.parametrize(
    ("dimension", "shapes"),
    [
        ("2d", [(5, 9), (2, 4), (1, 2), (1, 1)]),
        ("2d-array", [(3, 4, 7), (3, 2, 3), (3, 1, 1)]),
        ("3d", [(8, 2, 5), (4, 1, 2), (2, 1, 1), (1, 1, 1)]),
    ],
)
def test_each_level_starts_as_zeros_and_keeps_its_own(anywhere, dimension, shapes):
    texture = anywhere.empty_texture(
        shapes[0], "r32uint", dimension=dimension, mip_levels=len(shapes)
    )
    levels = [texture.level(n) for n in range(texture.mip_levels)]
    assert [level.shape for level in levels] == shapes
    assert not any(level.numpy().any() for level in levels)
    for level in levels:
        level.write(random_texels("r32uint", level.shape))
    for level in [texture, *levels]:
        assert_array_equal(level.numpy(), random_texels("r32uint", level.shape))


@pytest.mark.parametrize(
    ("dimension", "shape"),
    [("2d", (1500, 1501)), ("3d", (70, 129, 257)), ("2d-array", (2, 1030, 2049))],
)
def test_a_large_texture_travels_in_pieces(ctx, dimension, shape):
    texels = random_texels("r32uint", shape)
    assert_array_equal(ctx.texture(texels, dimension=dimension).numpy(), texels)


def test_a_read_is_a_future_of_the_present_contents(ctx):
    texels = np.ones((2, 2), "float32")
    texture = ctx.texture(texels)
    texels += 1
    before = texture.read()
    texture.write(texels)

    async def awaited():
        return await before, await texture.read()

    assert [each.sum() for each in asyncio.run(awaited())] == [4, 8]


def test_threads_do_not_mix_their_texels(ctx):
    def keeps(number):
        texture = ctx.empty_texture((40, 70), "r32uint")
        for value in range(100 * number, 100 * number + 20):
            texture.write(np.full((40, 70), value))
            assert (texture.numpy() == value).all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(keeps, range(4)))


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda c: c.texture(np.zeros(4)), r"array has shape \(4,\).*\(height, width\)"),
        (lambda c: c.texture(np.zeros((2, 2, 5))), "1 to 4 channels"),
        (lambda c: c.texture(np.zeros((0, 2))), "at least 1"),
        (lambda c: c.texture("picture.png"), "array must hold real numbers"),
        (lambda c: c.texture(np.zeros((2, 2)), "depth32float"), "format must be one of"),
        (lambda c: c.texture(np.zeros((2, 2)), "rgba8unorm"), r"takes \(2, 2, 4\)"),
        (lambda c: c.texture(np.zeros((2, 2, 4), "u1"), "rgb10a2unorm"), "in one uint32"),
        (lambda c: c.texture(np.zeros((2, 2)), "rg11b10ufloat"), "packed uint32s"),
        (lambda c: c.texture([[256]], "r8unorm"), "256, which does not fit uint8"),
        (lambda c: c.texture([[255.0]], "r8unorm"), "floats from 0 to 1"),
        (lambda c: c.texture([[np.nan]], "r8unorm"), "holds nan"),
        (lambda c: c.texture([[0.5]], "r32uint"), "does not fit uint32"),
        (lambda c: c.texture([[1]], dimension="cube"), "dimension must be"),
        (lambda c: c.empty_texture((2, 2, 4), "rgba8unorm"), r"\(height, width\) for dimension"),
        (lambda c: c.empty_texture((2.0, 2), "r8unorm"), "shape must be"),
        (lambda c: c.empty_texture((2, 2), None), "format must be"),
        (lambda c: c.empty_texture((4, 7), "r8unorm", mip_levels=4), "from 1 to 3"),
        (lambda c: c.empty_texture((4, 7), "r8unorm", mip_levels=0), "from 1 to 3"),
        (lambda c: c.empty_texture(8, "r8unorm", dimension="1d", mip_levels=2), "from 1 to 1"),
        (lambda c: c.texture([[1.0]]).level(1), "level: n must be"),
        (lambda c: c.texture([[1.0]]).level(-1), "level: n must be"),
        (lambda c: c.texture([[1.0]]).write([[1.0, 2.0]]), r"array has shape \(1, 2\)"),
        (lambda c: copy.copy(c.texture([[1.0]])), "cannot be pickled"),
        (lambda c: c.sampler("cubic"), "filter must be"),
        (lambda c: c.sampler(address="wrap"), "address must be"),
    ],
)
def test_bad_input(ctx, call, pattern):
    with pytest.raises(wo.ArgumentError, match=pattern):
        call(ctx)


@pytest.mark.parametrize(
    ("dimension", "axis", "limit"),
    [
        ("1d", 0, "dimension-1d"),
        ("2d", 0, "dimension-2d"),
        ("2d-array", 0, "array-layers"),
        ("2d-array", 2, "dimension-2d"),
        ("3d", 1, "dimension-3d"),
    ],
)
def test_sizes_reach_their_limit_and_no_further(ctx, dimension, axis, limit):
    shape = [1] * len(SHAPES[dimension])
    shape[axis] = ctx.limits[f"max-texture-{limit}"]
    texels = random_texels("r8unorm", shape)
    assert_array_equal(ctx.texture(texels, dimension=dimension).numpy(), texels)
    shape[axis] += 1
    with pytest.raises(wo.LimitError, match=f"max-texture-{limit}"):
        ctx.empty_texture(shape, "r8unorm", dimension=dimension)


def test_memory_is_counted_and_freed_with_the_last_level():
    with wo.Context() as ctx:
        level = ctx.texture(np.ones((8, 8), "float32"), mip_levels=2).level(0)
        assert ctx.memory.used == 4 * (64 + 16)
        assert level.numpy().sum() == 64
        buffer, device = level._storage.buffer, ctx._queue.device
        del level
        assert ctx.memory.used == 0
        submit, commands = device.submit, []
        with mock.patch.object(
            device, "submit", lambda x, done: (commands.extend(x), submit(x, done))
        ):
            ctx.wait()
        assert [x.buffer for x in commands if type(x).__name__ == "Free"] == [buffer]
        kept = ctx.empty_texture((1, 1), "r8unorm")
    for call in kept.numpy, ctx.sampler, lambda: kept.write([[1]]), lambda: ctx.texture([[1]]):
        with pytest.raises(wo.DeviceError, match="closed"):
            call()


def test_running_out_of_memory_loses_nothing(ctx):
    kept, side = ctx.texture([[7.0]]), ctx.limits["max-texture-dimension-3d"]
    used = ctx.memory.used
    with pytest.raises(wo.LimitError, match="memory"):
        ctx.empty_texture((side, side, side), "rgba32float", dimension="3d")
    assert (kept.numpy().tolist(), ctx.memory.used) == ([[7]], used)


def test_tensors_and_textures_are_copied_on_the_device(anywhere):
    ctx, values = anywhere, random_texels("rg32float", (3, 5))
    bytes_, x = ctx.empty_texture((6, 14), "r8unorm", mip_levels=2), ctx.zeros((3, 5, 2))
    small = ctx.empty_texture((3, 7), "r8unorm")
    doubled = wo.compile(lambda x: ctx.texture(x + x))
    with ctx.record() as recording:
        picture = ctx.texture(x)
        bytes_.level(1).write(small)
    x.write(values)
    small.write(random_texels("r8unorm", (3, 7)))
    recording.replay()
    assert_array_equal(picture.numpy(), values)
    assert_array_equal(ctx.texture(bytes_.level(1)).numpy(), random_texels("r8unorm", (3, 7)))
    for factor in 1, 4:
        assert_array_equal(doubled(x * factor).numpy(), 2 * factor * values)
    small.write(ctx.full((3, 7), 0.2))
    assert (small.numpy() == 51).all()


def test_texels_reach_ops_without_a_read(anywhere):
    ctx, total = anywhere, anywhere.zeros((3, 5, 2))

    @wo.compile
    def doubled(texture):
        (x := ctx.empty((3, 5, 2))).write(texture)
        return x + x

    level = ctx.empty_texture((6, 10), "rg32float", mip_levels=2).level(1)
    with ctx.record() as recording:
        total.write(level)
    level.write(values := random_texels("rg32float", (3, 5)))
    recording.replay()
    assert_array_equal(total.numpy(), values)
    assert_array_equal(doubled(level).numpy(), 2 * values)
    total.write(ctx.texture(np.full((3, 5, 2), 7, "uint8")))
    assert (total.numpy() == 7).all()
