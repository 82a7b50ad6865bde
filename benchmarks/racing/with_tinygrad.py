"""tinygrad's WebGPU backend, under TinyJit with default settings."""

import os
import platform
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pydawn

from webgpu_ops.dtypes import Array

from .cases import LEARNING_RATE, Case, Way, Ways
from .gpt2 import GPT2


def _import_tinygrad() -> Any:
    """tinygrad reads its settings when it is imported."""
    system, native = {"darwin": ("dylib", "Metal"), "win32": ("dll", "D3D12")}.get(
        sys.platform, ("so", "Vulkan")
    )
    machine = "" if system == "dll" else f"_{platform.machine()}"
    library = Path(pydawn.__path__[0], "lib", f"libwebgpu_dawn{machine}.{system}")
    os.environ["DEV"] = "WEBGPU"
    os.environ.setdefault("WEBGPU_BACKEND", f"WGPUBackendType_{native}")
    os.environ.setdefault("WEBGPU_PATH", str(library))
    import tinygrad.nn.optim

    return tinygrad


tinygrad = _import_tinygrad()
Tensor = tinygrad.Tensor


def _tensor(array: Array) -> Any:
    dtype = "int32" if array.dtype.kind == "i" else "float32"
    return Tensor(np.ascontiguousarray(array, dtype)).realize()


def _jit(function: Callable[..., Any]) -> Any:
    """TinyJit spends its first call on realizing lazy state. Ours is realized, so skip that."""
    compiled = tinygrad.TinyJit(function)
    compiled.cnt = 1
    return compiled


def _call(function: Callable[..., Any], *arrays: Array) -> Way:
    return Way(partial(_jit(function), *map(_tensor, arrays)))


def _causal(q: Any, k: Any, v: Any) -> Any:
    # Its backward pass is 4 times slower on slices of one packed tensor.
    q, k, v = (x.contiguous() for x in (q, k, v))
    return q.scaled_dot_product_attention(k, v, is_causal=True)


