"""PyTorch. A single op is one library kernel already, so only the training step is compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from webgpu_ops.dtypes import Array

from .cases import LEARNING_RATE, Case, Unable, Way, Ways
from .gpt2 import GPT2

_gelu = partial(functional.gelu, approximate="tanh")
_causal = partial(functional.scaled_dot_product_attention, is_causal=True)


class Contestant:
    def __init__(self, place: str) -> None:
        module = getattr(torch, place)
        if not module.is_available():
            raise Unable(f"there is no {place.upper()} device")
        # cuDNN would otherwise round the LSTM's float32 to TF32.
        torch.backends.cudnn.allow_tf32 = False
        self.place, self.wait, self.version = place, module.synchronize, str(torch.__version__)
        self.device = torch.cuda.get_device_name() if place == "cuda" else place.upper()

    def to_host(self, tensor: Any) -> Array:
        return np.array(tensor.detach().cpu().numpy())

    def tensor(self, array: Array) -> Any:
        return torch.tensor(np.ascontiguousarray(array), device=self.place)

    def call(self, function: Callable[..., Any], *arrays: Array) -> Way:
        return Way(partial(function, *map(self.tensor, arrays)))

    def matmul(self, case: Case, a: Array, b: Array) -> Ways:
        return {"eager": lambda: self.call(torch.matmul, a, b)}

    def linear(self, case: Case, x: Array, weight: Array, bias: Array) -> Ways:
        return {
            "weight (in, out)": lambda: self.call(torch.addmm, bias, x, weight.T),
            "weight (out, in)": lambda: self.call(functional.linear, x, weight, bias),
        }

    def matvec(self, case: Case, x: Array, weight: Array) -> Ways:
        return {
            "weight (in, out)": lambda: self.call(torch.matmul, x, weight),
            "weight (out, in)": lambda: self.call(functional.linear, x, weight.T),
        }

    def gelu(self, case: Case, x: Array) -> Ways:
        return {"eager": lambda: self.call(_gelu, x)}

    def attention(self, case: Case, *arrays: Array) -> Ways:
        return {"eager": lambda: self.call(_causal, *arrays)}

    def backward(self, case: Case, *arrays: Array) -> Ways:
        def gradients(q: Any, k: Any, v: Any, dout: Any) -> list[Any]:
            inputs = [x.requires_grad_() for x in (q, k, v)]
            return list(torch.autograd.grad(_causal(*inputs), inputs, dout))

        return {"eager": lambda: self.call(gradients, *arrays)}

    def eager(self, case: Case, a: Array, b: Array) -> Ways:
        return {"eager": lambda: self.call(torch.add, a, b)}

    def replayed(self, case: Case, a: Array, b: Array) -> Ways:
        if self.place != "cuda":
            raise Unable("it replays graphs only on CUDA")
        graph, add = torch.cuda.CUDAGraph(), self.call(torch.add, a, b).run
        add()
        with torch.cuda.graph(graph):
            total = add()
        self._kept = add  # The graph does not keep its inputs alive.
        return {"CUDA graph": lambda: Way(graph.replay, lambda _: [self.to_host(total)])}

    def readback(self, case: Case, x: Array) -> Ways:
        return {"cpu()": lambda: self.call(self.to_host, x)._replace(fetch=lambda array: [array])}

    def lstm(self, case: Case, x: Array, entering: Array, recurrent: Array, dout: Array) -> Ways:
        layer = torch.nn.LSTM(x.shape[2], x.shape[2], bias=False, device=self.place)
        weights = list(layer.parameters())
        for weight, values in zip(weights, (entering, recurrent), strict=True):
            weight.detach().copy_(self.tensor(case.settings["scale"] * values))

        def gradients(x: Any, dout: Any) -> list[Any]:
            return list(torch.autograd.grad(layer(x)[0], weights, dout))

        return {"nn.LSTM": lambda: self.call(gradients, x.swapaxes(0, 1), dout.swapaxes(0, 1))}

    def generation(self, case: Case, prompt: Array) -> Ways:
        model = self._model(case)

        @torch.inference_mode()  # type: ignore[untyped-decorator]
        def generate(ids: Any) -> Any:
            cache: dict[int, tuple[Any, Any]] = {}
            start, chosen = 0, []

            def attend(layer: int, q: Any, k: Any, v: Any) -> Any:
                if start:
                    k, v = (torch.cat(pair, 2) for pair in zip(cache[layer], (k, v), strict=True))
                cache[layer] = k, v
                return functional.scaled_dot_product_attention(q, k, v, is_causal=not start)

            for _ in range(case.settings["tokens"]):
                hidden = model.hidden(_embedded(model, ids, start), attend)
                start, ids = start + ids.shape[1], model.logits(hidden[:, -1:]).argmax(-1)
                chosen.append(ids)
            return torch.cat(chosen, 1).cpu()

        return {"eager, cached keys": lambda: self.call(generate, prompt)}

    def training(self, case: Case, ids: Array) -> Ways:
        def build(prepared: Callable[[Any], Any]) -> Way:
            model, batch = self._model(case), self.tensor(ids)
            weights = [weight.requires_grad_() for weight in model.weights.values()]
            optimizer = torch.optim.AdamW(weights, LEARNING_RATE, fused=True)

            def loss_of(batch: Any) -> Any:
                hidden = model.hidden(_embedded(model, batch[:, :-1], 0), lambda _, *x: _causal(*x))
                logits = model.logits(hidden).flatten(0, 1)
                return functional.cross_entropy(logits, batch[:, 1:].flatten())

            def step(forward: Callable[[Any], Any]) -> Any:
                optimizer.zero_grad()
                loss = forward(batch)
                loss.backward()
                optimizer.step()
                return loss

            return Way(partial(step, prepared(loss_of)))

        return {"eager": lambda: build(lambda f: f), "torch.compile": lambda: build(torch.compile)}

    def _model(self, case: Case) -> GPT2:
        return GPT2(
            case.settings["config"],
            {name: self.tensor(array) for name, array in case.weights().items()},
            layer_norm=lambda x, weight, bias: functional.layer_norm(x, x.shape[-1:], weight, bias),
            linear=lambda x, weight, bias: functional.linear(x, weight.T, bias),
            gelu=_gelu,
        )


def _embedded(model: GPT2, ids: Any, start: int) -> Any:
    places = model.weights["wpe.weight"][start : start + ids.shape[1]]
    return functional.embedding(ids, model.weights["wte.weight"]) + places
