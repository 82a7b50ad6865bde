"""The pytest plugin, in small suites that run as processes of their own."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import SECOND_ADAPTER, SWIFTSHADER
from PIL import Image
from typer.testing import CliRunner

from webgpu_ops import cli
from webgpu_ops.testing import assert_close

ROOT = Path(__file__).parents[2]
needs_two_drivers = pytest.mark.skipif(SECOND_ADAPTER is None, reason="needs SwiftShader")
TWO_DRIVERS = {"VK_ADD_DRIVER_FILES": str(SWIFTSHADER)}


class Run:
    def __init__(self, folder, *options, **environment):
        # Only the plugins under test, by their entry points: the others take seconds to load.
        command = [sys.executable, "-m", "pytest", "-p", "webgpu_ops", "-rA", "--tb=short"]
        environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "300"}
        result = subprocess.run(
            [*command, "-p", "no:cacheprovider", *options],
            cwd=folder,
            env=os.environ | environment,
            capture_output=True,
            encoding="utf-8",
            timeout=300,
        )
        self.status, self.output = result.returncode, result.stdout + result.stderr
        self.lines = re.findall(r"^(PASSED|FAILED|ERROR) \S+?::(\S+)(.*)", self.output, re.M)

    def named(self, outcome):
        return {name for each, name, _ in self.lines if each == outcome}

    def listed(self, title):
        section = re.search(rf"gpu snapshots: \d+ {title} =+\n((?:\S+\.npz\n)+)", self.output)
        return {Path(line).name for line in section[1].split()} if section else set()


def write_suite(folder, text):
    (folder / "test_it.py").write_text(f"import pytest\nimport webgpu_ops as wo\n{text}")


def test_a_suite_that_does_not_use_it_pays_nothing(tmp_path):
    (tmp_path / "test_it.py").write_text("""
import sys, pytest
@pytest.fixture
def gpu(): return "the suite's own"
def test_light(gpu):
    assert "webgpu_ops.testing.plugin" in sys.modules
    assert not {"numpy", "jinja2", "wgpu"} & set(sys.modules)
""")
    run = Run(tmp_path)
    assert (run.status, run.named("PASSED")) == (0, {"test_light"}), run.output
    assert "gpu=" not in run.output


def test_an_old_pytest_stops_only_the_tests_that_use_it(tmp_path):
    (tmp_path / "conftest.py").write_text("import pytest\npytest.__version__ = '7.2.1'")
    write_suite(tmp_path, "def test_light(): pass\ndef test_it(gpu): pass")
    run = Run(tmp_path)
    assert (run.named("PASSED"), run.named("ERROR")) == ({"test_light"}, {"test_it"})
    assert "needs pytest 8 or later, not 7.2.1" in run.output


def test_the_helpers_need_no_pytest():
    program = "import sys; sys.modules['pytest'] = None; import webgpu_ops as wo; "
    program += "wo.testing.check_gradients; wo.testing.assert_close(1, 2)"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "AssertionError: 1 of 1 elements differ" in result.stderr


@needs_two_drivers
def test_several_adapters_with_limits_and_features(tmp_path):
    (tmp_path / "pytest.ini").write_bytes(b"[pytest]\r\ngpu = ALL\r\n\r\ngpu_limits = Browser\r\n")
    suite = """
@pytest.fixture(scope="module")
def halves(gpu):
    assert "shader-f16" in gpu.features
def test_limits(gpu, request):
    assert gpu.limits["max-compute-workgroup-storage-size"] == 16384
    assert gpu.adapter.name.split()[0].lower() in request.node.name
