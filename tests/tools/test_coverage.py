"""`pytest --gpu-cov`. In these shaders a line ends in `// ran`, in `// missed`, or has no code."""

import re
from pathlib import Path

import numpy as np
import pytest
from browsers import need_chromium
from checking import need_feature
from test_plugin import Run, write_suite

import webgpu_ops as wo
from webgpu_ops.runtime.sanitizer.coverage import Coverage

LIBRARY = """\ufeff// A library.
struct Pair { a: f32, b: f32 }

fn halve(p: ptr<function, f32>) {  // ran
    *p /= 2;  // ran
}
fn sign_of(x: f32) -> f32 {  // ran
    const one = 1.0;
    if x > 0 {  // ran
        return one;  // ran
    } else if x < 0 {  // ran
        return -one;  // ran
    } else if x == 0 {  // missed
        return 0;  // missed
    }
    return x;  // missed
}
fn unused(p: ptr<function, f32>) -> f32 {  // missed
    return *p;  // missed
}
"""
KERNELS = """
@group(0) @binding(0) var<storage, read_write> data: array<f32>;
override STEPS = 3;

@compute @workgroup_size(8)
fn main(@builtin(global_invocation_id) id: vec3u) {  // ran
    if id.x >= arrayLength(&data) {  // ran
        return;  // ran
    }
    var pair = Pair(  // ran
        data[id.x], 0);
    // sanitize: assert pair.b == 0
    var i = 0;  // ran
    loop {  // ran
        if i < 9 { continue; }  // ran
        pair.b = 1;  // missed
        continuing {
            i++;  // ran
            break if i >= STEPS;  // ran
        }
    }
    for (var j = 0; j < 0; j++) {  // ran
        pair.b = 2;  // missed
    }
    switch i {  // ran
        case 3: {
            halve(&pair.a);  // ran
        }
        default: {
            pair.b = 3;  // missed
        }
    }
    data[id.x] = pair.a + pair.b;  // ran
}

@compute @workgroup_size(1)
fn other() {  // missed
    data[0] = 0;  // missed
}
"""
MACROS = """
{% macro clamp_to(limit) %}
    if x > {{ limit }} {  // ran
        x = {{ limit }};  // missed
    }
{% endmacro %}
"""
TEMPLATE = """{% import "macros.j2" as macros %}
{% import "lib/debug.wgsl.j2" as debug %}
{# A comment
   of two lines. #}
@group(0) @binding(0) var<storage, read_write> data: array<f32>;
@compute @workgroup_size(1)
fn main() {  // ran
    var x = data[0];  // ran
{% for step in range(40) %}
    if x == {{ step }} {  // ran
        data[1] = {{ step }};  // ran
    }
{% endfor %}
{% if negate %}
    x = -x;
{% endif %}
{{ macros.clamp_to(100) }}
    {{ debug.assert("x > 0") }}
    data[0] = x + 1;  // ran
}
"""
FILES = {"lib.wgsl": LIBRARY, "main.wgsl": KERNELS, "macros.j2": MACROS, "steps.j2": TEMPLATE}
SUITE = """
from pathlib import Path
@pytest.fixture
def shader(gpu): return gpu.shader(Path("lib.wgsl"), Path("main.wgsl"))
def test_kernel(gpu, shader):
    shader.kernel("main")(data := gpu.tensor([2.0, 4, 6]), threads=3)
    assert (data + 1).numpy().tolist() == [2, 3, 4]
def test_function(shader):
    assert shader.function("sign_of")([2, -2]).tolist() == [1, -1]
def test_template_in_a_context_of_its_own(gpu):
    with wo.Context() as own:
        own.kernel(Path("steps.j2"), negate=False)(own.tensor([38.0, 0]), workgroups=1)
def test_text(gpu):
    gpu.kernel("@compute @workgroup_size(1) fn main() {}")(workgroups=1)
"""


def write_files(folder):
    for name, text in FILES.items():
        (folder / name).write_bytes(text.replace("\n", "\r\n").encode())


def expected(text):
    lines = enumerate(text.split("\n"), 1)
    return {
        at: line.endswith("ran") for at, line in lines if line.endswith(("// ran", "// missed"))
    }


@pytest.fixture
def counts(monkeypatch, tmp_path):
    """Gives each line's count for a file. Contexts that the test opens are covered."""
    write_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Coverage, "active", coverage := Coverage())

    def of(name):
        coverage.wait()
        items = coverage.counts.items()
        return {at: n for (path, at, fn), n in items if Path(path).name == name and not fn}

    return of


