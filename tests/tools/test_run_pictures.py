"""`run` with textures, samplers, PNG files and records."""

import json
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from test_cli import run as run

import webgpu_ops as wo

MAIN = "@compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u)"
COLOURS = np.random.default_rng(0).integers(256, size=(3, 5, 4), dtype="uint8")
GREYS = np.arange(15, dtype="uint16").reshape(3, 5) * 4001
COPY = "k.wgsl --threads 5x3 -i source=in.png"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(COLOURS).save("in.png")
    write_copy()


def write_copy(out="rgba8unorm", source="texture_2d<f32>", texel="textureLoad(source, id.xy, 0)"):
    Path("k.wgsl").write_text(f"""
        @group(0) @binding(0) var source: {source};
        @group(0) @binding(1) var out: texture_storage_2d<{out}, write>;
        @group(0) @binding(2) var near: sampler;
        {MAIN} {{ textureStore(out, id.xy, {texel}); }}""")


def write_buffers(element, change=""):
    Path("k.wgsl").write_text(f"""
        @group(0) @binding(0) var<storage, read_write> source: array<{element}>;
        {MAIN} {{ let pixel = &source[id.x + 5 * id.y]; {change} }}""")


def pixels(file):
    with Image.open(file) as image:
        return np.asarray(image)


@pytest.mark.parametrize("mode", ["RGBA", "RGB", "P", "L", "LA", "1"])
def test_each_kind_of_file_gives_its_colours(run, mode):
    image = Image.fromarray(COLOURS).convert(mode)
    image.save("In.PNG")
    run("k.wgsl --threads out -i source=In.PNG --save out=new/Out.PNG")
    np.testing.assert_array_equal(pixels("new/Out.PNG"), image.convert("RGBA"))


def test_sixteen_bits_are_kept(run):
    Image.fromarray(GREYS).save("in.png", transparency=4001)
    write_copy("rgba32float")
    run(f"{COPY} --save out=out.npy")
    wo.testing.assert_close(np.load("out.npy"), np.dstack([GREYS / 65535] * 3 + [GREYS != 4001]))
    write_copy("r32uint", "texture_2d<u32>")
    run(f"{COPY} -o out=3x5 --save out=out.png")
    np.testing.assert_array_equal(pixels("out.png"), GREYS)


def test_a_format_after_the_file(run):
    run(f"{COPY}:BGRA8unorm --save out=out.png --save source=again.png")
    np.testing.assert_array_equal(pixels("out.png"), COLOURS)
    np.testing.assert_array_equal(pixels("again.png"), COLOURS)
    write_copy("rg32float")
    run(f"{COPY} --save out=out.png")
    np.testing.assert_array_equal(pixels("out.png"), COLOURS[..., :3] * [1, 1, 0])


def test_arrays_and_random_numbers_fill_textures(run):
    np.save("in.npy", GREYS / 7)
    write_copy("r32float")
    run("k.wgsl --threads 5x3 -i source=in.npy --save out=out.npy")
    wo.testing.assert_close(np.load("out.npy"), GREYS / 7)
    out = json.loads(run("k.wgsl --threads 5x3 -r source=3x5 --json"))["outputs"]["out"]
    assert out["shape"] == [3, 5]
    assert 0 <= out["min"] < 0.5 < out["max"] <= 1


def test_a_sampler_is_linear_and_clamps_unless_set(run):
    write_copy(
        texel="textureSampleLevel(source, near, (vec2f(id.xy) + vec2(1.25, 0.5)) / vec2(5, 3), 0)"
    )
    run(f"{COPY} --save out=out.png")
    blend = 0.25 * COLOURS + 0.75 * COLOURS[:, [1, 2, 3, 4, 4]]
    wo.testing.assert_close(pixels("out.png"), blend, atol=1.5)
    run(f"{COPY} --save out=out.png -s near=Repeat,nearest")
    np.testing.assert_array_equal(pixels("out.png"), np.roll(COLOURS, -1, axis=1))


@pytest.mark.parametrize(
    ("element", "change"),
    [
        ("vec4f", "*pixel = 1 - *pixel;"),
        ("u32", "*pixel = ~*pixel;"),
        ("vec4u", "*pixel ^= vec4(255);"),
    ],
)
def test_an_element_of_a_tensor_is_a_pixel(run, element, change):
    write_buffers(element, change)
    run(f"{COPY} --save source=out.png")
    np.testing.assert_array_equal(pixels("out.png"), 255 - COLOURS)


