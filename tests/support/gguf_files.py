"""Write a transformers model as a GGUF file, by llama.cpp's conventions."""

import json

import numpy as np
from quantized_weights import gguf

from webgpu_ops.quantized import Blocks

ARCHITECTURES = {name: kind for kind, name in gguf.MODEL_ARCH_NAMES.items()}


def write_gguf(path, config, arrays, kind="F32", *, tokenizer=None, fields=None):
    """`kind` is the type of the matrices, but for `Blocks`, which are written as they are.

    `tokenizer` is a byte-level one of the tokenizers package. `fields` are further settings.
    """
    family = config["model_type"].removesuffix("_text")
    writer = gguf.GGUFWriter(path, family)
    for key, value in (_fields(family, config, tokenizer) | (fields or {})).items():
        if value is not None:
            types = {int: gguf.GGUFValueType.UINT32}
            writer.add_key_value(
                key, value, types.get(type(value)) or gguf.GGUFValueType.get_type(value)
            )
    names = gguf.get_tensor_name_map(ARCHITECTURES[family], config["num_hidden_layers"])
    for usual, array in arrays.items():
        if usual == "lm_head.weight" and config.get("tie_word_embeddings"):
            continue
        name = names.get_name(usual, (".weight", ".bias")) or usual
        if isinstance(array, Blocks):
            writer.add_tensor(
                name, array.data, raw_dtype=gguf.GGMLQuantizationType[array.dtype.upper()]
            )
            continue
        values = np.float32(array)
        if family == "llama" and (".attn_q." in name or ".attn_k." in name):
            halves = values.reshape(-1, 2, _head(config) // 2, *values.shape[1:])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        if "gemma" in family and name.endswith("norm.weight"):
            values = values + 1
        stored = gguf.GGMLQuantizationType["F32" if values.ndim == 1 else kind]
        writer.add_tensor(name, gguf.quantize(values, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _head(config):
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def _fields(family, config, tokenizer):
    rope = config.get("rope_parameters") or config
    rope = rope.get("full_attention", rope)
    own = {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "vocab_size": config["vocab_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.key_length": _head(config),
        "attention.value_length": _head(config),
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "attention.sliding_window": config.get("sliding_window"),
        "rope.dimension_count": _head(config),
        "rope.freq_base": float(rope["rope_theta"]),
        "attn_logit_softcapping": config.get("attn_logit_softcapping"),
        "final_logit_softcapping": config.get("final_logit_softcapping"),
    }
    if rope.get("rope_type") == "linear":
        own |= {"rope.scaling.type": "linear", "rope.scaling.factor": float(rope["factor"])}
    fields = {f"{family}.{key}": value for key, value in own.items()}
    if tokenizer is not None:
        tokens = list(map(tokenizer.id_to_token, range(tokenizer.get_vocab_size())))
        added = tokenizer.get_added_tokens_decoder()
        vocabulary = {
            "model": "gpt2",
            "tokens": tokens,
            "token_type": [3 if id in added else 1 for id in range(len(tokens))],
            "merges": list(map(" ".join, json.loads(tokenizer.to_str())["model"]["merges"])),
            "bos_token_id": config.get("bos_token_id"),
            "eos_token_id": config.get("eos_token_id"),
        }
        fields |= {f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()}
    return fields
