"""Pages with textures, and with sizes that follow a visitor's file."""

import io
import runpy
from pathlib import Path

import numpy as np
import pytest
from browsers import only_chromium
from pages import Page, npy, picture_file
from PIL import Image

import webgpu_ops as wo

EXAMPLES = Path(__file__).parents[2] / "examples"
SHRINK = """
@group(0) @binding(0) var large: texture_2d<f32>;
@group(0) @binding(1) var small: texture_storage_2d<rgba8unorm, write>;
@compute @workgroup_size(1)
fn main(@builtin(global_invocation_id) id: vec3u) {
    textureStore(small, id.xy, textureLoad(large, 2 * id.xy, 0));
}"""


@pytest.fixture
def page(tab, tmp_path):
    return Page(tab, tmp_path)


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, "uint8")


def test_the_filter_example_paints_a_picture_at_its_own_size(ctx, page, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(wo, "Context", lambda: ctx)
    runpy.run_path(str(EXAMPLES / "oil_paint.py"))["main"](page.path, rows=8)
    assert page.open()["passed"]

    picture = noise(21, 13, 3) // 4 + 96
    painting = ctx.empty_texture((21, 13), "rgba8unorm")
    paint = ctx.shader(EXAMPLES / "oil_paint.wgsl").kernel()
    paint(picture=ctx.texture(picture), painting=painting, brush=2, saturation=1, threads=(13, 21))
    assert page.load("picture", picture_file(picture))["error"] is None
    page.set("saturation", 1)
    page.set("brush", 2, "[type=range]")
    np.testing.assert_allclose(page.pixels(), painting.numpy(), atol=1)
    assert page.status().startswith("Not compared")
    page.set("brush", 0, "[type=range]")
    np.testing.assert_array_equal(page.pixels()[..., :3], picture)

    # A phone stores a picture on its side, and says so.
    turned = Image.Exif()
    turned[0x0112] = 6
    page.load("picture", picture_file(picture, "jpeg", exif=turned))
    assert page.pixels().shape == (13, 21, 4)
    page.load("picture", picture_file(noise(1, 17000)))
    assert "a side's limit is 16384" in page.texts(".inputs .finding")[0]
    assert "maxTextureDimension2D" in page.load("picture", npy(noise(1, 70000, 4)))["error"]
    assert page.press("Reset")["passed"]
    assert page.pixels().shape == (8, 12, 4)


def test_textures_are_shown_compared_and_loaded(ctx, page):
    large = ctx.texture(noise(4, 6, 4) // 2, "bgra8unorm")
    levels = ctx.empty_texture((4, 6), "rgba8unorm", mip_levels=2)
    with ctx.record() as recording:
        ctx.shader(SHRINK).kernel()(large=large, small=levels.level(1), threads=(3, 2))
    tensors = {"inputs": {"large": large}, "outputs": {"small": levels.level(1)}}
    assert page.open(recording, tensors)["passed"]
    colours = large.numpy()[..., 2::-1]
    np.testing.assert_array_equal(page.pixels(".inputs canvas")[..., :3], colours)
    np.testing.assert_array_equal(page.pixels()[..., :3], colours[::2, ::2])

    assert page.edit("id.xy, 0)", "id.xy, 0) + 1.0 / 255")["passed"]
    assert page.texts(".outputs .finding") == ["Within one step of rgba8unorm."]
    assert page.edit("1.0 / 255", "2.0 / 255")["checks"]["small"]["wrong"] == 24
    page.press("Revert")
    # Python's run left the right texels there.
    assert page.edit("textureStore", "//")["checks"]["small"]["wrong"] > 20
    page.press("Revert")
    page.load("large", picture_file(noise(4, 6, 3)))
    np.testing.assert_array_equal(page.pixels()[..., :3], noise(4, 6, 3)[::2, ::2])


@only_chromium
def test_sizes_follow_files_and_the_others_have_controls(ctx, page):
    height, width, count = wo.Size("height", 3), wo.Size("width", 4), wo.Size("count", 2)
    picture, offset = ctx.zeros((height, width)), ctx.zeros((height, width))
    with ctx.record() as recording:
        outputs = {"negative": 1 - picture + offset, "twos": ctx.zeros(count) + 2}
    inputs = {"picture": picture, "offset": offset}
    assert page.open(recording, inputs=inputs, outputs=outputs)["passed"]
    assert page.set("count", 5)["outputs"]["twos"] == [2] * 5

    page.load("picture", picture_file(noise(7, 5)))
    assert page.texts(".inputs .finding")[1] == "Zeros, as its size has changed."
    with page.tab.expect_download() as download:
        page.tab.get_by_role("button", name="Save picture").click()
    saved = Image.open(io.BytesIO(download.value.path().read_bytes()))
    np.testing.assert_array_equal(saved.convert("L"), 255 - noise(7, 5))

    found = page.load("offset", npy(np.ones((7, 5))))["outputs"]["negative"]
    np.testing.assert_allclose(found, 2 - noise(7, 5).ravel() / 255, rtol=1e-6)
    page.load("offset", npy(np.ones(35)))
    assert "its shape is 35, and the input's is height × width" in page.texts(".inputs .finding")[1]
    assert "the device's limit" in page.set("count", 2**31)["error"]
    assert page.press("Reset")["passed"]
