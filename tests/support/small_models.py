"""Small random checkpoints, written without transformers."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import webgpu_ops as wo
from webgpu_ops.models.cache import Cache, Chunk
from webgpu_ops.models.loading import architecture_of

GPT2_CONFIG = {"model_type": "gpt2", "vocab_size": 29, "n_positions": 20, "n_embd": 12}
GPT2_CONFIG |= {"n_layer": 2, "n_head": 3}
LLAMA_CONFIG = {"model_type": "llama", "vocab_size": 61, "hidden_size": 32, "head_dim": 8}
LLAMA_CONFIG |= {"intermediate_size": 64, "num_hidden_layers": 2}
LLAMA_CONFIG |= {"num_attention_heads": 4, "num_key_value_heads": 2}
TEXT = "the quick brown fox jumps over the lazy dog\n" * 20


def write_model(folder, config):
    random = np.random.default_rng(0)
    arrays = {
        name: 0.4 * random.standard_normal(shape, "float32")
        for name, shape in architecture_of(config).shapes().items()
    }
    (folder / "config.json").write_text(json.dumps(config))
    save_file(arrays, folder / "model.safetensors")
    return arrays


def write_gpt2(folder, **changes):
    return write_model(folder, GPT2_CONFIG | changes)


def decoded_logits(model, tokens, steps):
    """The logits of the last `steps` positions, each from a decode step over the cache."""
    ctx, architecture, weights = model._context, model._architecture, model._weights
    batch, time = tokens.shape
    cache, found = Cache(ctx, architecture.heads, batch, time), []
    with wo.no_grad():
        architecture.hidden(weights, ctx.tensor(tokens[:, :-steps]), Chunk(0, cache))
        step = architecture.decode_step(weights, cache)
        for position in range(time - steps, time):
            cache.positions.write(np.full((batch, 1), position))
            found.append(step(ctx.tensor(tokens[:, [position]])).numpy())
    return np.concatenate(found, axis=1)


def write_letter_gpt2(folder):
    """With a tokenizer whose tokens are the letters of TEXT."""
    write_gpt2(folder)
    tokenizer = Tokenizer(models.WordLevel({c: i for i, c in enumerate(sorted({*TEXT, "."}))}, "."))
    tokenizer.pre_tokenizer = pre_tokenizers.Split("", "isolated")
    tokenizer.decoder = decoders.Fuse()
    tokenizer.save(str(folder / "tokenizer.json"))