@pytest.mark.gpu_features("shader-f16")
def test_halves(halves): pass
@pytest.mark.gpu_features("f16")
def test_misspelt(gpu): pass
def test_on_one_only(request): request.getfixturevalue("gpu")
"""
    write_suite(tmp_path, suite)
    run = Run(tmp_path, **TWO_DRIVERS)
    header, passed = run.output.partition("collected")[0], run.named("PASSED")
    assert f"{SECOND_ADAPTER}, browser limits" in header
    assert "test_limits[gpu=swiftshader_device_vulkan]" in passed
    assert sum("test_limits" in name for name in passed) == header.count("gpu=") > 1
    assert "gpu=swiftshader_device_vulkan lacks shader-f16" in run.output
    assert {name.split("[")[0] for name in run.named("ERROR")} == {"test_misspelt"}
    assert run.named("FAILED") == {"test_on_one_only"}


@pytest.mark.parametrize(
    ("option", "cause"),
    [("--gpu=all", "adapter was found"), ("--gpu-limits=tiny", "must be 'adapter' or 'browser'")],
)
def test_no_adapter_is_a_failure(tmp_path, option, cause):
    hide = "import webgpu_ops.backends.native as native\nnative.adapters = list\n"
    (tmp_path / "conftest.py").write_text(hide)
    write_suite(tmp_path, "@pytest.mark.gpu_features('subgroups')\ndef test_it(gpu): pass")
    run = Run(tmp_path, option)
    assert run.status in (1, 4)
    assert cause in run.output
    assert "skipped" not in run.output


PENDING = '''
@pytest.fixture(scope="module")
def spoil(gpu):
    kernel = gpu.kernel("""
        @group(0) @binding(0) var<storage, read_write> y: array<f32>;
        @compute @workgroup_size(1) fn main() { y[0] = 1.0; STATEMENT; }""")
    return lambda: kernel(gpu.zeros(4), threads=1)
@pytest.fixture
def spoil_afterwards(spoil):
    yield
    spoil()
@pytest.fixture
def broken(spoil):
    spoil()
    raise KeyError
def test_unread(spoil): spoil(); spoil()
def test_clean_1(gpu): gpu.wait()
def test_failing(spoil): spoil(); assert False
def test_clean_2(gpu): gpu.wait()
def test_skipping(spoil): spoil(); pytest.skip()
def test_teardown(spoil_afterwards): pass
def test_clean_3(gpu): gpu.wait()
def test_setup(broken): pass
def test_clean_4(gpu): gpu.wait()
def test_expected(gpu, spoil):
    spoil()
    with pytest.raises(wo.Error): gpu.wait()
def test_reading(gpu, spoil): spoil(); gpu.zeros(1).numpy()
def test_closing(gpu): gpu.close()
'''


@pytest.mark.parametrize(
    ("statement", "options", "error"),
    [
        ("wo_report_index(7, 4)", [], "ArgumentError"),
        ("y[arrayLength(&y)] = 2.0", ["--gpu-sanitize"], "SanitizerError"),
    ],
)
def test_a_pending_fault_fails_its_own_test_only(tmp_path, statement, options, error):
    write_suite(tmp_path, PENDING.replace("STATEMENT", statement))
    run = Run(tmp_path, *options)
    failing = {"test_unread", "test_failing", "test_skipping", "test_reading", "test_closing"}
    assert run.named("FAILED") == failing
    assert error != "SanitizerError" or "readback.py" not in run.output
    assert run.named("ERROR") == {"test_teardown", "test_setup"}
    assert re.search(f"test_unread - .*{error}", run.output)
    assert "The device also reported" in run.output
    assert run.output.count("gpu=default: ") == 1


SNAPSHOTS = """
import os, numpy as np
SHIFT = float(os.environ.get("SHIFT", 0))
def test_two(gpu, gpu_snapshot):
    gpu_snapshot(gpu.tensor(np.arange(4) + [0, 0, 0, SHIFT]))
    gpu_snapshot([1, 2], "ids")
@pytest.mark.parametrize("text", ["../a", "../A"])
def test_text(gpu, gpu_snapshot, text): gpu_snapshot([ord(text[-1])])
class TestGroup:
    def test_two(self, gpu_snapshot): gpu_snapshot([np.nan], equal_nan=True)
