"""Calls that between them launch the built-in kernels. They run on a device that runs nothing."""

import json
import math
import tempfile
from collections.abc import Callable, Iterator, Set
from contextlib import suppress
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

import webgpu_ops as wo
from webgpu_ops.kernels.formats import FORMATS, GROUP, Format
from webgpu_ops.kernels.matmul.product import matmul_into
from webgpu_ops.kernels.matvec import Norm, matvec_into
from webgpu_ops.kernels.views import view
from webgpu_ops.models.decoder import Decoder
from webgpu_ops.models.gpt2 import GPT2
from webgpu_ops.quantized import Quantized, weight_view
from webgpu_ops.reference import REFERENCES
from webgpu_ops.reference.record import Call, Drawn, Made, bools, floats, integers

Case = Callable[[wo.Context], object]
FLOATS = ("float32", "float16")
_STORAGES = (*FLOATS, "q8_0", "q4_0")
_LLAMA = {"model_type": "llama", "vocab_size": 4096, "num_hidden_layers": 1}
_LLAMA |= {"hidden_act": "silu", "tie_word_embeddings": True}
_SIZES = "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads"
_MODELS: dict[str, dict[str, Any]] = {
    "gpt2": {"model_type": "gpt2", "vocab_size": 4099, "n_positions": 1024}
    | {"n_embd": 768, "n_head": 12, "n_layer": 1},
    "llama-64": _LLAMA | dict(zip(_SIZES, (576, 1536, 9, 3), strict=True)),
    "qwen3-128": _LLAMA
    | dict(zip(_SIZES, (1024, 2048, 8, 2), strict=True))
    | {"model_type": "qwen3"},
    "gemma2-256": _LLAMA
    | dict(zip(_SIZES, (1024, 2048, 4, 1), strict=True))
    | {"model_type": "gemma2", "hidden_act": "gelu_pytorch_tanh"},
}


def all_cases() -> dict[str, Case]:
    found: dict[str, Case] = {}
    for name, reference in REFERENCES.items():
        for index, call in enumerate(reference.samples):
            for dtype in FLOATS[: 1 if index else 2]:
                found[f"{name} {call} {dtype}"] = partial(_op, name, call, dtype)
        found[f"{name} enlarged"] = partial(_enlarged, name, reference.samples[0])
    for (name, label, call), dtype in product(_model_sized(), FLOATS):
        found[f"{name} {label} {dtype}"] = partial(_op, name, call, dtype, constants={"mask"})
    for format in FORMATS.values():
        found[f"weights {format.name}"] = partial(_weights, format)
    for name in _MODELS:
        found[f"{name} training"] = partial(_train, name)
        for storage in _STORAGES:
            found[f"{name} generation {storage}"] = partial(_generate, name, storage)
    return found


def _model_sized() -> Iterator[tuple[str, str, Call]]:
    """Sizes on both sides of each choice of variant. Gradients bring the other layouts."""
    products = [(m, 1024, 1024) for m in (1, 4, 8, 16, 32, 256, 1024)]
    for m, k, n in [
        *products,
        (1023, 1023, 1023),
        (8191, 127, 129),
        (3, 1023, 1023),
        (64, 65536, 64),
    ]:
        yield "matmul", f"{m}x{k}x{n}", Call(floats(m, k), floats(k, n))
    for head in (32, 64, 80, 127, 128, 256):
        heads = [floats(2, 8, 1024, head)] * 3
        yield "attention", f"head {head}", Call(*heads, causal=True)
        if head in (64, 127):
            yield "attention", f"head {head} masked", Call(*heads, mask=bools(1024, 1024))
            yield "attention", f"head {head} capped", Call(*heads, mask=floats(1024), softcap=30)
    for width in (768, 4095, 8191, 8192, 50257):
        x, row = floats(1024, width), floats(width)
        yield "layer_norm", f"width {width}", Call(x, row, row)
        yield "rms_norm", f"width {width}", Call(x, row)
        yield "softmax", f"width {width}", Call(x)
        yield "cross_entropy", f"width {width}", Call(x, integers(1024))


