"""Every op, given `wo.Size`s: it names the Size in a refusal, or is right at other sizes."""

import numpy as np
import pytest
from browsers import served
from checking import prepare

import webgpu_ops as wo
from webgpu_ops.kernels.elementwise.rules import RULES
from webgpu_ops.reference import REFERENCES
from webgpu_ops.runtime.capture.launchers import replaced
from webgpu_ops.testing import assert_close

ELEMENTWISE = {getattr(rule, "name", "") or op for op, rule in RULES.items() if rule.doc}
ELEMENTWISE |= {"cast", "astype", "clip", "geglu", "gelu", "swiglu", "imag", "nextafter", "where"}
SHAPING = {"broadcast_arrays", "broadcast_to", "expand_dims", "flatten", "squeeze"}
CREATING = {"full", "full_like", "ones", "ones_like", "zeros", "zeros_like"}
GROWTH = 3


def size_of(n):
    """Equal numbers get one Size, so that operands still suit each other."""
    return wo.Size(f"n{n}", n) if n > 1 else n


def grown(n):
    return n + GROWTH if n > 1 else n


def with_each(change, kind, value):
    if isinstance(value, dict):
        return {name: with_each(change, kind, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(with_each(change, kind, item) for item in value)
    return change(value) if type(value) is kind else value


def resized(call, number, kinds):
    """With other numbers in its tensors' shapes, or for its integers, or both."""

    def tensor(x):
        shape = list(map(number, x.shape))
        y = x.device.empty(shape, x.dtype)
        y.write(np.resize(x.numpy(), [getattr(n, "value", n) for n in shape]))
        return y

    for kind in kinds:
        call = with_each(number if kind is int else tensor, kind, call)
    return call


def first_result(name, call):
    result = getattr(wo.ops, name)(*call[0], **call[1])
    return result[0] if isinstance(result, list | tuple) else result


def calls_taken(ctx):
    """Each op that takes its first sample with Sizes, with the plain call and the sized one."""
    for name, reference in REFERENCES.items():
        call = prepare(ctx, reference.samples[0], requires_grad=False)[1]
        for kinds in [wo.Tensor], [int], [wo.Tensor, int]:
            sized = resized(call, size_of, kinds)
            if "Size(" not in repr(with_each(lambda x: x.shape, wo.Tensor, sized)):
                continue
            try:
                first_result(name, sized)
            except wo.ArgumentError as error:
                assert "Size('n" in str(error), f"{name}: {error}"
            else:
                yield name, resized(call, grown, kinds), sized
                break


# One browser, since each op costs a shader.
@pytest.mark.parametrize("browser", ["firefox"], indirect=True)
def test_every_op_is_right_at_other_sizes_or_names_the_size(ctx, tab, tmp_path):
    taken = {name: calls for name, *calls in calls_taken(ctx)}
    assert taken.keys() == (ELEMENTWISE & REFERENCES.keys()) | SHAPING | CREATING
    inputs, values = {}, {}
    for name, (other, sized) in taken.items():
        if name in (*CREATING, "imag"):
            continue  # These read no values.
        tensors = [], []
        replaced(sized, wo.Tensor, tensors[0].append)
        replaced(other, wo.Tensor, tensors[1].append)
        for number, (x, y) in enumerate(zip(*tensors, strict=True)):
            inputs[f"{name}{number}"] = x
            values[f"{name}{number}"] = y.numpy().ravel().tolist()
    with ctx.record() as recording:
        outputs = {name: first_result(name, sized).copy() for name, (_, sized) in taken.items()}
    recording.export(tmp_path / "ops.js", inputs=inputs, outputs=outputs)
    run = """async ([values, growth]) => {
        const module = await import("./ops.js");
        const sizes = Object.entries(module.sizes).map(([name, n]) => [name, n + growth]);
        const program = await module.load();
        return [await program.run(values, Object.fromEntries(sizes)), program.outputs];
    }"""
    with served(tmp_path) as url:
        tab.goto(url)
        results, entries = tab.evaluate(run, [values, GROWTH])
    for name, (other, _) in taken.items():
        expected = first_result(name, other).numpy()
        got = np.reshape(results[name], entries[name]["shape"]).astype(expected.dtype)
        assert_close(got, expected, equal_nan=True)
