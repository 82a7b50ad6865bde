"""Exported pages and modules, opened in Chromium."""

import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlparse

import numpy as np
import pytest
from browsers import need_chromium
from small_models import write_gpt2

import webgpu_ops as wo
from webgpu_ops.backends.browser.browser import running_chromium
from webgpu_ops.export import module as module_form
from webgpu_ops.export import page as page_form

ROOT = Path(__file__).parents[2]
SCALE = """
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<uniform> a: f32;
@compute @workgroup_size({{ workgroupSize }})
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&y) { y[id.x] = a * x[id.x]; }
}"""
AS_LISTS = "(all) => Object.fromEntries(Object.entries(all).map(([name, a]) => [name, [...a]]))"


# Not for the session: while Playwright is open, no other test on this thread can use asyncio.
@pytest.fixture(scope="module")
def browser():
    need_chromium()
    with running_chromium() as running:
        yield running.browser


@pytest.fixture
def tab(browser):
    page, errors = browser.new_page(), []
    page.set_default_timeout(300_000)
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert errors == []


def result(tab):
    return tab.evaluate(
        f"webgpuOpsResult.then((r) => ({{...r, outputs: ({AS_LISTS})(r.outputs)}}))"
    )


def opened(tab, path):
    tab.context.set_offline(True)
    tab.goto(path.as_uri())
    return result(tab)


def edited(tab, old, new):
    editor = tab.get_by_label("Shader source")
    assert old in editor.input_value()
    editor.fill(editor.input_value().replace(old, new))
    editor.press("Control+Enter")
    return result(tab)


def imported(tab, path):
    """As an application would. Playwright stands in for its server. Gives `run(inputs)`."""

    def serve(route):
        file = path.parent / unquote(urlparse(route.request.url).path[1:])
        if file.is_file():
            route.fulfill(path=file, content_type="text/javascript")
        else:
            route.fulfill(status=200 if file.is_dir() else 404, body="<p>")

    tab.route("**", serve)
    tab.goto("http://localhost/")
    tab.evaluate("async (name) => { window.exported = await import('./' + name); }", path.name)
    tab.evaluate("async () => { window.program = await exported.load(); }")
    return lambda inputs: tab.evaluate(f"(inputs) => program.run(inputs).then({AS_LISTS})", inputs)


def scaling(ctx, values=(1.0, 2.0, 3.0), source=SCALE, **options):
    x, y = ctx.tensor(values), ctx.empty(len(values))
    with ctx.record() as recording:
        ctx.kernel(source, **options)(x, y, a=2.0, threads=y.size)
    return recording, {"inputs": {"x": x}, "outputs": {"y": y}}


def test_attention_backward_passes_until_its_shader_is_edited(ctx, tab, tmp_path):
    random = np.random.default_rng(0)
    q, k, v, dy = (ctx.tensor(random.standard_normal((1, 2, 20, 16))) for _ in range(4))
    q.requires_grad = k.requires_grad = v.requires_grad = True
    with ctx.record() as recording:
        wo.ops.attention(q, k, v, causal=True).backward(dy)
    outputs = {"dq": q.grad, "dk": k.grad, "dv": v.grad}
    recording.export(tmp_path / "a.html", inputs={"q": q, "k": k, "v": v}, outputs=outputs)

    first = opened(tab, tmp_path / "a.html")
    assert first["passed"]
    for name, tensor in outputs.items():
        np.testing.assert_allclose(first["outputs"][name], tensor.numpy().ravel(), atol=1e-5)
    assert tab.get_by_role("status").inner_text() == "Passed All 3 outputs match Python's."
    assert tab.get_by_role("img").count() == 6
    assert all(time.endswith("s") for time in tab.locator(".time").all_inner_texts())

    for kernel in tab.locator(".kernel").all():
        kernel.click()
        if "exp(" in tab.get_by_label("Shader source").input_value():
            break
    wrong = edited(tab, "exp(", "exp2(")
    assert (wrong["passed"], wrong["error"]) == (False, None)
    assert tab.get_by_role("status").inner_text().startswith("Failed")
    tab.get_by_role("button", name="Revert").click()
    assert result(tab)["passed"]


