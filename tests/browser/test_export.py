"""Exported modules give Python's values in each browser, and refuse what they cannot run."""

from pathlib import Path

import numpy as np
import pytest
from checking import assert_close
from modules import importing
from pages import SCALE
from small_models import write_gpt2

import webgpu_ops as wo
from webgpu_ops.export import module as module_form
from webgpu_ops.export import page as page_form

ROOT = Path(__file__).parents[2]


@pytest.fixture
def imported(tab, tmp_path):
    with importing(tab, tmp_path) as function:
        yield function


def scaling(ctx, values=(1.0, 2.0, 3.0), source=SCALE, **options):
    x, y = ctx.tensor(values), ctx.empty(len(values))
    with ctx.record() as recording:
        ctx.kernel(source, **options)(x, y, a=2.0, threads=y.size)
    return recording, {"inputs": {"x": x}, "outputs": {"y": y}}


def test_a_transformer_gives_pythons_logits_for_new_tokens(ctx, imported, tmp_path):
    write_gpt2(tmp_path)
    model, tokens = wo.models.load(ctx, tmp_path), ctx.tensor([[1, 2, 3, 4, 5, 6, 7]])
    with wo.no_grad(), ctx.record() as recording:
        logits = model(tokens)
    path = tmp_path / "my model.mjs"
    recording.export(path, inputs={"tokens": tokens}, outputs={"logits": logits})
    assert '"tokens"?: Int32Array' in (tmp_path / "my model.d.mts").read_text("utf-8")

    app, new = imported(path.name).load(), [28, 0, 13, 13, 9, 21, 4]
    assert app("return exported.outputs") == {"logits": {"dtype": "float32", "shape": [1, 7, 29]}}
    for ids, cause in [
        ([*new[1:], 29], "index 29 is out of range for size 29"),
        ([*new[1:], 1.5], "holds 1.5, which does not fit int32"),
        ([*new[1:], None], "holds null"),
        (new[1:], "a flat array of 7 values"),
        (3, "a flat array of 7 values"),
    ]:
        with pytest.raises(Exception, match=cause):
            app.run(tokens=ids)
    with pytest.raises(Exception, match='there is no input "ids"'):
        app.run(ids=new)
    assert_close(np.float32(app.run(tokens=new)["logits"]), model([new]).numpy().ravel())


def test_every_type_and_shape_of_tensor(ctx, imported, tmp_path):
    half, whole = ctx.tensor([0.5, -2, 3], "float16"), ctx.tensor([2**24 + 1, -5, 7])
    mask, nothing, step = ctx.tensor([True, False, True]), ctx.zeros((0, 3)), ctx.tensor(2)
    with ctx.record() as recording:
        outputs = {"half": half * half, "whole": whole + step, "mask": half > 0}
        outputs |= {"picked": wo.ops.where(mask, half, 0), "none": nothing + 1}
        outputs |= {"scalar": wo.ops.argmax(half), "unsigned": wo.ops.cast(mask, "uint32")}
    inputs = {"half": half, "whole": whole, "mask": mask, "nothing": nothing, "step": step}
    recording.export(tmp_path / "a.js", inputs=inputs, outputs=outputs)

    app = imported("a.js").load()
    assert app.run() == {name: y.numpy().ravel().tolist() for name, y in outputs.items()}
    found = app.run(half=[-1.5, 4, 0], mask=[False, True, True], nothing=[], step=-1)
    assert [found[name] for name in ("half", "mask", "picked", "whole")] == [
        [2.25, 16, 0],
        [0, 1, 0],
        [0, 4, 0],
        [2**24, -6, 6],
    ]
    for inputs, cause in [
        ({"half": [1e5, 0, 0]}, "100000, which does not fit float16"),
        ({"mask": [0, 2, 0]}, "2, which does not fit bool"),
        ({"step": 2**31}, "2147483648, which does not fit int32"),
        ({"step": "1"}, 'input "step" must be a number'),
    ]:
        with pytest.raises(Exception, match=cause):
            app.run(**inputs)


