"""Prompts in chunks whose positions are on the device, as exported models read them."""

import numpy as np
import pytest
from checking import assert_close
from small_models import GPT2_CONFIG, LLAMA_CONFIG, write_model

import webgpu_ops as wo
from webgpu_ops.models.cache import Cache

CONFIGS = {
    "gpt2": GPT2_CONFIG | {"n_positions": 300},
    "gemma3": LLAMA_CONFIG
    | {"model_type": "gemma3_text", "sliding_window": 5, "sliding_window_pattern": 2},
}


@pytest.mark.parametrize(("name", "capacity"), [("gpt2", 300), ("gemma3", 36)])
def test_chunks_give_the_logits_of_a_whole_pass(ctx, tmp_path, name, capacity):
    write_model(tmp_path, CONFIGS[name])
    model = wo.models.load(ctx, tmp_path)
    tokens = np.random.default_rng(0).integers(model.vocab_size, size=(capacity // 12, 12, 1))
    cache, found = Cache(ctx, model._architecture.heads, 1, capacity).by_chunks(12), []
    with wo.no_grad():
        step = model._architecture.decode_step(model._weights, cache)
        for ids in tokens:
            found.append(step(ctx.tensor(ids)).numpy())
            cache.positions += 12
        expected = model(tokens.reshape(1, -1)).numpy()[0]
    assert_close(np.concatenate(found)[:, 0], expected)
