"""`info`, `run` and `watch`."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from browsers import need_chromium
from typer.testing import CliRunner

import webgpu_ops as wo
from webgpu_ops import cli
from webgpu_ops.portability.quirks import quirks

SCALE = """@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<{{ precision }}>;
@group(0) @binding(2) var<uniform> a: vec2f;
@compute @workgroup_size({{ workgroupSize }})
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= arrayLength(&y) { return; }
    y[id.x] = {{ precision }}(a.x * x[id.x] + a.y{{ " + 1" if more }});
}"""
CALL = "scale.wgsl -D more=False -i x=x.npy -o y=2x3 -s a=2,1 --threads 6"
X = np.arange(6.0).reshape(2, 3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scale.wgsl").write_bytes(SCALE.replace("\n", "\r\n").encode("utf-8-sig"))
    np.save("x.npy", np.asfortranarray(X.astype(">f8")))


@pytest.fixture
def run(ctx, monkeypatch):
    """In this process, on the shared context."""
    monkeypatch.setattr("webgpu_ops.cli._options.Context", lambda *_, **__: ctx)
    monkeypatch.setattr(ctx, "close", lambda: None)

    def invoke(words):
        result = CliRunner().invoke(cli._app, ["run", *words.split()], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return invoke


def start(words, **environment):
    command = [sys.executable, "-m", "webgpu_ops", *words.split()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen(command, env=os.environ | environment, **pipes)


def test_run_summarises_and_saves(run):
    assert "y: float32 of shape (2, 3); min 1, max 11, mean 6" in run(CALL)
    report = json.loads(run(f"{CALL} -D precision=u32 --save y=out/y.NPY --json"))
    np.testing.assert_array_equal(np.load("out/y.NPY"), (2 * X + 1).astype("uint32"), strict=True)
    assert report["outputs"]["y"]["first"] == [1, 3, 5, 7, 9, 11]
    assert report["seconds"] > 0


def test_integers_in_a_file_suit_a_float_binding(run):
    np.save("x.npy", np.arange(6))
    assert json.loads(run(f"{CALL} --json"))["outputs"]["y"]["first"] == [1, 3, 5, 7, 9, 11]


def test_a_value_that_no_template_mentions_gets_a_warning():
    Path("outer.wgsl").write_text('{% include "scale.wgsl" %}')
    words = "run outer.wgsl --wgsl -D more=1 -D workgroup_size=8 -D workgroupsize=8"
    assert CliRunner().invoke(cli._app, words.split()).stderr.splitlines() == [
        "webgpu-ops: workgroupsize has no effect: no template mentions workgroupsize"
    ]


def test_run_gives_strict_json_for_nan(run):
    np.save("x.npy", [np.nan, np.inf, 0, 1, 2, 3])
    y = json.loads(run(f"{CALL} --json"), parse_constant=pytest.fail)["outputs"]["y"]
    assert (y["first"][:3], y["nan"], y["infinite"], y["max"]) == (["nan", "inf", 1], 1, 1, 7)


def test_random_inputs_repeat(run):
    call = CALL.replace("-i x=x.npy", "-r x=6") + " --save x=used.npy --json"
    first, second = (json.loads(run(call))["outputs"] for _ in range(2))
    assert first == second
    np.testing.assert_allclose(first["y"]["first"], 2 * np.load("used.npy") + 1, atol=1e-6)
    assert np.load("used.npy").std() > 0.1


def test_the_rendered_wgsl_is_the_kernels(run, ctx):
    kernel = ctx.kernel(Path("scale.wgsl"), more=True, workgroup_size=(8, 4))
    assert run("scale.wgsl -D more=true -D workgroup_size=8x4 --wgsl") == kernel.source + "\n"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("x.npy", "cut.npy", "cut.npy is not a whole .npy file of numbers: it is cut short"),
        ("x.npy", "pickle.npy", "pickle.npy is not a whole .npy file"),
        ("x.npy", "scale.wgsl", "scale.wgsl is not a whole .npy file"),
        ("x.npy", "absent.npy", "--input x: cannot read absent.npy"),
        ("x.npy", "text.npy", "text.npy must hold real numbers"),
        ("-i x=x.npy", "", "bind it with --input x=FILE.npy"),
        ("-i x=x.npy", "-i x.npy", "--input takes a name, '=' and a value"),
        ("-i x=x.npy", "-i x=x.npy -r x=6", "another option gives this name too"),
        ("y=2x3", "y=2x-3", "takes sizes such as"),
        ("y=2x3", "y=1,000", "takes sizes such as"),
        ("x.npy", "odd.npy", "odd.npy holds 16777217, which does not fit float32"),
        ("x.npy", "", "--input x: the file must be a path"),
        ("scale.wgsl", "absent.wgsl", "cannot read absent.wgsl: No such file"),
        ("y=2x3", "y=6:float64", "dtype 'float64' is not supported"),
        ("y=2x3", "y=999999x999999", "--output y: "),
        ("a=2,1", "a=two", "'two' is not a number"),
        ("a=2,1", "a=2", "takes a sequence of 2"),
        ("a=2,1", "a=2,1 -s b=1", "unknown argument 'b'"),
        ("--threads 6", "", "exactly one of --threads and --workgroups"),
        ("more=False", "less=1", "scale.wgsl:7: 'more' is undefined"),
        ("more=False", "source=1", "-D cannot set 'source'"),
        ("6", "6 --save z=z.npy", "no tensor has this name"),
        ("6", "6 --save y=scale.wgsl", "must end in .npy"),
        ("6", "6 --save y=z.npy --save x=./z.npy", "cannot go in one file"),
    ],
)
def test_bad_calls_name_their_cause(run, old, new, cause):
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    np.save("pickle.npy", np.array([{}]))
    np.save("text.npy", ["a"])
    np.save("odd.npy", [2**24 + 1])
    with pytest.raises(wo.Error) as caught:
        run(CALL.replace(old, new))
    assert cause in str(caught.value)


@pytest.mark.parametrize("backend", ["wgpu", "chromium"])
def test_watch_follows_saves_imports_and_inputs(backend):
    if backend == "chromium":
        need_chromium()

    def next_y():
        return json.loads(process.stdout.readline())["outputs"]["y"]["first"][1]

    with start(f"watch {CALL} --json --backend {backend}") as process:
        try:
            assert next_y() == 3
            Path("scale.wgsl").write_text(SCALE.replace("a.x *", '{% include "gain.j2" %} *'))
            assert "scale.wgsl:7: cannot find" in json.loads(process.stdout.readline())["error"]
            Path("gain.j2").write_text("10.0")
            assert next_y() == 11
            np.save("x.npy", 2 * X)
            assert next_y() == 21
            if sys.platform != "win32":
                process.send_signal(signal.SIGINT)
                assert "Traceback" not in process.communicate(timeout=60)[1]
                assert process.returncode == 0
        finally:
            process.kill()


def test_info(ctx):
    name = ["--adapter", str(ctx.adapter)]
    result = CliRunner().invoke(cli._app, ["info", *name, "--json"], catch_exceptions=False)
    (adapter,) = json.loads(result.stdout)["adapters"]
    assert (adapter["name"], adapter["limits"]) == (ctx.adapter.name, ctx.adapter.limits)
    assert ("loops" in adapter["quirks"]) == ctx._traits.cuts_loops
    text = CliRunner().invoke(cli._app, ["info", *name]).stdout
    assert all(each in text for each in [*adapter["quirks"].values(), *adapter["features"]])


def test_swiftshaders_known_quirks_are_found(context_for):
    assert quirks(context_for("swiftshader")).keys() >= {"tanh", "log", "sin"}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have adapters without Vulkan")
def test_info_diagnoses_a_missing_driver():
    hidden = dict.fromkeys(["VK_DRIVER_FILES", "VK_ICD_FILENAMES"], "absent.json")
    with start("info", **hidden) as process:
        output, errors = process.communicate(timeout=120)
    assert (process.returncode, "Traceback" in errors) == (1, False)
    assert "VK_ICD_FILENAMES names absent.json, which does not exist" in output
    assert "mesa-vulkan-drivers" in output
