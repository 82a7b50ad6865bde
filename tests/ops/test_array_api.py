"""The namespace against array-api-strict, and the libraries and protocols that rest on it."""

import gc
import inspect
import weakref

import array_api_extra as xpx
import array_api_strict as strict
import numpy as np
import pytest
from checking import as_tuple, map_arrays
from einops import array_api as einops
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import webgpu_ops as wo
from webgpu_ops.backends import null
from webgpu_ops.ops.namespace import STANDARD
from webgpu_ops.reference.record import Call

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FLOAT, INTEGERS, BOOL = ["float32"], ["int32", "uint32"], ["bool"]
NUMBERS = FLOAT + INTEGERS
ANY = NUMBERS + BOOL
NARROWED = {"float64": "float32", "int64": "int32", "uint64": "uint32"}
ELEMENTS = {
    "float32": st.integers(-24, 24).map(lambda n: n / 4)
    | st.sampled_from([np.nan, np.inf, -np.inf]),
    "int32": st.integers(-9, 9),
    "uint32": st.integers(0, 9),
    "bool": st.booleans(),
}


@pytest.fixture(scope="module")
def xp(ctx):
    with strict.ArrayAPIStrictFlags(api_version="2024.12"):
        yield ctx.zeros(1).__array_namespace__()


class Draw:
    """Arguments for one call, with arrays of one type."""

    def __init__(self, draw, types):
        self.draw, self.dtype = draw, draw(st.sampled_from(types))

    def pick(self, *options):
        return self.draw(st.sampled_from(options))

    def integer(self, low, high):
        return self.draw(st.integers(low, high))

    def array(self, shape=None, dtype=None, dims=0, side=0):
        shapes = npst.array_shapes(min_dims=dims, max_dims=3, min_side=side, max_side=4)
        dtype = dtype or self.dtype
        return self.draw(
            npst.arrays(dtype, shapes if shape is None else shape, elements=ELEMENTS[dtype])
        )

    def several(self, **options):
        found = npst.mutually_broadcastable_shapes(**options, max_dims=2, min_side=0, max_side=4)
        return [self.array(shape) for shape in self.draw(found).input_shapes]

    def axis(self, x):
        return self.integer(-x.ndim, x.ndim - 1)

    def axes(self, x):
        return self.draw(st.none() | npst.valid_tuple_axes(x.ndim))


def unary(d):
    return Call(d.array())


def binary(d):
    a, b = d.several(num_shapes=2)
    return Call(*d.pick((a, b), (a, b), (a, d.array(()).item()), (d.array(()).item(), b)))


def by_counts(d):
    return Call(x := d.array(), np.asarray(abs(d.array(x.shape))))


def reduction(d, side=0):
    return Call(x := d.array(side=side), axis=d.axes(x), keepdims=d.pick(False, True))


def along(d, *extra, side=0, **named):
    return Call(x := d.array(dims=1, side=side), *extra, axis=d.axis(x), **named)


def take(d):
    x = d.array(dims=1, side=1)
    size = x.shape[axis := d.axis(x)]
    return Call(x, d.array((d.integer(0, 4),), "int32") % (2 * size) - size, axis=axis)


def repeat(d):
    axis = d.axis(x := d.array(dims=1))
    counts = abs(d.array((x.shape[axis],), "int32"))
    return Call(x, d.pick(d.integer(0, 3), counts), axis=axis)


def of_type(d, *arguments, **named):
    return Call(*arguments, dtype=d.pick(None, np.dtype(d.dtype)), **named)


def each(names, types, make):
    return dict.fromkeys(names.split(), (types, make))


def shape(d):
    return d.array().shape