def test_floats_are_grey_and_clipped(run):
    Image.fromarray(COLOURS[..., 0]).convert("P").save("in.png")
    write_buffers("f32", "*pixel *= 2;")
    run(f"{COPY} --save source=out.png")
    np.testing.assert_array_equal(pixels("out.png"), np.minimum(2.0 * COLOURS[..., 0], 255))


def sixteen_bit_colour(_):
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)]
    chunks += [b"IDAT" + zlib.compress(bytes(range(7))), b"IEND"]
    framed = (struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:60], "in.png cannot be read as a whole PNG file"),
        (lambda data: data[:70] + b"!" + data[71:], "in.png cannot be read as a whole PNG file"),
        (lambda data: b"", "in.png is not a PNG file"),
        (sixteen_bit_colour, "several channels of 16 bits"),
    ],
)
def test_a_file_that_cannot_be_read_whole_is_refused(run, damage, cause):
    Path("in.png").write_bytes(damage(Path("in.png").read_bytes()))
    with pytest.raises(wo.ArgumentError, match=f"--input source: .*{cause}"):
        run(COPY)


@pytest.mark.parametrize(
    ("shader", "words", "cause"),
    [
        ({}, "-i sauce=in.png", r"--input sauce: .* it has \['source', 'out'\]"),
        ({}, "-o source=3x5", "another option gives this name too"),
        ({}, "--threads near", "or a texture's name, not 'near'"),
        ({}, "-i out=in.png:rgba8", "give a .png or .npy file"),
        ({}, "-s out=1", "--set out: it is a texture_storage_2d"),
        ({}, "-o out=3x5x4", r"--output out: shape must be \(height, width\)"),
        ({}, "-o out=3x5:r32float", "'out' is .* but the texture is r32float"),
        ({}, "--save out=out.jpg", "must end in .npy or .png"),
        (
            {"out": "rgba32sint", "texel": "vec4(-1 - i32(textureLoad(source, id.xy, 0).r))"},
            "",
            "it holds -",
        ),
        (
            {"out": "r32float", "texel": "sqrt(textureLoad(source, id.xy, 0) - 2)"},
            "",
            "15 values are NaN",
        ),
        (
            {"source": "texture_storage_2d<r32float, read>", "texel": "textureLoad(source, id.xy)"},
            "",
            "has colour",
        ),
        (
            {"source": "texture_3d<f32>", "texel": "textureLoad(source, id, 0)"},
            "",
            "cannot fill a texture_3d",
        ),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(run, shader, words, cause):
    write_copy(**shader)
    with pytest.raises(wo.ArgumentError, match=cause):
        run(f"{COPY} --save source=first.npy {words or '--save out=out.png'}")
    assert {each.name for each in Path().iterdir()} == {"in.png", "k.wgsl"}


def test_without_pillow_it_names_the_extra(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(wo.Error, match="the 'pictures' extra"):
        run(COPY)


def test_records_are_read_summarised_and_saved(run):
    Path("k.wgsl").write_text(f"""
        struct Tally {{ total: f32, count: u32 }}
        @group(0) @binding(0) var<storage, read_write> tallies: array<Tally>;
        {MAIN} {{ tallies[id.x].count++; }}""")
    np.save("in.npy", np.array([(0.5, 1), (1.5, 5)], [("total", "f4"), ("count", "u4")]))
    report = run("k.wgsl --threads 2 -i tallies=in.npy --save tallies=out.npy")
    assert "tallies.count: uint32 of shape (2,); min 2, max 6" in report
    assert np.load("out.npy").tolist() == [(0.5, 2), (1.5, 6)]
    run("k.wgsl --threads 2 -o tallies=3:Tally --save tallies=out.npy")
    assert np.load("out.npy").tolist() == [(0, 1), (0, 1), (0, 0)]
    run("k.wgsl --threads 2 -r tallies=9:Tally --save tallies=out.npy")
    assert all(np.load("out.npy")[field].std() > 0 for field in ("total", "count"))


@pytest.mark.parametrize("option", ["", "--plain"])
def test_a_define_sets_an_override(run, option):
    Path("k.wgsl").write_text(f"""
        override GAIN = 1.0;
        @group(0) @binding(0) var<storage, read_write> y: array<f32>;
        {MAIN} {{ y[0] = GAIN; }}""")
    for words, value in (("", 1), ("-D GAIN=2.5", 2.5), ("-D GAIN=2.5 -s GAIN=4", 4)):
        report = json.loads(run(f"k.wgsl {option} -o y=1 --threads 1 --json {words}"))
        assert report["outputs"]["y"]["first"] == [value]
