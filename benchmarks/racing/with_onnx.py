"""ONNX Runtime's WebGPU provider, with inputs and outputs bound on the device."""

import os
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime
import onnxruntime_ep_webgpu

from webgpu_ops.dtypes import Array

from .cases import Case, Unable, Way, Ways


class _Graph:
    """Constants become initializers, which the provider may lay out as it likes."""

    def __init__(self, device: Any, **inputs: Array) -> None:
        self._device, self._inputs = device, inputs
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def __call__(self, op: str, *operands: str | Array, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self.constant(each) for each in operands]
        self._nodes.append(onnx.helper.make_node(op, names, [f"n{len(self._nodes)}"], **attributes))
        return f"n{len(self._nodes) - 1}"

    def constant(self, array: Array) -> str:
        self._constants.append(onnx.numpy_helper.from_array(array, f"c{len(self._constants)}"))
        return f"c{len(self._constants) - 1}"

    def ways(self, output: str, shape: tuple[int, ...], label: str = "") -> Ways:
        return {
            f"{label}{name}": partial(self.way, output, shape, captured=name == "captured")
            for name in ("eager", "captured")
        }

    def way(self, output: str, shape: tuple[int, ...], *, captured: bool, dtype: str = "f4") -> Way:
        def info(name: str, shape: tuple[int, ...], dtype: Any) -> Any:
            kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            return onnx.helper.make_tensor_value_info(name, kind, shape)

        inputs = [info(name, x.shape, x.dtype) for name, x in self._inputs.items()]
        outputs = [info(output, shape, dtype)]
        graph = onnx.helper.make_graph(self._nodes, "case", inputs, outputs, self._constants)
        opsets = [onnx.helper.make_opsetid("", 21)]
        model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)

        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.enable_mem_pattern = 3, not captured
        # Only token ids, which ArgMax gives as int64, may need the CPU's provider.
        options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(dtype == "f4")))
        options.add_provider_for_devices([self._device], {"enableGraphCapture": str(int(captured))})
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, enable_fallback=0
        )
        binding, allocate = session.io_binding(), session.create_ortvalue_from_shape_and_type
        for name, array in self._inputs.items():
            value = allocate(array.shape, array.dtype.type, "webgpu")
            value.update_inplace(array)
            binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output(output, allocate(shape, np.dtype(dtype).type, "webgpu"))
        run = partial(session.run_with_iobinding, binding)
        return Way(run, lambda _: binding.copy_outputs_to_cpu())


