"""The counter-based generator."""

import numpy as np
import pytest

import webgpu_ops as wo
from webgpu_ops.random import Generator
from webgpu_ops.reference.threefry import blocks

# Random123's known answers for Threefry-2x32-20: the counter, the key and the block.
KNOWN = [
    ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
    ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)),
    ((0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xC4923A9C, 0x483DF7A0)),
]
BLOCK = """
{% import "lib/random.wgsl.j2" as random %}
{{ random.functions() }}
@group(0) @binding(0) var<storage, read_write> state: vec4u;
@compute @workgroup_size(1)
fn main() {
    let blocks = random_blocks(state, vec4u());
    state = vec4u(blocks.first.x, blocks.second.x, 0u, 0u);
}
"""


@pytest.mark.quick
@pytest.mark.parametrize(("counter", "key", "block"), KNOWN)
def test_known_answers(each_driver, counter, key, block):
    state = each_driver.tensor([*key, *counter], "uint32")
    each_driver.kernel(BLOCK)(state, workgroups=1)
    assert tuple(state.numpy()[:2]) == block
    twin = blocks(key[0] + (key[1] << 32), counter[0] + (counter[1] << 32), 1)
    assert (twin[0].item(), twin[1].item()) == block


def test_a_stream_is_the_same_however_it_is_cut(each_profile):
    seed, counter = 2**40 + 5, 2**32 - 1000
    random = Generator(each_profile, seed)
    random.state.write([5, 256, counter, 0])
    drawn = [random.uniform(shape).numpy().ravel() for shape in ((), (7, 3), 0, 3000, 5)]
    expected = (blocks(seed, counter, 3027)[0] >> 8) / 2**24
    np.testing.assert_array_equal(np.concatenate(drawn), expected)
    assert random.state.numpy().tolist() == [5, 256, 2027, 1]


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(-3, 4, "int32"), (-(2**31), 2**31, "int32"), (7, 3 * 2**30, "uint32"), (5, 6, "uint32")],
)
def test_integers(each_driver, low, high, dtype):
    first, second = (words.astype(object) for words in blocks(1, 0, 999))
    expected = low + ((first << 32 | second) * (high - low) >> 64)
    drawn = Generator(each_driver, 1).integers(low, high, 999, dtype)
    assert (drawn.dtype, drawn.numpy().tolist()) == (dtype, expected.tolist())


def test_normal(each_driver):
    first, second = blocks(2, 0, 50_000)
    radius = np.sqrt(-2 * np.log((second + 0.5) / 2**32))
    drawn = Generator(each_driver, 2).normal(50_000).numpy()
    expected = radius * np.cos(2 * np.pi * ((first >> 8) / 2**24 - 0.5))
    wo.testing.assert_close(drawn, expected, rtol=0, atol=2**-11 * radius.max())
    assert abs(drawn.mean()) < 0.02 and abs(drawn.std() - 1) < 0.02


def test_float16_never_rounds_up_to_one(ctx):
    drawn = Generator(ctx, 3).uniform(50_000, "float16").numpy()
    assert (drawn.min(), drawn.max()) == (0, 1 - 2**-11)


def test_each_replay_draws_anew(ctx):
    random, expected = Generator(ctx, 4), Generator(ctx, 4).uniform((3, 5)).numpy()
    with ctx.record() as recording:
        drawn = random.uniform(5)
    for row in expected:
        np.testing.assert_array_equal(drawn.numpy(), row)
        recording.replay()


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda ctx: Generator(ctx, -1), "seed must be at least 0"),
        (lambda ctx: Generator(ctx, 2**64), "seed must be below"),
        (lambda ctx: Generator(ctx, 0.5), "seed must be an integer"),
        (lambda ctx: Generator(ctx, 0).uniform((2, -1)), "shape must be at least 0"),
        (lambda ctx: Generator(ctx, 0).normal(2, "int32"), "dtype must be float32"),
        (lambda ctx: Generator(ctx, 0).integers(3, 3), "high must be at least 4"),
        (lambda ctx: Generator(ctx, 0).integers(0, 2**31 + 1), "int32 ends at"),
    ],
)
def test_bad_arguments(ctx, call, pattern):
    with pytest.raises(wo.ArgumentError, match=pattern):
        call(ctx)
