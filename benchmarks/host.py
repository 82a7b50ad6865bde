"""The host's cost of an op, and of a GPT-2 training step, on a GPU that takes no time.

Run it on a stub device, as docs/performance.md shows. It exits with 1 if a target is missed.
"""

import json
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import wgpu
from safetensors.numpy import save_file
from timing import best_seconds, finished
from wgpu.backends.wgpu_native._ffi import ffi, lib

import webgpu_ops as wo
from webgpu_ops.backends.interface import Dispatch, Script
from webgpu_ops.models.gpt2 import GPT2

OPS, BATCH, ROUNDS = 2048, 128, 25
ADD = """
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<uniform> a: f32;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
    y[id.x] = x[id.x] + a;
}"""
GPT2_124M = {"model_type": "gpt2", "vocab_size": 50257, "n_positions": 1024}
GPT2_124M |= {"n_embd": 768, "n_layer": 12, "n_head": 12}
Work = Callable[[], object]


def floor() -> Work:
    """wgpu's three C calls for each dispatch, and a submit for each batch, with nothing else."""
    device = wgpu.gpu.request_adapter_sync(
        power_preference="high-performance"
    ).request_device_sync()
    module = device.create_shader_module(code=ADD)
    pipeline = device.create_compute_pipeline(layout="auto", compute={"module": module})
    buffers = [device.create_buffer(size=256, usage=x) for x in ("STORAGE", "STORAGE", "UNIFORM")]
    entries = [{"binding": n, "resource": {"buffer": x}} for n, x in enumerate(buffers)]
    group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

    def run() -> None:
        for _ in range(OPS // BATCH):
            encoder = device.create_command_encoder()
            compute_pass = encoder.begin_compute_pass()
            handle = compute_pass._internal
            for _ in range(BATCH):
                lib.wgpuComputePassEncoderSetPipeline(handle, pipeline._internal)
                lib.wgpuComputePassEncoderSetBindGroup(handle, 0, group._internal, 0, ffi.NULL)
                lib.wgpuComputePassEncoderDispatchWorkgroups(handle, 1, 1, 1)
            compute_pass.end()
            device.queue.submit([encoder.finish()])
        lib.wgpuDevicePoll(device._internal, True, ffi.NULL)

    return run


def timed(ctx: wo.Context, cases: Mapping[str, Work], rounds: int) -> dict[str, float]:
    seconds = best_seconds([finished(ctx, work) for work in cases.values()], rounds)
    return dict(zip(cases, seconds, strict=True))


def count_dispatches(ctx: wo.Context, work: Work) -> int:
    device, counts = ctx._queue.device, list[int]()
    submit = device.submit

    def counting(commands: list[object], *rest: object) -> None:
        counts.extend(
            len(x.dispatches) if type(x) is Script else type(x) is Dispatch for x in commands
        )
        submit(commands, *rest)  # type: ignore[arg-type]

    ctx.wait()
    vars(device)["submit"] = counting
    work()
    ctx.wait()
    del vars(device)["submit"]
    return sum(counts)


def ops(ctx: wo.Context) -> bool:
    x, y, w = ctx.zeros(64), ctx.zeros(64), ctx.zeros((64, 64))
    kernel, numbers = ctx.kernel(ADD), np.random.default_rng(0)

    def repeated(op: Work, times: int = OPS) -> Work:
        def run() -> None:
            for _ in range(times):
                op()

        return run

    def with_new_scalars() -> None:
        for number in numbers.random(OPS).tolist():
            x + number

    @wo.compile
    def products(x: wo.Tensor) -> wo.Tensor:
        for _ in range(BATCH):
            x = x @ w  # Products do not fuse, so each is a dispatch.
        return x

    small = wo.compile(lambda x, y: x + y)
    # Each with its target, in times the floor.
    cases: dict[str, tuple[Work, float | None]] = {
        "The floor": (floor(), None),
        "Eager x + y": (repeated(lambda: x + y), 8),
        "Eager x + a new number": (with_new_scalars, 8),
        "Eager x @ w": (repeated(lambda: x @ w), 8),
        "A user's kernel": (repeated(lambda: kernel(x, y, a=1.0, threads=64)), None),
        f"Each of {BATCH} ops in wo.compile": (repeated(lambda: products(x), OPS // BATCH), 2),
        "A compiled function of one op": (repeated(lambda: small(x, y)), None),
    }
    seconds = timed(ctx, {name: work for name, (work, _) in cases.items()}, ROUNDS)
    met = True
    for name, (_, target) in cases.items():
        ratio = seconds[name] / seconds["The floor"]
        verdict = f"  target {target}: {'met' if ratio <= target else 'MISSED'}" if target else ""
        print(f"{name:36}{seconds[name] / OPS * 1e6:7.1f} µs {ratio:5.1f} × the floor{verdict}")
        met &= not target or ratio <= target
    return met


def training_step(ctx: wo.Context) -> None:
    with tempfile.TemporaryDirectory() as folder:
        shapes = GPT2(GPT2_124M).shapes()
        save_file(
            {name: np.zeros(x, "float16") for name, x in shapes.items()},
            f"{folder}/model.safetensors",
        )
        Path(folder, "config.json").write_text(json.dumps(GPT2_124M))
        model = wo.models.load(ctx, folder)
    optimizer, tokens = wo.optim.AdamW(model.parameters()), ctx.zeros((4, 64), "int32")

    def step() -> None:
        model.loss(tokens, tokens).backward()
        optimizer.step()
        optimizer.zero_grad()

    cases: dict[str, Work] = {"eager": step, "compiled": wo.compile(step)}
    for name, seconds in timed(ctx, cases, 8).items():
        count = count_dispatches(ctx, cases[name])
        print(f"GPT-2 124M step on 4 × 64, {name:9}{seconds * 1e3:7.1f} ms, {count} dispatches")


def main() -> None:
    with wo.Context() as ctx:
        print(ctx.adapter)
        met = ops(ctx)
        training_step(ctx)
    sys.exit(not met)


if __name__ == "__main__":
    main()
