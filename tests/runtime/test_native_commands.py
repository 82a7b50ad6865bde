"""Textures, patches and indirect grids, as plain commands to the wgpu backend."""

import dataclasses
import gc
import weakref
from queue import SimpleQueue

import numpy as np
import pytest

import webgpu_ops as wo
from webgpu_ops.backends import native
from webgpu_ops.backends.interface import (
    CopyTexels,
    Dispatch,
    Free,
    Patch,
    Range,
    Read,
    Sampler,
    Script,
    Shader,
    Slot,
    TextureLayout,
    Timed,
    View,
    Write,
)
from webgpu_ops.backends.native import direct

ADD = """
struct Terms { a: u32, b: u32 }
@group(0) @binding(0) var<storage, read_write> sum: atomic<u32>;
@group(0) @binding(1) var<uniform> scale: u32;
@group(1) @binding(0) var<uniform> terms: Terms;
@compute @workgroup_size(1) fn main() { atomicAdd(&sum, scale * terms.a + terms.b); }"""
ADD_SLOTS = Slot(0, 0, "storage"), Slot(0, 1, "uniform"), Slot(1, 0, "uniform")

HALVE = """
@group(0) @binding(0) var big: texture_2d<f32>;
@group(0) @binding(1) var<uniform> gain: f32;
@group(0) @binding(2) var between: sampler;
@group(1) @binding(0) var small: texture_storage_2d<rgba32float, write>;
@compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) {
    let at = (vec2f(id.xy) + 0.5) / vec2f(textureDimensions(small));
    textureStore(small, id.xy, gain * textureSampleLevel(big, between, at, 0.0));
}"""
STORED = ("access", "write-only"), ("format", "rgba32float"), ("viewDimension", "2d")
HALVE_SLOTS = (
    Slot(0, 0, "texture", (("sampleType", "float"), ("viewDimension", "2d"))),
    Slot(0, 1, "uniform"),
    Slot(0, 2, "sampler", (("type", "filtering"),)),
    Slot(1, 0, "storageTexture", STORED),
)


class Bench:
    def __init__(self, adapter):
        self.features = adapter.features
        self.device = native.open_device(adapter, adapter.features)
        self.shaders = {}

    def run(self, *commands):
        outcomes = SimpleQueue()
        self.device.submit(list(commands), outcomes.put)
        if isinstance(outcome := outcomes.get(timeout=60), Exception):
            raise outcome
        return outcome

    def holding(self, values, dtype="u4"):
        data = np.asarray(values, dtype).tobytes()
        self.run(Write(buffer := self.device.create_buffer(len(data)), 0, data))
        return Range(buffer, 0, len(data))

    def read(self, source, dtype="u4"):
        return np.frombuffer(self.run(Read(source))[-1], dtype)

    def dispatch(self, source, slots, ranges, uniforms, workgroups=(1, 1, 1), **more):
        shader = Shader("test", source, "main", slots, ())
        if shader not in self.shaders:
            self.shaders[shader] = self.device.create_pipeline(shader)
        return Dispatch(self.shaders[shader], ranges, uniforms, workgroups, shader, **more)

    def add(self, total, a, b, **more):
        blocks = np.uint32(10).tobytes(), np.uint32([a, b]).tobytes()
        return self.dispatch(ADD, ADD_SLOTS, (total,), blocks, **more)


@pytest.fixture(scope="module", params=["plain", "as on Metal"])
def bench(request, ctx):
    backend = ctx.adapter.backend if request.param == "plain" else "metal"
    bench = Bench(dataclasses.replace(ctx.adapter, backend=backend))
    yield bench
    bench.device.close()


@pytest.fixture(params=["eager", "script", "timed", "full arena", "no memory"])
def start(request, bench, monkeypatch):
    """Runs dispatches by one of the paths that they can take."""
    if request.param == "timed" and "timestamp-query" not in bench.features:
        pytest.skip("no timestamps")
    if request.param == "full arena":
        monkeypatch.setattr(bench.device._encoder.arena, "size", 512)
    if request.param == "no memory":
        monkeypatch.setattr(bench.device, "_encode", lambda _: None)
    scripts = {}

    def start(*dispatches):
        if request.param == "script":
            dispatches = [scripts.setdefault(dispatches, Script(dispatches))]
        bench.run(*(map(Timed, dispatches) if request.param == "timed" else dispatches))

    return start


@pytest.mark.quick
def test_a_patch_sees_all_work_before_it_and_none_after(bench, start):
    x, total = bench.holding([0, 1]), bench.holding([0])
    counter = Range(x.buffer, 0, 4)
    work = [
        bench.add(counter, 0, 2),
        bench.add(total, 1, 999, patches=(Patch(1, 4, counter),)),
        bench.add(total, 3, 4),
        bench.add(counter, 0, 999, patches=(Patch(1, 4, counter),)),
        bench.add(total, 999, 999, patches=(Patch(1, 0, x), Patch(0, 0, Range(x.buffer, 4, 4)))),
        bench.add(counter, 0, 1),
    ]
    count = expected = 0
    for _ in range(3):
        start(*work)
        count += 2
        expected += (10 + count) + 34 + (2 * count + 1)
        count = 2 * count + 1
        assert (bench.read(counter)[0], bench.read(total)[0]) == (count, expected)


