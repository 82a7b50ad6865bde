"""How long each op's first call spends compiling: python benchmarks/first_calls.py [WORD...]

Kernels are chosen for the adapter and compiled on it, but not run. The times are the processor's.
An op's figure is that of its slowest sample, forward or backward. Exits with 1 above the limit.
"""

import math
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import webgpu_ops as wo
from webgpu_ops.backends import null
from webgpu_ops.backends.interface import Dispatch, Shader
from webgpu_ops.reference import REFERENCES
from webgpu_ops.reference.record import Call, floats, integers
from webgpu_ops.verify.compare import as_tuple, prepare
from webgpu_ops.wgsl.syntax.tokens import SourceError

LIMIT_SECONDS = 5
# The samples are small. These reach the kernels of real models.
LARGE = {
    "matmul": [Call(floats(m, 1024), floats(1024, n)) for m in (1, 16, 1024) for n in (1023, 1024)],
    "attention": [Call(*[floats(1, 8, 256, size)] * 3, causal=True) for size in (64, 128, 256)],
    "softmax": [Call(floats(1024, 1024))],
    "layer_norm": [Call(floats(1024, 1024), floats(1024), floats(1024))],
    "cross_entropy": [Call(floats(16, 50257), integers(16))],
}


def passes(planner: wo.Context, name: str, call: Call, dtype: str) -> Iterator[set[Shader]]:
    """The shaders of the forward pass, and then those of the backward pass."""
    device: Any = planner._queue.device

    def launched() -> set[Shader]:
        planner.wait()
        commands, device.commands = device.commands, []
        return {each.shader._replace(name="") for each in commands if isinstance(each, Dispatch)}

    _, (args, kwargs), _ = prepare(planner, call, dtype)
    result = as_tuple(getattr(wo.ops, name)(*args, **kwargs))[0]
    yield launched()
    if getattr(result, "requires_grad", False):
        result.backward(planner.zeros(result.shape, result.dtype))
        yield launched()


def compile_seconds(context: wo.Context, shader: Shader) -> float:
    start = time.process_time()
    try:
        context._pipeline(shader)
    except SourceError as error:
        print(error)
        return math.inf
    return time.process_time() - start


def main(words: list[str]) -> int:
    context, slowest = wo.Context(), 0.0
    print(context.adapter)
    planner = wo.Context(null.ADAPTER, features=context.features & null.ADAPTER.features)
    planner._limits.update(context.limits)
    planner._traits = context._traits
    seconds: Callable[[Shader], float] = cache(partial(compile_seconds, context))
    for name, reference in REFERENCES.items():
        if words and name not in words:
            continue
        calls = [(call, "float32") for call in [*reference.samples, *LARGE.get(name, ())]]
        taken, worst = max(
            (sum(map(seconds, shaders)), f"{direction} {dtype} {call!r:.70}")
            for call, dtype in [*calls, (reference.samples[0], "float16")]
            for direction, shaders in zip(
                ("forward", "backward"), passes(planner, name, call, dtype), strict=False
            )
        )
        print(f"{name:20} {taken:6.2f} s  {worst}")
        slowest = max(slowest, taken)
    return int(slowest > LIMIT_SECONDS)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
