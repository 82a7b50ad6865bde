"""x[key] and x[key] = value against NumPy, with their gradients, and NumPy's methods."""

import warnings

import numpy as np
import pytest
from checking import as_tuple, check_function, map_arrays
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from numpy.testing import assert_array_equal

import webgpu_ops as wo
from webgpu_ops.reference.record import Call, floats

SHAPE = 3, 4, 5
MASK = np.arange(60).reshape(SHAPE) % 7 < 3


@st.composite
def keys(draw, shape):
    """Any mix of integers, slices, new axes, an ellipsis, integer arrays and masks."""
    items, axis = [], 0
    index_shape = draw(npst.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=3))
    while axis < len(shape):
        size, used = shape[axis], 1
        kind = draw(st.sampled_from(["slice", "ids", "int", "ids", "mask", "new", "...", "bool"]))
        if kind == "slice" or not size:
            item = draw(st.slices(size))
        elif kind == "int":
            item = draw(st.integers(-size, size - 1))
        elif kind == "ids":
            own = index_shape[draw(st.integers(0, 1)) :]
            item = draw(
                npst.arrays("int32", own, elements=st.integers(-size, size - 1), fill=st.nothing())
            )
        elif kind == "mask":
            used = draw(st.integers(1, len(shape) - axis))
            item = draw(npst.arrays(bool, shape[axis : axis + used], fill=st.nothing()))
        elif kind == "..." and not any(each is ... for each in items):
            item, used = ..., draw(st.integers(0, len(shape) - axis))
        else:
            item, used = np.array(draw(st.booleans())) if kind == "bool" else None, 0
        items.append(item)
        axis += used
    return tuple(items)


@settings(max_examples=60)
@given(data=st.data())
def test_any_key(ctx, data):
    shape = data.draw(
        st.just(SHAPE) | npst.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3)
    )
    dtype = data.draw(st.sampled_from(["int32", "int32", "float16", "bool"]))
    array, key = np.arange(np.prod(shape)).reshape(shape).astype(dtype), data.draw(keys(shape))
    try:
        expected = array[key]
    except IndexError:
        assume(False)
    x, ours = ctx.tensor(array), data.draw(st.sampled_from([key, map_arrays(ctx.tensor, key)]))
    assert_array_equal(x[ours].numpy(), expected, strict=True)
    fits = [data.draw(st.sampled_from([size, size, 1])) for size in expected.shape]
    fits = fits[data.draw(st.integers(0, len(fits))) :]
    value = -np.arange(np.prod(fits), dtype="int32").reshape(fits)
    x[ours] = ctx.tensor(value) if data.draw(st.booleans()) else value
    array[key] = value
    assert_array_equal(x.numpy(), array, strict=True)


