"""Small random checkpoints, written without transformers."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from webgpu_ops.models.gpt2 import GPT2

GPT2_CONFIG = {"model_type": "gpt2", "vocab_size": 29, "n_positions": 20, "n_embd": 12}
GPT2_CONFIG |= {"n_layer": 2, "n_head": 3}
TEXT = "the quick brown fox jumps over the lazy dog\n" * 20


def write_gpt2(folder, **changes):
    config, random = GPT2_CONFIG | changes, np.random.default_rng(0)
    arrays = {
        name: 0.4 * random.standard_normal(shape, "float32")
        for name, shape in GPT2(config).shapes().items()
    }
    (folder / "config.json").write_text(json.dumps(config))
    save_file(arrays, folder / "model.safetensors")
    return arrays


def write_letter_gpt2(folder):
    """With a tokenizer whose tokens are the letters of TEXT."""
    write_gpt2(folder)
    tokenizer = Tokenizer(models.WordLevel({c: i for i, c in enumerate(sorted({*TEXT, "."}))}, "."))
    tokenizer.pre_tokenizer = pre_tokenizers.Split("", "isolated")
    tokenizer.decoder = decoders.Fuse()
    tokenizer.save(str(folder / "tokenizer.json"))
