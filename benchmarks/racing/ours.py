"""webgpu-ops, through its public API."""

import json
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

import webgpu_ops as wo
from webgpu_ops import ops
from webgpu_ops.dtypes import Array

from .cases import LEARNING_RATE, Case, Way, Ways, random_weights


class Contestant:
    def __init__(self) -> None:
        self.ctx = wo.Context()
        self.version, self.device = version("webgpu-ops"), str(self.ctx.adapter)
        self.wait = self.ctx.wait

    def to_host(self, tensor: wo.Tensor) -> Array:
        return tensor.numpy()

    def call(self, function: Callable[..., Any], *arrays: Array) -> Way:
        tensors = [self.ctx.tensor(array) for array in arrays]
        return Way(lambda: function(*tensors))

    def replay(self, function: Callable[[], Any]) -> Way:
        """The first call records, and later ones replay."""
        recording, results = self.ctx.record(), list[Any]()

        def run() -> Any:
            if results:
                recording.replay()
            else:
                with recording:
                    results.append(function())
            return results[0]

        return Way(run)

    def matmul(self, case: Case, a: Array, b: Array) -> Ways:
        return {"eager": lambda: self.call(ops.matmul, a, b)}

    def linear(self, case: Case, *arrays: Array) -> Ways:
        return {"eager": lambda: self.call(ops.linear, *arrays)}

    def matvec(self, case: Case, x: Array, weight: Array) -> Ways:
        return {
            "weight (in, out)": lambda: self.call(ops.matmul, x, weight),
            "weight (out, in)": lambda: self.call(ops.linear, x, weight.T),
        }

    def gelu(self, case: Case, x: Array) -> Ways:
        return {"eager": lambda: self.call(ops.gelu, x)}

    def attention(self, case: Case, *arrays: Array) -> Ways:
        return {"eager": lambda: self.call(lambda *x: ops.attention(*x, causal=True), *arrays)}

    def backward(self, case: Case, *arrays: Array) -> Ways:
        def gradients(q: wo.Tensor, k: wo.Tensor, v: wo.Tensor, dout: wo.Tensor) -> list[Any]:
            for x in (q, k, v):
                x.requires_grad, x.grad = True, None
            ops.attention(q, k, v, causal=True).backward(dout)
            return [q.grad, k.grad, v.grad]

        return {"eager": lambda: self.call(gradients, *arrays)}

    def eager(self, case: Case, a: Array, b: Array) -> Ways:
        return {"eager": lambda: self.call(ops.add, a, b)}

    def replayed(self, case: Case, a: Array, b: Array) -> Ways:
        return {"replayed": lambda: self.replay(self.call(ops.add, a, b).run)}

    def readback(self, case: Case, x: Array) -> Ways:
        return {"numpy()": lambda: Way(self.ctx.tensor(x).numpy, lambda array: [array])}

    def lstm(self, case: Case, x: Array, entering: Array, recurrent: Array, dout: Array) -> Ways:
        count, steps, hidden = x.shape
        starts, scale = list(range(0, count * steps + 1, steps)), case.settings["scale"]
        # The case's gates are in PyTorch's order; this is ours.
        order = np.arange(4 * hidden).reshape(4, hidden)[[2, 0, 1, 3]].ravel()

        def gradients(x: wo.Tensor, w: wo.Tensor, u: wo.Tensor, dout: wo.Tensor) -> list[Any]:
            for weight in (w, u):
                weight.requires_grad, weight.grad = True, None
            ops.lstm(x @ w, u, starts)[0].backward(dout)
            return [w.grad, u.grad]

        def fetch(results: list[wo.Tensor]) -> list[Array]:
            return [each.numpy().T[order.argsort()] for each in results]

        weights = [scale * each[order].T for each in (entering, recurrent)]
        arrays = x.reshape(-1, hidden), *weights, dout.reshape(-1, hidden)
        return {"eager": lambda: self.call(gradients, *arrays)._replace(fetch=fetch)}

    def generation(self, case: Case, prompt: Array) -> Ways:
        model, count = self._model(case), case.settings["tokens"]
        return {"generate": lambda: Way(lambda: model.generate(prompt, count), lambda ids: [ids])}

    def training(self, case: Case, ids: Array) -> Ways:
        model, tokens, targets = self._model(case), *map(self.ctx.tensor, (ids[:, :-1], ids[:, 1:]))
        optimizer = wo.optim.AdamW(model.parameters(), lr=LEARNING_RATE)

        def step() -> Any:
            optimizer.zero_grad()
            loss = model.loss(tokens, targets)
            loss.backward()
            optimizer.step()
            return loss

        return {"replayed": lambda: self.replay(step)}

    def _model(self, case: Case) -> Any:
        return random_gpt2(self.ctx, case.settings["config"])


def random_gpt2(ctx: wo.Context, config: dict[str, Any]) -> Any:
    from safetensors.numpy import save_file

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        save_file(random_weights(config), Path(folder, "model.safetensors"))
        return wo.models.load(ctx, folder)
