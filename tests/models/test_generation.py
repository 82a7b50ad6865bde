"""Streams of tokens: prompts, stops, sampling, the cache's growth, and what a token costs."""

import gc
import json

import numpy as np
import pytest
from checking import assert_close
from small_models import GPT2_CONFIG, LLAMA_CONFIG, decoded_logits, write_model

import webgpu_ops as wo
from webgpu_ops.backends import null
from webgpu_ops.backends.interface import Dispatch, Script, Write
from webgpu_ops.models import generation

TOKENS = np.random.default_rng(0).integers(0, 29, (3, 7))
GEMMA3 = LLAMA_CONFIG | {"model_type": "gemma3_text", "sliding_window_pattern": 2}
GEMMA3 |= {"sliding_window": 6, "tie_word_embeddings": False}
QWEN2 = LLAMA_CONFIG | {"model_type": "qwen2"}


@pytest.fixture
def load(ctx, tmp_path):
    def loaded(config=LLAMA_CONFIG, context=ctx, **options):
        write_model(tmp_path, config)
        return wo.models.load(context, tmp_path, **options)

    return loaded


def assert_greedy(model, prompts, new):
    """Each new token is the likeliest after all before it, when they are run without a cache."""
    for prompt, row in zip(prompts, new, strict=True):
        with wo.no_grad():
            logits = model([[*prompt, *row[:-1]]]).numpy()[0, len(prompt) - 1 :]
        np.testing.assert_array_equal(row, logits.argmax(-1))


@pytest.mark.parametrize("config", [GPT2_CONFIG, GEMMA3], ids=["gpt2", "gemma3"])
def test_prompts_of_different_lengths_in_chunks_and_a_growing_cache(load, monkeypatch, config):
    monkeypatch.setattr(generation, "CHUNK", 4)
    monkeypatch.setattr(generation, "LEAST_CAPACITY", 2)
    model, prompts = load(config), [[3], TOKENS[0], TOKENS[1, :5].tolist()]
    assert_greedy(model, prompts, model.generate(prompts, 14))


def test_a_gpu_takes_short_prompts_by_steps(load, context_for):
    model, prompts = load(context=context_for("gpu-variants")), [TOKENS[0], [3, 4], [5]]
    np.testing.assert_array_equal(model.generate(prompts, 5), load().generate(prompts, 5))


def test_a_batch_too_large_for_the_fused_kernels(load):
    model, prompts = load(QWEN2), np.tile(TOKENS, (3, 1))
    np.testing.assert_array_equal(
        model.generate(prompts, 5), np.tile(model.generate(TOKENS, 5), (3, 1))
    )


@pytest.mark.quick
def test_a_row_repeats_its_stop_token_until_all_have_ended(load):
    model = load()
    free = model.generate(TOKENS, 12)
    stop = [free[0, 1], free[1, 6], free[2, 3]]
    ends = np.isin(free, stop).argmax(-1)
    assert len(set(ends)) > 1
    expected = np.take_along_axis(free, np.minimum(np.arange(ends.max() + 1), ends[:, None]), 1)
    np.testing.assert_array_equal(model.generate(TOKENS, 12, stop=stop), expected)
    np.testing.assert_array_equal(model.generate(TOKENS, 12, stop=[]), free)


def test_stop_tokens(ctx, load, tmp_path):
    assert load().stop_tokens == []
    assert load(LLAMA_CONFIG | {"eos_token_id": 2}).stop_tokens == [2]
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [5, 2, 61]}))
    wo.models.load(ctx, tmp_path).save(tmp_path / "copy")
    assert wo.models.load(ctx, tmp_path / "copy").stop_tokens == [5, 2]
    (tmp_path / "generation_config.json").write_text("{")
    with pytest.warns(UserWarning, match="generation_config.json"):
        assert wo.models.load(ctx, tmp_path).stop_tokens == [2]


@pytest.mark.parametrize(("top_k", "top_p"), [(None, None), (5, None), (None, 0.7), (8, 0.8)])
def test_samples_follow_the_distribution(load, top_k, top_p):
    model, count = load(), 1000
    logits = model([[1]]).numpy()[0, 0].astype("float64")
    order = np.argsort(-logits)[:top_k]
    shares = np.exp(logits[order] / 0.8)
    kept = np.cumsum(shares) - shares < (top_p or 2) * shares.sum()
    expected = np.zeros(len(logits))
    expected[order[kept]] = count * shares[kept] / shares[kept].sum()
    new = model.generate([[1]] * count, 1, temperature=0.8, top_k=top_k, top_p=top_p, seed=0)
    counts = np.bincount(new[:, 0], minlength=len(logits))
    assert not counts[expected == 0].any()
    assert (np.abs(counts - expected) <= 4 * np.sqrt(expected) + 1).all()


def test_a_numpy_generator_as_the_seed_moves_on(load):
    model, random = load(), np.random.default_rng(1)
    first, second = (model.generate(TOKENS, 6, temperature=9, seed=random) for _ in range(2))
    assert (first != second).any()
    np.testing.assert_array_equal(first, model.generate(TOKENS, 6, temperature=9, seed=1))


def test_streams_side_by_side_are_independent(load):
    model = load()
    calls = [{"tokens": TOKENS + seed, "temperature": 2, "seed": seed} for seed in (1, 2)]
    alone = [model.generate(max_new_tokens=6, **call).T for call in calls]
    abandoned = model.stream(TOKENS, 6, temperature=5)
    next(abandoned)
    del abandoned
    together = []
    for steps in zip(*(model.stream(max_new_tokens=6, **call) for call in calls), strict=True):
        together.append(np.array(steps))
        steps[0][:] = 0
    np.testing.assert_array_equal(together, np.stack(alone, 1))