@pytest.mark.parametrize("options", [["-p", "xdist", "-n", "2"], ["--gpu-sanitize"]])
def test_the_terminal_and_the_lcov_file(tmp_path, options):
    write_files(tmp_path)
    write_suite(tmp_path, SUITE)
    run = Run(tmp_path, "--gpu-cov", *options)
    assert (run.status, len(run.named("PASSED"))) == (0, 4), run.output
    assert re.search(r"^lib.wgsl +12 +7 +58%  13-19$", run.output, re.M), run.output
    assert re.search(r"^main.wgsl .*%  16, 23, 30, 37-38$", run.output, re.M)
    assert "Shaders given as text are left out" in run.output
    lcov = (tmp_path / "gpu-coverage.lcov").read_text()
    records = dict(re.findall(r"SF:(.*?)\n(.*?)end_of_record\n", lcov, re.S))
    assert records.keys() == FILES.keys()
    for name, record in records.items():
        found = {int(at): n != "0" for at, n in re.findall(r"^DA:(\d+),(\d+)$", record, re.M)}
        assert found == expected(FILES[name]), name
        assert f"LF:{len(found)}\nLH:{sum(found.values())}\n" in record
    functions = "FN:4,halve FN:7,sign_of FN:18,unused FNDA:1,halve FNDA:1,sign_of FNDA:0,unused"
    assert records["lib.wgsl"].split()[:8] == [*functions.split(), "FNF:3", "FNH:2"]


def test_a_file_that_cannot_be_written_fails_the_run(tmp_path):
    write_suite(tmp_path, "def test_nothing(): pass")
    run = Run(tmp_path, "--gpu-cov-file", str(tmp_path))
    assert run.status == 4
    assert f"cannot write {tmp_path}: it is a folder" in run.output
    assert "No shader file was loaded" in run.output


@pytest.mark.parametrize("backend", ["wgpu", "chromium"])
def test_replays_and_compiled_functions_count(counts, backend, monkeypatch):
    if backend == "chromium":
        need_chromium()
    with wo.Context(backend=backend) as ctx:
        shader = ctx.shader(Path("lib.wgsl"), Path("main.wgsl"))
        assert counts("main.wgsl") == dict.fromkeys(expected(KERNELS), 0)
        steps, data = ctx.kernel(Path("steps.j2"), negate=False), ctx.tensor([98.0, 0])
        monkeypatch.chdir("..")
        with ctx.record() as recording:
            steps(data, workgroups=1)
        for _ in range(4):
            recording.replay()
        assert counts("macros.j2") == {3: 5, 4: 2}
        main = shader.kernel("main")
        halve = wo.compile(lambda x: main(x, threads=2))
        for _ in range(3):
            halve(data)
        assert data.numpy()[0] == 101 / 8
    assert counts("main.wgsl") == {at: 3 * ran for at, ran in expected(KERNELS).items()}


def test_coverage_alone_finds_no_fault_and_leaves_ops_alone(counts, capsys):
    Path("rough.wgsl").write_text("""
        @group(0) @binding(0) var<storage, read_write> data: array<f32>;
        fn select(x: f32) -> f32 { return x; }
        @compute @workgroup_size(4) fn main() {
            data[0] = select(7);  // sanitize: print data[0]
            let unused = data[1];  // sanitize: assert false
        }""")
    with wo.Context() as ctx:
        ctx.shader(Path("rough.wgsl")).kernel()(data := ctx.empty(2), workgroups=1)
        assert data.numpy()[0] == 7
        with ctx.profile() as profile:
            data + data
        assert len(profile.kernels) == 1
    assert counts("rough.wgsl") == {3: 1, 4: 1, 5: 1, 6: 1}
    assert not capsys.readouterr().out


def test_findings_keep_their_lines_and_f16_its_numbers(counts, ctx, tmp_path):
    need_feature(ctx, "shader-f16")
    Path("stray.wgsl").write_text("""
        @group(0) @binding(0) var<storage, read_write> data: array<{{ precision }}>;
        @compute @workgroup_size(4) fn main(@builtin(local_invocation_index) t: u32) {
            if t > 9 { data[0] = 0; }
            else if data[t] > 1 {
                data[t] = 0;
            }
        }""")
    with wo.Context(sanitize=True) as checked:
        kernel = checked.kernel(Path("stray.wgsl"), precision="f16")
        kernel(checked.tensor(np.zeros(2, "float16")), workgroups=1)
        with pytest.raises(wo.SanitizerError, match=r"stray.wgsl:5: out-of-bounds read"):
            checked.wait()
    assert counts("stray.wgsl") == {3: 1, 4: 1, 5: 1, 6: 0}


def test_an_export_holds_no_marks(counts):
    with wo.Context() as ctx:
        kernel, data = ctx.kernel(Path("steps.j2"), negate=True), ctx.tensor([1.0, 0])
        with ctx.record() as recording:
            kernel(data, workgroups=1)
        recording.export("steps.js", inputs={}, outputs={"data": data})
    assert "x = -x" in (text := Path("steps.js").read_text(encoding="utf-8"))
    assert "wo_lines" not in text
