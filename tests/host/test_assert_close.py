"""wo.testing.assert_close: what it passes, what it fails, and what it says."""

import struct
import zlib

import numpy as np
import pytest

import webgpu_ops as wo
from webgpu_ops.testing import assert_close

NAN, INF = np.nan, np.inf


def report(actual, expected, **options):
    with pytest.raises(AssertionError) as failure:
        assert_close(actual, expected, **options)
    return str(failure.value)


@pytest.mark.parametrize(
    ("actual", "expected", "options"),
    [
        (np.float32([1.000005, 1e-6]), [1, 0], {}),
        (np.float16([1.002]), [1], {}),
        (np.float16([1e-7]), [1e-7], {}),
        ([INF, -INF], [INF, -INF], {}),
        ([NAN, 1], [NAN, 1], {"equal_nan": True}),
        ([3], [4], {"atol": 1}),
        ([1.05], [1], {"rtol": 0.1, "atol": 0}),
        (np.zeros((0, 3)), np.zeros((0, 3)), {}),
        (2.0, 2, {}),
        ([True], [True], {}),
    ],
)
def test_close(actual, expected, options):
    assert assert_close(actual, expected, **options) is None


@pytest.mark.parametrize(
    ("actual", "expected", "options", "words"),
    [
        (np.float32([1.002]), [1], {}, "1 of 1 elements"),
        (np.float16([1.01]), [1], {}, "rtol=0.003"),
        ([2e-9, 0], [1e-9, 3e-9], {}, "2 of 2"),
        ([-1e30, 0.6], [-1e30, 0.5], {}, "[1]: 0.6, expected 0.5"),
        ([1, NAN], [1, 2], {"equal_nan": True, "atol": 1e30}, "NaN in actual: 1"),
        ([1, 2], [1, NAN], {"equal_nan": True}, "NaN in expected: 1"),
        ([NAN], [NAN], {}, "equal_nan=True"),
        ([1e38, -INF], [INF, INF], {}, "2 of 2"),
        ([10**7 + 1], [10**7], {}, "off by 1"),
        ([2**60 + 1], [2**60], {}, "1 of 1"),
        (np.uint32([2**32 - 1]), np.int32([-1]), {}, "1 of 1"),
        ([True, False], [True, True], {}, "False, expected True"),
        (1.0, 2.0, {}, "off by 1"),
        (np.ones((3, 1)), np.ones(3), {}, "shape (3, 1), but expected has (3,)"),
        ([1, 0, 0], [1, 2, 3], {}, "nothing wrote them"),
    ],
)
def test_not_close(actual, expected, options, words):
    assert words in report(actual, expected, **options)


def test_the_worst_come_first(ctx):
    actual = np.ones((4, 5))
    actual[0, 1], actual[2, 3], actual[3, 0] = 1.5, 9, NAN
    lines = report(ctx.tensor(actual), np.ones((4, 5))).splitlines()
    assert lines[0].startswith("3 of 20 elements differ")
    assert [line.split(":")[0].strip() for line in lines[-3:]] == ["[3, 0]", "[2, 3]", "[0, 1]"]


@pytest.mark.parametrize(
    ("shape", "key", "words"),
    [
        ((9, 7), np.s_[-1], "only the last row"),
        ((9, 70), np.s_[:, 64:], "only the last 6 columns"),
        ((3, 9, 7), np.s_[1, 2:5], "only slice 1 along axis 0; only rows 2 to 4"),
        (1000, np.s_[63::64], "every 64th element, from 63 to 959"),
        (1000, [0, 128, 192, 640, 960], "only some of every 64th element"),
        (1000, np.s_[768:], "only the last 232 elements"),
        (1000, np.arange(1000) % 64 >= 60, "only among elements 60 to 63 of every 64"),
        ((30, 33), np.arange(990).reshape(30, 33) % 64 == 0, "in memory order, every 64th"),
        (1000, [3, 410, 411, 977], "scattered"),
        ((2, 2), np.s_[:], "everywhere"),
    ],
)
def test_where_errors_lie(shape, key, words):
    actual = np.ones(shape)
    actual[key] = 2
    assert words in report(actual, np.ones(shape))


def colours(path):
    data, chunks = path.read_bytes()[8:], {}
    while data:
        end = 8 + int.from_bytes(data[:4])
        assert zlib.crc32(data[4:end]) == int.from_bytes(data[end : end + 4])
        chunks[data[4:8]], data = data[8:end], data[end + 4 :]
    width, height = struct.unpack_from(">II", chunks[b"IHDR"])
    rows = np.frombuffer(zlib.decompress(chunks[b"IDAT"]), "uint8").reshape(height, width + 1)
    return np.frombuffer(chunks[b"PLTE"], "uint8").reshape(-1, 3)[rows[:, 1:]]


@pytest.mark.parametrize("shape", [(5, 7), (2, 3, 4), (3000, 3), (128,)])
def test_the_picture_shows_a_lone_error(shape, tmp_path):
    actual, path = np.ones(shape), tmp_path / "new" / "error.png"
    actual.flat[0], actual.flat[-1] = NAN, 2
    assert str(path) in report(actual, np.ones(shape), picture=path)
    pixels = colours(path)
    assert max(pixels.shape) <= 1024
    corners = pixels[[0, 0, -1], [0, -1, -1]].tolist()
    assert corners == [[0, 0, 0], [255, 255, 255], [200, 0, 0]]
    assert_close(1.0, 1.0, picture=path)
    assert (colours(path) == 255).all()


@pytest.mark.parametrize(
    ("actual", "options", "cause"),
    [
        (None, {}, "actual must hold real numbers"),
        ([[1], [1, 2]], {}, "actual cannot be read"),
        ([1.0], {"rtol": NAN}, "rtol must be a finite number"),
        ([1.0], {"atol": -1}, "atol must be at least 0"),
        ([1.0], {"picture": True}, "picture must be a path"),
    ],
)
def test_bad_arguments(actual, options, cause):
    with pytest.raises(wo.ArgumentError, match=cause):
        assert_close(actual, [1.0], **options)


def test_a_pictures_last_axis_is_its_channels():
    expected = np.zeros((53, 80, 4))
    actual = expected.copy()
    actual[:, 70:, :3] = 1
    with pytest.raises(AssertionError, match="the last 10 columns; only the first 3 channels"):
        assert_close(actual, expected)
