"""Turn a checkpoint into a model."""

from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

import numpy as np

from .. import checks as check
from ..context import Context
from ..dtypes import FLOAT32, host_array
from ..errors import ArgumentError
from ..runtime.tensor import Tensor
from .architecture import HEAD, Architecture
from .checkpoint import Checkpoint
from .decoder import Decoder
from .gpt2 import GPT2
from .language_model import LanguageModel
from .settings import Settings

_ARCHITECTURES: dict[str, Callable[[Mapping[str, Any]], Architecture]] = {
    "gpt2": GPT2,
    "gemma": Decoder,
    "llama": Decoder,
}
_STORED_TYPES = ("float32", "float16", "bfloat16", "float64")


def load(ctx: Context, name_or_folder: str | PathLike[str]) -> LanguageModel:
    """A GPT-2, Gemma or Llama checkpoint, from a folder or by its name on the Hugging Face hub."""
    check.context("load", ctx)
    checkpoint = Checkpoint(name_or_folder)
    try:
        model_type = checkpoint.config.get("model_type")
        check.choice("config.json", "model_type", model_type, tuple(_ARCHITECTURES))
        Settings(checkpoint.config).require(quantization_config=None, auto_map=None, is_causal=True)
        architecture = _ARCHITECTURES[str(model_type)](checkpoint.config)
        return LanguageModel(ctx, architecture, _parameters(ctx, checkpoint, architecture))
    except ArgumentError as error:
        raise ArgumentError(f"cannot load {checkpoint.name}: {error}") from None


def _parameters(
    ctx: Context, checkpoint: Checkpoint, architecture: Architecture
) -> dict[str, Tensor]:
    shapes = architecture.shapes()
    found: dict[str, tuple[str, Tensor]] = {}
    tied_head = None
    for stored_name, array in checkpoint.arrays():
        name = stored_name.removeprefix(architecture.prefix)
        if name.endswith(architecture.buffers):
            continue
        if name == HEAD and architecture.tied:
            tied_head = array
            continue
        if name not in shapes or name in found:
            raise ArgumentError(f"config.json has no place for the tensor '{stored_name}'")
        if array.shape != shapes[name] or array.dtype.name not in _STORED_TYPES:
            raise ArgumentError(
                f"'{stored_name}' is {array.dtype} of shape {array.shape}, "
                f"but config.json calls for floats of shape {shapes[name]}"
            )
        values = host_array(array, FLOAT32, f"'{stored_name}'")
        found[name] = stored_name, ctx.tensor(values, requires_grad=True)
    if missing := [name for name in shapes if name not in found]:
        raise ArgumentError(f"it lacks {len(missing)} of its tensors, such as '{missing[0]}'")
    embedding = found[architecture.embedding][1]
    if tied_head is not None and not np.array_equal(tied_head.astype(FLOAT32), embedding.numpy()):
        raise ArgumentError(f"tie_word_embeddings is true, but '{HEAD}' differs from the embedding")
    return dict(found[name] for name in shapes)