CASES = {
    **each(
        "acos acosh asin asinh atan atanh cos cosh exp expm1 log log10 log1p log2 reciprocal "
        "signbit sin sinh sqrt tan tanh",
        FLOAT,
        unary,
    ),
    **each(
        "abs ceil conj floor isfinite isinf isnan negative positive real round sign square trunc",
        NUMBERS,
        unary,
    ),
    **each(
        "add floor_divide greater greater_equal less less_equal maximum minimum multiply "
        "remainder subtract",
        NUMBERS,
        binary,
    ),
    **each("atan2 copysign divide hypot logaddexp nextafter", FLOAT, binary),
    **each("equal not_equal", ANY, binary),
    **each("logical_and logical_or logical_xor", BOOL, binary),
    **each("bitwise_and bitwise_or bitwise_xor", INTEGERS + BOOL, binary),
    **each("bitwise_left_shift bitwise_right_shift", INTEGERS, by_counts),
    "pow": (NUMBERS, by_counts),
    "logical_not": (BOOL, unary),
    "bitwise_invert": (INTEGERS + BOOL, unary),
    "clip": (
        NUMBERS,
        lambda d: Call(
            x := d.array(), min=d.pick(None, 1), max=d.pick(None, 3, np.full_like(x, 2))
        ),
    ),
    "where": (ANY, lambda d: Call(d.array((ab := d.several(num_shapes=2))[0].shape, "bool"), *ab)),
    **each("sum prod", NUMBERS, reduction),
    **each("max min", NUMBERS, lambda d: reduction(d, side=1)),
    **each("all any count_nonzero", ANY, reduction),
    **each("argmax argmin", NUMBERS, lambda d: along(d, side=1)),
    **each("std var", FLOAT, lambda d: along(d, correction=d.pick(0, 0.5, 1))),
    **each(
        "cumulative_prod cumulative_sum",
        NUMBERS,
        lambda d: along(d, include_initial=d.pick(False, True)),
    ),
    **each("sort argsort", NUMBERS, lambda d: along(d, descending=d.pick(False, True))),
    "mean": (FLOAT, reduction),
    "diff": (NUMBERS, lambda d: along(d, n=d.integer(0, 3))),
    "nonzero": (ANY, lambda d: Call(d.array(dims=1))),
    "searchsorted": (
        NUMBERS,
        lambda d: Call(np.sort(d.array((5,))), d.array(), side=d.pick("left", "right")),
    ),
    "unique_all": (INTEGERS + BOOL, unary),
    "matmul": (NUMBERS, lambda d: Call(*d.several(signature="(m?,k),(k,n?)->(m?,n?)"))),
    "vecdot": (NUMBERS, lambda d: Call(*d.several(signature="(k),(k)->()"))),
    "tensordot": (
        NUMBERS,
        lambda d: Call(x := d.array(dims=1), d.array((x.shape[-1], 2)), axes=d.pick(0, 1)),
    ),
    **each("expand_dims flip unstack", ANY, along),
    **each("tril triu", ANY, lambda d: Call(d.array(dims=2), k=d.integer(-5, 5))),
    "broadcast_arrays": (ANY, lambda d: Call(*d.several(num_shapes=3))),
    "broadcast_to": (ANY, lambda d: Call(x := d.array(), shape=(d.integer(0, 2), *x.shape))),
    "concat": (
        ANY,
        lambda d: Call([x := d.array(dims=1), d.array(x.shape)], axis=d.pick(None, d.axis(x))),
    ),
    "stack": (ANY, lambda d: Call([x := d.array(), d.array(x.shape)], axis=d.pick(0, -1))),
    "matrix_transpose": (ANY, lambda d: Call(d.array(dims=2))),
    "moveaxis": (ANY, lambda d: Call(x := d.array(dims=1), d.axis(x), d.axis(x))),
    "permute_dims": (
        ANY,
        lambda d: Call(x := d.array(), axes=(*d.draw(st.permutations(range(x.ndim))),)),
    ),
    "repeat": (ANY, repeat),
    "reshape": (
        ANY,
        lambda d: Call(x := d.array(), shape=x.shape[::-1], copy=d.pick(None, True, False)),
    ),
    "roll": (
        ANY,
        lambda d: Call(x := d.array(dims=1), shift=d.integer(-9, 9), axis=d.pick(None, d.axis(x))),
    ),
    "squeeze": (ANY, lambda d: Call(d.array()[None, ..., None], axis=d.pick(0, -1, (0, -1)))),
    "tile": (ANY, lambda d: Call(d.array(), shape(d))),
    "take": (ANY, take),
    "take_along_axis": (
        ANY,
        lambda d: Call(x := d.array(dims=1, side=1), d.array(x.shape, "int32") % x.shape[-1]),
    ),
    **each("zeros ones", ANY, lambda d: of_type(d, shape(d))),
    **each("zeros_like ones_like", ANY, lambda d: of_type(d, d.array())),
    "full": (ANY, lambda d: of_type(d, shape(d), fill_value=d.array(()).item())),
    "full_like": (ANY, lambda d: of_type(d, d.array(), fill_value=d.array(()).item())),
    "asarray": (ANY, lambda d: of_type(d, d.array(side=1).tolist())),
    "astype": (INTEGERS + BOOL, lambda d: Call(d.array(), np.dtype(d.pick(*ANY)))),
    "arange": (
        NUMBERS,
        lambda d: of_type(d, d.integer(0, 9), stop=d.integer(0, 9), step=d.pick(1, 3, -2)),
    ),
    "linspace": (
        FLOAT,
        lambda d: of_type(
            d, d.integer(-9, 9), 0.3, num=d.integer(0, 9), endpoint=d.pick(False, True)
        ),
    ),
    "eye": (ANY, lambda d: of_type(d, d.integer(0, 4), d.pick(None, 0, 3), k=d.integer(-5, 5))),
    "meshgrid": (
        NUMBERS,
        lambda d: Call(*(d.array((n,)) for n in shape(d)), indexing=d.pick("xy", "ij")),
    ),
}


