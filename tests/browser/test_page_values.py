"""An exported page's controls, the files that it loads, and the pictures that it draws."""

import numpy as np
import pytest
from browsers import only_chromium
from pages import Page, npy, picture_file, scaling

import webgpu_ops as wo

SETTINGS = """
struct Settings { shift: vec2f, turns: u32 }
@group(0) @binding(0) var<storage, read> gain: f32;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<uniform> settings: Settings;
@id(7) override G: f32 = 1.0;
override H = 0.5;
override ON = true;
@compute @workgroup_size(1)
fn main() {
    y[settings.turns] = select(0.0, gain * G + H, ON) + settings.shift.y;
}"""
RECORDS = """
struct Spin { rate: f32, turns: i32 }
struct Particle { place: vec3f, id: u32, spins: array<Spin, 2> }
@group(0) @binding(0) var<storage, read> old: array<Particle>;
@group(0) @binding(1) var<storage, read_write> moved: array<Particle>;
@compute @workgroup_size(1)
fn main(@builtin(global_invocation_id) id: vec3u) {
    moved[id.x] = old[id.x];
    moved[id.x].place += 1.0;
}"""


@pytest.fixture
def page(tab, tmp_path):
    return Page(tab, tmp_path)


def is_orange(pixels):
    return pixels[..., 0] > 200


def test_uniforms_overrides_and_scalars_have_controls(ctx, page):
    gain, y, kernel = ctx.tensor(2.0), ctx.zeros(2), ctx.kernel(SETTINGS)
    with ctx.record() as recording:
        for turns in (0, 1):
            kernel(gain, y, shift=(0, 0.1), turns=turns, G=3.0, workgroups=1)
    tensors = {"inputs": {"gain": gain}, "outputs": {"y": y}}
    assert page.open(recording, tensors, ranges={"gain": (0, 20)})["passed"]
    shown = [page.value(label) for label in ("gain", "G", "H", "shift[1]", "turns")]
    assert shown == ["2", "3", "0.5", "0.1", "varies"]

    found = page.set("shift[1]", 100)
    assert (found["passed"], found["checks"], found["outputs"]) == (False, {}, {"y": [106.5] * 2})
    assert page.set("gain", 4.5, "[type=range]")["outputs"] == {"y": [114, 114]}
    assert page.value("gain") == "4.5"
    assert page.status() == "Not compared Python ran with other values of gain and shift."
    page.set("Whose uniforms to show", "Dispatch 2")
    assert page.set("shift[1]", 0)["outputs"] == {"y": [114, 14]}
    for label, value in [("turns", -1), ("turns", 0.5), ("gain", 1e39), ("G", "")]:
        assert page.set(label, value)["outputs"] == {"y": [114, 14]}
    assert "0.5 does not fit uint32, so the last value stays." in page.texts(".problem")
    assert page.press("Reset")["passed"]

    assert page.edit("G: f32 = 1.0", "G: f32 = 9.0")["passed"]
    assert "The new default of G is not used" in page.status()
    assert page.set("G", 9)["outputs"]["y"] == pytest.approx([18.6] * 2)
    assert page.status().startswith("Failed")
    assert page.edit("H = 0.5", "H = 1.5")["outputs"]["y"] == pytest.approx([19.6] * 2)
    assert page.value("H") == "1.5"
    page.tab.evaluate("document.querySelector('[aria-label=ON]').click()")
    assert page.result()["outputs"]["y"] == pytest.approx([0.1] * 2)


