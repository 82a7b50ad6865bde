"""ctx.elementwise, against NumPy in float64."""

from pathlib import Path

import numpy as np
import pytest

import webgpu_ops as wo
from webgpu_ops.kernels.elementwise.builder import FUNCTIONS

SPECIAL = [0, 1, -1, 0.5, -0.5, 2.5, 8, 89, -89, 1e-6, 12345.678, -3e30, np.inf, -np.inf, np.nan]
X = np.float32([*SPECIAL, *np.random.default_rng(0).normal(0, 3, 100)])
I = np.int32([0, 1, -1, 2, 7, -7, 31, 32, 40, 2**31 - 1, -(2**31)])  # noqa: E741


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def smoothstep(x):
    t = np.clip((x + 1) / 3, 0, 1)
    return t * t * (3 - 2 * t)


OF_X = {
    **{
        f"{name}(x)": getattr(np, name)
        for name in "abs sign floor ceil round trunc sqrt exp exp2 log log2".split()  # noqa: SIM905
        + "sin cos tan asin acos atan cosh sinh tanh isnan isinf".split()  # noqa: SIM905
    },
    "sigmoid(x)": sigmoid,
    "silu(x)": lambda x: x * sigmoid(x),
    "gelu(x)": lambda x: x * sigmoid(1.5957691216 * (x + 0.044715 * x**3)),
    "relu(x)": lambda x: np.maximum(x, 0),
    "max(x, 0.0) + minimum(x, 1)": lambda x: np.maximum(x, 0) + np.minimum(x, 1),
    "clamp(x, -1, 2) + saturate(x)": lambda x: np.clip(x, -1, 2) + np.clip(x, 0, 1),
    "step(0.25, x) + smoothstep(-1, 2, x)": lambda x: (x >= 0.25) + smoothstep(x),
    "fract(x)": lambda x: x - np.floor(x),
    "inverseSqrt(x)": lambda x: 1 / np.sqrt(x),
    "pow(x, 5.0) ": lambda x: x**5,
    "-x ** 2 + x ** 3": lambda x: -(x**2) + x**3,
    "select(0.1 * x, log(x), x > 0)": lambda x: np.where(x > 0, np.log(x), 0.1 * x),
    "x != x || x > 0 && !(x >= 2)": lambda x: np.isnan(x) | ((x > 0) & (x < 2)),
}
OF_X_AND_Y = {
    "x % y": np.mod,
    "atan2(x, y)": np.atan2,
    "min(x, y) * maximum(x, y)": lambda x, y: np.minimum(x, y) * np.maximum(x, y),
    "where(x < y, x / y, y)": lambda x, y: np.where(x < y, x / y, y),
}


def assert_matches(actual, expected):
    with np.errstate(over="ignore"):
        expected = expected.astype(actual.dtype)
    np.testing.assert_allclose(actual.numpy(), expected, rtol=2e-5, atol=1e-30, strict=True)


@pytest.mark.parametrize("formula", OF_X)
def test_functions_of_one_float(each_driver, formula):
    # These cancel infinities, or overflow one step earlier than float64 does.
    x = X[np.abs(X) < 88] if formula.startswith(("-x", "cosh", "sinh", "gelu", "silu")) else X
    with np.errstate(all="ignore"):
        expected = OF_X[formula](x.astype("float64"))
    result = each_driver.elementwise(formula)(x=each_driver.tensor(x)).numpy()
    assert (result.dtype == bool) == (expected.dtype == bool)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(result, expected.astype(result.dtype), rtol=2e-5, atol=1e-30)


@pytest.mark.parametrize("formula", OF_X_AND_Y)
def test_functions_of_two_floats_broadcast(each_driver, formula):
    x, y = each_driver.tensor(X[:, None]), each_driver.tensor(X[:30])
    with np.errstate(all="ignore"):
        expected = OF_X_AND_Y[formula](X[:, None].astype("float64"), X[:30].astype("float64"))
    assert_matches(each_driver.elementwise(formula)(x=x, y=y), expected)