def run(namespace, name, call):
    arguments = map_arrays(lambda x: namespace.asarray(x.copy()), (call.args, call.kwargs))
    args, kwargs = map_arrays(lambda of: getattr(namespace, of.name), arguments, np.dtype)
    return [np.from_dlpack(y) for y in as_tuple(getattr(namespace, name)(*args, **kwargs))]


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=5)
@given(data=st.data())
def test_a_function_agrees_with_strict(xp, name, data):
    types, make = CASES[name]
    call = make(Draw(data.draw, types))
    for ours, theirs in zip(run(xp, name, call), run(strict, name, call), strict=True):
        expected = theirs.astype(NARROWED.get(theirs.dtype.name, theirs.dtype))
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(ours, expected, 2e-5, 1e-6, strict=True)
        else:
            np.testing.assert_array_equal(ours, expected, strict=True)


@pytest.mark.quick
def test_every_function_is_there_and_takes_the_standards_arguments(xp):
    newer = {"broadcast_shapes", "isin"}
    functions = {name for name in strict.__all__ if inspect.isfunction(getattr(strict, name))}
    assert {name for name in functions - newer if "array_" not in name} == STANDARD
    for name in STANDARD:
        parameters = inspect.signature(getattr(strict, name)).parameters.values()
        ours = inspect.signature(getattr(xp, name))
        placed = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        named = {each.name: 0 for each in parameters if each.kind == each.KEYWORD_ONLY}
        ours.bind(*placed, **named)
        named |= {each.name: 0 for each in placed if each.kind == each.POSITIONAL_OR_KEYWORD}
        ours.bind(*(each for each in placed if each.name not in named), **named)
        assert name in wo.ops.__all__


def test_types(xp):
    for a in ANY:
        ours, theirs = getattr(xp, a), getattr(strict, a)
        for kind in "bool", "integral", "signed integer", "numeric", ("real floating", "bool"):
            assert xp.isdtype(ours, kind) == strict.isdtype(theirs, kind)
        for b in ANY:
            assert xp.can_cast(ours, getattr(xp, b)) == strict.can_cast(theirs, getattr(strict, b))
    for a in [*ANY, "float16"]:
        for b in [*(xp.ones(1, dtype=of) for of in {*ANY, "float16"} - {*INTEGERS}), 1, 1.5, True]:
            assert xp.result_type(a, b) == (xp.ones(1, dtype=a) + b).dtype
    assert xp.finfo(xp.empty(2))[:5] == (
        32,
        2**-23,
        (2 - 2**-23) * 2**127,
        (2**-23 - 2) * 2**127,
        2**-126,
    )
    assert xp.iinfo(xp.empty_like(xp.arange(2)))[:3] == (32, 2**31 - 1, -(2**31))
    info = xp.__array_namespace_info__()
    assert info.dtypes(kind="integral") == {"int32": xp.int32, "uint32": xp.uint32}
    assert info.default_dtypes()["indexing"] == xp.argmax(xp.ones(2)).dtype
    for bad in (
        lambda: xp.finfo(xp.int32),
        lambda: xp.result_type(*INTEGERS),
        lambda: xp.isdtype(xp.bool, "a"),
    ):
        with pytest.raises(wo.ArgumentError):
            bad()
    with pytest.raises(AttributeError, match="the types are float32"):
        _ = xp.float64


