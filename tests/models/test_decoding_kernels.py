"""Attention over the cache, and the choice of tokens, against NumPy."""

import numpy as np
import pytest
from checking import assert_close

import webgpu_ops as wo
from webgpu_ops.kernels.decoding import HeadNorms, Scoring
from webgpu_ops.kernels.sampling import choose_tokens, draw_settings
from webgpu_ops.models.cache import Cache, Heads
from webgpu_ops.ops.rope import angle_table


def check_attention(ctx, heads, capacity, positions, scoring, *, rotates=True, normed=False):
    random, batch, (_, queries, keys, size) = np.random.default_rng(0), len(positions), heads
    k, v = random.standard_normal((2, batch, keys, capacity, size), "float32")
    packed = random.standard_normal((batch, queries + 2 * keys, size), "float32")
    weights = random.standard_normal((2, size), "float32")
    frequencies = 0.8 ** np.arange(size // 2)
    cache = Cache(ctx, heads, batch, capacity)
    cache.store(0, 0, ctx.tensor(k), ctx.tensor(v))
    cache.positions.write(np.array(positions)[:, None])
    out = cache.attend_next(
        0,
        ctx.tensor(packed.reshape(batch, -1)),
        scoring,
        ctx.tensor(angle_table(frequencies, 0, capacity)) if rotates else None,
        HeadNorms(*map(ctx.tensor, weights), 0.01, 1.0) if normed else None,
    )

    def prepared(x, weight, position):
        if normed:
            x = x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 0.01) * (weight + 1)
        if rotates:
            pairs = (x[:, : size // 2] + 1j * x[:, size // 2 :]) * np.exp(
                1j * position * frequencies
            )
            x = np.concatenate([pairs.real, pairs.imag], -1)
        return x

    expected = []
    for row, position in enumerate(positions):
        q, key, value = np.split(packed[row].astype("float64"), [queries, queries + keys])
        k[row, :, position], v[row, :, position] = prepared(key, weights[1], position), value
        seen = slice(max(position + 1 - (scoring.window or capacity), 0), position + 1)
        q = prepared(q, weights[0], position).reshape(keys, -1, size)
        scores = scoring.scale * q @ k[row, :, seen].mT
        shares = np.exp(scoring.cap * np.tanh(scores / scoring.cap) if scoring.cap else scores)
        expected.append((shares / shares.sum(-1, keepdims=True) @ v[row, :, seen]).ravel())
    assert_close(out, expected, 2e-5)
    for stored, values in zip(cache.load(0, 0, capacity), (k, v), strict=True):
        assert_close(stored, values)


CASES = {
    "one run": (Heads(1, 6, 2, 16), 256, [0, 1, 128, 255], Scoring(0.3), {}),
    "runs": (Heads(1, 7, 1, 12), 1100, [0, 40, 1099], Scoring(0.3, 700, 2.0), {"normed": True}),
    "odd heads": (Heads(1, 2, 2, 5), 300, [299], Scoring(1.0), {"rotates": False}),
    "wide heads": (Heads(1, 2, 1, 256), 160, [150], Scoring(0.1, 140), {"normed": True}),
}


@pytest.mark.parametrize(
    ("profile", "case"),
    [
        ("default", "one run"),
        ("default", "odd heads"),
        ("swiftshader", "runs"),
        ("gpu-variants", "runs"),
        ("gpu-variants", "wide heads"),
    ],
)
def test_attention_for_one_position(context_for, profile, case):
    check_attention(context_for(profile), *CASES[case][:-1], **CASES[case][-1])


def test_attention_under_the_sanitizer(ctx):
    with wo.Context(ctx.adapter, sanitize=True) as sanitized:
        check_attention(sanitized, Heads(1, 5, 1, 4), 300, [0, 290], Scoring(0.3))


def test_a_cache_above_the_binding_limit(context_for):
    small = context_for("small-bindings")
    check_attention(small, Heads(1, 9, 3, 8), 100, [7, 99], Scoring(0.3))
    with pytest.raises(wo.LimitError, match="'keys' is above the binding limit"):
        check_attention(small, Heads(1, 1, 1, 8), 200, [7], Scoring(0.3))


def chosen(ctx, scores, temperature=None, top_p=None, position=0):
    batch = len(scores)
    ids, positions = ctx.zeros((batch, 1), "int32"), ctx.full((batch, 1), position, "int32")
    settings = order = None
    if temperature is not None:
        settings = ctx.tensor(draw_settings([1, 2, 0, 0], temperature, top_p or 1.0))
    if top_p is not None:
        order = np.argsort(-scores, kind="stable")
        scores, order = np.take_along_axis(scores, order, -1), ctx.tensor(order)
    choose_tokens(ids, positions, ctx.tensor(scores), settings, order)
    assert (positions.numpy() == position + 1).all()
    return ids.numpy()[:, 0]


@pytest.mark.parametrize("count", [1, 61, 300_000])
def test_the_likeliest_token_is_argmax(each_device, count):
    scores = np.random.default_rng(0).standard_normal((6, count), "float32")
    scores[1], scores[2], scores[3] = -np.abs(scores[1]), -np.inf, -0.0
    scores[3, -1], scores[4, count // 3 :], scores[5, count // 2 :] = 0.0, np.inf, np.nan
    np.testing.assert_array_equal(chosen(each_device, scores), scores.argmax(-1))
    cold = chosen(each_device, scores, 1e-40)
    np.testing.assert_array_equal(np.delete(cold, 3), np.delete(scores.argmax(-1), 3))


@pytest.mark.parametrize("top_p", [None, 0.6])
def test_a_draw_inverts_the_running_sum(each_device, top_p):
    """The generator's own uniforms say which token each row must get."""
    scores = 3 * np.random.default_rng(0).standard_normal((24, 5000), "float32")
    scores[:, ::3] = -np.inf
    found = chosen(each_device, scores, 1.5, top_p)
    shares = 1 - each_device.random(1 + (2 << 32)).uniform(len(scores)).numpy()
    for row, share, token in zip(scores.astype("float64"), shares, found, strict=True):
        order = np.argsort(-row, kind="stable") if top_p else np.arange(len(row))
        sums = np.cumsum(np.exp(row[order] / 1.5))
        kept = sums[np.searchsorted(sums, top_p * sums[-1])] if top_p else sums[-1]
        low, high = np.searchsorted(sums, share * kept * np.array([1 - 1e-5, 1 + 1e-5]))
        assert token in order[low : high + 1]
        assert np.isfinite(row[token])
    assert (chosen(each_device, scores, 1.5, top_p, position=1) != found).any()