KEYS = {
    "slice": (np.s_[1:, ::-2], (2, 5)),
    "repeats": (np.int32([2, 0, 2, -1]), (4, 4, 5)),
    "apart": (np.s_[np.int32([[0], [2]]), 1:, np.int32([4, 4, 1])], (3, 1)),
    "middle": (np.s_[:, np.int32([3, 3, 0])], (3, 3, 5)),
    "mask of rows": (MASK[..., 0], (5,)),
    "mask, a value each": (MASK, (MASK.sum(),)),
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", KEYS)
def test_gradients(context_for, name, dtype):
    key, shape = KEYS[name]

    def changed(x, value, key):
        y = x * 2
        y[key] = value
        y[key] += x[key]
        return y

    # With no features, two halves share a word.
    device = context_for("gpu-variants" if dtype == "float16" else "default")
    tolerance = 1e-5 if dtype == "float32" else 3e-3
    check_function(
        device, changed, changed, Call(floats(*SHAPE), floats(*shape), key), dtype, tolerance
    )


def test_past_the_binding_limit_and_under_the_sanitizer(ctx, monkeypatch):
    random = np.random.default_rng(0)
    array, ids = random.integers(0, 99, (37, 67), "int32"), random.integers(-37, 37, 1500)
    with wo.Context(ctx.adapter, sanitize=True) as checked:
        monkeypatch.setitem(checked._limits, "max-storage-buffer-binding-size", 4096)
        x, on_device = checked.tensor(array), checked.tensor(ids)
        for each, index in (x, on_device), (array, ids):
            each[index, index[::-1]] = np.arange(1500)
            each[each % 3 == 0] = -1
            each[:, index[:50]] += 1
        assert_array_equal(x.numpy(), array)


@pytest.mark.quick
@pytest.mark.parametrize("how", ["eager", "compiled", "recorded"])
def test_overlapping_sides_carry_across_replays(ctx, how):
    def step(u, order):
        u[1:] = u[:-1]
        u[::-1] += u
        u[0] = u[-1, ::-1]
        u[order] = u
        u[u > 50] = 1
        u[...] = u.T

    array, order = np.arange(16, dtype="int32").reshape(4, 4), np.int32([1, 2, 3, 0])
    arguments = ctx.tensor(array), ctx.tensor(order)
    if how == "recorded":
        with ctx.record() as recording:
            step(*arguments)
        recording.replay()
        recording.replay()
    else:
        run = wo.compile(step) if how == "compiled" else step
        for _ in range(3):
            run(*arguments)
    for _ in range(3):
        array[1:] = array[:-1].copy()
        array[::-1] += array.copy()
        array[0] = array[-1, ::-1]
        array[order] = array.copy()
        array[array > 50] = 1
        array[...] = array.T.copy()
    assert_array_equal(arguments[0].numpy(), array)


def test_a_mask_that_must_be_counted_cannot_be_recorded(ctx):
    x = ctx.arange(4)
    with pytest.raises(wo.ArgumentError, match="read"), ctx.record():
        x[x > 1] += 1


def test_gradients_are_right_or_refused(ctx):
    w = ctx.tensor([1.0, 2.0], requires_grad=True)

    def filled(w, out=None):
        out = ctx.zeros(3) if out is None else out
        out[1:] = w * w
        out[out > 2] = w[0]
        return out.sum()

    for function in filled, wo.compile(filled):
        w.grad = None
        function(w).backward()
        assert w.grad.tolist() == [3, 0]
    with pytest.raises(wo.ArgumentError, match="compiled function"):
        wo.compile(filled)(w, ctx.zeros(3))
    with pytest.raises(wo.ArgumentError, match="only under"):
        w[0] = 5
    h = w * 2
    with pytest.raises(wo.ArgumentError, match="reshaped"):
        h.reshape(2, 1)[0] = 5
    loss = (h * h).sum()
    h[0] = 5
    with pytest.raises(wo.ArgumentError, match="has since changed"):
        loss.backward()
    with wo.no_grad():
        w[0] = 5
    assert (w.tolist(), w.requires_grad) == ([5, 2], True)


def test_assigning_to_a_dropped_copy_warns(ctx):
    x = ctx.zeros((2, 2))
    for statement in "x[0][1] = 5", "x[0][1] += 5", "x.T[0] = 5":
        with pytest.warns(RuntimeWarning, match=r"write x\[i, j\]"):
            exec(statement, {"x": x})
    with warnings.catch_warnings(action="error"):
        row, rows = x[0], [x[0]]
        row[1] = rows[0][1] = x.reshape(4)[0] = x.span(1, 2)[0, 0] = 3
    assert x.tolist() == [[3, 0], [3, 0]]


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        (3, 0, "3 cannot index an axis of size 3"),
        ([0, -4], 0, "-4 cannot index an axis of size 3"),
        (([0, 1], [0, 1, 2]), 0, "do not broadcast"),
        (MASK[0], 0, r"mask of shape \(4, 5\)"),
        ([0.5], 0, "integers or bools"),
        (0, [1, 2], r"shape \(2,\) does not broadcast to \(4, 5\)"),
        (MASK, [1, 2], "does not broadcast"),
        (0, 2**40, "does not fit int32"),
        (0, np.nan, "does not fit int32"),
        (0, "text", "must hold real numbers"),
    ],
)
def test_a_bad_assignment_changes_nothing(ctx, key, value, cause):
    x = ctx.ones(SHAPE, "int32")
    with pytest.raises(wo.ArgumentError, match=cause):
        x[key] = value
    assert x.numpy().all()


def test_an_index_out_of_range_on_the_device_lands_in_no_other_row(ctx):
    x, rows, columns = ctx.zeros((2, 3)), ctx.tensor([0, 1]), ctx.tensor([4, 0])
    x[rows, columns] = 1
    with pytest.raises(wo.ArgumentError, match=r"index 4 .* 3"):
        x.numpy()
    assert x.tolist() == [[0, 0, 0], [1, 0, 0]]
    with pytest.raises(wo.ArgumentError, match="out of range"):
        x[ctx.tensor([2**32 - 1], "uint32")].numpy()


