"""A chain of elementwise ops, eager and compiled. It exits with 1 if the target is missed."""

import sys

import numpy as np
from host import timed

import webgpu_ops as wo

TARGET = 3.5


def chain(x: wo.Tensor, y: wo.Tensor) -> wo.Tensor:
    return wo.ops.tanh((x * y + x) * 0.5 - y) * x + 1


def main() -> None:
    a, b = np.random.default_rng(0).normal(size=(2, 1 << 22)).astype("float32")
    with wo.Context() as ctx:
        x, y, fast = ctx.tensor(a), ctx.tensor(b), wo.compile(chain)
        wo.testing.assert_close(fast(x, y), np.tanh((a * b + a) * 0.5 - b) * a + 1)
        cases = {
            "eager": lambda: chain(x, y),
            "compiled": lambda: fast(x, y),
            "x + y": lambda: x + y,
        }
        seconds = timed(ctx, cases, 30)
    print(", ".join(f"{name} {each * 1e3:.1f} ms" for name, each in seconds.items()))
    gain = seconds["eager"] / seconds["compiled"]
    print(f"{gain:.1f} times eager's speed; target {TARGET}")
    sys.exit(gain < TARGET)


if __name__ == "__main__":
    main()
