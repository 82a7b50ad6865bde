"""Every op and its gradients against PyTorch, at awkward values and sizes."""

from dataclasses import replace

import numpy as np
import pytest
from awkward import assert_same_bits, lower_limits
from checking import DRIVERS, as_tuple, backward, made, map_arrays, on_profiles, poison_pool
from peers import peer_of, torch

from webgpu_ops import ops
from webgpu_ops.reference import REFERENCES
from webgpu_ops.reference.record import Call, floats
from webgpu_ops.verify.awkward import CHANGES, assert_agrees, by_twin, drawn, each_change, edges_of

ELEMENTWISE = [name for name, reference in REFERENCES.items() if reference.arity]
OTHERS = [name for name in REFERENCES if name not in ELEMENTWISE]
WITH_KERNELS = [name for name in OTHERS if REFERENCES[name].own_kernel]


def upstream(outputs, dtype):
    random = np.random.default_rng(1)
    drawn = (random.uniform(-0.5, 0.5, y.shape) for y in outputs)
    return [np.asarray(each + np.copysign(0.5, each), dtype) for each in drawn]


def in_torch(name, arguments, dtype, precision):
    """The outputs, and the gradient of each float input."""
    leaves = []

    def convert(array):
        if array.dtype.kind != "f":
            return torch.tensor(array if array.dtype == bool else array.astype("int64"))
        leaves.append(torch.tensor(array.astype(precision), requires_grad=True))
        return leaves[-1]

    args, kwargs = made(None, map_arrays(convert, arguments))
    outputs = as_tuple(peer_of(REFERENCES[name])(*args, **kwargs))
    for y, w in zip(outputs, upstream(outputs, dtype), strict=True):
        if y.requires_grad and REFERENCES[name].differentiable:
            y.backward(torch.tensor(w.astype(precision)), retain_graph=True)
    gradients = [torch.zeros_like(x) if x.grad is None else x.grad for x in leaves]
    return [x.detach().numpy() for x in (*outputs, *gradients)]


def on_device(ctx, name, arguments, dtype):
    leaves = []

    def convert(array):
        if array.dtype.kind != "f":
            return ctx.tensor(array)
        leaves.append(ctx.tensor(array, requires_grad=True))
        return leaves[-1]

    args, kwargs = made(ctx, map_arrays(convert, arguments))
    outputs = as_tuple(getattr(ops, name)(*args, **kwargs))
    if any(y.requires_grad for y in outputs):
        backward(ctx, outputs, upstream(outputs, dtype))
    gradients = [np.zeros(x.shape, dtype) if x.grad is None else x.grad for x in leaves]
    return [np.asarray(x) for x in (*outputs, *gradients)]


def check(ctx, name, arguments, dtype="float32", note="", **options):
    """Returns our results."""
    inputs = []

    def rounded(array):
        if array.dtype.kind != "f":
            return array
        inputs.append(array.astype(dtype))
        return inputs[-1]

    arguments = map_arrays(rounded, arguments)
    ours = on_device(ctx, name, arguments, dtype)
    outputs = len(ours) - len(inputs)
    precisions = "float32", "float64"
    if not REFERENCES[name].peer:
        twins = (by_twin(name, arguments, each) for each in precisions)
        for index, results in enumerate(zip(ours[:outputs], *twins, strict=True)):
            assert_agrees(*results, f"{note} result {index}", **options)
        return ours
    single, double = (in_torch(name, arguments, dtype, each) for each in precisions)
    for index, results in enumerate(zip(ours, single, double, strict=True)):
        own = {"either_kind": index >= outputs}
        if name == "attention" and index in (1, 2):
            own["floor"] = cancelling_sizes(*inputs[:3], dtype)[index - 1]
        assert_agrees(*results, f"{note} result {index}", **own | options)
    return ours


def cancelling_sizes(q, k, v, dtype):
    """Attention's dq and dk are what is left of float32 terms of these sizes, in either type."""
    q, k, v = (float(abs(x[np.isfinite(x)]).max(initial=0)) for x in (q, k, v))
    weight = 1 if dtype == "float32" else 0.001
    return weight * k * v, weight * q * v


