"""Classify a picture with ResNet-18, and draw it with its likeliest classes and where they lie."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from common import run

import webgpu_ops as wo
from webgpu_ops import nn, ops
from webgpu_ops.extras import require

WEIGHTS = "timm/resnet18.a1_in1k"
NAMES = "microsoft/resnet-50"  # Its config.json has the names of ImageNet's classes.
SIDE, CROP = 224, 0.95
MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


class Block(nn.Module):
    def __init__(self, ctx: wo.Context, inputs: int, outputs: int) -> None:
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(ctx, inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(ctx, outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(ctx, outputs), nn.BatchNorm2d(ctx, outputs)
        self.downsample: list[nn.Module] = []
        if stride > 1:
            shortcut = nn.Conv2d(ctx, inputs, outputs, 1, stride, bias=False)
            self.downsample = [shortcut, nn.BatchNorm2d(ctx, outputs)]

    def forward(self, x: wo.Tensor) -> wo.Tensor:
        y = self.bn2(self.conv2(ops.relu(self.bn1(self.conv1(x)))))
        for layer in self.downsample:
            x = layer(x)
        return ops.relu(x + y)


class ResNet18(nn.Module):
    """Its tensors have the names that timm and torchvision give them."""

    def __init__(self, ctx: wo.Context) -> None:
        self.conv1, self.bn1 = nn.Conv2d(ctx, 3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(ctx, 64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            [Block(ctx, max(width // 2, 64), width), Block(ctx, width, width)]
            for width in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(ctx, 512, 1000)

    def forward(self, images: wo.Tensor) -> tuple[wo.Tensor, wo.Tensor]:
        """The logits, and each class's share of them over the image."""
        x = ops.max_pool2d(ops.relu(self.bn1(self.conv1(images))), 3, 2, 1)
        for block in (*self.layer1, *self.layer2, *self.layer3, *self.layer4):
            x = block(x)
        maps = ops.conv2d(x, ops.reshape(self.fc.weight, (1000, 512, 1, 1)), self.fc.bias)
        return ops.mean(maps, (2, 3)), maps


def download(repository: str, name: str) -> Path:
    hub = require("huggingface_hub", "models")
    try:
        return Path(hub.hf_hub_download(repository, name))
    except Exception as error:  # The hub's client raises many kinds.
        sys.exit(f"error: cannot download {name} of {repository}: {error}")


def pretrained(ctx: wo.Context) -> ResNet18:
    model = ResNet18(ctx).eval()
    stored = wo.load(ctx, download(WEIGHTS, "model.safetensors"))
    for name, tensor in (model.parameters() | model.buffers()).items():
        tensor.write(stored[name])
    return model


def read_picture(path: Path) -> Any:
    """The middle square, upright, as RGB values from 0 to 1."""
    image, tools = require("PIL.Image", "pictures"), require("PIL.ImageOps", "pictures")
    try:
        with image.open(path) as opened:
            upright = tools.exif_transpose(opened).convert("RGB")
    except (OSError, image.DecompressionBombError) as error:
        sys.exit(f"error: cannot read {path} as a picture: {error}")
    square = tools.fit(upright, (SIDE, SIDE), image.Resampling.BICUBIC, bleed=(1 - CROP) / 2)
    return np.asarray(square) / 255


def draw(out: Path, pixels: Any, heat: Any, names: list[str], chances: Any) -> None:
    figure = require("matplotlib.figure", "pictures").Figure((10, 3.4), layout="constrained")
    plain, marked, bars = figure.subplots(1, 3)
    for axes, title in ((plain, "The picture"), (marked, f"Evidence for {names[0]}")):
        extent = axes.imshow(pixels).get_extent()
        axes.set_title(title)
        axes.set_axis_off()
    marked.imshow(heat, "inferno", alpha=0.55, extent=extent, interpolation="bicubic")
    bars.bar_label(bars.barh(range(len(names)), chances, tick_label=names), fmt="{:.1%}", padding=3)
    bars.set(title="Likeliest classes", xticks=[], xlim=(0, 1.25 * chances[0]), frame_on=False)
    bars.invert_yaxis()
    try:
        figure.savefig(out)
    except (OSError, ValueError) as error:
        sys.exit(f"error: cannot write {out}: {error}")


def main(
    picture: Annotated[Path | None, typer.Argument(help="By default, Matplotlib's sample.")] = None,
    out: Path = Path("resnet.png"),
) -> None:
    if picture is None:
        samples = Path(require("matplotlib", "pictures").get_data_path(), "sample_data")
        picture = samples / "grace_hopper.jpg"
    if out.exists() and picture.exists() and out.samefile(picture):
        sys.exit(f"error: --out would overwrite the picture, {picture}")
    pixels, ctx = read_picture(picture), wo.Context()
    model = pretrained(ctx)
    with wo.no_grad():
        logits, maps = model(ctx.tensor(((pixels - MEAN) / DEVIATION).transpose(2, 0, 1)[None]))
        chances, classes = (each.numpy()[0] for each in ops.top_k(ops.softmax(logits), 5))
    labels = json.loads(download(NAMES, "config.json").read_bytes())["id2label"]
    names = [labels[str(each)].partition(",")[0] for each in classes]
    for name, chance in zip(names, chances, strict=True):
        print(f"{chance:6.1%}  {name}")
    draw(out, pixels, maps.numpy()[0, classes[0]], names, chances)
    print(f"Drew {out}")


if __name__ == "__main__":
    run(main)
