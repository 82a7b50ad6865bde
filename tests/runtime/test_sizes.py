"""`wo.Size` in Python: its arithmetic, what takes it, and what refuses to freeze it."""

import math
import operator
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import webgpu_ops as wo
from webgpu_ops.kernels.elementwise.evaluate import materialized
from webgpu_ops.kernels.views import view
from webgpu_ops.runtime.capture.sized import COMPUTED_FROM
from webgpu_ops.runtime.sizes import IN_USE, expression
from webgpu_ops.testing import assert_close

HEIGHT, WIDTH = wo.Size("height", 3), wo.Size("width", 5)
SHADER = """
override step: u32 = 1;
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<uniform> n: u32;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < n { y[id.x] += x[id.x * step]; }
}"""
SIGNS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}
formulas = st.recursive(
    st.sampled_from(["height", "width", -2, 0, 1, 2, 3, 4]),
    lambda inner: st.tuples(st.sampled_from(list(SIGNS)), inner, inner),
    max_leaves=6,
)


def evaluated(formula, names):
    if isinstance(formula, int | str):
        return names.get(formula, formula)
    result, *others = (evaluated(each, names) for each in formula[1:])
    for other in others:
        result = SIGNS[formula[0]](result, other)
    return result


@settings(max_examples=150)
@given(formulas, st.integers(1, 99), st.integers(1, 99))
def test_a_formula_keeps_its_meaning_at_other_sizes(formula, height, width):
    others = {"height": height, "width": width}
    try:
        here, there = evaluated(formula, {"height": 3, "width": 5}), evaluated(formula, others)
    except ZeroDivisionError:
        return
    size = evaluated(formula, {"height": HEIGHT, "width": WIDTH})
    assert getattr(size, "value", size) == here
    assert evaluated(expression(size), others) == there
    if isinstance(size, wo.Size):
        assert eval(size.name, others) == there


