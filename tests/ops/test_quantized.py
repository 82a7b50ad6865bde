"""Float16 and quantised weights, against the values that the gguf package finds in their blocks."""

import tracemalloc

import numpy as np
import pytest
from checking import assert_close
from quantized_weights import FORMATS, TYPES, gguf, random_blocks, random_weight
from sanitizing import sanitizers

import webgpu_ops as wo
from webgpu_ops import ops
from webgpu_ops.backends import null
from webgpu_ops.kernels.matvec import Norm, matvec_into
from webgpu_ops.kernels.views import view
from webgpu_ops.quantized import quantize, stored_weight, weight_view

pytestmark = pytest.mark.filterwarnings("error:.*sanitizer")
sanitizer = sanitizers("default")


def normal(*shape, seed=1):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def check_products(ctx, name, rows=(1, 9)):
    # Rows start inside groups, and the last group is not full.
    shape = (37, 256 if name.endswith("k") else 288 if name == "q8_0" else 320)
    weight, values = random_weight(ctx, name, shape)
    bias = normal(37)
    for m in rows:
        x = normal(m, shape[1])
        assert_close(ops.linear(ctx.tensor(x), weight, ctx.tensor(bias)), x @ values.T + bias)
    ids = np.array([36, 0, 17, 17])
    np.testing.assert_array_equal(ops.embedding(weight, ctx.tensor(ids)).numpy(), values[ids])


@pytest.mark.parametrize("name", TYPES[1:])
def test_products_and_rows(each_profile, name):
    check_products(each_profile, name)


@pytest.mark.parametrize("name", ["float16", "q4_0", "q6_k"])
def test_under_the_sanitizer(sanitizer, name):
    check_products(sanitizer, name, rows=[1])


@pytest.mark.quick
@pytest.mark.parametrize("name", ["q8_0", "q4_0"])
def test_quantize_rounds_as_gguf_does(ctx, name):
    values = normal(1100, 288) * np.float32(10) ** np.linspace(-9, 4, 1100, dtype="f4")[:, None]
    values[3], values[4, :32] = 0, np.arange(32) * 4 + 2.5 + 0.5 * (np.arange(32) == 31)
    kind = gguf.GGMLQuantizationType[name.upper()]
    expected = gguf.dequantize(gguf.quantize(values, kind), kind)
    weight = quantize(ctx, values, name)
    np.testing.assert_array_equal(weight.numpy(), expected)
    assert (weight.shape, weight.dtype) == (values.shape, name)
    assert weight.nbytes == pytest.approx(gguf.quantize(values, kind).nbytes, abs=544)
    np.testing.assert_array_equal(quantize(ctx, values.T, name, axis=0).numpy(), expected.T)


@pytest.mark.parametrize("name", ["float16", "q4_k"])
def test_gradients_flow_through(each_device, name):
    ctx = each_device
    weight, values = random_weight(ctx, name, (20, 256))
    host, dy = normal(2, 3, 256), normal(2, 3, 20)
    x, bias = ctx.tensor(host, requires_grad=True), ctx.tensor(normal(20), requires_grad=True)
    weight.requires_grad = name == "float16"
    ops.linear(x, weight, bias).backward(ctx.tensor(dy))
    assert_close(x.grad, dy @ values)
    assert_close(bias.grad, dy.sum((0, 1)))
    if name == "float16":
        assert weight.grad.dtype == "float16"
        assert_close(weight.grad, np.einsum("abo,abi->oi", dy, host), 1e-3)


@pytest.mark.parametrize("axis", [0, 1])
def test_matmul_takes_blocks_along_either_axis(ctx, axis):
    weight = quantize(ctx, normal(64, 96), "q8_0", axis=axis)
    for x in normal(64), normal(2, 5, 64):
        assert_close(ctx.tensor(x) @ weight, x @ weight.numpy().astype("float64"))


def test_float16_inputs(ctx):
    weight, values = random_weight(ctx, "q8_0", (9, 64))
    x = normal(1, 64).astype("float16")
    y = ops.linear(ctx.tensor(x), weight)
    assert y.dtype == "float16"
    assert_close(y, x @ values.T, 1e-3)


@pytest.mark.parametrize(("m", "k"), [(1, 256), (3, 13)])
def test_a_layer_in_one_dispatch(each_profile, m, k):
    ctx = each_profile
    names = ("q4_k", "float16", "q5_0") if k == 256 else ("float32", "float16", "float32")
    weights, values = zip(
        *map(random_weight, [ctx] * 3, names, [(21, k), (130, k), (3, k)]), strict=True
    )
    x, gain, bias, addend = normal(m, k), normal(k, seed=2), normal(154), normal(m, 154, seed=3)
    normed = x / np.sqrt(np.mean(np.float64(x) ** 2, 1, keepdims=True) + 0.25) * (gain + 1)
    given = view(ctx.tensor(x))
    norm = Norm(view(ctx.tensor(gain)), 0.25, 1.0)

    y, matrices = ctx.tensor(addend), list(map(weight_view, weights))
    ends = {"bias": view(ctx.tensor(bias)), "addend": view(ctx.tensor(addend))}
    matvec_into("test", view(y), given, matrices, norm=norm, accumulate=True, **ends)
    assert_close(y, normed @ np.vstack(values).T + bias + 2 * addend)

    y, pair = ctx.empty((m, 21)), [matrices[0], matrices[1].sliced(0, 100, 21)]
    matvec_into("test", view(y), given, pair, norm=norm, activation="silu", gated=True)
    gate, up = normed @ values[0].T, normed @ values[1][100:121].T
    assert_close(y, gate / (1 + np.exp(-gate)) * up)