def test_a_transformer_gives_pythons_logits_for_new_tokens(ctx, tab, tmp_path):
    write_gpt2(tmp_path)
    model, tokens = wo.models.load(ctx, tmp_path), ctx.tensor([[1, 2, 3, 4, 5, 6, 7]])
    with wo.no_grad(), ctx.record() as recording:
        logits = model(tokens)
    path = tmp_path / "my model.mjs"
    recording.export(path, inputs={"tokens": tokens}, outputs={"logits": logits})
    assert '"tokens"?: Int32Array' in (tmp_path / "my model.d.mts").read_text("utf-8")

    run, new = imported(tab, path), [28, 0, 13, 13, 9, 21, 4]
    assert tab.evaluate("exported.outputs") == {"logits": {"dtype": "float32", "shape": [1, 7, 29]}}
    for ids, cause in [
        ([*new[1:], 29], "index 29 is out of range for size 29"),
        ([*new[1:], 1.5], "holds 1.5, which does not fit int32"),
        ([*new[1:], None], "holds null"),
        (new[1:], "a flat array of 7 values"),
    ]:
        with pytest.raises(Exception, match=cause):
            run({"tokens": ids})
    with pytest.raises(Exception, match='there is no input "ids"'):
        run({"ids": new})
    expected = model([new]).numpy().ravel()
    np.testing.assert_allclose(run({"tokens": new})["logits"], expected, rtol=1e-5, atol=1e-5)


def test_edits_that_break_a_shader_or_silence_it_fail(ctx, tab, tmp_path):
    recording, tensors = scaling(ctx)
    recording.export(tmp_path / "a.HTML", **tensors)
    assert opened(tab, tmp_path / "a.HTML")["outputs"] == {"y": [2, 4, 6]}
    assert "does not compile" in edited(tab, "a * x", "b * x")["error"]
    assert tab.get_by_role("alert").inner_text() == "Line 7unresolved value 'b'"
    assert "b * x" in tab.locator(".line.faulty").inner_text()
    assert edited(tab, "b * x", "a * x")["passed"]
    # Python's run left the right values in y.
    assert not edited(tab, "id.x < arrayLength(&y)", "false")["passed"]


def test_tolerance_decides_what_a_page_allows(ctx, tab, tmp_path):
    recording, tensors = scaling(ctx)
    for tolerance in (None, 0.01):
        recording.export(tmp_path / "a.html", **tensors, tolerance=tolerance)
        opened(tab, tmp_path / "a.html")
        assert edited(tab, "a * x", "1.001 * a * x")["passed"] == bool(tolerance)
    for name, tolerance in [("a.html", -1), ("a.html", np.nan), ("a.html", "1"), ("a.js", 0.01)]:
        with pytest.raises(wo.ArgumentError, match="export: tolerance"):
            recording.export(tmp_path / name, **tensors, tolerance=tolerance)


@pytest.mark.parametrize(("value", "passes"), [(np.nan, False), (np.inf, True)])
def test_nan_fails_even_where_python_has_it(ctx, tab, tmp_path, value, passes):
    recording, tensors = scaling(ctx, (1.0, value))
    recording.export(tmp_path / "a.html", **tensors)
    assert opened(tab, tmp_path / "a.html")["passed"] == passes
    nan = edited(tab, "a * x[id.x]", "bitcast<f32>(0x7fc00000u + id.x)")
    assert (nan["passed"], nan["checks"]["y"]["nans"]) == (False, 2)


def test_every_type_and_shape_of_tensor(ctx, tab, tmp_path):
    half, whole = ctx.tensor([0.5, -2, 3], "float16"), ctx.tensor([2**24 + 1, -5, 7])
    mask, nothing = ctx.tensor([True, False, True]), ctx.zeros((0, 3))
    with ctx.record() as recording:
        outputs = {"half": half * half, "whole": whole + 2, "mask": half > 0}
        outputs |= {"picked": wo.ops.where(mask, half, 0), "none": nothing + 1}
        outputs |= {"scalar": wo.ops.argmax(half), "unsigned": wo.ops.cast(mask, "uint32")}
    inputs = {"half": half, "whole": whole, "mask": mask, "nothing": nothing}
    for name in ("a.html", "a.js"):
        recording.export(tmp_path / name, inputs=inputs, outputs=outputs)
    found = opened(tab, tmp_path / "a.html")
    assert found["passed"]
    assert found["outputs"] == {name: y.numpy().ravel().tolist() for name, y in outputs.items()}
    assert [found["checks"][name]["tolerance"] for name in ("whole", "mask")] == [0, 0]

    run = imported(tab, tmp_path / "a.js")
    found = run({"half": [-1.5, 4, 0], "mask": [False, True, True], "nothing": []})
    assert [found[name] for name in ("half", "mask", "picked")] == [
        [2.25, 16, 0],
        [0, 1, 0],
        [0, 4, 0],
    ]
    with pytest.raises(Exception, match="100000, which does not fit float16"):
        run({"half": [1e5, 0, 0]})


