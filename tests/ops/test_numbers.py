"""Every op and its gradients against PyTorch, at awkward values and sizes."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from awkward import CHANGES, assert_agrees, assert_same_bits, each_change, lower_limits
from checking import as_tuple, map_arrays, poison_pool
from peers import PEERS, torch

from webgpu_ops import ops
from webgpu_ops.kernels.elementwise.rules import RULES
from webgpu_ops.reference import REFERENCES
from webgpu_ops.reference.lstm import lstm_call
from webgpu_ops.reference.record import Call, Drawn, bools, floats, integers


def positive(*shape):
    return floats(*shape, low=0.5)


ELEMENTWISE = {name: RULES[name].arity for name in ops.__all__ if name in RULES}
UNARY = [name for name, arity in ELEMENTWISE.items() if arity == 1]
BINARY = [name for name, arity in ELEMENTWISE.items() if arity == 2]
NOT_ELEMENTWISE = [name for name in ops.__all__ if name not in UNARY + BINARY]
# A call of each op on two sizes.
SIZED = {
    **dict.fromkeys([*UNARY, "flatten", "transpose"], lambda m, n: Call(positive(m, n))),
    **dict.fromkeys(BINARY, lambda m, n: Call(positive(m, n), positive(n))),
    **dict.fromkeys(["sum", "mean", "max", "argmax"], lambda m, n: Call(positive(m, n), 1)),
    **dict.fromkeys(["softmax", "log_softmax"], lambda m, n: Call(floats(m, n))),
    "where": lambda m, n: Call(bools(m, n), floats(m, n), floats(n)),
    "cast": lambda m, n: Call(floats(m, n), "int32"),
    "reshape": lambda m, n: Call(floats(m, n), (n, m)),
    "tile": lambda m, n: Call(floats(m, 1), (2, n)),
    "concat": lambda m, n: Call([floats(m, n), floats(m, 1)], 1),
    "take_along_axis": lambda m, n: Call(floats(2, m + 1), integers(2, n, high=m + 1), 1),
    "embedding": lambda m, n: Call(floats(3, n), integers(m, high=3)),
    "matmul": lambda m, n: Call(positive(2, m, n), positive(2, n, 3)),
    "linear": lambda m, n: Call(positive(m, n), positive(3, n), positive(3)),
    "cross_entropy": lambda m, n: Call(floats(m, n), integers(m, high=n), reduction="none"),
    "layer_norm": lambda m, n: Call(floats(m, n), floats(n), floats(n), eps=0.1),
    "rms_norm": lambda m, n: Call(floats(m, n), floats(n), eps=0.1),
    "rope": lambda m, n: Call(floats(1, 2, m, 2 * n)),
    "attention": lambda m, n: Call(floats(1, 2, m, 3), floats(1, 1, n, 3), floats(1, 1, n, 5)),
    # PyTorch's side walks each row in Python. test_hard_cases.py has the long sequences.
    "lstm": lambda m, n: lstm_call(min(n, 67), [0, min(m, 1), min(m, 7)]),
}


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

    args, kwargs = map_arrays(convert, arguments)
    outputs = as_tuple(PEERS[name](*args, **kwargs))
    if outputs[0].requires_grad:
        weights = [torch.tensor(w.astype(precision)) for w in upstream(outputs, dtype)]
        torch.autograd.backward(outputs, weights)
    gradients = [torch.zeros_like(x) if x.grad is None else x.grad for x in leaves]
    return [x.detach().numpy() for x in (*outputs, *gradients)]


def on_device(ctx, name, arguments, dtype):
    leaves = []

    def convert(array):
        if array.dtype.kind != "f":
            return ctx.tensor(array)
        leaves.append(ctx.tensor(array, requires_grad=True))
        return leaves[-1]

    args, kwargs = map_arrays(convert, arguments)
    outputs = as_tuple(getattr(ops, name)(*args, **kwargs))
    if outputs[0].requires_grad:
        weights = [ctx.tensor(w) for w in upstream(outputs, dtype)]
        if len(outputs) == 1:
            outputs[0].backward(weights[0])
        else:
            sum(ops.sum(y * w) for y, w in zip(outputs, weights, strict=True)).backward()
    gradients = [np.zeros(x.shape, dtype) if x.grad is None else x.grad for x in leaves]
    return [np.asarray(x) for x in (*outputs, *gradients)]


def drawn(call):
    """The (args, kwargs), and the float arrays among them."""
    random, arrays = np.random.default_rng(0), []
    arguments = map_arrays(lambda each: each.draw(random), (call.args, call.kwargs), Drawn)
    map_arrays(arrays.append, arguments)
    return arguments, [array for array in arrays if array.dtype.kind == "f"]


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
    single, double = (in_torch(name, arguments, dtype, each) for each in ("float32", "float64"))
    for index, results in enumerate(zip(ours, single, double, strict=True)):
        own = {"either_kind": index >= len(ours) - len(inputs)}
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
        *itertools.product(["default", "swiftshader"], ops.__all__, CHANGES),
        *itertools.product(["gpu-variants"], NOT_ELEMENTWISE, ["float32"]),
    ],
)
def test_awkward_values(context_for, profile, name, dtype):
    # The first LSTM is slow in PyTorch; the first attention hides keys, which is tested below.
    own = {"lstm": SIZED["lstm"](5, 7), "attention": SIZED["attention"](19, 37)}
    arguments, arrays = drawn(own.get(name, REFERENCES[name].samples[0]))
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


SIZES = [
    0,
    1e-37,
    1e-20,
    1e-7,
    0.3,
    0.5,
    0.999,
    1,
    2,
    3,
    9.9,
    10,
    33,
    87,
    88.7,
    89,
    1e7,
    1e20,
    2e38,
]
EDGES = np.array([*SIZES, np.inf, *(-size for size in SIZES), -np.inf, np.nan])


@pytest.mark.parametrize("name", UNARY + BINARY)
def test_each_element_at_the_edges(each_driver, name):
    args = (EDGES,) if name in UNARY else tuple(np.meshgrid(EDGES, EDGES))
    # Far out in these tails PyTorch gives 0 where we do not, or keeps a subnormal that we flush.
    has_tail = name in ("tanh", "gelu", "geglu", "swiglu")
    size = np.fmax(abs(args[-1]), 1) if name in BINARY else 1
    options = {"floor": 1e-15 * size, "either_kind": name in BINARY} if has_tail else {}
    check(each_driver, name, (args, {}), alone=True, **options)


@pytest.mark.parametrize("name", ops.__all__)
def test_sizes_of_zero_and_one(each_driver, name):
    for sizes in [(0, 3), (3, 0), (1, 1)]:
        arguments, _ = drawn(SIZED[name](*sizes))
        if sizes == (3, 0) and name in ("max", "argmax", "cross_entropy"):
            with pytest.raises(ValueError, match=r"no elements|no classes"):
                on_device(each_driver, name, arguments, "float32")
        else:
            check(each_driver, name, arguments, note=f"{sizes}:")


@pytest.mark.parametrize("name", ops.__all__)
def test_prime_sizes_past_the_grid_and_binding_limits(each_driver, name, monkeypatch):
    """Twice, with other leftovers in memory, for the same bits."""
    lower_limits(each_driver, monkeypatch)
    arguments, _ = drawn(SIZED[name](37, 67))
    first = check(each_driver, name, arguments)
    poison_pool(each_driver)
    assert_same_bits(first, check(each_driver, name, arguments))


@pytest.mark.parametrize("name", NOT_ELEMENTWISE)
def test_axes_longer_than_the_loop_budget(ctx, name):
    for sizes in [(1, 70001), (70001, 1)]:
        check(ctx, name, drawn(SIZED[name](*sizes))[0], note=f"{sizes}:")
