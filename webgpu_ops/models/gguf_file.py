"""Read a GGUF file, llama.cpp's format, as the transformers checkpoint that it was made from."""

import re
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from .. import checks as check
from ..dtypes import Array
from ..errors import ArgumentError
from ..extras import require
from ..files import checked_path
from ..quantized import Blocks
from .checkpoint import OWN_SETTINGS
from .gguf_tokenizer import Vocabulary

_FAMILIES = ("llama", "qwen2", "qwen3", "gemma", "gemma2", "gemma3")
_SETTINGS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
}
_OPTIONAL_SETTINGS = {
    "attention.causal": "is_causal",
    "rope.freq_base": "rope_theta",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
}
_NAMES = {"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head"}
_NAMES_IN_A_LAYER = {
    "attn_norm": "input_layernorm",
    **{f"attn_{name}": f"self_attn.{name}_proj" for name in "qkv"},
    **{f"attn_{name}_norm": f"self_attn.{name}_norm" for name in "qk"},
    "attn_output": "self_attn.o_proj",
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "post_attention_layernorm",
    **{f"ffn_{name}": f"mlp.{name}_proj" for name in ("gate", "up", "down")},
    "post_ffw_norm": "post_feedforward_layernorm",
}
_DIVISORS = "rope_freqs.weight"
# GGUF does not say how Gemma scales its queries. Only the 27B models, of these depths, differ.
_LARGEST_GEMMA = {"gemma2": 46, "gemma3": 62}


