"""`assert_close` and snapshots, on textures and records."""

import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from test_plugin import Run, write_suite

from webgpu_ops.testing import assert_close

PICTURE = np.random.default_rng(0).integers(200, size=(6, 12, 4), dtype="uint8")
BODY = np.dtype(
    {"names": ["id", "at"], "formats": ["u4", ("f4", 3)], "offsets": [0, 16], "itemsize": 32}
)


@pytest.fixture(autouse=True)
def temporary_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def panels(message):
    """Expected, actual and difference, with one pixel for each texel of PICTURE."""
    with Image.open(re.search(r"expected, actual and difference: (.*)", message)[1]) as image:
        pixels = np.asarray(image)
    return [pixels[::32, left : left + 384 : 32] for left in (0, 392, 784)]


@pytest.mark.parametrize("format", ["rgba8unorm", "bgra8unorm"])
def test_a_texture_that_fails_is_drawn(ctx, tmp_path, format):
    wrong = PICTURE.copy()
    wrong[2, 5, 0] += 50
    assert_close(ctx.texture(PICTURE, format), ctx.texture(PICTURE, format))
    assert_close(texture := ctx.texture(wrong, format), PICTURE, atol=50)
    assert not list(tmp_path.iterdir())
    with pytest.raises(AssertionError, match="only row 2") as raised:
        assert_close(texture, PICTURE)
    expected, actual, difference = panels(str(raised.value))
    order = [2, 1, 0] if format == "bgra8unorm" else [0, 1, 2]
    np.testing.assert_array_equal(expected, PICTURE[..., order])
    np.testing.assert_array_equal(actual, wrong[..., order])
    assert np.argwhere((difference != 255).any(-1)).tolist() == [[2, 5]]


@pytest.mark.parametrize(
    ("dimension", "shape"),
    [("1d", (7,)), ("2d", (1100, 3, 2)), ("3d", (2, 3, 4)), ("2d-array", (2, 3, 4, 4))],
)
def test_any_texture_can_be_drawn_and_nan_fails(ctx, tmp_path, dimension, shape):
    values = np.linspace(-3, 9, np.prod(shape)).reshape(shape)
    values.flat[-1] = np.nan
    with pytest.raises(AssertionError, match="NaN in actual: 1"):
        assert_close(ctx.texture(values, dimension=dimension), values, picture=tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as image:
        assert np.asarray(image)[-1, -1].tolist() == [0, 0, 0]


def test_textures_of_two_formats_differ(ctx):
    with pytest.raises(AssertionError, match="actual is bgra8unorm, but expected is rgba8unorm"):
        assert_close(ctx.texture(PICTURE, "bgra8unorm"), ctx.texture(PICTURE))


def test_records_go_field_by_field(ctx):
    bodies = np.arange(24, dtype="u4").view(BODY)  # Its padding is not zero.
    bodies["at"] = np.arange(9).reshape(3, 3)
    wanted = np.array([(x * 1.000001, n) for n, x in bodies], [("at", "f8", 3), ("id", "i8")])
    assert_close(tensor := ctx.tensor(bodies), wanted)
    wanted["id"][1] += 1
    wanted["at"][2, 0] = np.nan
    with pytest.raises(AssertionError, match=r"(?s)field 'id': 1 of 3.*field 'at': 1 of 9"):
        assert_close(tensor, wanted)
    with pytest.raises(AssertionError, match=r"fields \['id', 'at'\], but expected holds float64"):
        assert_close(tensor, np.zeros(3))


SUITE = """
import os, numpy as np
CHANGE = int(os.environ.get("CHANGE", 0))
def test_texture(gpu, gpu_snapshot):
    gpu_snapshot(gpu.texture(np.full((6, 12, 4), 100 + 50 * CHANGE, "uint8")))
def test_format(gpu, gpu_snapshot):
    gpu_snapshot(gpu.empty_texture((2, 2), "bgra8unorm" if CHANGE else "rgba8unorm"))
def test_records(gpu, gpu_snapshot):
    body = gpu.shader("struct Body { id: u32, at: vec3f }").dtype("Body")
    bodies = np.zeros(3, body)
    bodies["at"][1] = CHANGE
    gpu_snapshot(gpu.tensor(bodies))
"""


def test_snapshots(tmp_path):
    write_suite(tmp_path, SUITE)
    assert len(Run(tmp_path, "--gpu-update").listed("written")) == 3
    assert Run(tmp_path).status == 0
    run = Run(tmp_path, CHANGE="1", TMPDIR=str(tmp_path))
    assert len(run.named("FAILED")) == 3
    assert "it holds rgba8unorm, but the result is bgra8unorm" in run.output
    assert "field 'at': 3 of 9 elements differ" in run.output
    expected, actual, _ = panels(run.output)
    assert (expected == 100).all() and (actual == 150).all()
    assert not list(Path(tmp_path, "gpu_snapshots").rglob("*.png"))
