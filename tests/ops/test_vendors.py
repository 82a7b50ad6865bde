"""What each vendor's GPUs are given, and its values. `make gpus` checks that it fits them."""

import dataclasses

import numpy as np
import pytest
from checking import assert_close, check_op
from dx12 import uses_fxc
from sanitizing import sanitizers
from test_matmul import VARIANTS, check_product

import webgpu_ops as wo
from webgpu_ops.backends import null
from webgpu_ops.backends.interface import Dispatch
from webgpu_ops.kernels.matmul.variants import MATMUL, Problem
from webgpu_ops.reference import REFERENCES
from webgpu_ops.reference.record import Call, floats
from webgpu_ops.runtime.traits import Traits, probe
from webgpu_ops.verify.steering import Choice, steering

pytestmark = pytest.mark.filterwarnings("error:.*sanitizer")
sanitizer = sanitizers("default")


@pytest.fixture
def pose(monkeypatch):
    contexts = []

    def posing(ctx, vendor):
        traits = dataclasses.replace(ctx._traits, cpu=False, slow_loads=False, vendor=vendor)
        monkeypatch.setattr(ctx, "_traits", traits)
        ctx._forget_plans()
        contexts.append(ctx)
        return ctx

    yield posing
    for ctx in contexts:
        ctx._forget_plans()


def attention_kernels(traits, head):
    with wo.Context(null.ADAPTER, limits="browser") as ctx:
        ctx._traits = traits
        q = ctx.tensor(np.zeros((1, 2, 64, head)), requires_grad=True)
        wo.ops.attention(q, q, q).backward(q.detach())
        ctx.wait()
        names = [x.shader.name for x in ctx._queue.device.commands if isinstance(x, Dispatch)]
    return [name.split()[-1].rstrip(")") for name in names if "flash" in name]


@pytest.mark.quick
@pytest.mark.parametrize("vendor", ["amd", "nvidia", "apple", "intel", "qualcomm", ""])
def test_only_large_register_files_get_the_widest_tile(pose, vendor):
    ctx = pose(wo.Context(null.ADAPTER), vendor)
    name, _ = MATMUL.default(ctx, Problem(1, 2048, 2048, 2048))
    assert name.endswith("8x8" if vendor in ("amd", "nvidia") else "8x4")


@pytest.mark.parametrize(
    ("vendor", "head", "steps"),
    [
        ("nvidia", 128, ["forward", "queries", "keys"]),
        ("apple", 64, ["forward", "queries", "keys"]),
        ("apple", 128, ["forward", "queries", "keys", "values"]),
        ("", 64, ["forward", "queries", "keys", "values"]),
        ("intel", 128, []),
    ],
)
def test_flash_attention_keeps_to_a_vendors_registers(vendor, head, steps):
    assert attention_kernels(Traits(vendor=vendor), head) == steps


def test_fxc_gets_the_kernels_that_compile_soonest(monkeypatch):
    ctx = wo.Context(null.ADAPTER)
    with_dxc = dataclasses.replace(null.ADAPTER, backend="dx12", _vendor="amd")
    monkeypatch.setattr(ctx, "_adapter", with_dxc)
    assert probe(ctx) == Traits(vendor="amd")
    monkeypatch.setattr(ctx, "_adapter", dataclasses.replace(with_dxc, features=frozenset()))
    assert probe(ctx).vendor == ""
    assert attention_kernels(probe(ctx), 64) == []


@pytest.mark.parametrize(("vendor", "sizes"), [("amd", (48, 68)), ("apple", (70, 20))])
def test_flash_attention_under_the_sanitizer(sanitizer, pose, vendor, sizes):
    """Two tiles each way, and one head that takes two chunks."""
    if uses_fxc(sanitizer):
        pytest.skip("under FXC no GPU gets its vendor's kernels")
    q, k, v = floats(1, 2, 70, sizes[0]), *(floats(1, 1, 83, size) for size in sizes)
    with steering(pose(sanitizer, vendor)) as survey:
        check_op(sanitizer, "attention", Call(q, k, v, window=66))
    assert Choice("attention", "flash") in survey.defaults


def test_flash_attention_at_the_ends_of_the_range(ctx, pose):
    """The lowest float hides no key of a row that has no other; and padding is not a value."""
    random = np.random.default_rng(0)
    q, k, v = (np.float32(random.standard_normal((1, 1, rows, 8))) for rows in (20, 70, 70))
    mask = np.zeros((20, 70), "float32")
    mask[1], mask[2], mask[3, :66] = np.finfo("float32").min, -np.inf, np.finfo("float32").min
    q[0, 0, 4] *= 1e4
    q[0, 0, 5, 0] = np.nan
    expected = REFERENCES["attention"].function(*map(np.float64, (q, k, v)), mask=mask)
    pose(ctx, "")
    found = wo.ops.attention(*map(ctx.tensor, (q, k, v)), mask=ctx.tensor(mask))
    assert_close(found, expected, 2e-5)
    assert_close(expected[0, 0, 1], v[0, 0].mean(0))
    v[0, 0, -1, 0] = np.inf
    found = wo.ops.attention(*map(ctx.tensor, (q, k, v)), mask=ctx.tensor(mask))
    assert found.numpy()[0, 0, 0, 0] == np.inf


def test_a_tile_that_would_fill_workgroup_memory_takes_fewer_steps(context_for, pose):
    ctx, name = pose(context_for("gpu-variants"), "amd"), "tiled-128x128x16-8x8"
    assert VARIANTS[name].plan(ctx, Problem(1, 136, 152, 72)).depth == 8
    with steering(ctx, Choice("matmul", name)):
        check_product(ctx, 136, 152, 72, (False, True))


@pytest.mark.parametrize("name", ["tiled-128x128x16-8x8", "tiled-32x64x16-4x4"])
def test_float16_results_without_the_feature(context_for, name):
    with steering(context_for("gpu-variants"), Choice("matmul", name)):
        check_product(context_for("gpu-variants"), 134, 133, 20, dtype="float16")
