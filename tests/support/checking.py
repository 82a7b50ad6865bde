"""Compare ops with their float64 twins."""

import dataclasses

import numpy as np

import webgpu_ops as wo
from webgpu_ops.reference import REFERENCES
from webgpu_ops.reference.record import Drawn, Made

FLOAT16_TOLERANCE = 3e-3
DRIVERS = ["default", "swiftshader"]
DEVICES = [*DRIVERS, "gpu-variants"]
PROFILES = [*DEVICES, "small-bindings"]


def on_profiles(profiles, names=REFERENCES):
    """(profile, name) pairs. An op with no kernel of its own gets only the first profile."""
    return [
        (profile, name)
        for name in names
        for profile in (profiles if REFERENCES[name].own_kernel else profiles[:1])
    ]


def assert_close(actual, expected, tolerance=1e-5):
    """Within `tolerance` of each element's size plus the typical size. NaN must match NaN."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    rtol = tolerance if actual.dtype.kind == "f" else 0
    finite = expected[np.isfinite(expected)].astype("float64")
    typical = np.sqrt(np.mean(finite**2)) if finite.size else 0
    wo.testing.assert_close(actual, expected, rtol=rtol, atol=rtol * typical, equal_nan=True)


def map_arrays(function, value, kind=np.ndarray):
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, dict):
        return {name: map_arrays(function, item, kind) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return type(value)(map_arrays(function, item, kind) for item in value)
    return value


def as_tuple(result):
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def prepare(ctx, call, dtype="float32", requires_grad=True):
    """A call's (args, kwargs) on the host and on the device, and the pairs of float inputs."""
    random, pairs = np.random.default_rng(0), []

    def rounded(array):
        return array.astype(dtype).astype("float64") if array.dtype.kind == "f" else array

    def upload(array):
        if array.dtype.kind != "f":
            return ctx.tensor(array)
        # An input that holds infinities is a constant mask.
        differentiable = requires_grad and bool(np.isfinite(array).all())
        tensor = ctx.tensor(array, dtype, requires_grad=differentiable)
        if differentiable:
            pairs.append((array, tensor))
        return tensor

    drawn = map_arrays(lambda each: each.draw(random), (call.args, call.kwargs), Drawn)
    host = map_arrays(rounded, drawn)
    return made(None, host), made(ctx, map_arrays(upload, host)), pairs


def made(ctx, arguments):
    return map_arrays(lambda each: ctx and each.make(ctx), arguments, Made)


def check_op(ctx, name, call, dtype="float32"):
    reference = REFERENCES[name]
    tolerance = reference.tolerance if dtype == "float32" else FLOAT16_TOLERANCE
    functions = getattr(wo.ops, name), reference.function
    check_function(ctx, *functions, call, dtype, tolerance, reference.differentiable)


def check_function(ctx, function, twin, call, dtype="float32", tolerance=1e-5, differentiable=True):
    """Check the values of one call, and its gradients against the twin's finite differences."""
    poison_pool(ctx)
    (args, kwargs), device, pairs = prepare(ctx, call, dtype)

    def expected():
        with np.errstate(all="ignore"):
            return [np.array(each) for each in as_tuple(twin(*args, **kwargs))]

    outputs = as_tuple(function(*device[0], **device[1]))
    for output, value in zip(outputs, expected(), strict=True):
        assert (output.dtype.kind == "f") == (value.dtype.kind == "f")
        assert output.dtype.kind != "f" or output.dtype == (dtype if pairs else "float32")
        assert_close(output, value, tolerance)
    if not (pairs and differentiable and any(y.dtype.kind == "f" for y in outputs)):
        assert not any(output.requires_grad for output in outputs)
        return

    random = np.random.default_rng(1)
    weights = [np.asarray(random.standard_normal(each.shape), dtype) for each in outputs]
    backward(ctx, outputs, weights)

    def loss():
        return sum((y * w).sum() for y, w in zip(expected(), weights, strict=True))

    for array, tensor in pairs:
        assert (tensor.grad.shape, tensor.grad.dtype) == (tensor.shape, tensor.dtype)
        check_gradient(tensor.grad.numpy().astype("float64"), array, loss, tolerance, random)


def backward(ctx, outputs, weights):
    pairs = [(y, ctx.tensor(w)) for y, w in zip(outputs, weights, strict=True) if y.requires_grad]
    if len(pairs) == 1:
        pairs[0][0].backward(pairs[0][1])
    else:
        sum(wo.ops.sum(y * w) for y, w in pairs).backward()


def check_gradient(gradient, array, loss, tolerance, random):
    """Along a random direction, an error in any element shows at about the error's whole norm."""
    assert np.isfinite(gradient).all()
    original, step = array.copy(), 1e-7
    for _ in range(3):
        direction = random.standard_normal(array.shape)
        array[...] = original + step * direction
        above = loss()
        array[...] = original - step * direction
        slope = (above - loss()) / (2 * step)
        array[...] = original
        error = abs((gradient * direction).sum() - slope)
        # The floor covers gradients that cancel to nothing, and the differences' own rounding.
        assert error <= 3 * tolerance * (np.linalg.norm(gradient) + 0.1), (error, slope)


def put_first(monkeypatch, family, variant):
    """Returns the list of plans that the variant then makes, so a test can tell that it ran."""
    plans = []

    def plan(context, problem):
        plans.append(variant.plan(context, problem))
        return plans[-1]

    chosen = dataclasses.replace(variant, devices="any", plan=plan, suits=lambda problem: True)
    monkeypatch.setitem(vars(family), "variants", [chosen, *family.variants])
    return plans


def poison_pool(ctx):
    """Leave NaN in recycled buffers, so that reading unwritten memory shows."""
    held = [ctx.full(1 << power, np.nan) for power in range(6, 13) for _ in range(4)]
    del held