HOST = {"x": np.float32([[1.26, -2, 3], [0, 5.5, -6]]), "i": np.int32([15, -25, 7])}


@pytest.mark.parametrize(
    "expression",
    [
        "x.T, x[None].mT, x.transpose(1, 0), x.transpose((0, 1)), x.swapaxes(0, -1)",
        "x.reshape(3, 2), x.reshape((-1,)), x.ravel(), x.flatten(), x[None].squeeze(), x.copy()",
        "x.swapaxes(1, -1), x.var(1, ddof=1), x == (0, 5.5, 3), i != [15, 0, 0]",
        "x.sum(0), x.sum(dtype='int32'), x.prod(1), x.mean(keepdims=True), x.std()",
        "x.min(), x.max(1), x.argmin(), x.argmax(0), x.all(1), x.any(), x.astype(bool)",
        "x.cumsum(), x.cumprod(1), x.argsort(), *x.nonzero(), i[i.argsort()].searchsorted(8)",
        "x.diagonal(), x.diagonal(-1), x.diagonal(5), x[None].diagonal(1, 2, 1), x.trace(1)",
        "x.clip(0, 2), x.clip(max=i), x.round(), x.round(1), i.round(-1), i.round(2)",
        "x.repeat(2), i.repeat([2, 0, 1]), x.take([2, 0], 1), x.dot(i), i.dot(i), x.dot(2)",
        "+x, *divmod(i, 4), *divmod(40, i), i @ i, x @ i, ~i, i << 2",
        "x + a, a - x, a * i, a @ x.T, x @ a, a > x, x * np.array(2)",
    ],
    ids=lambda text: text[:12],
)
def test_methods_and_operators(ctx, expression):
    names = {"np": np, "a": np.array([1.0, 2.0, 4.0])}
    expression = f"[{expression}]"
    found = eval(expression, names | map_arrays(ctx.tensor, HOST))
    for ours, theirs in zip(found, eval(expression, names | HOST), strict=True):
        assert (type(ours), ours.shape, ours.dtype.kind) == (
            wo.Tensor,
            theirs.shape,
            theirs.dtype.kind,
        )
        np.testing.assert_allclose(ours.numpy(), theirs, 1e-6, equal_nan=False)


def test_changes_in_place(ctx):
    x = alias = ctx.tensor(HOST["x"])
    x @= np.eye(3)[::-1]
    x += np.arange(3)
    x.sort()
    assert x is alias
    assert_array_equal(x.numpy(), np.sort(HOST["x"][:, ::-1] + np.float32([0, 1, 2])))
    alias.fill(2)
    x @= ctx.ones((3, 1))
    assert (x.tolist(), alias.shape) == ([[6], [6]], (2, 3))
    assert (alias.nbytes, ctx.tensor(2.0**120).round(9).item()) == (24, 2.0**120)
    assert ["a", "b"][ctx.tensor(1)] == "b"


@pytest.mark.parametrize(
    "call",
    [
        *(
            f"{name}(x)"
            for name in ["sum", "mean", "std", "amax", "min", "argmax", "cumsum", "all"]
        ),
        *(f"{name}(x)" for name in ["transpose", "squeeze", "around", "argsort", "nonzero", "exp"]),
        *["reshape(x, -1)", "clip(x, 0, 1)", "moveaxis(x, 0, 1)", "take(x, [1])", "sum(a=x)"],
        *["concatenate([x, x])", "split(x, 2)", "median(x)", "shape(x)"],
    ],
)
def test_numpys_functions_give_host_values(ctx, call):
    found, expected = (eval(call, vars(np) | {"x": x}) for x in (ctx.tensor(HOST["x"]), HOST["x"]))
    for ours, theirs in zip(as_tuple(found), as_tuple(expected), strict=True):
        assert type(ours) is type(theirs)
        assert_array_equal(ours, theirs, strict=True)


def test_another_librarys_tensor_is_refused_by_name(ctx):
    torch = pytest.importorskip("torch")
    names = {"x": ctx.ones(2), "t": torch.ones(2), "ops": wo.ops}
    for statement in "x + t", "x == t", "t != x", "x @ t", "x[:] = t", "ops.exp(t)", "x[t]":
        with pytest.raises(wo.ArgumentError, match=r"not torch\.Tensor"):
            exec(statement, names)
    assert (names["x"] == "text") is (names["x"] == None) is False  # noqa: E711
