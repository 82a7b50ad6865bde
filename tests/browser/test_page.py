"""An exported page's verdict, editor and playing."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from browsers import only_chromium
from pages import SCALE, Page, npy, scaling

import webgpu_ops as wo

only_firefox = pytest.mark.parametrize("browser", ["firefox"], indirect=True)
ROOT = Path(__file__).parents[2]
STEPS = "Number(document.querySelector('[data-part=frame]').textContent.slice(4))"
# Each part counts on something that the runtime's rewriting promises.
PROMISES = """/* A comment /* in a comment */ with fn main( { */
@group(0) @binding(0) var<storage, read_write> y: array<u32>;
var<workgroup> tally: array<u32, 4>;
struct Ids { @builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) all: vec3u }
alias Place = Ids;
@compute @workgroup_size(2)
fn main(ids: Place, @builtin(global_invocation_id) id: vec3u) {
    if id.x % 2u == 1u { return; }
    tally[ids.group.x % 4u] += 1u;
    var total = tally[ids.group.x % 4u];
    for (var i = 0; i < 3; i++) { var once: u32; once += 1u; total += once; }
    y[ids.group.x] = total + id.x + ids.all.x;
}"""


@pytest.fixture
def page(tab, tmp_path):
    return Page(tab, tmp_path)


def counting(ctx):
    total, step = ctx.zeros(2), ctx.tensor([1.0, 1.0])
    with ctx.record() as recording:
        ctx.kernel(SCALE.replace("] = a", "] += a"))(step, total, a=1.0, threads=2)
    total.write([0, 0])
    return recording, {"inputs": {}, "outputs": {"total": total}}


@only_firefox
def test_attention_backward_passes_until_its_shader_is_edited(ctx, page):
    random = np.random.default_rng(0)
    q, k, v, dy = (ctx.tensor(random.standard_normal((1, 2, 20, 16))) for _ in range(4))
    q.requires_grad = k.requires_grad = v.requires_grad = True
    with ctx.record() as recording:
        wo.ops.attention(q, k, v, causal=True).backward(dy)
    outputs = {"dq": q.grad, "dk": k.grad, "dv": v.grad}
    first = page.open(recording, inputs={"q": q, "k": k, "v": v}, outputs=outputs)
    assert first["passed"]
    for name, tensor in outputs.items():
        np.testing.assert_allclose(first["outputs"][name], tensor.numpy().ravel(), atol=1e-5)
    assert page.status() == "Passed All 3 outputs match Python's."
    assert all(time.endswith("s") for time in page.texts(".time"))
    names = page.texts(".kernel .name")
    assert len(set(names)) == len(names) > 2

    for index in range(len(names)):
        page.tab.evaluate("(index) => document.querySelectorAll('.kernel')[index].click()", index)
        if "exp(" in page.source():
            break
    assert page.edit("fn main", "\nfn main")["passed"]
    wrong = page.edit("exp(", "exp2(")
    assert (wrong["passed"], wrong["error"]) == (False, None)
    assert page.status().startswith("Failed")
    assert page.press("Revert")["passed"]


def test_the_editor_holds_the_users_shader_and_an_edit_keeps_the_runtimes_promises(ctx, page):
    groups = 66_000  # more than one dispatch takes
    y = ctx.zeros(groups, "uint32")
    with ctx.record() as recording:
        ctx.shader(PROMISES).kernel()(y, workgroups=groups)
    assert page.open(recording, inputs={}, outputs={"y": y})["passed"]
    assert page.source() == PROMISES
    edited = page.edit("total + id.x", "total + 2u * id.x")["outputs"]["y"]
    assert edited == (4 + 4 * np.arange(groups) + groups).tolist()
    assert "still as many workgroups" not in page.status()
    page.edit("workgroup_size(2)", "workgroup_size(4)")
    assert "still as many workgroups" in page.status()


@only_chromium
def test_copy_and_download_give_the_edit(ctx, page):
    page.open(*scaling(ctx, source=SCALE.replace("\n", "\r\n")))
    assert page.status().startswith("Passed")
    page.type("a * x", "3 * a * x")
    page.tab.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.tab.get_by_role("button", name="Copy").click()
    copied = page.tab.evaluate("navigator.clipboard.readText()")
    with page.tab.expect_download() as download:
        page.tab.get_by_role("button", name="Download").click()
    assert download.value.suggested_filename == "main.wgsl"
    assert download.value.path().read_text("utf-8") == copied
    assert scaling(ctx, source=copied)[1]["outputs"]["y"].numpy().tolist() == [6, 12, 18]


@only_firefox
def test_an_edit_outlasts_a_reload_a_revert_and_a_new_export(ctx, page):
    page.open(*scaling(ctx))
    page.type("a * x", "-a * x")
    assert page.status() == "Out of date The edit of main has not run yet."
    assert page.texts(".outputs .pill") == [""]
    assert page.open()["outputs"] == {"y": [2, 4, 6]}
    assert page.status().startswith("Out of date")
    assert page.press("Run")["outputs"] == {"y": [-2, -4, -6]}
    assert page.press("Revert")["passed"]
    page.open()
    assert page.status().startswith("Passed")
    page.press("Restore")
    assert "-a * x" in page.source()
    page.open(*scaling(ctx, a=5.0))
    assert page.status().startswith("Passed")
    page.press("Restore")
    assert page.press("Run")["outputs"] == {"y": [-5, -10, -15]}


def test_edits_that_break_a_shader_or_silence_it_fail(ctx, page):
    page.path = page.path.with_suffix(".HTML")
    assert page.open(*scaling(ctx))["outputs"] == {"y": [2, 4, 6]}
    assert "does not compile" in page.edit("a * x", "b * x")["error"]
    assert page.texts("[role=alert]")[0].startswith("Line 7")
    assert "b * x" in page.texts(".line.faulty")[0]
    assert page.edit("b * x", "a * x")["passed"]
    # Python's run left the right values in y.
    assert not page.edit("id.x < arrayLength(&y)", "false")["passed"]


@only_firefox
def test_an_edit_that_would_crash_firefox_is_refused_at_its_line(ctx, page):
    helper = "\nfn twice(p: ptr<function, f32>) -> f32 { return 2 * *p; }"
    source = SCALE.replace(
        "y[id.x] = a * x[id.x]", "var v = array(x[id.x], x[id.x] * a / 2); y[id.x] = twice(&v[0])"
    )
    assert page.open(*scaling(ctx, source=source + helper))["passed"]
    assert "Firefox crashes" in page.edit("v[0]", "v[1]")["error"]
    assert page.texts("[role=alert]")[0].startswith("Line 7")
    named = page.edit("y[id.x] = twice(&v[1])", "let q = &v[1]; y[id.x] = twice(q)")
    assert "Firefox crashes" in named["error"]
    assert page.edit("let q = &v[1]", "var w = v[1]; let q = &w")["passed"]


def test_playing_runs_the_edit_and_counts_every_step(ctx, page):
    page.open(*counting(ctx))
    page.type("a * x", "10 * a * x")
    page.press("Play")
    page.until(f"{STEPS} > 2")
    assert page.status() == "Out of date Python ran one step, so later ones are not compared."
    page.tab.evaluate("""async () => {
        const play = document.querySelector('[data-part=play]');
        for (let times = 0; times < 11; times++) {
            play.click();
            await new Promise((done) => setTimeout(done, times % 2 ? 0 : 40));
        }
    }""")
    shown = "document.querySelector('.outputs [data-part=note]').textContent.split(', ').at(-1)"
    steps, total = page.tab.evaluate(f"[{STEPS}, Number({shown})]")
    assert total == 10 * steps
    assert page.press("Reset")["outputs"] == {"total": [10, 10]}
    assert page.tab.evaluate(STEPS) == 1
    assert page.press("Revert")["passed"]


@only_chromium
def test_a_run_that_never_ends_is_called_out_and_not_repeated_by_a_reload(ctx, page):
    page.tab.clock.install()
    page.open(*scaling(ctx))
    # A real endless loop would take the shared browser with it.
    page.tab.evaluate("() => { GPUBuffer.prototype.mapAsync = () => new Promise(() => {}); }")
    page.type("a * x", "-a * x")
    page.tab.get_by_label("Shader source").press("Control+Enter")
    assert page.status().startswith("Running")
    assert page.texts(".outputs .pill") == [""]
    page.tab.clock.fast_forward(10_000)
    assert "a loop may be endless" in page.status()
    page.tab.add_init_script(
        "const ask = navigator.gpu.requestAdapter.bind(navigator.gpu);"
        "navigator.gpu.requestAdapter = () => { window.asked = true; return ask(); }"
    )
    assert "never finished" in page.open()["error"]
    assert page.status().startswith("Not run")
    assert not page.tab.evaluate("window.asked")
    assert "-a * x" in page.source()
    assert page.press("Revert")["passed"]
    assert page.open()["passed"]


@only_chromium
@pytest.mark.parametrize("width", [320, 1280])
def test_the_keyboard_reaches_an_editor_that_stays_in_its_place(ctx, page, width):
    tab = page.tab
    tab.set_viewport_size({"width": width, "height": 700})
    page.open(*scaling(ctx, np.eye(40), source=SCALE + "\n" * 60))
    editor, top = tab.get_by_label("Shader source"), "(x) => x.getBoundingClientRect().top"
    assert tab.evaluate("document.documentElement.scrollWidth") == width
    assert tab.locator(".toolbar h3").bounding_box()["height"] < 25
    for _ in range(30):
        if not editor.evaluate("(x) => x === document.activeElement"):
            tab.keyboard.press("Tab")
    scroller = tab.locator(".scroller")
    assert scroller.evaluate("(x) => getComputedStyle(x).outlineStyle") == "solid"
    tab.keyboard.type("oops")
    assert page.source().startswith("oops\n")
    before = scroller.evaluate(top)
    tab.keyboard.press("Control+Enter")
    assert "does not compile" in page.result()["error"]
    assert scroller.evaluate(top) == pytest.approx(before, abs=2)
    tab.keyboard.press("Tab")
    assert not editor.evaluate("(x) => x === document.activeElement")


@only_chromium
def test_tolerance_decides_what_a_page_allows_and_is_shown_whole(ctx, page):
    for tolerance in (None, 0.0149):
        page.open(*scaling(ctx, (1.0, 1.0)), tolerance=tolerance)
        assert page.edit("a * x", "1.02979 * a * x")["passed"] == bool(tolerance)
    assert page.texts(".outputs .finding") == ["Largest error 0.014895, of 0.0149 allowed."]


@only_chromium
@pytest.mark.parametrize(("value", "passes"), [(np.nan, False), (np.inf, True)])
def test_nan_fails_even_where_python_has_it(ctx, page, value, passes):
    assert page.open(*scaling(ctx, (1.0, value)))["passed"] == passes
    nan = page.edit("a * x[id.x]", "bitcast<f32>(0x7fc00000u + id.x)")
    assert (nan["passed"], nan["checks"]["y"]["nans"]) == (False, 2)


@only_chromium
def test_an_output_can_be_left_out_but_then_nothing_is_claimed_of_it(ctx, page):
    x = ctx.tensor([1.0, 2.0])
    with ctx.record() as recording:
        outputs = {"wild": x * np.nan, "tame": x * 2}
    found = page.open(recording, inputs={}, outputs=outputs, unchecked=["wild"])
    assert (found["passed"], list(found["checks"])) == (True, ["tame"])
    assert page.status() == "Passed The compared output matches Python's. 1 other is left out."
    assert page.texts(".outputs .pill") == ["Not compared", "Matches"]
    found = page.open(recording, inputs={}, outputs=outputs, unchecked=outputs)
    assert (found["passed"], found["error"], found["outputs"]["tame"]) == (False, None, [2, 4])
    assert page.status().startswith("Not compared")


@only_chromium
def test_an_index_out_of_range_fails_the_page(ctx, page):
    table, ids = ctx.tensor(np.eye(4)), ctx.tensor([3, 0])
    with ctx.record() as recording:
        rows = wo.ops.embedding(table, ids)
    assert page.open(recording, inputs={"ids": ids}, outputs={"rows": rows})["passed"]
    assert page.edit("fn main", "\nfn main")["passed"]
    found = page.load("ids", npy([9, 0]))
    assert found["error"] == "embedding: index 9 is out of range for size 4"
    assert page.press("Reset")["passed"]


def test_names_and_shaders_stay_text(ctx, page):
    text = '</script></textarea><!--<b id="bold">"*/ ${1} é'
    recording, tensors = scaling(ctx, source=f"// {text}{SCALE}")
    outputs = {text: tensors["outputs"]["y"], "__proto__": tensors["outputs"]["y"]}
    page.path = page.path.with_name("a&amp;'b.html")
    assert page.open(recording, inputs={text: tensors["inputs"]["x"]}, outputs=outputs)["passed"]
    assert page.texts("h1") == ["a&amp;'b"]
    assert page.texts(".card h3") == [*outputs, text]
    assert page.source().startswith(f"// {text}")
    assert page.texts("#bold") == []


@only_chromium
@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("delete Navigator.prototype.gpu", "lacks WebGPU"),
        ("GPU.prototype.requestAdapter = async () => null", "offers no WebGPU adapter"),
        (
            "GPU.prototype.requestAdapter = async () => "
            "({features: new Set(), limits: {maxComputeWorkgroupSizeX: 256}})",
            "lacks the feature shader-f16, and a maxComputeWorkgroupSizeX of 512 (it has 256)",
        ),
    ],
    ids=["webgpu", "adapter", "feature-and-limit"],
)
def test_the_page_says_what_a_browser_lacks(ctx, page, script, message):
    if "shader-f16" not in ctx.features or ctx.limits["max-compute-workgroup-size-x"] < 512:
        pytest.skip("needs an adapter that exceeds WebGPU's defaults")
    page.tab.add_init_script(script)
    assert not page.open(*scaling(ctx, source=f"enable f16;{SCALE}", workgroup_size=512))["passed"]
    assert message in page.status()


@only_chromium
def test_the_simulation_example_plays_offline_without_timestamps_or_storage(page):
    command = [sys.executable, ROOT / "examples/coral.py", page.path]
    subprocess.run([*command, "--height", "32", "--frames", "3"], check=True, timeout=600)
    assert str(ROOT) not in page.path.read_text(encoding="utf-8")
    page.tab.context.set_offline(True)
    page.tab.add_init_script(
        "GPUSupportedFeatures.prototype.has = () => false;"
        "Storage.prototype.setItem = Storage.prototype.getItem = () => { throw new Error(); }"
    )
    assert page.open()["passed"]
    first = page.pixels()
    page.press("Play")
    page.until(f"{STEPS} > 4")
    page.press("Pause")
    assert (page.pixels() != first).any()
    assert page.press("Run again")["passed"]
    assert (page.pixels() == first).all()
    page.type("@compute", " @compute")
    assert "will not keep the edit" in page.texts(".notice")[0]


@only_chromium
def test_an_optimizers_step_is_checked_but_cannot_be_played(ctx, page):
    x = ctx.tensor([1.0, 2.0], requires_grad=True)
    optimizer = wo.optim.AdamW({"x": x}, lr=0.1)
    with ctx.record() as recording:
        (x * x).backward(ctx.tensor([1.0, 1.0]))
        optimizer.step()
    assert page.open(recording, inputs={}, outputs={"x": x})["passed"]
    assert page.tab.get_by_role("button", name="Play").is_hidden()
