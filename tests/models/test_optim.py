"""Optimizers, and their saved state."""

from pathlib import Path

import numpy as np
import pytest
from checking import assert_close

import webgpu_ops as wo

START = np.random.default_rng(0).standard_normal((37, 41)).astype("float32")
CASES = [
    ("AdamW", {"lr": 0.1, "betas": (0.8, 0.9), "weight_decay": 0.3}),
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.3}),
]


def train(optimizer, x, steps):
    for _ in range(steps):
        wo.ops.sum(wo.ops.tanh(x) * x).backward()
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.parametrize(("kind", "options"), CASES)
def test_steps_match_pytorch(each_profile, kind, options):
    torch = pytest.importorskip("torch")
    x, unused = (each_profile.tensor(START, requires_grad=True) for _ in range(2))
    train(getattr(wo.optim, kind)({"x": x, "tied": x, "unused": unused}, **options), x, 4)
    peer = torch.tensor(START, requires_grad=True)
    optimizer = getattr(torch.optim, kind)([peer], **options)
    for _ in range(4):
        (peer.tanh() * peer).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    assert_close(x, peer.detach().numpy())
    assert (unused.numpy() == START).all()


@pytest.mark.parametrize(("kind", "options"), CASES)
def test_saved_state_resumes_bit_for_bit(ctx, tmp_path, kind, options):
    x = ctx.tensor(START, requires_grad=True)
    first = getattr(wo.optim, kind)({"x": x}, **options)
    train(first, x, 2)
    first.save(tmp_path / "state")
    resumed = ctx.tensor(x.numpy(), requires_grad=True)
    second = getattr(wo.optim, kind)({"x": resumed})
    second.load(tmp_path / "state")
    train(first, x, 2)
    train(second, resumed, 2)
    assert (x.numpy() == resumed.numpy()).all()


def test_state_of_format_1_opens(ctx):
    """The file holds one step at lr 0.5 without decay, with gradient [1, -1]."""
    x = ctx.tensor([0.0, 0.0], requires_grad=True)
    optimizer = wo.optim.AdamW({"x": x})
    optimizer.load(Path(__file__).parents[1] / "data" / "adamw_format_1.npz")
    x.grad = ctx.zeros(2)
    optimizer.step()
    step = 0.5 * (0.09 / 0.19) / np.sqrt(0.000999 / (1 - 0.999**2))
    assert_close(x, [-step, step])


def test_state_that_does_not_fit_is_refused(ctx, tmp_path):
    x, path = ctx.tensor(START, requires_grad=True), tmp_path / "state"
    optimizer = wo.optim.AdamW({"x": x})
    train(optimizer, x, 1)
    optimizer.save(path)
    for other, pattern in [
        (wo.optim.SGD({"x": x}), "another kind"),
        (wo.optim.AdamW({"y": x}), "has 'x'"),
        (wo.optim.AdamW({"x": ctx.tensor([1.0], requires_grad=True)}), r"\(37, 41\) there"),
    ]:
        with pytest.raises(wo.ArgumentError, match=pattern):
            other.load(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(wo.ArgumentError, match=r"cannot load .*state"):
        optimizer.load(path)


@pytest.mark.parametrize(("most", "scale"), [(1.3, 0.1), (20, 1), (np.inf, 1)])
def test_clip_grad_norm(each_device, most, scale):
    a, b, idle = (each_device.zeros(shape) for shape in (2, (), 1))
    a.grad, b.grad = each_device.tensor([3.0, 4.0]), each_device.tensor(12.0)
    assert_close(wo.optim.clip_grad_norm({"a": a, "b": b, "idle": idle}, most), 13.0)
    assert_close(a.grad, [3 * scale, 4 * scale])
    assert_close(b.grad, 12 * scale)


def test_bad_arguments(ctx):
    x = ctx.tensor([1.0], requires_grad=True)
    for parameters, options, pattern in [
        (x, {}, "must be a dict"),
        ({"x": x * 2}, {}, "'x' is an op's result"),
        ({"x": x.detach()}, {}, "requires_grad"),
        ({"x": x}, {"lr": -1}, "lr must be at least 0"),
        ({"x": x}, {"betas": (0.9, 1)}, "betas"),
    ]:
        with pytest.raises(wo.ArgumentError, match=pattern):
            wo.optim.AdamW(parameters, **options)


def test_parameters_may_be_a_list(ctx):
    x, y = (ctx.tensor([value], requires_grad=True) for value in (3.0, 4.0))
    optimizer = wo.optim.SGD([x, y, x], lr=1)
    x.grad, y.grad = x.detach() * 1, y.detach() * 1
    assert wo.optim.clip_grad_norm(iter([x, y]), 100).item() == 5
    optimizer.step()
    assert (x.item(), y.item()) == (0, 0)
