"""What is timed, at sizes that suit the device."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from .. import ops
from ..backends.interface import Adapter
from ..context import Context
from ..dtypes import Array
from ..errors import ArgumentError
from ..optim import AdamW
from ..reference import attention, elementwise, matmul, rows
from ..runtime.tensor import Tensor

Unit = Literal["GFLOP/s", "GB/s"]


class Scale(NamedTuple):
    side: int  # of a square product
    elements: int  # of a tensor that is read once


# The large tensors outgrow a GPU's last cache and still fit the smallest binding limit.
SCALES = {
    "tiny": Scale(128, 1 << 14),
    "small": Scale(1024, 1 << 22),
    "medium": Scale(2048, 1 << 24),
    "large": Scale(4096, 1 << 25),
}


class Case(NamedTuple):
    """`run` and `expected` give one result or a list. `work` counts operations, or least bytes."""

    name: str
    shapes: Sequence[tuple[int, ...]]
    run: Callable[..., Any]
    expected: Callable[..., Any]
    work: int
    unit: Unit
    dtype: str = "float32"
    # From the inputs to the arguments of `run`, for a case that keeps state between calls.
    prepare: Callable[..., Sequence[Any]] | None = None

    def values(self) -> list[Array]:
        draw = np.random.default_rng(0).standard_normal
        return [draw(shape, "float32").astype(self.dtype, copy=False) for shape in self.shapes]

    def inputs(self, context: Context) -> list[Tensor]:
        return [context.tensor(each) for each in self.values()]


def scale_for(adapter: Adapter, name: str | None = None) -> Scale:
    name = name or {"cpu": "small", "discrete": "large"}.get(adapter.kind, "medium")
    if name.lower() not in SCALES:
        raise ArgumentError(f"size must be one of {', '.join(SCALES)}, not {name!r}")
    return SCALES[name.lower()]


def matching(cases: list[Case], words: Sequence[str] | None) -> list[Case]:
    """The cases whose names hold any of `words`."""
    for word in words or ():
        if not any(word.casefold() in case.name.casefold() for case in cases):
            names = dict.fromkeys(case.name.split()[0] for case in cases)
            raise ArgumentError(f"no case is named like {word!r}; try {', '.join(names)}")
    return [c for c in cases if any(w.casefold() in c.name.casefold() for w in words or [""])]


def all_cases(scale: Scale) -> list[Case]:
    return [*_products(scale), *_attentions(scale), *streams(scale)]


def product(label: str, m: int, k: int, n: int, dtype: str = "float32") -> Case:
    name, shapes = f"matmul {label}{m}x{k}x{n}", [(m, k), (k, n)]
    return Case(name, shapes, ops.matmul, np.matmul, 2 * m * k * n, "GFLOP/s", dtype)


def gelu(elements: int) -> Case:
    return _stream("gelu", [(elements,)], ops.gelu, elementwise.gelu, elements)


def attention_gradients(length: int, batch: int = 2) -> Case:
    name, shapes = f"attention forward and backward T{length}", [(batch, 12, length, 64)] * 4
    expected = attention.causal_attention_backward
    return Case(name, shapes, _backward, expected, 6 * _half_product(length, batch), "GFLOP/s")


def _products(scale: Scale) -> list[Case]:
    side, width = scale.side, min(scale.side, 1024)
    tall = scale.elements // width
    m, k, n = side // 4, side * 3 // 4, side * 3
    shapes = [(m, k), (n, k), (n,)]
    return [
        product("", side, side, side),
        product("ragged ", side - 1, side - 1, side - 1),
        product("f16 ", side, side, side, "float16"),
        product("skinny ", 16, width, tall),
        product("long-K ", 64, scale.elements // 64, 64),
        Case(f"linear {m}x{k}x{n}", shapes, ops.linear, matmul.linear, 2 * m * k * n, "GFLOP/s"),
        _stream("matmul matrix-vector", [(tall, width), (width,)], ops.matmul, np.matmul, tall),
        _stream("matmul vector-matrix", [(width,), (width, tall)], ops.matmul, np.matmul, tall),
    ]


def _half_product(length: int, batch: int = 2) -> int:
    """Operations in one of attention's products, over the causal half of the scores."""
    return batch * 12 * length * length * 64


def _attentions(scale: Scale) -> list[Case]:
    length = scale.side // 4
    forward = Case(
        f"attention T{length}",
        [(2, 12, length, 64)] * 3,
        lambda q, k, v: ops.attention(q, k, v, causal=True),
        lambda q, k, v: attention.attention(q, k, v, causal=True),
        2 * _half_product(length),
        "GFLOP/s",
    )
    return [forward, attention_gradients(length)]


def _backward(q: Tensor, k: Tensor, v: Tensor, dout: Tensor) -> list[Tensor | None]:
    for x in (q, k, v):
        x.requires_grad, x.grad = True, None
    ops.attention(q, k, v, causal=True).backward(dout)
    return [q.grad, k.grad, v.grad]


def _stream(
    name: str,
    shapes: list[tuple[int, ...]],
    run: Callable[..., Any],
    expected: Callable[..., Any],
    others: int,
) -> Case:
    """A case that must move each input once, and `others` floats besides."""
    name += " " + "x".join(map(str, max(shapes, key=math.prod)))
    return Case(name, shapes, run, expected, 4 * (sum(map(math.prod, shapes)) + others), "GB/s")


def streams(scale: Scale) -> list[Case]:
    count, width = scale.elements, min(scale.side, 1024)
    matrix, row = (count // width, width), (width,)
    ragged = (matrix[0], width - 1)
    adamw = _stream("adamw", [(count,)] * 2, _step, _first_step, 5 * count)
    return [
        gelu(count),
        _stream("layer_norm", [matrix, row, row], ops.layer_norm, rows.layer_norm, count),
        _stream("rms_norm", [matrix, row], ops.rms_norm, rows.rms_norm, count),
        _stream("softmax", [matrix], ops.softmax, rows.softmax, count),
        _stream("softmax ragged", [ragged], ops.softmax, rows.softmax, math.prod(ragged)),
        _stream("sum of rows", [matrix], lambda x: ops.sum(x, 1), lambda x: x.sum(1), matrix[0]),
        _stream("sum of columns", [matrix], lambda x: ops.sum(x, 0), lambda x: x.sum(0), width),
        _stream("max of all", [(count,)], ops.max, np.max, 1),
        _stream("transpose", [matrix], ops.transpose, np.transpose, count),
        adamw._replace(prepare=_optimizer),
    ]


def _optimizer(parameter: Tensor, gradient: Tensor) -> list[Any]:
    parameter.requires_grad, parameter.grad = True, gradient
    return [AdamW({"p": parameter}, lr=0.1), parameter]


def _step(optimizer: AdamW, parameter: Tensor) -> Tensor:
    optimizer.step()
    return parameter


def _first_step(parameter: Array, gradient: Array) -> Array:
    return np.asarray(parameter * (1 - 0.1 * 0.01) - 0.1 * gradient / (np.abs(gradient) + 1e-8))