@only_chromium
def test_npy_files_of_every_form_give_the_right_values_or_the_cause(ctx, page):
    page.open(*scaling(ctx, np.zeros((2, 3))))
    array = np.arange(6).reshape(2, 3)
    forms = [npy(array.astype(dtype)) for dtype in ("<f8", ">f4", "<f2", ">i8", "u1", ">u2")]
    forms += [npy(array, (2, 0)), npy(array, (3, 0)), npy(np.asfortranarray(array)), npy([array])]
    forms += [npy(array).replace(b"(2, 3), }  ", b"(2L, 3L), }")]
    for data in forms:
        assert page.load("x", data)["outputs"] == {"y": [0, 2, 4, 6, 8, 10]}
        assert page.status() == "Not compared Python ran with other values of x."
        assert page.load("x", npy(array > 4))["outputs"] == {"y": [0, 0, 0, 0, 0, 2]}
    whole = npy(array)
    for data, cause in [
        (npy(array.T), "its shape is 3 × 2, and the input's is 2 × 3"),
        (whole[:-8], "cut short, with 40 of its 48 bytes"),
        (whole[:40], "cut short, inside its header"),
        (whole[:7], "cut short, inside its header"),
        (whole.replace(b"'shape'", b"'shape "), "its header is damaged"),
        (whole[:6] + b"\4" + whole[7:], "version 4"),
        (npy(array * 1j), "complex numbers"),
        (npy(array.astype(object)), "Python objects"),
        (npy(array.astype([("a", "f4")])), "holds records"),
        (npy(array * 1e300), "1e+300 does not fit float32"),
        (b"PK\3\4", ".npz"),
        (b"", "it is empty"),
        (b"1,2,3\n4,5,6\n", "neither a .npy file nor a picture"),
    ]:
        assert page.load("x", data)["outputs"] == {"y": [0, 0, 0, 0, 0, 2]}
        assert cause in page.texts(".inputs .finding")[0]
    assert page.load("x", npy(0 * array))["passed"]


@only_chromium
def test_every_type_and_shape_of_tensor(ctx, page):
    half, whole = ctx.tensor([0.5, -2, 3], "float16"), ctx.tensor([2**24 + 1, -5, 7])
    mask, nothing = ctx.tensor([True, False, True]), ctx.zeros((0, 3))
    with ctx.record() as recording:
        outputs = {"half": half * half, "whole": whole + 2, "mask": half > 0}
        outputs |= {"picked": wo.ops.where(mask, half, 0), "none": nothing + 1}
        outputs |= {"scalar": wo.ops.argmax(half), "unsigned": wo.ops.cast(mask, "uint32")}
    inputs = {"half": half, "whole": whole, "mask": mask, "nothing": nothing}
    found = page.open(recording, inputs=inputs, outputs=outputs)
    assert found["passed"]
    assert found["outputs"] == {name: y.numpy().ravel().tolist() for name, y in outputs.items()}
    assert [found["checks"][name]["tolerance"] for name in ("whole", "mask")] == [0, 0]
    page.press("Difference")
    for name, values in [("half", 1e5), ("whole", 0.5), ("whole", 2**31), ("mask", 2)]:
        assert page.load(name, npy([values] * 3))["passed"]
        assert (
            f"{values:.10g} does not fit"
            in page.texts(".inputs .finding")[list(inputs).index(name)]
        )
    page.press("Browser")
    for index, tensor in enumerate(outputs.values()):
        with page.tab.expect_download() as download:
            page.tab.get_by_role("button", name="Save .npy").nth(index).click()
        np.testing.assert_array_equal(np.load(download.value.path()), tensor.numpy(), strict=True)


def test_records_are_shown_compared_and_loaded_by_field(ctx, page):
    kernel = ctx.kernel(RECORDS)
    old, moved = (ctx.zeros(3, kernel.dtype("Particle")) for _ in range(2))
    with ctx.record() as recording:
        kernel(old, moved, threads=3)
    assert page.open(recording, inputs={"old": old}, outputs={"moved": moved})["passed"]
    assert page.texts(".outputs th") == ["", "place", "id", "spins.rate", "spins.turns"]
    check = page.edit("+= 1.0;", "+= 1.0; moved[2].spins[1].turns = 4;")["checks"]["moved"]
    assert (check["wrong"], check["field"]) == (1, "spins.turns")
    assert "At spins.turns[2, 1] it is 4; Python has 0." in page.texts(".outputs .finding")[0]
    page.press("Difference")
    assert is_orange(page.pixels()).tolist() == [[False, False], [False, False], [False, True]]
    page.press("Revert")

    spins = [("turns", "i8"), ("rate", ">f8")]
    packed = np.zeros(3, [("id", "u1"), ("spins", spins, (2,)), ("place", "f8", (3,))])
    packed["id"], packed["place"], packed["spins"]["turns"] = 7, np.eye(3), [-1, 5]
    padded = np.zeros(3, old.dtype)
    padded["id"], padded["place"], padded["spins"]["turns"] = 8, np.eye(3), [-1, 5]
    for given in (packed, padded):
        found = np.frombuffer(bytes(page.load("old", npy(given))["outputs"]["moved"]), old.dtype)
        np.testing.assert_array_equal(found["place"], np.eye(3) + 1)
        np.testing.assert_array_equal(found["spins"]["turns"], given["spins"]["turns"])
        np.testing.assert_array_equal(found["id"], given["id"])
    page.load("old", npy(packed[["id"]]))
    assert "it has the fields id, and the input has place" in page.texts(".inputs .finding")[0]