def test_nan(gpu_snapshot): gpu_snapshot([np.nan])
def test_name_twice(gpu_snapshot): gpu_snapshot(1, "a"); gpu_snapshot(2, "a")
"""
NEVER_PASS = {"test_nan", "test_name_twice"}


@pytest.fixture(scope="module")
def updated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("snapshots")
    write_suite(folder, SNAPSHOTS)
    return folder, Run(folder, "--gpu-update", "--gpu=default", "--gpu=not opened")


@pytest.fixture
def stored(updated, tmp_path):
    shutil.copytree(updated[0], tmp_path, dirs_exist_ok=True)
    return tmp_path / "gpu_snapshots" / "test_it"


def test_updating_writes_from_the_first_device_and_refuses_nan(updated, stored):
    run = updated[1]
    assert (run.named("FAILED"), run.named("ERROR")) == (NEVER_PASS, set())
    assert run.listed("written") == {file.name for file in stored.iterdir()}
    assert len({name.lower() for name in run.listed("written")}) == 6


def test_missing_changed_and_damaged_snapshots_fail_until_updated(stored, tmp_path):
    first, second = sorted(stored.glob("test_text*"))
    first.unlink()
    second.write_bytes(second.read_bytes()[:-30])
    run = Run(tmp_path, SHIFT="0.5")
    assert run.named("PASSED") == {"TestGroup::test_two"}
    for words in ("it is missing", "cannot be read", "[3]: 3.5, expected 3.0", "--gpu-update"):
        assert words in run.output
    assert (first.exists(), run.listed("unused")) == (False, set())

    run = Run(tmp_path, "--gpu-update", SHIFT="0.5")
    assert run.listed("written") == {first.name, second.name, "test_two.1.npz"}
    assert np.load(stored / "test_two.1.npz")["values"].tolist() == [0, 1, 2, 3.5]


def test_format_1_opens_and_a_newer_one_is_kept(stored, tmp_path):
    shutil.copy(ROOT / "tests/data/snapshot_format_1.npz", stored / "test_two.1.npz")
    np.savez(newer := io.BytesIO(), header=json.dumps({"format": 2}))
    (stored / "test_two.ids.npz").write_bytes(newer.getvalue())
    run = Run(tmp_path, "--gpu-update", "test_it.py::test_two")
    assert "test_two.ids.npz has format 2, which needs a newer webgpu-ops" in run.output
    assert (run.listed("written"), run.listed("unused")) == (set(), set())


@needs_two_drivers
def test_devices_share_snapshots_and_unused_ones_are_listed_under_xdist(stored, tmp_path):
    unused = [stored / "test_two.2.npz", stored / "test_gone.1.npz"]
    unused.append(stored.parent / "test_gone" / "test_old.1.npz")
    for path in unused:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    options = ["-p", "xdist", "-n2", "--gpu=default", "--gpu=SwiftShader", "-k", "two or text"]
    run = Run(tmp_path, *options, SHIFT="1e-6", **TWO_DRIVERS)
    assert (run.status, len(run.named("PASSED"))) == (0, 7), run.output
    assert run.output.count(str(SECOND_ADAPTER)) == 1
    assert run.listed("unused") == {path.name for path in unused}


def test_xdist_names_the_default_adapter(tmp_path):
    write_suite(tmp_path, "def test_it(gpu): pass")
    assert re.search(r"^gpu=default: .+\[", Run(tmp_path, "-p", "xdist", "-n1").output, re.M)


@pytest.mark.parametrize(
    "option", ["--gpu-sanitize", pytest.param("--gpu=chromium", marks=needs_two_drivers)]
)
def test_the_example_project(option):
    if "chromium" in option:
        pytest.importorskip("playwright")
    run = Run(ROOT / "examples" / "kernel_project", option)
    assert (run.status, len(run.named("PASSED")), run.listed("unused")) == (0, 7, set()), run.output
    assert ("[chromium" in run.output) == ("chromium" in option)


def test_the_example_of_plain_files(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples" / "image_filter", tmp_path, dirs_exist_ok=True)
    run = Run(tmp_path, "--gpu-cov")
    assert (run.status, len(run.named("PASSED")), run.listed("unused")) == (0, 8, set()), run.output
    assert re.search(r"^TOTAL .* 100%$", run.output, re.M)

    monkeypatch.chdir(tmp_path)
    Image.fromarray(np.uint8([[100, 100, 150, 150]])).save("photo.png")
    readme = Path("README.md").read_text(encoding="utf-8").replace("\\\n", "")
    words = re.search(r"^webgpu-ops (run .*)", readme, re.M)[1].split()
    assert CliRunner().invoke(cli._app, words, catch_exceptions=False).exit_code == 0
    with Image.open("sharp.png") as sharp:
        assert_close(np.asarray(sharp)[0, :, 0], [100, 70, 164, 150], atol=1)


def test_the_guides_tests_pass_and_the_sanitizer_finds_a_missing_guard(tmp_path):
    guide = (ROOT / "docs/testing.md").read_text(encoding="utf-8")
    suite = "\n".join(re.findall(r"```python\n(.*?)```", guide, re.DOTALL))
    write_suite(tmp_path, suite)
    (tmp_path / "test_unguarded.py").write_text(suite.replace("if id.x < arrayLength(&data)", ""))
    run = Run(tmp_path, "--gpu-sanitize", "--gpu-update")
    assert run.named("PASSED") >= {"test_double", "test_a_ramp"}
    assert "FAILED test_it.py" not in run.output
    assert re.search("test_unguarded.py::test_double - .*out-of-bounds", run.output)