def test_equal_formulas_are_one_size():
    assert np.int64(2) + wo.Size("width", 5) == 2 * (WIDTH + 1) - WIDTH
    assert HEIGHT * WIDTH * 4 // (2 * WIDTH) == HEIGHT + HEIGHT
    assert repr((WIDTH + 1) // 2) == "Size('(width + 1) // 2', 3)"


@pytest.mark.parametrize(
    ("name", "value"),
    [("", 1), ("a b", 1), (1, 1), ("n", 0), ("n", 2.0), ("n", True), ("n", 2**32)],
)
def test_a_bad_size_is_refused(name, value):
    with pytest.raises(wo.ArgumentError, match="Size: "):
        wo.Size(name, value)


def test_sized_tensors_are_plain_to_use_in_python(ctx):
    values = np.arange(15.0).reshape(3, 5)
    x = ctx.zeros((HEIGHT, WIDTH))
    x.write(values)
    y = wo.ops.where(x > 3, x / WIDTH, ctx.ones((HEIGHT, 1)))
    assert y.shape == (3, 5) == (HEIGHT.value, WIDTH.value)
    assert (y.shape, y.size, y.nbytes) == ((HEIGHT, WIDTH), HEIGHT * WIDTH, 4 * HEIGHT * WIDTH)
    assert_close(y, np.where(values > 3, values / 5, 1))
    assert np.sum(x) == ctx.tensor(x).sum().item() == 105
    assert "Size('width', 5)" in repr(y)
    assert "max 14" in x._repr_html_()
    y.write(ctx.tensor(values + 1))
    assert y.reshape(-1, HEIGHT).shape == (WIDTH, HEIGHT)
    assert_close(y.view("int32").view("float32").ravel(), values.ravel() + 1)
    assert x.view("float16").shape == (HEIGHT, 2 * WIDTH)


def test_the_sanitizer_and_replays_take_sizes():
    with wo.Context(sanitize=True) as ctx:
        x, y = ctx.full(WIDTH, 2), ctx.zeros(WIDTH)
        with ctx.record() as recording:
            ctx.kernel(SHADER)(x * WIDTH, y, n=WIDTH - 1, threads=x.size)
        recording.replay()
        assert y.tolist() == [20, 20, 20, 20, 0]


FREEZING = {
    "int": lambda c, x: int(WIDTH),
    "float": lambda c, x: float(WIDTH),
    "range": lambda c, x: range(WIDTH),
    "truth": lambda c, x: WIDTH or 1,
    "less": lambda c, x: WIDTH < 9,
    "equal": lambda c, x: x.shape[1] == 5,
    "unequal": lambda c, x: x.size != 15,
    "min": lambda c, x: min(HEIGHT, WIDTH),
    "division": lambda c, x: 1 / WIDTH,
    "fraction": lambda c, x: WIDTH * 0.5,
    "NumPy's float": lambda c, x: np.float32(2) * WIDTH,
    "power": lambda c, x: WIDTH**2,
    "ceil": lambda c, x: math.ceil(WIDTH),
    "sqrt": lambda c, x: math.sqrt(WIDTH),
    "text": lambda c, x: f"const N = {WIDTH:d};",
    "list": lambda c, x: [0] * WIDTH,
    "NumPy's shape": lambda c, x: np.zeros(x.shape[::-1]),
    "data": lambda c, x: c.tensor([WIDTH]),
    "fill": lambda c, x: c.full(2, WIDTH),
    "assigned": lambda c, x: c.zeros(2).__setitem__(0, WIDTH),
    "len": lambda c, x: len(x.ravel()),
    "loop": lambda c, x: list(x.ravel()),
    "slice bound": lambda c, x: c.zeros(9)[:WIDTH],
    "index": lambda c, x: c.zeros(9)[WIDTH],
    "span bound": lambda c, x: c.zeros(9).span(0, WIDTH),
    "span": lambda c, x: x.ravel().span(0, 2),
    "row": lambda c, x: x[:, 0],
    "assigned row": lambda c, x: x.__setitem__(0, 1),
    "assigned values": lambda c, x: x.__setitem__(..., c.zeros(5)),
    "masked values": lambda c, x: x.__setitem__(x > 0, c.zeros(0)),
    "broadcast": lambda c, x: wo.ops.broadcast_to(c.zeros(5), x.shape),
    "squeeze": lambda c, x: x.squeeze(),
    "mean": lambda c, x: x.ravel().mean(),
    "diagonal": lambda c, x: x.diagonal(),
    "plain reshape": lambda c, x: x.reshape(15),
    "sized reshape": lambda c, x: c.zeros(5).reshape(WIDTH),
    "odd view": lambda c, x: c.zeros(WIDTH + 1, "float16").view("float32"),
    "plain operand": lambda c, x: x + c.zeros(5),
    "host operand": lambda c, x: x + np.zeros(5),
    "in place": lambda c, x: c.zeros(5).__iadd__(c.zeros(WIDTH)),
    "equal value": lambda c, x: x + c.zeros(wo.Size("other", 5)),
    "value of 1": lambda c, x: x + c.zeros(WIDTH - 4),
    "equal name": lambda c, x: WIDTH + wo.Size("width", 6),
    "empty shape": lambda c, x: c.zeros(WIDTH // 8),
    "empty grid": lambda c, x: c.kernel(SHADER)(x, x * 1, n=1, threads=WIDTH // 8),
    "template": lambda c, x: c.kernel(SHADER + "// {{ n }}", n=[WIDTH]),
    "workgroup size": lambda c, x: c.kernel(SHADER, workgroup_size=WIDTH),
    "override": lambda c, x: c.kernel(SHADER)(x, x * 1, n=1, step=WIDTH, threads=1),
    "shader's override": lambda c, x: c.shader(SHADER).kernel(step=WIDTH),
    "random": lambda c, x: c.random(0).uniform(WIDTH),
    "layer": lambda c, x: wo.nn.Linear(c, WIDTH, 2),
    "NumPy's function": lambda c, x: np.log2(WIDTH),
    "NumPy's array": lambda c, x: np.arange(3) * WIDTH,
    "made when compiling": lambda c, x: wo.compile(lambda y: y * wo.Size("width", 5))(c.zeros(1)),
}
FREEZING_IN_A_RECORDING = {
    "shape": lambda c, x: x.ravel().shape == (15,),
    "write": lambda c, x: x.ravel().write(np.ones(15)),
    "copy": lambda c, x: c.zeros(15).write(x.ravel()),
    "texels": lambda c, x: c.empty_texture((2, WIDTH), "r32float").write(np.ones((2, 5))),
}


@pytest.mark.parametrize("use", FREEZING)
def test_what_would_freeze_a_size_is_refused_by_name(ctx, use):
    with pytest.raises(wo.ArgumentError, match=r"Size\('.*(width|height)|name 'width'"):
        FREEZING[use](ctx, ctx.zeros((HEIGHT, WIDTH)))


@pytest.mark.parametrize("use", FREEZING_IN_A_RECORDING)
def test_what_would_freeze_a_size_in_a_recording_is_refused_by_name(ctx, use):
    x = ctx.zeros((HEIGHT, WIDTH))
    FREEZING_IN_A_RECORDING[use](ctx, x)
    with pytest.raises(wo.ArgumentError, match=r"Size\('.*width"), ctx.record():
        FREEZING_IN_A_RECORDING[use](ctx, x)


def test_numpy_integers_and_plus_keep_a_size():
    assert (np.int64(7) - +WIDTH) * np.uint8(2) == 14 - 2 * WIDTH
    assert np.int32(7) // WIDTH + np.int32(7) % WIDTH == 7 // WIDTH + 7 % WIDTH


def test_calls_look_for_sizes_only_while_some_exist():
    before = set(IN_USE)
    copy = pickle.loads(pickle.dumps(wo.Size("n", 3) + 1))
    assert IN_USE - before == {id(copy)}
    del copy
    assert before >= IN_USE


def test_a_compiled_function_keeps_the_sizes_that_it_meets(ctx):
    x, double = ctx.ones(WIDTH), wo.compile(lambda y, n=2: y * n)
    for _ in range(2):
        assert double(ctx.ones(5)).shape == (5,)
        for y in double(x), wo.compile(lambda y: y + x)(ctx.ones(1)):
            assert y.shape[0] == WIDTH
            assert y.numpy().tolist() == [2] * 5
        for y in double(ctx.ones(1), WIDTH), wo.compile(lambda y: y * WIDTH)(ctx.ones(1)):
            assert COMPUTED_FROM[y._storage] == WIDTH
            assert y.item() == 5


def test_an_export_refuses_what_got_past_the_ops(ctx, tmp_path):
    x = ctx.zeros((HEIGHT, WIDTH))
    with ctx.record() as recording:
        y = materialized(view(x).sliced(0, 0, 2))
    with pytest.raises(wo.ArgumentError, match=r"copy would freeze Size\('height'"):
        recording.export(tmp_path / "a.js", inputs={"x": x}, outputs={"y": y})


def test_an_export_refuses_two_sizes_of_one_name(ctx, tmp_path):
    x, y = ctx.zeros(WIDTH), ctx.zeros(wo.Size("width", 6))
    with ctx.record() as recording:
        outputs = {"a": x + 1, "b": y + 1}
    with pytest.raises(wo.ArgumentError, match="two Sizes have the name 'width'"):
        recording.export(tmp_path / "a.js", inputs={"x": x, "y": y}, outputs=outputs)


@pytest.mark.parametrize("when", ["uploaded", "computed", "updated", "afterwards"])
def test_an_export_refuses_values_that_other_sizes_would_lose(ctx, tmp_path, when):
    x, other = ctx.ones(WIDTH), ctx.zeros(WIDTH)
    if when == "uploaded":
        other.write(np.arange(5))
    elif when != "afterwards":
        other += 1
    with ctx.record() as recording:
        pair = (x, other) if when == "updated" else (other, x)
        ctx.kernel(SHADER)(*pair, n=WIDTH, threads=WIDTH)
    if when == "afterwards":
        other += 1
    with pytest.raises(wo.ArgumentError, match=r"main reads .* Size\('width'|\(Size\('width'"):
        recording.export(tmp_path / "a.js", inputs={"x": x}, outputs={"y": pair[1]})
    recording.export(tmp_path / "a.js", inputs={"x": x, "other": other}, outputs={"y": pair[1]})


@pytest.mark.parametrize("how", [lambda f: f, wo.compile], ids=["eager", "compiled"])
def test_an_export_refuses_what_was_computed_from_a_size_before(ctx, tmp_path, how):
    inverse = how(lambda y: 1 / y.sum())
    for _ in range(2):  # A repeated call takes a shorter way.
        x, scale = ctx.ones(WIDTH), inverse(ctx.ones(1) * WIDTH)
    with ctx.record() as recording:
        outputs = {"y": x * scale}
    with pytest.raises(wo.ArgumentError, match=r"computed from Size\('width', 5\) outside"):
        recording.export(tmp_path / "a.js", inputs={"x": x}, outputs=outputs)
    recording.export(tmp_path / "a.js", inputs={"x": x, "scale": scale}, outputs=outputs)
    scale.write(0.25)
    recording.export(tmp_path / "a.js", inputs={"x": x}, outputs=outputs)


def test_gradients_keep_their_sizes(ctx):
    x, scale = ctx.full(WIDTH, 3), ctx.tensor(2.0, requires_grad=True)
    x.requires_grad = True
    (x * x + x).backward(ctx.ones(WIDTH))
    assert (x.grad.tolist(), x.grad.shape[0]) == ([7] * 5, WIDTH)
    with pytest.raises(wo.ArgumentError, match=r"broadcast operand.*Size\('width'"):
        (x * scale).backward(ctx.ones(WIDTH))
