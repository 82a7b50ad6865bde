"""Run generated shaders beside their twins, in a process that a compiler's abort can end."""

import os
import sys
import warnings

import numpy as np
from dx12 import uses_fxc
from generated_shaders import GROUPS, ROW_WORDS, SIZE, generate
from processes import run_python

import webgpu_ops as wo
from webgpu_ops.backends.interface import Dispatch, Shader, Slot

SWIFTSHADER = "/usr/lib/chromium/vk_swiftshader_icd.json"


def run_apart(code, adapter=None):
    """With this process's modules at hand, and SwiftShader if `adapter` asks for it."""
    drivers = {"VK_ADD_DRIVER_FILES": SWIFTSHADER} if adapter == "swiftshader" else {}
    result = run_python(code, PYTHONPATH=os.pathsep.join(sys.path), **drivers)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def compare_in_a_process(seeds, adapter=None, *, sanitize=False):
    code = f"import generated_runs; generated_runs.compare({seeds!r}, {adapter!r}, {sanitize})"
    assert run_apart(code, adapter).count("agrees") == len(seeds)


def compare(seeds, adapter, sanitize):
    plain, ctx = wo.Context(adapter), wo.Context(adapter, sanitize=sanitize)
    warnings.simplefilter("error")
    for seed in seeds:
        print("seed", seed, end=" ", flush=True)
        source, twin = generate(seed, for_fxc=uses_fxc(ctx))
        shape = 2, GROUPS * SIZE, ROW_WORDS
        start = np.random.default_rng(seed).integers(0, 2**32, shape, "uint32")
        x, expected = map(plain.tensor, start)
        as_the_driver_runs_it(plain, twin, x, expected)
        assert (expected.numpy() != start[1]).any(axis=1).all()
        # Every other grid runs in parts.
        ctx._limits["max-compute-workgroups-per-dimension"] = GROUPS - seed % 2
        x, y = map(ctx.tensor, start)
        ctx.kernel(source)(x, y, gain=3, workgroups=GROUPS)
        np.testing.assert_array_equal(y.numpy(), expected.numpy())
        print("agrees")


def as_the_driver_runs_it(ctx, source, x, y):
    slots = Slot(0, 0, "read-only-storage"), Slot(0, 1, "storage")
    shader = Shader("twin", source, "main", slots, ())
    ranges = x._range(), y._range()
    ctx._queue.append(Dispatch(ctx._pipeline(shader), ranges, (), (GROUPS, 1, 1), shader))