def test_the_very_next_token_sees_changed_weights(load):
    """With one layer, the cache does not depend on the query's bias or on the head."""
    model = load(QWEN2 | {"num_hidden_layers": 1})
    names = "lm_head.weight", "layers.0.self_attn.q_proj.bias"
    text = TOKENS
    for step, ids in enumerate(model.stream(TOKENS, 6)):
        assert_greedy(model, text, ids[:, None])
        text = np.column_stack([text, ids])
        changed = model.parameters()[names[step % 2]]
        if step < 2:
            changed.write(-9 * changed.numpy())
        with wo.no_grad():
            changed *= -1 if step >= 2 else 1


@pytest.mark.parametrize(("config", "most"), [(LLAMA_CONFIG, 6), (QWEN2, 6), (GEMMA3, 8)])
def test_a_token_is_a_few_dispatches_and_no_upload(load, monkeypatch, config, most):
    def commands(layers):
        with wo.Context(null.ADAPTER) as context:
            model = load(config | {"num_hidden_layers": layers}, context, dtype="q8_0")
            stream, seen = model.stream([[1] * 400], 9, temperature=1), []
            next(stream)
            submit = context._queue.device.submit
            monkeypatch.setattr(
                context._queue.device, "submit", lambda *call: (seen.extend(call[0]), submit(*call))
            )
            next(stream)
        assert not {Write, Dispatch} & set(map(type, seen))
        return sum(len(each.dispatches) for each in seen if type(each) is Script)

    assert 0 < commands(4) - commands(2) <= 2 * most


def test_the_cache_is_allocated_as_needed_and_goes_with_the_model(tmp_path):
    arrays = write_model(tmp_path, LLAMA_CONFIG | {"max_position_embeddings": 1 << 20})
    with wo.Context(null.ADAPTER) as context:
        model = wo.models.load(context, tmp_path)
        assert context.memory.used == sum(each.nbytes for each in arrays.values())
        next(model.stream([[1]], 1 << 20))
        assert context.memory.peak < 1 << 20
        model.generate([[1]] * 512, 2)
        assert context.memory.peak < 4 << 20
        gc.disable()
        try:
            del model
            assert context.memory.used == 0
        finally:
            gc.enable()


@pytest.mark.parametrize(
    ("config", "dtype"),
    [(GPT2_CONFIG | {"n_embd": 32, "n_head": 2}, "q8_0"), (LLAMA_CONFIG, "Float16")],
)
def test_smaller_weights_compute_what_their_values_do_in_float32(
    ctx, load, tmp_path, config, dtype
):
    exact, model = load(config), load(config, dtype=dtype)
    for name, weight in model.parameters().items():
        assert str(weight.dtype) == (dtype.lower() if weight.ndim == 2 else "float32")
        assert_close(weight.numpy(), exact.parameters()[name], 0.02)
    model.save(tmp_path / "widened")
    widened = wo.models.load(ctx, tmp_path / "widened")
    assert_close(decoded_logits(model, TOKENS, 2), widened(TOKENS).numpy()[:, -2:], 1e-4)
    for each in model, widened:
        each.loss(TOKENS[:, :-1], TOKENS[:, 1:]).backward()
    for name, weight in model.parameters().items():
        if weight.ndim == 1 or dtype == "Float16":
            assert_close(weight.grad, widened.parameters()[name].grad, 3e-3)
        else:
            assert weight.grad is None


SAMPLED = {"temperature": 1, "top_k": 9, "top_p": 0.9, "seed": 0}


def test_under_the_sanitizer(ctx, load):
    expected = load(GEMMA3).generate([[1], [2], [3]], 3, **SAMPLED)
    with wo.Context(ctx.adapter, sanitize=True) as sanitized:
        found = load(GEMMA3, sanitized).generate([[1], [2], [3]], 3, **SAMPLED)
    np.testing.assert_array_equal(found, expected)


def test_in_chromium(chromium, load, monkeypatch):
    monkeypatch.setattr(generation, "LEAST_CAPACITY", 1024)  # in several runs
    monkeypatch.setattr(generation._Decoding, "_is_faster_by_steps", lambda *_: True)
    expected = load(GEMMA3).generate([[1, 2], [2], [3]], 4, **SAMPLED)
    found = load(GEMMA3, chromium).generate([[1, 2], [2], [3]], 4, **SAMPLED)
    np.testing.assert_array_equal(found, expected)


def test_a_stream_cannot_run_inside_a_recording(ctx, load):
    stream = load().stream(TOKENS, 3)
    next(stream)
    with pytest.raises(wo.ArgumentError, match="cannot be read while recording"), ctx.record():
        next(stream)


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ({"top_p": 0}, "top_p must be above 0"),
        ({"top_p": 1.5}, "top_p must be at most 1"),
        ({"top_p": float("nan")}, "top_p must be a finite number"),
        ({"stop": "end"}, "stop must be a list of token ids"),
        ({"stop": 2}, "stop must be a list of token ids"),
        ({"stop": [1.5]}, "each id in stop must be an integer"),
        ({"stop": [2**70]}, "stop holds 1180591620717411303424"),
        ({"tokens": [[1], []]}, "time at least 1"),
        ({"tokens": [[1], [2, 61]]}, "tokens holds 61"),
        ({"tokens": [[1], [2] * 2048]}, "2048 tokens and max_new_tokens=2 exceed"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(load, arguments, pattern):
    with pytest.raises(wo.ArgumentError, match=pattern):
        load().stream(**{"tokens": TOKENS, "max_new_tokens": 2} | arguments)


def test_an_unknown_dtype(load):
    with pytest.raises(wo.ArgumentError, match=r"dtype must be one of .*'q4_0'\), not 'int8'"):
        load(dtype="int8")