def test_patches_share_a_pass_until_a_source_is_written(bench, monkeypatch):
    x, total = bench.holding([7]), bench.holding([0])
    patched = bench.add(total, 0, 0, patches=(Patch(1, 4, x),))
    passes, compute = [], direct.Commands.compute
    monkeypatch.setattr(direct.Commands, "compute", lambda *a: passes.append(compute(*a)))
    script = Script((patched,) * 5)
    bench.run(patched, script, script, bench.add(x, 0, 1), script, patched)
    assert len(passes) == 2
    assert bench.read(total)[0] == 11 * 7 + 6 * 8


def test_an_indirect_grid_is_read_when_its_turn_comes(bench, start):
    grid, total = bench.holding([99, 0, 3, 2]), bench.holding([0])
    width = bench.dispatch(
        ADD.replace("sum: atomic<u32>", "sums: array<atomic<u32>>").replace("&sum", "&sums[1]"),
        ADD_SLOTS,
        (grid,),
        (bytes(4), np.uint32([0, 1]).tobytes()),
    )
    count = bench.add(total, 0, 1, indirect=Range(grid.buffer, 4, 12))
    for _ in range(2):
        start(count, width, count, bench.add(total, 100, 0))
    assert bench.read(total)[0] == 6 * (0 + 1 + 1 + 2) + 2000


@pytest.mark.parametrize(
    ("dimension", "size", "level"),
    [
        ("1d", (70, 1, 1), 0),
        ("2d", (13, 6, 1), 1),
        ("2d-array", (9, 5, 3), 1),
        ("3d", (8, 6, 5), 1),
    ],
)
def test_a_box_of_texels_goes_where_it_is_sent(bench, dimension, size, level):
    texture = bench.device.create_texture(
        TextureLayout("r32uint", dimension, size, level + 1, True)
    )
    whole = [max(each >> level, 1) for each in size]
    whole[2] = size[2] if dimension == "2d-array" else whole[2]
    origin = tuple(min(1, each - 1) for each in whole)
    box = tuple(each - start for each, start in zip(whole, origin, strict=True))
    rows = np.arange(1, 1 + 128 * box[1] * box[2]).reshape(box[2], box[1], 128)
    buffer, _, length = bench.holding([0] * 4 + list(rows.flat))
    out = bench.holding(np.full(128 * whole[1] * whole[2], 77))
    bench.run(
        CopyTexels(texture, level, origin, box, Range(buffer, 16, length - 16), 512, True),
        CopyTexels(texture, level, (0, 0, 0), tuple(whole), out, 512, False),
    )
    expected = np.zeros(whole[::-1])
    expected[origin[2] :, origin[1] :, origin[0] :] = rows[..., : box[0]]
    found = bench.read(out).reshape(whole[2], whole[1], 128)[..., : whole[0]]
    assert np.array_equal(found, expected)


def halving(bench, filter):
    """A dispatch that makes a texture's second level from its first."""
    if "float32-filterable" not in bench.features:
        pytest.skip("float32 cannot be filtered")
    texture = bench.device.create_texture(TextureLayout("rgba32float", "2d", (32, 4, 1), 2, True))
    bound = View(texture, 0, 1), Sampler(filter, "repeat"), View(texture, 1, 1)
    gain = (np.float32(2).tobytes(),)
    return texture, bench.dispatch(HALVE, HALVE_SLOTS, (), gain, (16, 2, 1), textures=bound)


@pytest.mark.parametrize("filter", ["linear", "nearest"])
def test_one_level_is_sampled_while_another_is_stored(bench, start, filter):
    texture, halve = halving(bench, filter)
    pixels = np.random.default_rng(0).random((4, 32, 4), "f4")
    source, out = bench.holding(pixels, "f4"), bench.holding(np.zeros(128))
    bench.run(CopyTexels(texture, 0, (0, 0, 0), (32, 4, 1), source, 512, True))
    start(halve)
    bench.run(CopyTexels(texture, 1, (0, 0, 0), (16, 2, 1), out, 256, False))
    blocks = 2 * pixels.reshape(2, 2, 16, 2, 4)
    found = bench.read(out, "f4").reshape(2, 1, 16, 1, 4)
    if filter == "linear":
        assert np.allclose(found, blocks.mean((1, 3), keepdims=True), atol=1e-5)
    else:
        assert (found == blocks).all(-1).any((1, 3)).all()


def test_nothing_keeps_a_freed_texture_and_other_bind_groups_stay(bench):
    (texture, halve), (_, other) = halving(bench, "linear"), halving(bench, "linear")
    bench.run(other, halve, Free(texture))
    gone = weakref.ref(texture)
    del texture, halve
    bench.device._worker.drain()
    gc.collect()
    assert gone() is None
    assert other.textures in [key[2] for key in bench.device._encoder.arena._with_textures]


def test_a_texture_that_does_not_fit_leaves_the_device_working(bench, ctx):
    side, layers = ctx.limits["max-texture-dimension-2d"], ctx.limits["max-texture-array-layers"]
    with pytest.raises(wo.LimitError, match=f"no memory for a texture of {side} x {side}"):
        bench.device.create_texture(
            TextureLayout("rgba32float", "2d-array", (side, side, layers), 1, False)
        )
    assert bench.read(bench.holding([5]))[0] == 5