@pytest.mark.parametrize(
    ("profile", "m", "k"),
    [("default", 1, 576), ("gpu-variants", 2, 1056), ("gpu-variants", 4, 4128)],
)
def test_long_rows(context_for, profile, m, k):
    ctx = context_for(profile)
    weight, values = random_weight(ctx, "q4_0", (11, k))
    assert_close(ops.linear(ctx.tensor(normal(m, k)), weight), normal(m, k) @ values.T)


def test_a_recording_replays(ctx):
    weight, values = random_weight(ctx, "q8_0", (37, 288))
    x = ctx.zeros((1, 288))
    with ctx.record() as recording:
        y = ops.linear(x, weight)
    del weight
    ctx.zeros(37 * 288 * 34 // 32 // 4)  # This would take the weight's buffer, were it free.
    x.write(normal(1, 288))
    recording.replay()
    assert_close(y, normal(1, 288) @ values.T)


@pytest.mark.parametrize(
    ("source", "dtype", "stored"),
    [
        ("q4_k", None, "q4_k"),
        ("q4_k", "q8_0", "q8_0"),
        ("q4_k", "float16", "float16"),
        ("q4_k", "float32", "float32"),
        ("float16", None, "float16"),
        ("float64", None, "float32"),
        ("narrow", "q4_0", "float16"),
        ("vector", "q4_0", "float32"),
    ],
)
def test_how_a_checkpoints_tensor_is_stored(ctx, source, dtype, stored):
    blocks = random_blocks("q4_k", (3, 256))
    values = blocks.numpy()
    values = {"narrow": values[:, :40], "vector": values[0]}.get(source, values)
    given = blocks if source in FORMATS else values.astype(source if "float" in source else "f4")
    weight = stored_weight(ctx, given, dtype, "w")
    assert weight.dtype == stored
    np.testing.assert_allclose(weight.numpy(), values, 0, np.abs(values).max() / 200, False)


def test_quantising_never_holds_the_matrix_in_float32():
    source = np.ones((8192, 1024), "float16")
    with wo.Context(null.ADAPTER) as ctx:
        tracemalloc.start()
        quantize(ctx, source, "q4_0")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < source.size * 4 / 2


@pytest.mark.quick
def test_refusals(ctx):
    weight, x = quantize(ctx, normal(4, 32), "Q4_0"), ctx.zeros((1, 32))
    broken = random_blocks("q6_k", (1, 256))
    broken.data[0, 208:] = 255
    with wo.Context(null.ADAPTER) as other:
        for message, call in {
            "take no gradient": lambda: setattr(weight, "requires_grad", True),
            "quantised weights": lambda: setattr(weight, "grad", x),
            "not Quantized": lambda: ops.gelu(weight),
            "x must be a Tensor": lambda: ops.linear(weight, weight),
            "x must be float32": lambda: ops.linear(ctx.zeros((1, 32), "int32"), weight),
            r"must be \(\.\.\., in\)": lambda: ops.linear(ctx.zeros((1, 4)), weight),
            "different Contexts": lambda: ops.linear(other.zeros((1, 32)), weight),
            "dtype must be one of": lambda: quantize(ctx, normal(4, 32), "q4_k"),
            "must be a matrix": lambda: quantize(ctx, normal(32), "q8_0"),
            "multiple of 32": lambda: quantize(ctx, normal(32, 4), "q8_0"),
            "not finite": lambda: quantize(ctx, np.full((1, 32), np.nan), "q8_0"),
            "too large for q4_0": lambda: quantize(ctx, np.full((1, 32), 1e6), "q4_0"),
            "broken holds values": lambda: stored_weight(ctx, broken, None, "broken"),
        }.items():
            with pytest.raises(wo.ArgumentError, match=message):
                call()


@pytest.mark.parametrize("shape", [(0, 32), (3, 0)])
def test_empty_weights(ctx, shape):
    weight = quantize(ctx, np.zeros(shape), "q8_0")
    assert weight.numpy().shape == shape
    y = ops.linear(ctx.zeros((1, shape[1])), weight)
    np.testing.assert_array_equal(y.numpy(), np.zeros((1, shape[0])))


def test_in_a_compiled_function(ctx):
    weights = [random_weight(ctx, "q4_0", (32, 64), seed) for seed in (0, 1)]
    fast = wo.compile(lambda x, weight: ops.relu(ops.linear(x * 2, weight) + 0.01))
    for m in (1, 9):
        for weight, values in weights:
            x = ctx.tensor(normal(m, 64), requires_grad=True)
            before = 2 * normal(m, 64) @ values.T + 0.01
            y = fast(x, weight)
            y.backward(ctx.full(y.shape, 1))
            assert_close(y, np.maximum(before, 0))
            assert_close(x.grad, 2 * (before > 0) @ values)


@pytest.mark.parametrize("start", [1, 64])
def test_spans_as_inputs_and_weights(ctx, start):
    flat, table = normal(200), normal(12, 64).astype("float16")
    x, weight = ctx.tensor(flat).span(start, start + 64), ctx.tensor(table).span(3, 10)
    assert_close(ops.linear(x, weight), flat[start : start + 64] @ np.float64(table[3:10]).T)