def test_state_starts_from_its_present_contents_and_python_keeps_its_own(ctx, tab, tmp_path):
    total, step = ctx.zeros(2), ctx.tensor([1.0, 2.0])
    with ctx.record() as recording:
        total += step
    step.write([10, 20])
    for name in ("a.html", "a.js"):
        recording.export(tmp_path / name, inputs={"step": step}, outputs={"total": total})
    assert total.numpy().tolist() == [1, 2]
    found = opened(tab, tmp_path / "a.html")
    assert (found["passed"], found["outputs"]) == (True, {"total": [11, 22]})

    run = imported(tab, tmp_path / "a.js")
    overlapping = "Promise.all([program.run(), program.run({step: [5, 5]}), program.run()])"
    assert tab.evaluate(f"{overlapping}.then((all) => all.map((r) => r.total[0]))") == [11, 16, 21]
    tab.evaluate("program.reset()")
    assert run({}) == {"total": [11, 22]}
    tab.evaluate("program.destroy()")
    with pytest.raises(Exception, match="the device was lost"):
        run({})


def test_an_index_out_of_range_fails_the_page(ctx, tab, tmp_path):
    table, ids = ctx.tensor(np.eye(4)), ctx.tensor([3, 0])
    with ctx.record() as recording:
        rows = wo.ops.embedding(table, ids)
    recording.export(tmp_path / "a.html", inputs={}, outputs={"rows": rows})
    assert opened(tab, tmp_path / "a.html")["passed"]
    found = edited(tab, "    main(", "    wo_report_index(9, 4);\n    main(")
    assert (found["passed"], found["error"]) == (
        False,
        "embedding: index 9 is out of range for size 4",
    )


def test_names_and_shaders_stay_text(ctx, tab, tmp_path):
    text = '</script></textarea><!--<b id="bold">"*/ ${1} é'
    recording, tensors = scaling(ctx, source=f"// {text}{SCALE}")
    outputs = {text: tensors["outputs"]["y"], "__proto__": tensors["outputs"]["y"]}
    for name in ("a&amp;'b.html", "a.js"):
        recording.export(tmp_path / name, inputs={}, outputs=outputs)
    assert opened(tab, tmp_path / "a&amp;'b.html")["passed"]
    assert tab.locator("h1").inner_text() == "a&amp;'b"
    assert tab.locator(".card h3").all_inner_texts() == list(outputs)
    assert tab.get_by_label("Shader source").input_value().startswith(f"// {text}")
    assert tab.locator("#bold").count() == 0
    assert imported(tab, tmp_path / "a.js")({})[text] == [2, 4, 6]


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
def test_the_page_says_what_a_browser_lacks(ctx, tab, tmp_path, script, message):
    if "shader-f16" not in ctx.features or ctx.limits["max-compute-workgroup-size-x"] < 512:
        pytest.skip("needs an adapter that exceeds WebGPU's defaults")
    recording, tensors = scaling(ctx, source=f"enable f16;{SCALE}", workgroup_size=512)
    recording.export(tmp_path / "a.html", **tensors)
    tab.add_init_script(script)
    assert not opened(tab, tmp_path / "a.html")["passed"]
    assert message in tab.get_by_role("status").inner_text()


