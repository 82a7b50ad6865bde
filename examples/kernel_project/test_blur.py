from collections.abc import Callable

import numpy as np
import pytest
from blur import Op, make_blur

import webgpu_ops as wo


@pytest.fixture(scope="module")
def blur(gpu: wo.Context) -> Op:
    return make_blur(gpu, radius=2)


# Kernels go wrong at the edges of a workgroup, so try sizes on both sides of one.
@pytest.mark.parametrize("size", [1, 63, 64, 65, 1000])
def test_values(gpu: wo.Context, blur: Op, size: int) -> None:
    x = np.random.default_rng(0).standard_normal(size)
    wo.testing.assert_close(blur(gpu.tensor(x)), np.convolve(x, np.full(5, 0.2))[2:-2])


def test_gradient(gpu: wo.Context, blur: Op) -> None:
    wo.testing.check_gradients(blur, gpu.tensor(np.linspace(-1, 1, 70), requires_grad=True))


def test_a_square_wave(gpu: wo.Context, blur: Op, gpu_snapshot: Callable[..., None]) -> None:
    wave = gpu.tensor(np.arange(200) // 25 % 2, "float32")
    gpu_snapshot(blur(blur(wave)))
