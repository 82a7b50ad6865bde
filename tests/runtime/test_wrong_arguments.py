"""Each argument of a good call is replaced by junk. The call must raise a wo.Error.

It may work instead only for a value that the parameter's annotation admits.
"""

import inspect
import typing
from collections import abc
from pathlib import Path
from types import UnionType

import numpy as np
import pytest
from checking import prepare
from numpy.typing import ArrayLike, DTypeLike
from small_models import write_gpt2

import webgpu_ops as wo
from webgpu_ops.reference import REFERENCES
from webgpu_ops.reference.record import Call

FILL = """
@group(0) @binding(0) var<storage, read_write> y: array<f32>;
@group(0) @binding(1) var<uniform> a: f32;
@compute @workgroup_size({{workgroupSize}}) fn main() { y[0] = a; }"""


def junk(ctx):
    numbers = [-1, 0, 1.5, np.nan, np.inf, 1j, 2**45, 2**70, 10**400, True]
    containers = [[], [None], [[1], [1, 2]], (1.5, "a"), {}, {1: 2}, {"a": None}, {3}, iter([1])]
    arrays = [np.zeros(0), np.ones((2, 2)), np.array("a"), np.array([1, 2]), ctx.zeros((1, 2, 1))]
    texts = ["", "z", "\0", "\ud800", b"z", Path("missing/a")]
    return [None, object(), ..., *numbers, *containers, *arrays, *texts]


def holds_numbers(value):
    if isinstance(value, list | tuple):
        return all(map(holds_numbers, value))
    return np.asarray(value).dtype.kind in "biuf"


def admits(hint, value, *, data=False):
    """With `data`, numbers are elements, which may be NaN. A bool counts as an integer."""
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in (typing.Union, UnionType):
        if set(typing.get_args(DTypeLike)) <= set(parts):
            return value is None
        if set(typing.get_args(ArrayLike)) <= set(parts):
            return (value is None and type(None) in parts) or holds_numbers(value)
        return any(admits(part, value, data=data or wo.Tensor in parts) for part in parts)
    if kind is typing.Literal:
        return any(value is part for part in parts)
    if kind is bool:
        return isinstance(value, int | None)
    if kind is float:
        return isinstance(value, int | float) and (data or value == value)
    if kind is wo.Tensor and isinstance(value, np.ndarray | list):
        return holds_numbers(value)
    if kind in (abc.Sequence, abc.Iterable, list, tuple):
        items = value.tolist() if isinstance(value, np.ndarray) else value
        ordered = list | tuple | abc.Iterator
        several = isinstance(items, abc.Iterable if kind is abc.Iterable else ordered)
        return several and all(admits(parts[0], x) for x in items)
    return kind is typing.Any or (isinstance(kind, type) and isinstance(value, kind))


def is_meaningful(name, hint, value):
    if name == "seed":  # Whatever NumPy takes.
        return isinstance(value, int | None) or holds_numbers(value)
    return admits(hint, value, data=name.endswith("value"))


def escapes(ctx, function, /, *args, **kwargs):
    """Junk that was taken, and what was raised that is no wo.Error. Defaults are replaced too."""
    function(*args, **kwargs)
    signature = inspect.signature(function, eval_str=True, locals={"Tensor": wo.Tensor})
    good = signature.bind(*args, **kwargs)
    good.apply_defaults()
    named, found = dict(good.arguments), []
    refusals = (wo.Error, AssertionError) if "_ops.testing" in function.__module__ else wo.Error
    for name, parameter in signature.parameters.items():
        many = parameter.kind == parameter.VAR_POSITIONAL
        for value in junk(ctx) if parameter.kind != parameter.VAR_KEYWORD else ():
            try:
                good.arguments = named | {name: (value,) if many else value}
                function(*good.args, **good.kwargs)
                ctx.wait()
            except refusals:
                pass
            except Exception as error:
                found.append(f"{name}={value!r:.20}: {error!r:.100}")
            else:
                if not is_meaningful(name, parameter.annotation, value):
                    found.append(f"{name}={value!r:.20} was accepted")
    return "\n".join(found)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.mark.parametrize("name", REFERENCES)
def test_ops(ctx, name):
    args, kwargs = prepare(ctx, REFERENCES[name].samples[0], requires_grad=False)[1]
    assert escapes(ctx, getattr(wo.ops, name), *args, **kwargs) == ""


def model(ctx):
    write_gpt2(Path(), n_layer=1)
    return wo.models.load(ctx, ".")


def leaf(ctx):
    return ctx.tensor([1.0, 2.0], requires_grad=True)


def export(ctx):
    x = ctx.zeros(2)
    with ctx.record() as recording:
        y = x + x
    return Call(recording.export, "page.html", inputs={"x": x}, outputs={"y": y})