def test_every_function_is_tested():
    text = Path(__file__).read_text(encoding="utf-8") + " ".join(OF_X)
    ops = {*wo.ops.__all__, "gelu_exact"}
    assert [name for name in FUNCTIONS if f"{name}(" not in text and name not in ops] == []


def test_exact_results(each_driver):
    powers = each_driver.tensor(2.0 ** np.arange(-126, 128))
    assert each_driver.elementwise("log2(x)")(x=powers).numpy().tolist() == [*range(-126, 128)]
    x, y = np.float32([[6], [-6], [7.5], [1], [0], [-0.5]]), np.float32([3, -3, 0.1, 0, np.inf])
    result = each_driver.elementwise("x // y")(x=each_driver.tensor(x), y=each_driver.tensor(y))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(result.numpy(), x // y)


def test_powers_that_float32_can_hold_are_exact(each_driver):
    roots = np.arange(1.0, 4096)[:, None] * 2.0 ** np.array([0, -20, 9])
    cases = [(roots**2, 0.5), (roots**2, -0.5), (roots**2, 1.5), (roots**4, 0.25), (roots**4, 2.75)]
    cases += [(roots, 5), (-roots, 7), (roots, -4), (np.arange(-126.0, 128), None)]
    for base, exponent in cases:
        base, exponent = (2.0, base) if exponent is None else (base, exponent)
        base, exponent = np.broadcast_arrays(base, exponent)
        with np.errstate(over="ignore"):
            exact = base**exponent
            held = (np.float32(base) == base) & (np.float32(exact) == exact) & (abs(exact) > 1e-38)
        found = each_driver.tensor(base[held]) ** each_driver.tensor(exponent[held])
        assert held.sum() > 10
        np.testing.assert_array_equal(found.numpy(), exact[held])
    assert (each_driver.tensor([8.0, 27.0]) ** (1 / 3)).numpy().tolist() == [2, 3]
    tens = each_driver.tensor(10.0 ** np.arange(-37, 39))
    assert wo.ops.log10(tens).numpy().tolist() == [*range(-37, 39)]


def test_any_power_is_within_four_units_in_the_last_place(each_driver):
    random = np.random.default_rng(0)
    base = np.float32(np.exp(random.normal(size=20_000) * 10 ** random.uniform(-4, 1, 20_000)))
    exponent = np.float32(random.uniform(-87, 88, base.size) / (np.log(np.float64(base)) + 1e-12))
    exact = np.float64(base) ** exponent
    found = (each_driver.tensor(base) ** each_driver.tensor(exponent)).numpy()
    assert (abs(found - exact) / np.spacing(np.float32(exact))).max() < 4


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_nextafter_takes_one_step(each_driver, dtype):
    info = np.finfo(dtype)
    sizes = np.array([0, info.smallest_subnormal, info.tiny, 1, 1.5, info.max, np.inf], dtype)
    a = np.concatenate([sizes, -sizes, sizes[:1] * np.nan])[:, None]
    found = wo.ops.nextafter(each_driver.tensor(a), each_driver.tensor(a.T))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(found.numpy(), np.nextafter(a, a.T), strict=True)


def test_bitcast(each_driver):
    x = each_driver.tensor(X)
    bits = each_driver.elementwise("bitcast<u32>(x) ^ 0x80000000u")(x=x)
    np.testing.assert_array_equal(bits.numpy(), (-X).view("uint32"), strict=True)
    same = each_driver.elementwise("bitcast<f32>(bitcast < i32 > (bitcast<i32>(n)))")(n=bits)
    np.testing.assert_array_equal(same.numpy(), -X, strict=True)


@pytest.mark.parametrize(
    ("formula", "peer"),
    [
        ("inverseSqrt(x)", "rsqrt"),
        ("exp2(x)", "exp2"),
        ("saturate(x)", lambda x: x.clamp(0, 1)),
        ("clamp(1, x, 2)", lambda x: x.new_ones(()).clamp(x, x.new_tensor(2))),
    ],
)
def test_values_and_gradients_at_the_edges_are_pytorchs(each_driver, formula, peer):
    """For functions that are no ops. test_numbers.py has the rest."""
    torch = pytest.importorskip("torch")
    edges = np.float32([0, 1, -1, 2, 0.5, 40, -40, 1e20, -1e20, np.inf, -np.inf, np.nan])
    ours, theirs = (make(edges, requires_grad=True) for make in (each_driver.tensor, torch.tensor))
    y = each_driver.elementwise(formula)(x=ours)
    expected = (getattr(torch, peer) if isinstance(peer, str) else peer)(theirs)
    wo.ops.sum(y).backward()
    expected.sum().backward()
    assert_matches(y, expected.detach().numpy())
    assert_matches(ours.grad, theirs.grad.numpy())


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
def test_integers_behave_as_in_numpy(each_driver, dtype):
    i, j = I.astype(dtype)[:, None], I.astype(dtype)
    tensors = {"i": each_driver.tensor(i), "j": each_driver.tensor(j)}
    for formula in [
        "i // j + 3 * (i % j)",
        "(i << j) ^ (i >> j) | ~i & 12",
        "-i * abs(j) + i ** 5",
    ]:
        with np.errstate(all="ignore"):
            expected = eval(formula, {"i": i, "j": j})
        result = each_driver.elementwise(formula)(**tensors).numpy()
        np.testing.assert_array_equal(result, expected, formula, strict=True)


@pytest.mark.parametrize(
    ("formula", "dtype", "expected"),
    [
        ("a * x + i", None, np.float32([-2, 7])),
        ("i / 2", None, np.float32([0.5, 1])),
        ("a * h", None, np.float16([1, 2])),
        ("mix(h, x, 0.5) + fma(i, i, 1)", None, np.float32([1.5, 6.75])),
        ("x", "int32", np.int32([-1, 2])),
        ("x + 1.5", "bool", np.array([False, True])),
        ("m + m", None, np.int32([2, 0])),
        ("(m ^ true) and not m", None, np.array([False, True])),
        ("1 if m else 0.5", None, np.float32([1, 0.5])),
        ("u32(i) * 0x80000001u + u32(i32(1.5f)) + bool(x)", None, np.uint32([2**31 + 3, 4])),
        ("f32(i) * 2 ** 32 / (n * n)", None, np.float32([0.25, 0.5])),
        ("\tpi *\r\n a", None, np.array(2 * np.pi, "float32")),
        ("op + self + y + shared", None, np.float32([4, 8])),
    ],
)
def test_types(ctx, formula, dtype, expected):
    given = {"a": 2, "n": np.int64(2**17), "x": ctx.tensor([-1.5, 2.5]), "i": ctx.tensor([1, 2])}
    given |= {"h": ctx.tensor([0.5, 1], "float16"), "m": ctx.tensor([True, False])}
    given |= dict.fromkeys(["op", "self", "y", "shared"], ctx.tensor([1.0, 2.0]))
    function = ctx.elementwise(formula, dtype=dtype)
    result = function(**{name: given[name] for name in function._names if name != "pi"})
    np.testing.assert_array_equal(result.numpy(), expected, strict=True)


def test_windows_variants_and_empty_tensors(each_profile):
    x, y = np.random.default_rng(0).normal(size=(2, 70, 301)).astype("float32")
    saxpy, tensor = each_profile.elementwise("a * x + y"), each_profile.tensor
    result = saxpy(a=2, x=tensor(x), y=tensor(y[0])).numpy()
    np.testing.assert_array_equal(result, 2 * x + y[0])
    assert saxpy(a=2, x=tensor(x[:0]), y=1).numpy().shape == (0, 301)


@pytest.mark.parametrize(
    "formula",
    [
        "sin(x) * cos(y) + atan2(x, y) - tanh(x * y) / sqrt(y) + log2(y) * exp(-x)",
        "y ** x + x ** 2 - x ** 3 + log(y) + abs(x) + x % y + floor(x)",
        "max(x, y) * min(x, 0.3) + sigmoid(x) + silu(y) * gelu(x) + clamp(x, -1, y)",
        "select(x, sqrt(x) + log(x), x > 0) + sqrt(max(x, 0.0)) + (y > 1)",
    ],
)
def test_gradients_match_differences(ctx, formula):
    names = {**vars(np), "max": np.maximum, "min": np.minimum, "clamp": np.clip}
    names |= {name: OF_X[f"{name}(x)"] for name in ("sigmoid", "silu", "gelu")}
    names["select"] = lambda no, yes, condition: np.where(condition, yes, no)
    random = np.random.default_rng(1)
    x, y, dy = random.normal(size=(5, 7)), random.uniform(0.5, 2, 7), random.normal(size=(5, 7))

    def slope(dx, dy):
        with np.errstate(all="ignore"):
            high, low = (eval(formula, names | {"x": x + s * dx, "y": y + s * dy}) for s in (1, -1))
        return (high - low) / 2e-6

    tensors = {"x": ctx.tensor(x, requires_grad=True), "y": ctx.tensor(y, requires_grad=True)}
    ctx.elementwise(formula)(**tensors).backward(ctx.tensor(dy))
    expected = {"x": dy * slope(1e-6, 0), "y": (dy * slope(0, 1e-6)).sum(0)}
    for name, tensor in tensors.items():
        np.testing.assert_allclose(tensor.grad.numpy(), expected[name], 1e-4, 1e-5, equal_nan=False)


def test_gradients_follow_autograd(ctx):
    x = ctx.tensor([3.0], "float16", requires_grad=True)
    product = ctx.elementwise("a * b")
    product(a=x, b=x).backward()
    assert (x.grad.item(), x.grad.dtype) == (6, "float16")
    with wo.no_grad():
        assert not product(a=x, b=x).requires_grad
    result = product(a=x, b=x)
    x.write([1.0])
    with pytest.raises(wo.ArgumentError, match="has since changed"):
        result.backward()


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("", "found its end"),
        ("x +", "found its end"),
        ("2 x", "expected an operator, but found 'x'"),
        ("x > 0 ? x : 0", "found '?'; write select"),
        ("2x", "'2x' is not a number"),
        ("max(x, 1", "expected ',' or ')'"),
        ("x; {{ 1 }}", "found ';'"),
        ("np.tanh(x)", "found '.'"),
        ("erfc(x)", "no function 'erfc'"),
        ("vec4<f32>(x)", "no function 'vec4<f32>'"),
        ("bitcast<u32>(x > 0)", "not a bool"),
        ("max(x)", "max takes 2"),
        ("0 < x < 1", "cannot be chained"),
        ("x ^ 2", "a power is written **"),
        ("x && true", "takes bools"),
        ("select(x > 0, x, 0)", "condition must be bool"),
        ("i32(x) + u32(x)", "mixes int32 and uint32"),
        ("u32(x) + -1", "does not fit uint32"),
        ("x * 1e39", "does not fit float32"),
        ("x * 9 ** 9 ** 9", "has no value"),
        ("x + 1 / 0", "has no value"),
        ("x + z", "missing argument 'z'"),
        ("z", "unknown argument 'x'"),
        ("(" * 1500 + "x" + ")" * 1500, "nested too deeply"),
    ],
    ids=lambda text: text[:24],
)
def test_errors_quote_the_formula(ctx, formula, cause):
    with pytest.raises(wo.ArgumentError) as caught:
        ctx.elementwise(formula)(x=ctx.zeros(2))
    assert repr(formula) in str(caught.value)
    assert cause in str(caught.value)


def test_bad_arguments(ctx, context_for):
    add, x = ctx.elementwise("x + y"), ctx.zeros(2)
    for y, cause in [
        (ctx.zeros(3), r"'y' \(3,\) do not broadcast"),
        ("text", "'y' must be a Tensor or a number"),
        (context_for("gpu-variants").zeros(2), "another Context"),
    ]:
        with pytest.raises(wo.ArgumentError, match=cause):
            add(x=x, y=y)
    with pytest.raises(wo.ArgumentError, match="by name"):
        add(x, x)
    with pytest.raises(wo.LimitError, match="at most 4000"):
        ctx.elementwise("x + " * 1000 + "x")
