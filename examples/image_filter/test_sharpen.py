"""The tests of two plain WGSL files. Run them with `pytest --gpu-cov`."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
from numpy.typing import NDArray

import webgpu_ops as wo

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def shader(gpu: wo.Context) -> wo.Shader:
    return gpu.shader(HERE / "colour.wgsl", HERE / "sharpen.wgsl")


def sharpened(
    gpu: wo.Context, shader: wo.Shader, picture: NDArray[np.uint8], threshold: float = 0
) -> wo.Texture:
    height, width = picture.shape[:2]
    result = gpu.empty_texture((height, width), "rgba8unorm")
    shader.kernel("sharpen")(
        picture=gpu.texture(picture),
        sharpened=result,
        amount=1.5,
        threshold=threshold,
        threads=(width, height),
    )
    return result


def rings(height: int, width: int) -> NDArray[np.uint8]:
    y, x = np.ogrid[:height, :width]
    band = ((x - width // 2) ** 2 + (y - height // 2) ** 2) // 90 % 3
    colours = np.array([[240, 180, 60, 255], [40, 90, 160, 255], [120, 200, 140, 128]])
    return np.asarray(colours[band], np.uint8)


def test_srgb_goes_to_light_and_back(shader: wo.Shader) -> None:
    srgb = np.linspace(0, 1, 300).reshape(100, 3)
    light = shader.function("to_linear")(srgb)
    wo.testing.assert_close(shader.function("to_srgb")(light), srgb, atol=1e-4)


def test_white_has_a_luminance_of_one(shader: wo.Shader) -> None:
    wo.testing.assert_close(shader.function("luminance")([[1, 1, 1], [0, 1, 0]]), [1, 0.7152])


def test_a_bright_colour_keeps_its_hue(shader: wo.Shader) -> None:
    colours = shader.function("into_gamut")([[2, 1, 0.5], [0.5, -1, 0]])
    wo.testing.assert_close(colours, [[1, 0.5, 0.25], [0.5, 0, 0]])


# On both sides of a workgroup's edge, where the sanitizer would catch a missing guard.
@pytest.mark.parametrize(("height", "width"), [(1, 1), (8, 8), (7, 17)])
def test_faint_detail_stays(gpu: wo.Context, shader: wo.Shader, height: int, width: int) -> None:
    noise = np.random.default_rng(0).integers(100, 104, (height, width, 4), np.uint8)
    wo.testing.assert_close(sharpened(gpu, shader, noise, threshold=0.05), noise)


def test_an_edge_gets_steeper(gpu: wo.Context, shader: wo.Shader) -> None:
    edge = np.zeros((1, 4, 3), np.uint8) + np.array([[100], [100], [150], [150]], np.uint8)
    wo.testing.assert_close(
        sharpened(gpu, shader, edge).numpy()[0, :, 0], [100, 70, 164, 150], atol=1
    )


def test_rings(gpu: wo.Context, shader: wo.Shader, gpu_snapshot: Callable[..., None]) -> None:
    # Devices may round a colour either way.
    gpu_snapshot(sharpened(gpu, shader, rings(45, 60)), atol=1)