def test_state_starts_from_its_present_contents_and_python_keeps_its_own(ctx, imported, tmp_path):
    total, step = ctx.zeros(2), ctx.tensor([1.0, 2.0])
    with ctx.record() as recording:
        total += step
    step.write([10, 20])
    recording.export(tmp_path / "a.js", inputs={"step": step}, outputs={"total": total})
    assert total.numpy().tolist() == [1, 2]

    app = imported("a.js").load()
    overlapping = "Promise.all([program.run(), program.run({step: [5, 5]}), program.run()])"
    assert app(f"return (await {overlapping}).map((r) => r.total[0])") == [11, 16, 21]
    app("const { reset } = program; await reset();")
    assert app.run() == {"total": [11, 22]}
    app("program.destroy()")
    with pytest.raises(Exception, match="the device was lost"):
        app.run()


def test_names_and_shaders_stay_text(ctx, imported, tmp_path):
    text = '</script>"*/ ${1} \\ é\u2028'
    recording, tensors = scaling(ctx, source=f"// {text[:-1]}{SCALE}")
    x, y = tensors["inputs"]["x"], tensors["outputs"]["y"]
    recording.export(tmp_path / "a'b.js", inputs={"__proto__": x}, outputs={text: y, "toString": y})
    found = imported("a'b.js").load()("""
        const outputs = await program.run({ ["__proto__"]: [3, 2, 1] });
        return [Object.entries(lists(outputs)), Object.keys(program.buffers)];
    """)
    assert found == [[[text, [6, 4, 2]], ["toString", [6, 4, 2]]], ["__proto__", text, "toString"]]


def test_a_module_takes_only_its_own_weights(ctx, imported, tmp_path):
    recording, tensors = scaling(ctx)
    recording.export(tmp_path / "a.js", **tensors)
    app = imported("a.js")

    def run_with(weights, form="Uint8Array.from(bytes)"):
        loading = f"exported.load({{ weights: {form} }})"
        return app(f"return lists(await (await {loading}).run())", bytes=list(weights))

    stored = (ROOT / "tests/data/export_format_1.weights.bin").read_bytes()
    assert run_with(stored) == {"y": [2, 4, 6]}
    assert run_with(stored, "new Blob([Uint8Array.from(bytes)])") == {"y": [2, 4, 6]}
    for weights, cause in [
        (b"<!doctype html>" * 9, "not a file from webgpu-ops"),
        (b"", "not a file from webgpu-ops"),
        (stored[:8] + b"\2" + stored[9:], "in format 2"),
        (stored[:12] + bytes(32) + stored[44:], "another export"),
        (stored[:-4], f"should be {len(stored)} bytes, not {len(stored) - 4}"),
        (stored + b"\n", f"should be {len(stored)} bytes, not {len(stored) + 1}"),
    ]:
        with pytest.raises(Exception, match=cause):
            run_with(weights)
    with pytest.raises(Exception, match=r"cannot fetch the weights from gone\.bin: 404"):
        app("await exported.load({weights: 'gone.bin'})")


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
        ("a.js", {"x": x, "z": x.span(1, 2)}, {"y": y}, "shares its memory"),
    ]:
        with pytest.raises(wo.ArgumentError, match=cause):
            recording.export(tmp_path / name, inputs=inputs, outputs=outputs)
    for name, value in {"tolerance": 0.01, "ranges": {"x": (0, 1)}, "unchecked": ["y"]}.items():
        with pytest.raises(wo.ArgumentError, match=f"export: {name} is for a page"):
            recording.export(tmp_path / "a.js", inputs={"x": x}, outputs={"y": y}, **{name: value})
    for name, form in [("a.html", page_form), ("a.js", module_form)]:
        monkeypatch.setattr(form, "_MOST_BYTES", 4)
        with pytest.raises(wo.LimitError, match="holds at most 4;"):
            recording.export(tmp_path / name, inputs={}, outputs={"y": y})
    assert list(tmp_path.iterdir()) == []


def test_a_module_cannot_repeat_an_optimizers_step(ctx, tmp_path):
    x = ctx.tensor([1.0, 2.0], requires_grad=True)
    optimizer = wo.optim.AdamW({"x": x}, lr=0.1)
    with ctx.record() as recording:
        (x * x).backward(ctx.tensor([1.0, 1.0]))
        optimizer.step()
    with pytest.raises(wo.ArgumentError, match="cannot repeat an optimizer's step"):
        recording.export(tmp_path / "a.js", inputs={}, outputs={"x": x})
