"""The ResNet-18 example, against the same weights in PyTorch."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import webgpu_ops as wo

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.model


@pytest.fixture
def resnet(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return importlib.import_module("resnet")


def in_pytorch(stored, x):
    functional = torch.nn.functional

    def layer(x, conv, norm, stride):
        weight = stored[f"{conv}.weight"]
        names = "running_mean", "running_var", "weight", "bias"
        y = functional.conv2d(x, weight, None, stride, weight.shape[-1] // 2)
        return functional.batch_norm(y, *(stored[f"{norm}.{name}"] for name in names))

    x = functional.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        shrinks = f"{block}.downsample.0.weight" in stored
        y = layer(x, f"{block}.conv1", f"{block}.bn1", 1 + shrinks).relu()
        x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x
        x = (x + layer(y, f"{block}.conv2", f"{block}.bn2", 1)).relu()
    return functional.linear(x.mean((2, 3)), stored["fc.weight"], stored["fc.bias"])


def test_logits(ctx, resnet):
    from safetensors.torch import load_file

    x = np.random.default_rng(0).standard_normal((1, 3, 224, 224), "float32")
    stored = load_file(resnet.download(resnet.WEIGHTS, "model.safetensors"))
    with wo.no_grad():
        logits, _ = resnet.pretrained(ctx)(ctx.tensor(x))
    wo.testing.assert_close(logits, in_pytorch(stored, torch.tensor(x)), rtol=0, atol=1e-4)


def test_it_names_and_draws_the_sample(ctx, resnet, tmp_path, capsys, monkeypatch):
    pictures = pytest.importorskip("matplotlib.image")
    monkeypatch.setattr(wo, "Context", lambda: ctx)
    resnet.main(None, tmp_path / "out.png")
    assert "military uniform" in capsys.readouterr().out
    assert pictures.imread(tmp_path / "out.png").std() > 0.1