class Contestant:
    def __init__(self) -> None:
        self.wait = tinygrad.Device["WEBGPU"].synchronize
        self.version, self.device = version("tinygrad"), "Dawn's default adapter"

    def to_host(self, tensor: Any) -> Array:
        return np.array(tensor.numpy())

    def matmul(self, case: Case, a: Array, b: Array) -> Ways:
        return {"TinyJit": lambda: _call(Tensor.matmul, a, b)}

    def linear(self, case: Case, x: Array, weight: Array, *bias: Array) -> Ways:
        return {
            "weight (in, out)": lambda: _call(Tensor.linear, x, weight.T, *bias),
            "weight (out, in)": lambda: _call(lambda x, w, *b: x.linear(w.T, *b), x, weight, *bias),
        }

    def matvec(self, case: Case, x: Array, weight: Array) -> Ways:
        return self.linear(case, x, weight.T)

    def gelu(self, case: Case, x: Array) -> Ways:
        return {"TinyJit": lambda: _call(Tensor.gelu, x)}

    def attention(self, case: Case, *arrays: Array) -> Ways:
        return {"TinyJit": lambda: _call(_causal, *arrays)}

    def backward(self, case: Case, *arrays: Array) -> Ways:
        def gradients(q: Any, k: Any, v: Any, dout: Any) -> list[Any]:
            return list(_causal(q, k, v).gradient(q, k, v, gradient=dout))

        return {"TinyJit": lambda: _call(gradients, *arrays)}

    def eager(self, case: Case, a: Array, b: Array) -> Ways:
        x, y = _tensor(a), _tensor(b)
        return {"eager": lambda: Way(lambda: (x + y).realize())}

    def replayed(self, case: Case, a: Array, b: Array) -> Ways:
        return {"TinyJit": lambda: _call(Tensor.add, a, b)}

    def readback(self, case: Case, x: Array) -> Ways:
        return {"numpy()": lambda: Way(_tensor(x).numpy, lambda array: [array])}

    def lstm(self, case: Case, x: Array, entering: Array, recurrent: Array, dout: Array) -> Ways:
        def gradients(x: Any, w: Any, u: Any, dout: Any) -> list[Any]:
            gates, outputs, cell = (x @ w.T).contiguous(), list[Any](), 0
            for step in range(x.shape[0]):
                total = gates[step] + outputs[-1] @ u.T if step else gates[step]
                enter, forget, node, leave = total.contiguous().chunk(4, -1)
                cell = (forget.sigmoid() * cell + enter.sigmoid() * node.tanh()).contiguous()
                outputs.append((leave.sigmoid() * cell.tanh()).contiguous())
            loss = sum((h * dout[step]).sum() for step, h in enumerate(outputs))
            return list(loss.gradient(w, u))  # type: ignore[union-attr]

        weights = [case.settings["scale"] * each for each in (entering, recurrent)]
        arrays = x.swapaxes(0, 1), *weights, dout.swapaxes(0, 1)
        return {"TinyJit": lambda: _call(gradients, *arrays)}

    def generation(self, case: Case, prompt: Array) -> Ways:
        """The cache has a fixed size, so that one captured step serves every position."""
        model, given, count = _model(case, out_in=True), prompt.shape[1], case.settings["tokens"]
        heads, length = model.config["n_head"], given + count
        shape = (1, heads, length, model.config["n_embd"] // heads)
        cache = [[_tensor(np.zeros(shape)) for _ in "kv"] for _ in range(model.config["n_layer"])]

        def step(ids: Any, places: Any) -> Any:
            slots = Tensor.arange(length)
            here = slots[:, None] == places[None, :]

            def attend(layer: int, q: Any, *new: Any) -> Any:
                for kept, part in zip(cache[layer], new, strict=True):
                    filled = here.float() @ part.contiguous()
                    kept.assign(here.max(1, keepdim=True).where(filled, kept)).realize()
                return q.scaled_dot_product_attention(*cache[layer], slots <= places[:, None])

            x = model.weights["wte.weight"][ids] + model.weights["wpe.weight"][places]
            return model.logits(model.hidden(x, attend)[:, -1:]).contiguous().argmax(-1)

        first, following = _jit(step), _jit(step)

        def generate() -> Array:
            chosen = [first(_tensor(prompt), _tensor(np.arange(given))).numpy().copy()]
            for place in range(given, length - 1):
                ids = following(_tensor(chosen[-1]), _tensor(np.array([place])))
                chosen.append(ids.numpy().copy())
            return np.concatenate(chosen, 1)

        return {"TinyJit, cached keys": lambda: Way(generate, lambda ids: [ids])}

    def training(self, case: Case, ids: Array) -> Ways:
        model = _model(case)
        optimizer = tinygrad.nn.optim.AdamW(list(model.weights.values()), LEARNING_RATE)
        for state in tinygrad.nn.state.get_parameters(optimizer):
            state.replace(_tensor(state.numpy()))

        def step(tokens: Any, targets: Any) -> Any:
            with tinygrad.Context(TRAINING=1):
                optimizer.zero_grad()
                x = (
                    model.weights["wte.weight"][tokens]
                    + model.weights["wpe.weight"][: ids.shape[1] - 1]
                )
                logits = model.logits(model.hidden(x, lambda _, *x: _causal(*x)))
                loss = logits.sparse_categorical_crossentropy(targets).backward()
                return loss.realize(*optimizer.schedule_step())

        return {"TinyJit": lambda: _call(step, ids[:, :-1], ids[:, 1:])}


def _model(case: Case, *, out_in: bool = False) -> GPT2:
    """Without `contiguous`, each update of the cache would compute the earlier layers again."""

    def stored(name: str, array: Array) -> Any:
        return _tensor(array.T if out_in and name.startswith("h.") else array)

    def linear(x: Any, weight: Any, bias: Any) -> Any:
        return x.contiguous().linear(weight.T if out_in else weight, bias).contiguous()

    return GPT2(
        case.settings["config"],
        {name: stored(name, array) for name, array in case.weights().items()},
        layer_norm=lambda x, w, b: (x.contiguous().layernorm() * w + b).contiguous(),
        linear=linear,
        gelu=Tensor.gelu,
    )
