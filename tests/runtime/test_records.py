"""Tensors of a structured type."""

import json

import numpy as np
import pytest
from checking import prepare
from safetensors.numpy import save_file

import webgpu_ops as wo
from webgpu_ops.reference import REFERENCES

SHADER = """
struct Look { tint: vec2f, kind: u32 }
struct Particle { position: vec3f, mass: f32, velocity: vec3f, look: Look, age: i32 }
@group(0) @binding(0) var<storage, read_write> all: array<Particle>;
@compute @workgroup_size(8) fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= arrayLength(&all) { return; }
    all[id.x].position += all[id.x].velocity;
    all[id.x].look.kind += 1u;
}"""


@pytest.fixture(scope="module")
def shader(ctx):
    return ctx.shader(SHADER)


@pytest.fixture
def particles(shader):
    """Every bit pattern must survive, so some of the floats are NaNs and subnormals."""
    made = np.zeros(9, shader.dtype("Particle"))
    made["position"], made["velocity"] = np.random.default_rng(0).normal(size=(2, 9, 3))
    made["mass"] = np.array([1, 0x7F800001, 0xFFC01234] * 3, "uint32").view("float32")
    made["look"]["kind"], made["age"] = np.arange(9), -np.arange(9)
    return made


def assert_same(tensor, expected):
    got = tensor.numpy()
    assert (
        (got.dtype, got.shape) == (expected.dtype, expected.shape) == (tensor.dtype, tensor.shape)
    )
    for name in expected.dtype.names:
        if expected.dtype[name].names:
            np.testing.assert_array_equal(got[name], expected[name])
        else:
            assert got[name].tobytes() == expected[name].tobytes(), name


def test_records_are_made_read_and_written(ctx, particles):
    x = ctx.tensor(particles)
    assert_same(x, particles)
    assert_same(ctx.tensor(particles[::-2]), particles[::-2])
    assert_same(ctx.tensor(particles[3]), particles[3, ...])
    assert_same(ctx.zeros((2, 3), particles.dtype), np.zeros((2, 3), particles.dtype))
    assert_same(ctx.zeros(0, particles.dtype), particles[:0])
    y = ctx.empty(9, particles.dtype)
    y.write(particles[::-1])
    assert_same(y, particles[::-1])
    assert y.read().result()["age"].tolist() == list(range(-8, 1))
    assert "records of (position, mass, velocity, look, age)" in repr(y)
    assert "look.kind: min 0, max 8" in y._repr_html_()


def test_a_kernel_changes_a_span_of_records(ctx, shader, particles):
    x = ctx.tensor(particles)
    shader.kernel()(x.span(1, 4), threads=3)
    particles["position"][1:4] += particles["velocity"][1:4]
    particles["look"]["kind"][1:4] += 1
    assert_same(x, particles)


def test_records_are_copied_and_viewed(each_device, particles):
    ctx = each_device
    x = ctx.tensor(particles)
    copy = x.copy()
    x.span(0, 2).write(x.span(7, 9))
    x.span(2, 3).write(particles[:1])
    assert_same(x, particles[[7, 8, 0, 3, 4, 5, 6, 7, 8]])
    assert_same(copy, particles)
    assert_same(copy.reshape(3, 3), particles.reshape(3, 3))
    assert_same(ctx.zeros_like(x), np.zeros(9, particles.dtype))
    words = copy.view("uint32")
    np.testing.assert_array_equal(words.numpy(), particles.view("uint32"))
    assert_same(words.view(particles.dtype), particles)


def test_fields_convert_by_name(ctx):
    pair = np.dtype([("x", "<f4", 2), ("n", "<u4")])
    wide = np.array([(7, [1.5, 2])], [("n", ">i8"), ("x", "f8", 2)])
    expected = np.array([([1.5, 2], 7)], pair)
    assert_same(ctx.tensor(wide, pair), expected)
    assert_same(ctx.tensor([([1.5, 2], 7)], pair), expected)
    assert_same(ctx.tensor(expected.astype(pair.newbyteorder())), expected)
    for data, message in [
        ([([1, 2], -1)], r"\['n'\] holds -1"),
        ([([1, 2], 0.5)], r"\['n'\] holds 0.5"),
        ([([1, 2],)], "cannot be read as records"),
        ([1.0], "structured array"),
        (np.zeros(3), "structured array"),
        (np.zeros(1, [("x", "f4", 3), ("n", "u4")]), r"\['x'\] must have shape \(2,\)"),
        (np.zeros(1, [("y", "f4", 2), ("n", "u4")]), r"records of \(x, n\), not records of \(y"),
    ]:
        with pytest.raises(wo.ArgumentError, match=message):
            ctx.zeros(1, pair).write(data)
    with pytest.raises(wo.ArgumentError, match="'label' must hold numbers"):
        ctx.zeros(1, [("label", "U4")])
    with pytest.raises(wo.ArgumentError, match="takes 5 bytes"):
        ctx.zeros(1, [("a", "f4"), ("b", "u1")])


def test_records_are_saved_and_loaded(ctx, particles, tmp_path):
    halves = np.array([([1, 2, 3],)], [("rgb", "f2", 3)])
    arrays = {"all": particles.reshape(3, 3), "one": particles[4, ...], "halves": halves}
    path = tmp_path / "state.safetensors"
    wo.save(path, {name: ctx.tensor(x) for name, x in arrays.items()} | {"t": ctx.tensor(2.0)})
    loaded = wo.load(ctx, path)
    assert loaded["t"].item() == 2
    for name, x in arrays.items():
        assert_same(loaded[name].copy(), x)
    later = {"webgpu_ops.records": json.dumps({"format": 2})}
    save_file({"x": np.zeros(4, "uint8")}, path, later)
    with pytest.raises(wo.ArgumentError, match="format 2"):
        wo.load(ctx, path)


def test_every_op_refuses_records_by_name_or_only_moves_them(ctx):
    record, taken = np.dtype([("a", "f4")]), set()
    for name, reference in REFERENCES.items():
        args, kwargs = prepare(ctx, reference.samples[0], requires_grad=False)[1]
        for place in (n for n, x in enumerate(args) if isinstance(x, wo.Tensor)):
            given = [*args[:place], ctx.zeros(args[place].shape, record), *args[place + 1 :]]
            try:
                getattr(wo.ops, name)(*given, **kwargs)
                taken.add(name)
            except wo.ArgumentError as error:
                assert "records of (a)" in str(error), f"{name}: {error}"
    shaping = {"expand_dims", "flatten", "reshape", "squeeze"}
    assert taken <= {"asarray", "empty_like", "zeros_like", *shaping}


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x + 1,
        lambda x: 1 - x,
        lambda x: x == x,
        lambda x: x**2,
        lambda x: x @ x,
        lambda x: x[0],
        lambda x: x["a"],
        lambda x: x.__setitem__(0, 1),
        lambda x: x.__iadd__(1),
        lambda x: x.sum(),
        lambda x: x.round(1),
        lambda x: x.astype("float32"),
        lambda x: x.device.elementwise("x + 1")(x=x),
        lambda x: x.device.zeros(2) * x,
        lambda x: wo.compile(lambda y: y * 2)(x),
    ],
)
def test_operators_refuse_records(ctx, use):
    with pytest.raises(wo.ArgumentError, match=r"records of \(a\)"):
        use(ctx.zeros(2, [("a", "f4")]))