@pytest.mark.parametrize(
    ("profile", "name", "dtype"),
    [
        *((profile, name, dtype) for profile, name in on_profiles(DRIVERS) for dtype in CHANGES),
        *(("gpu-variants", name, "float32") for name in WITH_KERNELS),
    ],
)
def test_awkward_values(context_for, profile, name, dtype):
    arguments, arrays = drawn(REFERENCES[name].awkward or REFERENCES[name].samples[0])
    for note in each_change(dict(enumerate(arrays)), dtype):
        check(context_for(profile), name, arguments, dtype, note)


def test_nan_reaches_the_queries_that_see_it_and_no_other_head(each_device):
    (q, k, v), _ = drawn(Call(*[floats(2, 2, 68, 16)] * 3))[0]
    k[0, 0, 40, 3] = v[0, 1, 40, 3] = np.nan
    y = ops.attention(*map(each_device.tensor, (q, k, v)), causal=True).numpy()
    assert np.isnan(y[0, 0, 40:]).all() and np.isnan(y[0, 1, 40:, 3]).all()
    assert np.isfinite(y[0, 0, :40]).all() and np.isfinite(y[1]).all()


@pytest.mark.parametrize("known_driver", [True, False])
@pytest.mark.parametrize("shape", [(-1,), (-1, 2)])
def test_float16_rounds_to_nearest_even(each_driver, shape, known_driver, monkeypatch):
    """Every float16, each midpoint between two, and the floats on either side of those."""
    if not known_driver:
        monkeypatch.setattr(each_driver, "_traits", replace(each_driver._traits, slow_loads=False))
    halves = np.arange(0x7C01, dtype="uint16").view("float16").astype("float32")
    middles = (halves[:-1] + np.append(halves[1:-1], np.float32(65536))) / 2
    sizes = np.concatenate([halves, middles, np.nextafter(middles, 0), np.nextafter(middles, 1e9)])
    data = np.concatenate([sizes, -sizes]).reshape(shape)
    # Two columns, joined one at a time, are stored an element at a time.
    columns = [ops.cast(each_driver.tensor(x), "float16") for x in np.split(data, data.ndim, -1)]
    half = ops.concat(columns, -1)
    with np.errstate(over="ignore"):
        expected = data.astype("float16")
    assert_same_bits([half.numpy()], [expected])
    assert_same_bits([ops.cast(half, "float32").numpy()], [expected.astype("float32")])


@pytest.mark.parametrize("dtype", ["int32", "uint32", "bool"])
def test_casts_at_the_ends_of_a_range(each_driver, dtype):
    ends = np.float32([0, 0.9, 1e-40, 2**31 - 128, 2**31, 2**32 - 256, 2**32, 1e30, np.inf, np.nan])
    check(each_driver, "cast", ((np.concatenate([ends, -ends]), dtype), {}))


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_each_element_at_the_edges(each_driver, name):
    arguments, options = edges_of(name)
    check(each_driver, name, arguments, **options)


@pytest.mark.parametrize(("device", "name"), on_profiles(DRIVERS), indirect=["device"])
def test_sizes_of_zero_and_one(device, name):
    for sizes in [(0, 3), (3, 0), (1, 1)]:
        arguments, _ = drawn(REFERENCES[name].sized(*sizes))
        if sizes == (3, 0) and REFERENCES[name].refuses_empty:
            with pytest.raises(ValueError, match=REFERENCES[name].refuses_empty):
                on_device(device, name, arguments, "float32")
        else:
            check(device, name, arguments, note=f"{sizes}:")


@pytest.mark.parametrize(("device", "name"), on_profiles(DRIVERS), indirect=["device"])
def test_prime_sizes_past_the_grid_and_binding_limits(device, name, monkeypatch):
    """Twice, with other leftovers in memory, for the same bits."""
    lower_limits(device, monkeypatch)
    arguments, _ = drawn(REFERENCES[name].sized(37, 67))
    first = check(device, name, arguments)
    poison_pool(device)
    assert_same_bits(first, check(device, name, arguments))


@pytest.mark.parametrize("name", WITH_KERNELS)
def test_axes_longer_than_the_loop_budget(ctx, name):
    for sizes in [(1, 70001), (70001, 1)]:
        check(ctx, name, drawn(REFERENCES[name].sized(*sizes))[0], note=f"{sizes}:")
