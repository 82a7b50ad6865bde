"""The command line, the examples and the manual's code, run as users run them."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from small_models import TEXT, write_letter_gpt2
from tokenizers import Tokenizer
from typer.testing import CliRunner

import webgpu_ops as wo
from webgpu_ops import cli
from webgpu_ops.ops.namespace import STANDARD

ROOT = Path(__file__).parents[2]


def run(*arguments, status=0):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8", timeout=900)
    assert result.returncode == status, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    return result.stdout + result.stderr


def losses(output):
    return [float(loss) for loss in re.findall(r"loss (\S+)", output)]


@pytest.fixture
def letter_model(tmp_path):
    write_letter_gpt2(tmp_path)
    return tmp_path


def train_gpt2(folder, data, status=0):
    options = ["--model", folder, "--out", folder / "out", "--steps", 12, "--length", 11]
    return run("examples/train_gpt2.py", data, *options, "--lr", 0.02, "--sample", 9, status=status)


def token_file(ids):
    return np.pad(np.int32([20240520, 1, len(ids)]), (0, 253)).tobytes() + np.uint16(ids).tobytes()


def test_demo(ctx):
    output = run("-m", "webgpu_ops", "demo")
    assert ctx.adapter.name in output
    assert output.count(" ok ") == 3
    assert "matches none" in run("-m", "webgpu_ops", "demo", "--adapter", "Voodoo", status=1)


def test_the_demo_fails_on_nan(monkeypatch):
    module = sys.modules["webgpu_ops.cli.demo"]
    broken = module._CASES[1]._replace(shapes=[(4,)], run=lambda x: [x * np.nan])
    monkeypatch.setattr(module, "_CASES", [broken])
    result = CliRunner().invoke(cli._app, ["demo"])
    assert (result.exit_code, "WRONG" in result.output) == (1, True)


def test_hello_gelu():
    output = run("examples/hello_gelu.py")
    assert "gelu( 1.0) =  0.8412" in output
    assert "All 10,001 values match" in output


def test_a_kernel_with_a_gradient_learns_a_curve():
    output = run("examples/custom_op.py", "--steps=40")
    assert "match finite differences" in output
    assert losses(output)[-1] < losses(output)[0] / 100


def test_the_heat_equation(ctx, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    heat = runpy.run_path(str(ROOT / "examples/heat.py"))
    u = heat["plate"](ctx, 40)
    expected = u.numpy().astype("float64")
    for _ in range(30):
        heat["step"].__wrapped__(expected)
        with ctx.profile() as profile:
            heat["step"](u)
    wo.testing.assert_close(u, expected)
    assert sum(kernel.calls for kernel in profile.kernels.values()) <= 2
    output = run("examples/heat.py", tmp_path / "heat.html", "--size=40", "--steps=30")
    assert f"the mean is {expected.mean():.5f}" in output
    assert "..::" in output and (tmp_path / "heat.html").exists()


def test_overlapped_readback_gives_the_same_frames():
    assert "the same 5 frames: True" in run("examples/async_readback.py", "--size=40", "--count=5")


def test_fine_tuning_on_text_or_tokens_then_generating(ctx, letter_model):
    text, tokens = letter_model / "my text.TXT", letter_model / "tokens.BIN"
    text.write_bytes(TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    tokenizer = Tokenizer.from_file(str(letter_model / "tokenizer.json"))
    tokens.write_bytes(token_file(tokenizer.encode(TEXT).ids))
    from_text = losses(train_gpt2(letter_model, text))
    assert from_text[-1] < from_text[0] - 0.5
    assert losses(train_gpt2(letter_model, tokens)) == from_text

    new = wo.models.load(ctx, letter_model / "out").generate([tokenizer.encode("the").ids], 9)
    output = run("examples/generate.py", "the", "--model", letter_model / "out", "--tokens", 9)
    assert output.startswith("the" + tokenizer.decode(new[0].tolist()))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("cut.bin", token_file([1] * 99)[:-2], "should hold 99 tokens"),
        ("other.bin", b"nothing of the kind", "not a GPT-2 token file"),
        ("wide.bin", token_file([29] * 99), "outside the model's vocabulary"),
        ("short.txt", b"the", "has 3 tokens"),
        ("latin.txt", "café".encode("latin-1"), "as UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_training_data(letter_model, name, content, cause):
    (letter_model / name).write_bytes(content)
    assert cause in train_gpt2(letter_model, letter_model / name, status=1)


def test_gemma_learns_to_reverse_digits():
    assert "8 of 8 reversed correctly" in run("examples/gemma_reverse.py")


def test_the_lstm_learns_a_text(tmp_path):
    (tmp_path / "text").write_text(TEXT)
    options = ["--steps", 60, "--batch", 8, "--length", 24, "--sample", 100]
    output = run("examples/char_lstm.py", tmp_path / "text", *options)
    assert losses(output)[-1] < 0.3
    assert "quick brown fox" in output


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_the_manual(page, tmp_path, monkeypatch):
    """Links lead somewhere, and blocks marked `python` run, in order. Sketches are marked `py`."""
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    if "import torch" in code:
        pytest.importorskip("torch")
    exec(code, {})


def test_the_command_lines_manual(ctx, tmp_path, monkeypatch):
    text = (ROOT / "docs/cli.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    Path("scale.wgsl").write_text(re.search(r"```wgsl\n(.*?)```", text, re.DOTALL)[1])
    commands = re.findall(r"^\$ webgpu-ops (.*)\n(scale.*)?", text, re.MULTILINE)
    assert len(commands) == 4
    for command, finding in commands:
        words = command.split() + ["--no-browser"] * bool(finding)
        result = CliRunner().invoke(cli._app, words, catch_exceptions=False)
        assert (result.exit_code, finding in result.output) == (bool(finding), True)


def test_the_op_reference_lists_every_public_function():
    text = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    modules = (wo.ops, wo.llmc, wo.nn, wo.optim, wo.models)
    named = set(re.findall(r"`(?:\w+\.)*(\w+)[`(]", text)) | STANDARD
    assert [name for each in modules for name in each.__all__ if name not in named] == []