class Contestant:
    def __init__(self) -> None:
        os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
        library, name = (
            onnxruntime_ep_webgpu.get_library_path(),
            onnxruntime_ep_webgpu.get_ep_name(),
        )
        onnxruntime.register_execution_provider_library("webgpu", library)
        devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name == name]
        if not devices:
            raise Unable("its WebGPU provider finds no device")
        self.graph = partial(_Graph, devices[0])
        self.version, self.device = onnxruntime.__version__, "Dawn's default adapter"
        # It has no call that waits, but a readback of four bytes does.
        try:
            self.wait = self._reader(np.zeros(1, "float32"))
        except Exception as error:
            if "No supported adapters" in str(error):
                raise Unable("its WebGPU provider refuses this driver") from None
            raise

    def matmul(self, case: Case, a: Array, b: Array) -> Ways:
        graph = self.graph(a=a, b=b)
        return graph.ways(graph("MatMul", "a", "b"), (len(a), b.shape[1]))

    def linear(self, case: Case, x: Array, weight: Array, *bias: Array) -> Ways:
        plain, turned, shape = self.graph(x=x), self.graph(x=x), (len(x), len(weight))
        product = plain("MatMul", "x", weight.T)
        ways = plain.ways(plain("Add", product, *bias) if bias else product, shape, "MatMul, ")
        return ways | turned.ways(turned("Gemm", "x", weight, *bias, transB=1), shape, "Gemm, ")

    def matvec(self, case: Case, x: Array, weight: Array) -> Ways:
        return self.linear(case, x, weight.T)

    def gelu(self, case: Case, x: Array) -> Ways:
        graph = self.graph(x=x)
        return graph.ways(graph("Gelu", "x", approximate="tanh"), x.shape)

    def attention(self, case: Case, q: Array, k: Array, v: Array) -> Ways:
        graph = self.graph(q=q, k=k, v=v)
        return graph.ways(_attend(graph, "q", "k", "v", q.shape[2], q.shape[3]), v.shape)

    def eager(self, case: Case, a: Array, b: Array, captured: bool = False) -> Ways:
        graph, name = self.graph(a=a, b=b), "captured" if captured else "eager"
        return {name: lambda: graph.way(graph("Add", "a", "b"), a.shape, captured=captured)}

    def replayed(self, case: Case, a: Array, b: Array) -> Ways:
        return self.eager(case, a, b, captured=True)

    def readback(self, case: Case, x: Array) -> Ways:
        return {"copy_outputs_to_cpu": lambda: Way(self._reader(x), list)}

    def generation(self, case: Case, prompt: Array) -> Ways:
        return {op: partial(self._generator, case, prompt, op) for op in ("MatMul", "Gemm")}

    def backward(self, case: Case, *arrays: Array) -> Ways:
        raise Unable("it does not compute gradients")

    lstm = training = backward

    def _generator(self, case: Case, prompt: Array, product: str) -> Way:
        """One graph holds all the steps, with their keys and values."""
        graph, config = self.graph(ids=prompt.astype("int32")), case.settings["config"]
        arrays, width, heads = case.weights(), config["n_embd"], config["n_head"]
        weights = {name: graph.constant(array) for name, array in arrays.items()}
        head, cache = graph.constant(arrays["wte.weight"].T), dict[tuple[str, int], str]()

        def norm(name: str, x: str) -> str:
            return graph(
                "LayerNormalization", x, weights[f"{name}.weight"], weights[f"{name}.bias"]
            )

        def dense(name: str, x: str) -> str:
            weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
            if product == "Gemm":
                return graph("Gemm", x, weight, bias)
            return graph("Add", graph("MatMul", x, weight), bias)

        def attend(block: str, packed: str, time: int) -> str:
            split = graph("Reshape", packed, np.array([1, time, 3 * heads, -1]))
            split, parts = graph("Transpose", split, perm=[0, 2, 1, 3]), []
            for i in range(3):
                part = graph("Slice", split, *np.array([[i * heads], [(i + 1) * heads], [1]]))
                if i and (block, i) in cache:
                    part = graph("Concat", cache[block, i], part, axis=2)
                cache[block, i] = part
                parts.append(part)
            out = _attend(graph, parts[0], parts[1], parts[2], time, width // heads)
            out = graph("Transpose", out, perm=[0, 2, 1, 3])
            return graph("Reshape", out, np.array([time, width]))

        ids, start, chosen = graph("Reshape", "ids", np.array([-1])), 0, []
        for time in [prompt.shape[1], *[1] * (case.settings["tokens"] - 1)]:
            places = arrays["wpe.weight"][start : start + time]
            x = graph("Add", graph("Gather", weights["wte.weight"], ids), places)
            for block in (f"h.{layer}" for layer in range(config["n_layer"])):
                packed = dense(f"{block}.attn.c_attn", norm(f"{block}.ln_1", x))
                x = graph("Add", x, dense(f"{block}.attn.c_proj", attend(block, packed, time)))
                inner = dense(f"{block}.mlp.c_fc", norm(f"{block}.ln_2", x))
                inner = graph("Gelu", inner, approximate="tanh")
                x = graph("Add", x, dense(f"{block}.mlp.c_proj", inner))
            last = norm("ln_f", graph("Slice", x, *np.array([[time - 1], [time], [0]])))
            best = graph("ArgMax", graph("MatMul", last, head), axis=1, keepdims=0)
            ids, start = graph("Cast", best, to=onnx.TensorProto.INT32), start + time
            chosen.append(ids)
        out = graph("Reshape", graph("Concat", *chosen, axis=0), np.array([1, -1]))
        return graph.way(out, (1, len(chosen)), captured=False, dtype="i4")

    def _reader(self, x: Array) -> Any:
        graph = self.graph(x=-x)
        run, fetch = graph.way(graph("Neg", "x"), x.shape, captured=False)
        assert fetch
        return partial(fetch, run())


def _attend(graph: _Graph, q: str, k: str, v: str, queries: int, dim: int) -> str:
    """Causal, from separate ops: its fused attention gave wrong values on lavapipe 26."""
    scaled = graph("Mul", q, np.array(dim**-0.5, "float32"))
    scores = graph("MatMul", scaled, graph("Transpose", k, perm=[0, 1, 3, 2]))
    if queries > 1:
        scores = graph("Add", scores, np.triu(np.full((queries, queries), -1e9, "float32"), 1))
    return graph("MatMul", graph("Softmax", scores), v)