@only_chromium
def test_a_picture_fills_an_input_of_any_layout(ctx, page):
    shapes = {"rgb": (4, 6, 3), "planes": (1, 3, 4, 6), "grey": (4, 6), "small": (2, 2, 4)}
    inputs = {name: ctx.zeros(shape) for name, shape in shapes.items()}
    with ctx.record() as recording:
        outputs = {name: x * 255 for name, x in inputs.items()}
    page.open(recording, inputs=inputs, outputs=outputs)
    picture = np.random.default_rng(0).integers(0, 256, (4, 6, 3), "uint8")
    for name, expected in [
        ("rgb", picture),
        ("planes", picture.transpose(2, 0, 1)),
        ("grey", picture @ [0.299, 0.587, 0.114]),
    ]:
        found = page.load(name, picture_file(picture))["outputs"][name]
        np.testing.assert_allclose(found, expected.ravel(), rtol=1e-5)
    found = page.load("small", picture_file(np.full((40, 90, 3), (10, 20, 30), "uint8")))
    np.testing.assert_allclose(found["outputs"]["small"], [10, 20, 30, 255] * 4, atol=1)
    assert "scaled and cropped to fit" in page.texts(".inputs .finding")[3]


@only_chromium
@pytest.mark.parametrize("shape", [(64, 2048), (24, 24, 3), (70, 4, 5)], ids=str)
def test_the_difference_shows_every_wrong_place(ctx, page, shape):
    page.open(*scaling(ctx, np.random.default_rng(0).uniform(0.2, 0.5, shape)))
    page.press("Difference")
    assert not is_orange(page.pixels()).any()
    # One huge error must not hide the small ones.
    page.edit("a * x[id.x]", "a * x[id.x] + f32(id.x % 2u) / 500 + f32(id.x == 1u) * 1e9")
    pixels = page.pixels()
    assert is_orange(pixels[pixels[..., 3] > 0]).mean() >= 0.5
    page.edit("f32(id.x % 2u) / 500 + f32(id.x == 1u) * 1e9", "f32(id.x + 1u == arrayLength(&y))")
    assert is_orange(page.pixels()).sum() == 1


@only_chromium
def test_both_sides_have_pythons_kind_of_picture_and_scale(ctx, page):
    colours = np.random.default_rng(0).uniform(0, 0.5, (16, 20, 3))
    page.open(*scaling(ctx, colours))
    page.edit("a * x", "1.2 * a * x")
    np.testing.assert_allclose(page.pixels()[..., :3], np.minimum(colours * 612, 255), atol=1)
    for values in (colours[..., 0], colours[0, :, 0], np.ones((4, 4))):
        page.open(*scaling(ctx, values))
        page.edit("a * x", "2 * a * x")
        ours = page.pixels()
        page.press("Python")
        assert (page.pixels() != ours).any()


def test_bad_options_are_refused_by_name(ctx, tmp_path):
    x, count = ctx.tensor([1.0, 2.0]), ctx.tensor(3, "uint32")
    with ctx.record() as recording:
        tensors = {"inputs": {"x": x, "count": count}, "outputs": {"y": x * 2, "z": count + 1}}
    for options, cause in [
        ({"tolerance": -1}, "tolerance"),
        ({"ranges": [0, 1]}, "ranges must map"),
        ({"ranges": {"y": (0, 1)}}, "none of the inputs"),
        ({"ranges": {"x": (0, 1)}}, "needs an input of one number"),
        ({"ranges": {"count": 5}}, r"must be \(low, high\)"),
        ({"ranges": {"count": (5, 5)}}, "must be above 5"),
        ({"ranges": {"count": (0, np.inf)}}, "finite"),
        ({"ranges": {"count": (-1, 5)}}, "uint32 cannot hold"),
        ({"ranges": {"count": (0, 0.5)}}, "uint32 cannot hold"),
        ({"unchecked": "y"}, "must be a list"),
        ({"unchecked": ["x"]}, "none of the outputs"),
    ]:
        with pytest.raises(wo.ArgumentError, match=f"export: .*{cause}"):
            recording.export(tmp_path / "a.html", **tensors, **options)
    assert list(tmp_path.iterdir()) == []