@pytest.mark.parametrize(
    "ends", [(-1, 1, 11), (0, 2 * np.pi, 1000), (1e-30, 1, 7), (1e6, 1e6 + 1, 50), (3, -7, 100_001)]
)
def test_ramps_round_once(each_driver, ends):
    found, exact = each_driver.linspace(*ends).numpy(), np.linspace(*ends)
    np.testing.assert_array_equal(found[[0, -1]], np.float32(exact[[0, -1]]))
    assert (abs(found - exact) <= 0.55 * np.spacing(abs(found)) + 1e-14).all()


def test_devices_and_copies(ctx, xp, context_for):
    x, other = xp.asarray([1.0, 2.0]), context_for("gpu-variants")
    assert x.device is ctx and x.__array_namespace__() is xp
    assert xp.asarray(x) is x.to_device(ctx) is x.astype("float32", copy=False) is x
    moved = x.to_device(other)
    assert moved.device is xp.asarray(moved).device is xp.ones_like(moved).device is other
    assert xp.eye(2, device=other).device is other.ones_like(x).device is other
    for copy in xp.asarray(x, copy=True), xp.reshape(x, (2,), copy=True), x.copy(), x.flatten(), +x:
        copy[0] = 9
    assert x.tolist() == moved.tolist() == [1, 2]
    with pytest.raises(ValueError, match="copy=False"):
        xp.asarray([1], copy=False)
    with pytest.raises(ValueError, match="api_version"):
        x.__array_namespace__(api_version="1999.12")


def test_a_namespace_does_not_keep_its_context():
    context = wo.Context(null.ADAPTER)
    context.zeros(2).sum()
    alive = weakref.ref(context)
    del context
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("dtype", [*ANY, "float16"])
def test_dlpack(xp, dtype):
    torch = pytest.importorskip("torch")
    values = np.arange(6).reshape(2, 3).astype(dtype)
    x = xp.from_dlpack(torch.tensor(values).T)
    for found in np.from_dlpack(x), torch.from_dlpack(x).numpy():
        np.testing.assert_array_equal(found, values.T, strict=True)
    with pytest.raises(BufferError):
        x.__dlpack__(copy=False)


@pytest.mark.parametrize(
    "expression",
    [
        "einops.rearrange(x, '(a b) c -> c b a', a=2)",
        "einops.rearrange([x, x], 'n a b -> a (b n)')",
        "[einops.reduce(x, 'a b -> b', how) for how in ('min', 'max', 'sum', 'mean', 'prod')]",
        "einops.repeat(x, 'a b -> (r a) b 2', r=2)",
        "einops.unpack(*einops.pack([x, x[:, 0]], 'a *'), 'a *')",
        "xpx.at(x, x > 0).set(0, copy=True), xpx.at(x)[1:, 0].add(2, copy=True)",
        "xpx.apply_where(x > 0, x, xp.sqrt, fill_value=-1)",
        "xpx.atleast_nd(x, ndim=4), xpx.create_diagonal(x[0], offset=1), xpx.kron(x, x)",
        "xpx.isclose(x, x * 1.000001), xpx.isclose(i, i + i % 2), xpx.nan_to_num(xp.log(x))",
        "xpx.nunique(i), xpx.one_hot(i, 3), xpx.pad(x, 1), xpx.sinc(x)",
        "xpx.setdiff1d(i, i[:1]), xpx.isin(i, i[:1]), xp.sort(xpx.union1d(i, i + 1))",
    ],
)
def test_libraries_for_any_array(xp, expression):
    def results(xp):
        x = xp.asarray(np.arange(-5, 7, dtype="float32").reshape(4, 3) / 4)
        names = {"x": x, "i": xp.asarray(np.int32([2, 0, 2, 1])), "xp": xp}
        return as_tuple(eval(expression, names | {"einops": einops, "xpx": xpx}))

    for ours, theirs in zip(results(xp), results(np), strict=True):
        assert isinstance(ours, wo.Tensor)
        np.testing.assert_allclose(ours.numpy(), theirs, 1e-5, 1e-6, equal_nan=False)
        assert ours.shape == np.shape(theirs)