class GGUFCheckpoint:
    """The file is mapped, not read, so only the tensor in use takes the host's memory."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.name = str(path)
        try:
            self._fields, tensors = _opened(checked_path(path, "name_or_folder"))
            self._tensors = {tensor.name: tensor for tensor in tensors}
            self._family = self._fields.get("general.architecture")
            check.choice("GGUF", "general.architecture", self._family, _FAMILIES)
            self._vocabulary = Vocabulary(self._fields)
            self.config = self._config()
        except ArgumentError as error:
            raise ArgumentError(f"cannot load {self.name}: {error}") from None
        self.stop_tokens = self._vocabulary.stop_tokens
        self.chat_template = self._vocabulary.chat_template
        self.special_tokens = self._vocabulary.special_tokens

    def tokenizer(self) -> Any:
        """A `tokenizers.Tokenizer`."""
        try:
            return self._vocabulary.tokenizer()
        except ArgumentError as error:
            raise ArgumentError(f"cannot load the tokenizer of {self.name}: {error}") from None

    def arrays(self) -> Iterator[tuple[str, Array | Blocks]]:
        for name, tensor in self._tensors.items():
            if name == _DIVISORS:
                continue
            data = tensor.data
            if self._family == "llama" and re.search(r"\.attn_[qk]\.", name):
                data = _in_halves(data, self.config["head_dim"], name)
            if data.dtype == np.uint8:
                shape = tuple(tensor.shape[::-1].tolist())
                data = Blocks(tensor.tensor_type.name.lower(), shape, data)
            if "gemma" in str(self._family) and name.endswith("norm.weight"):
                # Gemma's norms multiply by 1 + weight, and GGUF holds that sum.
                data = (data.numpy() if isinstance(data, Blocks) else data.astype("float32")) - 1
            yield self._usual_name(name), data

    def _usual_name(self, name: str) -> str:
        """A name that is not known stays as it is, for the loader to refuse."""
        stem, _, ending = name.rpartition(".")
        if found := re.fullmatch(r"blk\.(\d+)\.(\w+)", stem):
            layer, part = found.groups()
            if part == "ffn_norm" and self._family in _LARGEST_GEMMA:
                return f"model.layers.{layer}.pre_feedforward_layernorm.{ending}"
            if part in _NAMES_IN_A_LAYER:
                return f"model.layers.{layer}.{_NAMES_IN_A_LAYER[part]}.{ending}"
        return f"{_NAMES[stem]}.{ending}" if stem in _NAMES else name

    def _config(self) -> dict[str, Any]:
        family, tensors = str(self._family), self._tensors
        own = {key.removeprefix(f"{family}."): value for key, value in self._fields.items()}
        if own.get("split.count", 1) not in (0, 1):
            raise ArgumentError(
                "it is one part of several; join them with llama-gguf-split --merge"
            )
        if own.get("expert_count"):
            raise ArgumentError(f"{family}.expert_count: mixtures of experts are not supported")
        lacking = [f"{family}.{key}" for key in _SETTINGS if key not in own]
        if lacking := lacking or [name for name in ["token_embd.weight"] if name not in tensors]:
            raise ArgumentError(f"it lacks {lacking[0]}")
        config = {
            name: own[key] for key, name in (_SETTINGS | _OPTIONAL_SETTINGS).items() if key in own
        }

        def size(key: str, default: int | None = None) -> int:
            return check.integer("GGUF", f"{family}.{key}", own.get(key, default), least=1)

        even_share = size("embedding_length") // size("attention.head_count")
        head = size("attention.key_length", even_share)
        config |= {
            "model_type": "gemma3_text" if family == "gemma3" else family,
            "vocab_size": int(tensors["token_embd.weight"].shape[-1]),
            "head_dim": head,
            "num_key_value_heads": size("attention.head_count_kv", size("attention.head_count")),
            "tie_word_embeddings": "output.weight" not in tensors,
            "eos_token_id": self._vocabulary.stop_tokens or None,
        }
        if (turned := size("rope.dimension_count", head)) != head:
            config["partial_rotary_factor"] = turned / head
        factor = own.get("rope.scaling.factor", own.get("rope.scale_linear"))
        if (scaling := own.get("rope.scaling.type", "linear" if factor else "none")) != "none":
            config["rope_scaling"] = {"rope_type": scaling, "factor": factor or 1.0}
        if _DIVISORS in tensors:
            config[OWN_SETTINGS] = {"rope_divisors": tensors[_DIVISORS].data.tolist()}
        if family != "qwen2" and "blk.0.attn_q.bias" in tensors:
            config["attention_bias"] = True
        if "blk.0.ffn_up.bias" in tensors:
            config["mlp_bias"] = True
        if family in _LARGEST_GEMMA:
            largest = size("block_count") == _LARGEST_GEMMA[family]
            config["query_pre_attn_scalar"] = even_share if largest else head
            config["sliding_window"] = size("attention.sliding_window", 4096)
        if family == "gemma3":
            config["rope_local_base_freq"] = own.get("rope.freq_base_swa", 10000.0)
            config["sliding_window_pattern"] = size("attention.sliding_window_pattern", 6)
        return config


def _opened(path: Path) -> tuple[dict[str, Any], list[Any]]:
    """The file's settings and its tensors."""
    gguf = require("gguf", "models")

    class Reader(gguf.GGUFReader):  # type: ignore[misc, name-defined]
        def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
            # The package's own reads past the end come back short, and it loops on them for ever.
            # This is also several times faster, which a vocabulary of strings needs.
            end = int(offset) + int(count) * np.dtype(dtype).itemsize
            if end > len(self.data):
                raise EOFError(f"it has {len(self.data):,} bytes, and needs at least {end:,}")
            return np.frombuffer(self.data, dtype, int(count), int(offset))

    try:
        with path.open("rb") as file:
            start = file.read(8)
        if not start.startswith(b"GGUF"):
            raise ArgumentError(f"it is not a GGUF file; it starts with {start!r}")
        if start[4:6] == b"\0\0":
            raise ArgumentError("it is a big-endian GGUF file, which is not supported")
        reader = Reader(path)
        return {name: field.contents() for name, field in reader.fields.items()}, reader.tensors
    except ArgumentError:
        raise
    except OSError as error:
        raise ArgumentError(error.strerror or error) from None
    except EOFError as error:
        raise ArgumentError(f"the file is cut short or damaged: {error}") from None
    except (ValueError, LookupError, ArithmeticError, RecursionError) as error:
        raise ArgumentError(
            f"the file is damaged, or too new for the gguf package: {error}"
        ) from None


def _in_halves(rows: Array, head: int, name: str) -> Array:
    """GGUF puts the two rows that RoPE turns together side by side, and transformers half a head
    apart."""
    if head % 2 or len(rows) % head:
        raise ArgumentError(f"'{name}' has {len(rows)} rows, which are not whole heads of {head}")
    return rows.reshape(-1, head // 2, 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)