def test_the_simulation_example_passes_and_plays_without_timestamps(tab, tmp_path):
    command = [sys.executable, ROOT / "examples/coral.py", tmp_path / "coral.html"]
    subprocess.run([*command, "--height", "32", "--frames", "3"], check=True, timeout=600)
    assert str(ROOT) not in (tmp_path / "coral.html").read_text(encoding="utf-8")
    tab.add_init_script("GPUSupportedFeatures.prototype.has = () => false")
    assert opened(tab, tmp_path / "coral.html")["passed"]
    picture = "document.querySelector('canvas').toDataURL()"
    first = tab.evaluate(picture)
    tab.get_by_role("button", name="Play").click()
    tab.wait_for_function("document.querySelector('[data-part=frame]').textContent.slice(4) > 4")
    tab.get_by_role("button", name="Pause").click()
    assert tab.evaluate(picture) != first
    tab.get_by_role("button", name="Run again").click()
    assert result(tab)["passed"]
    assert tab.evaluate(picture) == first


def test_a_module_takes_only_its_own_weights(ctx, tab, tmp_path):
    recording, tensors = scaling(ctx)
    recording.export(tmp_path / "a.js", **tensors)
    imported(tab, tmp_path / "a.js")

    def run_with(weights):
        script = "async (bytes) => (await exported.load({weights: Uint8Array.from(bytes)})).run()"
        return tab.evaluate(f"(bytes) => ({script})(bytes).then({AS_LISTS})", list(weights))

    stored = (ROOT / "tests/data/export_format_1.weights.bin").read_bytes()
    assert run_with(stored) == {"y": [2, 4, 6]}
    for weights, cause in [
        (b"<!doctype html>" * 9, "not a file from webgpu-ops"),
        (stored[:8] + b"\2" + stored[9:], "in format 2"),
        (stored[:12] + bytes(32) + stored[44:], "another export"),
        (stored[:-4], f"should be {len(stored)} bytes"),
    ]:
        with pytest.raises(Exception, match=cause):
            run_with(weights)
    with pytest.raises(Exception, match=r"cannot fetch the weights from gone\.bin: 404"):
        tab.evaluate("exported.load({weights: 'gone.bin'})")


def test_refusals_write_nothing(ctx, context_for, tmp_path, monkeypatch):
    x, other = ctx.tensor([1.0, 2.0], requires_grad=True), ctx.zeros(2)
    with ctx.record() as recording:
        doubled = x * 2
        y = doubled + 1
    foreign = context_for("gpu-variants").zeros(2)
    for name, inputs, outputs, cause in [
        ("a.txt", {}, {"y": y}, "must end in .html"),
        ("a.html", [x], {"y": y}, "inputs must map names to tensors"),
        ("a.html", {}, {}, "at least one tensor"),
        ("a.html", {1: x}, {"y": y}, "must be text"),
        ("a.html", {}, {"y": y.numpy()}, r"outputs\['y'\] must be a Tensor"),
        ("a.html", {"x": foreign}, {"y": y}, "another Context"),
        ("a.html", {}, {"y": other}, "not part of the recorded work"),
        ("a.js", {"x": other}, {"y": y}, "not used by the recorded work"),
        ("a.js", {"x": doubled}, {"y": y}, "set by the recorded work itself"),
        ("a.js", {"x": x, "z": x.detach()}, {"y": y}, "shares its memory"),
    ]:
        with pytest.raises(wo.ArgumentError, match=cause):
            recording.export(tmp_path / name, inputs=inputs, outputs=outputs)
    for name, form in [("a.html", page_form), ("a.js", module_form)]:
        monkeypatch.setattr(form, "_MOST_BYTES", 4)
        with pytest.raises(wo.LimitError, match="holds at most 4;"):
            recording.export(tmp_path / name, inputs={}, outputs={"y": y})
    assert list(tmp_path.iterdir()) == []


def test_an_optimizers_step_can_be_a_page_but_not_a_module(ctx, tab, tmp_path):
    x = ctx.tensor([1.0, 2.0], requires_grad=True)
    optimizer = wo.optim.AdamW({"x": x}, lr=0.1)
    with ctx.record() as recording:
        (x * x).backward(ctx.tensor([1.0, 1.0]))
        optimizer.step()
    with pytest.raises(wo.ArgumentError, match="cannot repeat an optimizer's step"):
        recording.export(tmp_path / "a.js", inputs={}, outputs={"x": x})
    recording.export(tmp_path / "a.html", inputs={}, outputs={"x": x})
    assert opened(tab, tmp_path / "a.html")["passed"]
    assert tab.get_by_role("button", name="Play").is_hidden()