def _weights(format: Format, context: wo.Context) -> None:
    """Decoding at its most fused, then a prompt and its gradient."""
    shape = 1024, 1024
    if format.header:
        words = context.empty(math.prod(shape) // GROUP * format.group_bytes // 4, "uint32")
        weight = weight_view(Quantized(words, format, shape, False))
    else:
        weight = view(context.empty(shape, format.name.replace("f", "float")))
    for m in (1, 2, 4):
        x, y = view(context.empty((m, 1024))), view(context.empty((m, 3072)))
        norm = Norm(view(context.empty(1024)), 1e-5)
        matvec_into("qkv", y, x, [weight] * 3, norm=norm)
        gated = y.sliced(1, 0, 1024)
        matvec_into("gate", gated, x, [weight] * 2, norm=norm, activation="gelu", gated=True)
    for m, matrix in product((8, 1024) if format.header else (), (weight, weight.transposed())):
        matmul_into("matmul", *(view(context.empty((m, 1024))) for _ in "yx"), matrix)


def _op(
    name: str,
    call: Call,
    dtype: str,
    context: wo.Context,
    factor: int = 1,
    constants: Set[str] = frozenset(),
) -> None:
    def tensors(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return type(value)(map(tensors, value))
        if isinstance(value, Made):
            return value.make(context)
        if not isinstance(value, Drawn | np.ndarray):
            return value
        is_float = np.dtype(value.dtype).kind == "f"
        kind = dtype if is_float else "int32" if value.dtype == "int64" else value.dtype
        tensor = context.empty([size * factor if size > 1 else size for size in value.shape], kind)
        tensor.requires_grad = is_float
        return tensor

    named = {key: tensors(value) for key, value in call.kwargs.items()}
    for key in constants & named.keys():
        named[key].requires_grad = False
    results = getattr(wo.ops, name)(*tensors(call.args), **named)
    first = results[0] if isinstance(results, tuple | list) else results
    if getattr(first, "requires_grad", False):
        first.backward(context.empty(first.shape, first.dtype))


def _enlarged(name: str, call: Call, context: wo.Context) -> None:
    """A sample with every axis stretched, where that is still a valid call."""
    shapes = [each.shape for each in call.args if isinstance(each, Drawn | np.ndarray)]
    for factor in (4096, 256, 64, 16, 4):
        if all(math.prod(shape) * factor ** len(shape) <= 1 << 24 for shape in shapes):
            with suppress(wo.ArgumentError, wo.LimitError):
                _op(name, call, "float32", context, factor)
            return


@cache
def _folder(name: str) -> tempfile.TemporaryDirectory[str]:
    folder, config = tempfile.TemporaryDirectory(), _MODELS[name]
    shapes = (GPT2 if name == "gpt2" else Decoder)(config).shapes()
    Path(folder.name, "config.json").write_text(json.dumps(config))
    arrays = {key: np.zeros(shape, "float16") for key, shape in shapes.items()}
    save_file(arrays, Path(folder.name, "model.safetensors"))
    return folder


@cache
def _model(context: wo.Context, name: str, storage: str) -> wo.models.LanguageModel:
    return wo.models.load(context, _folder(name).name, dtype=storage)


def _train(name: str, context: wo.Context) -> None:
    model = _model(context, name, _STORAGES[0])
    optimizer = wo.optim.AdamW(model.parameters())
    for size in ((1, 64), (4, 512)):
        model.loss(*np.ones((2, *size), int)).backward()
        wo.optim.clip_grad_norm(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()


def _generate(name: str, storage: str, context: wo.Context) -> None:
    model = _model(context, name, storage)
    model.generate(np.ones((1, 512), int), 2)
    model.generate(np.ones((4, 8), int), 2, temperature=0.7, top_k=40)
    model.generate(np.ones((1, 8), int), 2, temperature=0.7, top_p=0.9)