def trace(ctx):
    with ctx.profile() as profile:
        return Call(profile.save, "trace.json")


def dispatch(ctx):
    kernel = ctx.kernel(FILL)

    def call(y: wo.Tensor, a: wo.Tensor | float, threads: int | abc.Sequence[int]):
        kernel(y, a=a, threads=threads)

    return Call(call, ctx.zeros(1), 1, 1)


def formula(ctx):
    scale = ctx.elementwise("a * x")

    def call(a: wo.Tensor | float, x: wo.Tensor | float):
        scale(a=a, x=x)

    return Call(call, 2.0, ctx.zeros(2))


def grad(ctx):
    def assign(value: wo.Tensor | None):
        leaf(ctx).grad = value

    return Call(assign, None)


def backward(ctx):
    def call(gradient: wo.Tensor):
        (leaf(ctx) * 2).backward(gradient)

    return Call(call, ctx.zeros(2))


def load(ctx):
    wo.save("x", {"x": ctx.zeros(2)})
    return Call(wo.load, ctx, "x")


def load_state(ctx):
    optimizer = wo.optim.SGD({"x": leaf(ctx)})
    optimizer.save("state")
    return Call(optimizer.load, "state")


def tune(ctx):
    space, arguments = {"workgroup_size": [1]}, {"y": ctx.zeros(1), "a": 2, "threads": 1}
    return Call(wo.tune, ctx, FILL, space, arguments, reference=np.full(1, 2.0), budget=1)


CALLS = {each.__name__: each for each in (export, trace, dispatch, formula, load, load_state, tune)}
CALLS |= {
    "Context": lambda c: Call(wo.Context),
    "tensor": lambda c: Call(c.tensor, [1.0]),
    "empty": lambda c: Call(c.empty, 2),
    "zeros": lambda c: Call(c.zeros, 2),
    "full": lambda c: Call(c.full, 2, 1),
    "kernel": lambda c: Call(c.kernel, FILL),
    "elementwise": lambda c: Call(c.elementwise, "x + 1"),
    "write": lambda c: Call(c.zeros(2).write, [1, 2]),
    "index": lambda c: Call(c.zeros((2, 2)).__getitem__, 0),
    "grad": grad,
    "backward": backward,
    "random": lambda c: Call(c.random, 1),
    "uniform": lambda c: Call(c.random(1).uniform, 2),
    "integers": lambda c: Call(c.random(1).integers, 0, 5, 2),
    "no_grad": lambda c: Call(wo.no_grad().__call__, len),
    "differentiable": lambda c: Call(wo.differentiable, len),
    "check_gradients": lambda c: Call(wo.testing.check_gradients, wo.ops.neg, [leaf(c)]),
    "assert_close": lambda c: Call(wo.testing.assert_close, leaf(c), [1, 2]),
    "save": lambda c: Call(wo.save, "x.safetensors", {"x": c.zeros(2)}),
    "Linear": lambda c: Call(wo.nn.Linear, c, 2, 2),
    "LayerNorm": lambda c: Call(wo.nn.LayerNorm, c, 2),
    "RMSNorm": lambda c: Call(wo.nn.RMSNorm, c, 2),
    "Embedding": lambda c: Call(wo.nn.Embedding, c, 2, 2),
    "SwiGLU": lambda c: Call(wo.nn.SwiGLU, c, 2),
    "LSTM": lambda c: Call(wo.nn.LSTM, c, 2, 2),
    "AdamW": lambda c: Call(wo.optim.AdamW, {"x": leaf(c)}),
    "SGD": lambda c: Call(wo.optim.SGD, {"x": leaf(c)}),
    "save_state": lambda c: Call(wo.optim.SGD({"x": leaf(c)}).save, "state"),
    "clip_grad_norm": lambda c: Call(wo.optim.clip_grad_norm, {"x": leaf(c)}, 1),
    "models.load": lambda c: model(c) and Call(wo.models.load, c, "."),
    "Gemma": lambda c: Call(wo.models.Gemma, c, "tiny", layers=1),
    "model": lambda c: Call(model(c).__call__, [[1, 2]]),
    "loss": lambda c: Call(model(c).loss, [[1, 2]], [[2, 3]]),
    "prompt_loss": lambda c: Call(model(c).prompt_loss, [1, 2, 3], 1),
    "generate": lambda c: Call(model(c).generate, [[1, 2]], 1),
    "model.save": lambda c: Call(model(c).save, "out"),
    "llmc": lambda c: Call(wo.llmc.matmul_forward, c, *np.ones((4, 1), "float32"), 1, 1, 1, 1),
}


@pytest.mark.parametrize("name", CALLS)
def test_other_calls(ctx, name):
    call = CALLS[name](ctx)
    assert escapes(ctx, *call.args, **call.kwargs) == ""
