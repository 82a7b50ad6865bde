"""Turn a checkpoint into a model."""

import os
from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

import numpy as np

from .. import checks as check
from ..context import Context
from ..errors import ArgumentError
from ..files import checked_path
from ..quantized import WEIGHT_TYPES, Weight, stored_weight
from ..runtime.tensor import Tensor
from .architecture import HEAD, Architecture
from .checkpoint import Checkpoint
from .decoder import Decoder
from .families import FAMILIES
from .gguf_file import GGUFCheckpoint
from .gpt2 import GPT2
from .language_model import LanguageModel
from .settings import Settings

_ARCHITECTURES: dict[str, Callable[[Mapping[str, Any]], Architecture]] = {
    "gpt2": GPT2,
    **dict.fromkeys(FAMILIES, Decoder),
}
# Settings that transformers acts on in a model of any family, and the only value we take.
FIXED = {
    "quantization_config": None,
    "auto_map": None,
    "is_causal": True,
    "is_encoder_decoder": False,
    "attention_chunk_size": None,
    "kv_sharing_modes": None,
    "per_layer_config": None,
    "transformers_weights": None,
}
_STORED_TYPES = ("float32", "float16", "bfloat16", "float64")


def load(
    ctx: Context, name_or_folder: str | PathLike[str], *, dtype: str | None = None
) -> LanguageModel:
    """A checkpoint from a folder, from a GGUF file, or by its name on the Hugging Face hub.

    `dtype` is how matrices are stored: "float32", "float16", "q8_0" or "q4_0". By default those
    of safetensors files become float32, and those of a GGUF file stay as they are.
    """
    check.context("load", ctx)
    if dtype is not None:
        dtype = _type_name(dtype)
        check.choice("load", "dtype", dtype, WEIGHT_TYPES)
    checkpoint = open_checkpoint(name_or_folder)
    if isinstance(checkpoint, Checkpoint):
        dtype = dtype or "float32"
    try:
        architecture = architecture_of(checkpoint.config)
        return LanguageModel(ctx, architecture, _parameters(ctx, checkpoint, architecture, dtype))
    except ArgumentError as error:
        raise ArgumentError(f"cannot load {checkpoint.name}: {error}") from None


def open_checkpoint(name_or_folder: str | PathLike[str]) -> Checkpoint | GGUFCheckpoint:
    path = checked_path(name_or_folder, "name_or_folder")
    is_gguf = os.path.isfile(path) or (path.suffix.lower() == ".gguf" and not os.path.isdir(path))
    return GGUFCheckpoint(name_or_folder) if is_gguf else Checkpoint(name_or_folder)


def architecture_of(config: Mapping[str, Any]) -> Architecture:
    model_type = config.get("model_type")
    check.choice("config.json", "model_type", model_type, tuple(_ARCHITECTURES))
    Settings(config).require(**FIXED)
    return _ARCHITECTURES[str(model_type)](config)


def _type_name(dtype: Any) -> Any:
    if isinstance(dtype, str):
        return dtype.lower()
    numpy_type = isinstance(dtype, type) and issubclass(dtype, np.floating)
    return np.dtype(dtype).name if numpy_type or isinstance(dtype, np.dtype) else dtype


def _parameters(
    ctx: Context,
    checkpoint: Checkpoint | GGUFCheckpoint,
    architecture: Architecture,
    dtype: str | None,
) -> dict[str, Weight]:
    shapes = architecture.shapes()
    # A checkpoint may hold a tied head, which must then equal the embedding.
    places = {HEAD: shapes[architecture.embedding]} | shapes
    found: dict[str, tuple[str, Weight]] = {}
    for stored_name, source in checkpoint.arrays():
        name = stored_name.removeprefix(architecture.prefix)
        if name.endswith(architecture.buffers):
            continue
        if name not in places or name in found:
            raise ArgumentError(f"config.json has no place for the tensor '{stored_name}'")
        kind = source.dtype.name if isinstance(source, np.ndarray) else "float32"
        if source.shape != places[name] or kind not in _STORED_TYPES:
            raise ArgumentError(
                f"'{stored_name}' is {kind} of shape {source.shape}, "
                f"but config.json calls for floats of shape {places[name]}"
            )
        along = architecture.summed_axis(name)
        weight = stored_weight(ctx, source, dtype, f"'{stored_name}'", along=along)
        weight.requires_grad = isinstance(weight, Tensor)
        found[name] = stored_name, weight
    if missing := [name for name in shapes if name not in found]:
        raise ArgumentError(f"it lacks {len(missing)} of its tensors, such as '{missing[0]}'")
    if architecture.tied and HEAD in found:
        head, table = (found[name][1].numpy() for name in (HEAD, architecture.embedding))
        if not np.array_equal(head, table):
            raise ArgumentError(
                f"tie_word_embeddings is true, but '{HEAD}' differs from the embedding"
            )
    return dict(found[name] for name in shapes)
