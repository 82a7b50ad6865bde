"""Whatever a kernel can bind also exports, and gives Python's values in each browser."""

import numpy as np
import pytest
from checking import assert_close
from modules import importing

import webgpu_ops as wo

FILTER = """
@group(0) @binding(0) var picture: texture_2d<f32>;
@group(0) @binding(1) var blend: sampler;
@group(0) @binding(2) var tint: texture_3d<u32>;
@group(0) @binding(3) var out: texture_storage_2d<rgba32float, write>;
struct Settings { shift: f32, gain: f32 }
@group(0) @binding(4) var<uniform> settings: Settings;
@compute @workgroup_size(1)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let place = (vec2f(id.xy) + settings.shift) / vec2f(textureDimensions(out));
    let added = f32(textureLoad(tint, vec3u(0, 0, id.x % 2), 1).r);
    let colour = textureSampleLevel(picture, blend, place, 0);
    textureStore(out, id.xy, settings.gain * colour + added);
}"""
MOVE = """
struct Particle { place: vec3f, age: u32, speed: vec2f }
@group(0) @binding(0) var<storage, read_write> particles: array<Particle>;
@compute @workgroup_size(1)
fn main(@builtin(global_invocation_id) id: vec3u) {
    particles[id.x].place += vec3f(particles[id.x].speed, 1);
    particles[id.x].age += 1;
}"""


@pytest.fixture
def imported(tab, tmp_path):
    with importing(tab, tmp_path) as function:
        yield function


def test_textures_samplers_and_a_uniform_from_a_tensor(ctx, imported, tmp_path):
    first, second = np.random.default_rng(0).integers(0, 256, (2, 5, 7, 4), "uint8")
    picture, gain = ctx.texture(first), ctx.tensor(2.0)
    tint = ctx.empty_texture((4, 2, 3), "r8uint", dimension="3d", mip_levels=2)
    tint.level(1).write([[[3]], [[9]]])
    with ctx.record() as recording:
        out = ctx.empty_texture((5, 7), "rgba32float")
        bound = {"picture": picture, "blend": ctx.sampler(address="repeat"), "tint": tint}
        ctx.shader(FILTER).kernel()(**bound, out=out, shift=0, gain=gain, threads=(7, 5))
    inputs = {"picture": picture, "gain": gain, "tint": tint.level(1)}
    recording.export(tmp_path / "a.js", inputs=inputs, outputs={"out": out, "tint": tint.level(1)})

    def expected(texels, gain, tint):
        corners = [np.roll(texels / 255, (y, x), (0, 1)) for y in (0, 1) for x in (0, 1)]
        return (gain * np.mean(corners, axis=0) + np.resize(tint, 7)[:, None]).ravel()

    def check(found, *arguments):  # A sampler may blend in 8 bits.
        np.testing.assert_allclose(found, expected(*arguments), atol=2 / 255, equal_nan=False)

    app = imported("a.js").load()
    check(out.numpy().ravel(), first, 2, [3, 9])
    check(app.run()["out"], first, 2, [3, 9])
    found = app.run(picture=second.ravel().tolist(), gain=0.5, tint=[1, 255])
    check(found["out"], second, 0.5, [1, 255])
    assert found["tint"] == [1, 255]
    with pytest.raises(Exception, match="256, which does not fit uint8"):
        app.run(tint=[256, 0])
    app("await program.reset()")
    check(app.run()["out"], first, 2, [3, 9])
    described = {"dtype": "float32", "shape": [5, 7, 4], "format": "rgba32float"}
    assert app("return exported.outputs.out") == described


def test_records_and_an_indirect_grid(ctx, imported, tmp_path):
    move = ctx.shader(MOVE).kernel()
    start = np.zeros(3, move.dtype("Particle"))
    start["speed"] = [[1, 2], [3, 4], [5, 6]]
    particles, grid = ctx.tensor(start), ctx.tensor([3, 1, 1], "uint32")
    with ctx.record() as recording:
        move(particles, workgroups=grid)
    inputs = {"particles": particles, "grid": grid}
    recording.export(tmp_path / "a.js", inputs=inputs, outputs={"particles": particles})
    app = imported("a.js").load()

    def records(found):
        return np.frombuffer(bytes(found), start.dtype)

    recording.replay()
    assert (records(app.run()["particles"]) == particles.numpy()).all()
    script = "return lists(await program.run({ particles: Uint8Array.from(data).buffer, grid }))"
    found = records(app(script, data=list(start.tobytes()), grid=[2, 1, 1])["particles"])
    assert found["place"].tolist() == [[1, 2, 1], [3, 4, 1], [0, 0, 0]]
    with pytest.raises(Exception, match=r"count of 4000000000 workgroups is past .* 65535"):
        app.run(grid=[1, 4_000_000_000, 1])
    with pytest.raises(Exception, match="96 bytes, for 3 records of 32"):
        app.run(particles=[0] * 96)
    assert records(app.run(grid=[0, 1, 1])["particles"])["age"].tolist() == [1, 1, 0]
    assert app("return exported.inputs.particles.fields[2]") == {
        "name": "speed",
        "offset": 16,
        "shape": [2],
        "dtype": "float32",
    }


def test_spans_and_a_compiled_function(ctx, imported, tmp_path):
    whole, halves = ctx.tensor(np.arange(8.0)), ctx.tensor(np.arange(5), "float16")
    head, tail, odd = whole.span(0, 3), whole.span(5, 8), halves.span(1, 4)
    fused = wo.compile(lambda a, b: wo.ops.sum(wo.ops.tanh(a) * b + 1))
    with ctx.record() as recording:
        tail += head
        odd *= 2
        total = fused(head, tail)
    outputs = {"whole": whole, "tail": tail, "halves": halves, "odd": odd, "total": total}
    recording.export(tmp_path / "a.js", inputs={"head": head, "odd": odd}, outputs=outputs)

    app = imported("a.js").load()
    for inputs in ({}, {"head": [0.5, -1, 2], "odd": [7, 8, 9]}, {}):
        for name, values in inputs.items():
            {"head": head, "odd": odd}[name].write(values)
        recording.replay()
        for name, values in app.run(**inputs).items():
            assert_close(np.float32(values), np.float32(outputs[name].numpy().ravel()))
    assert halves.numpy().tolist() == [0, 28, 32, 36, 4]
