"""The tuner's search, for templates and for built-in ops."""

import json
import math
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import webgpu_ops as wo
from webgpu_ops import cli
from webgpu_ops.kernels import variants as _variants
from webgpu_ops.kernels.map import MAP
from webgpu_ops.runtime import tuning_cache as winners
from webgpu_ops.runtime.tuning_cache import TuningCache, Winner, size_class
from webgpu_ops.tuning import _ops, _templates

ROOT = Path(__file__).parents[2]
SCALE = """
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<uniform> a: f32;
@compute @workgroup_size({{ workgroupSize }})
fn main(@builtin(global_invocation_id) id: vec3u) {
    for (var i = {{ run }} * id.x; i < min({{ run }} * (id.x + 1), arrayLength(&y)); i++) {
        {{ body | default("y[i] = a * x[i];") }}
    }
}"""
RIGHT, IDLE, ADDS = "y[i] = a * x[i];", "_ = a * x[i];", "y[i] += a * x[i];"
X = np.linspace(-3, 3, 101, dtype="float32")


@pytest.fixture(autouse=True)
def cache(ctx, tmp_path, monkeypatch):
    monkeypatch.setenv("WEBGPU_OPS_CACHE", str(tmp_path / "cache"))
    yield tmp_path / "cache"
    reopen(ctx)


def reopen(ctx):
    """Make the context read the cache again, as a new one would."""
    _variants._CHOICES.pop(ctx, None)
    ctx._forget_plans()


def scale(ctx, space, start=0 * X, source=SCALE, reference=2 * X, **options):
    arguments = {"x": ctx.tensor(X), "y": ctx.tensor(start), "a": 2}
    arguments["threads"] = lambda run: math.ceil(len(X) / run)
    try:
        return wo.tune(ctx, source, space, arguments, reference=reference, **options)
    finally:
        np.testing.assert_array_equal(arguments["y"].numpy(), start)


def statuses(result, name):
    return {trial.values[name]: trial.status for trial in result.trials}


def test_the_fastest_right_candidate_wins_and_can_be_run(ctx, monkeypatch):
    monkeypatch.setattr(_templates._Rendering, "sample", lambda self: 1 / self.values["run"])
    result = scale(ctx, {"run": np.array([1, 4, 2]), "workgroup_size": [(8, 1), 4096]})
    assert (result.values, result.seconds) == ({"run": 4, "workgroup_size": (8, 1)}, 0.25)
    assert [trial.status for trial in result.trials] == ["ok"] * 3 + ["skipped"] * 3
    assert "max-compute" in result.trials[-1].reason
    result.kernel(**result.arguments)
    np.testing.assert_array_equal(result.arguments["y"].numpy(), 2 * X)


@pytest.mark.parametrize("start", [0 * X, 2 * X, np.where(X > 0, 2 * X, 0)], ids=range(3))
def test_wrong_candidates_lose_whatever_the_output_held(ctx, start):
    bodies = {
        RIGHT: "ok",
        IDLE: "wrong",
        "if x[i] <= 0 { y[i] = a * x[i]; } else { _ = y[i]; }": "wrong",
        "if i != 50 { y[i] = a * x[i]; }": "wrong",  # The answer there is 0.
        "y[i] = bitcast<f32>(0x7fc00000u | u32(a + x[i]));": "wrong",
        "y[i] = 1.001 * a * x[i];": "wrong",
        "y[i] = nothing;": "failed",
    }
    assert statuses(scale(ctx, {"run": 1, "body": list(bodies)}, start), "body") == bodies


def test_a_lone_candidate_cannot_pass_on_an_answer_that_was_there(ctx):
    with pytest.raises(wo.ArgumentError, match="held the answer already"):
        scale(ctx, {"run": 1, "body": "_ = y[i] + a * x[i];"}, 2 * X)


def test_a_kernel_that_works_in_place_starts_afresh_each_time(ctx):
    result = scale(ctx, {"run": [1, 2], "body": ADDS}, X + 0, reference=lambda x, y, a: y + a * x)
    assert statuses(result, "run") == {1: "ok", 2: "ok"}


@pytest.mark.parametrize(
    "reference", [{"y": 2 * X}, list(2 * X), lambda: 2 * X, lambda v: 2 * v, lambda **k: 2 * k["x"]]
)
@pytest.mark.parametrize(
    "arguments",
    [
        lambda values: {"x": X, "y": 0 * X, "threads": 101 // values["run"] + 1},
        lambda run, **_: {"x": X, "y": 0 * X, "workgroups": 1},
    ],
)
def test_the_forms_of_arguments_and_references(ctx, arguments, reference):
    result = wo.tune(ctx, SCALE, [{"run": 1, "a": 2}], arguments, reference=reference, budget=0)
    assert (result.arguments["a"], result.trials[0].status) == (2, "ok")


def test_overrides_and_outputs_that_depend_on_the_candidate(ctx):
    source = """
    override parts: u32;
    @group(0) @binding(0) var<storage, read_write> y: array<u32>;
    @compute @workgroup_size(1) fn main(@builtin(workgroup_id) id: vec3u) { y[id.x] = parts; }"""
    arguments = {"y": lambda parts: ctx.zeros(parts, "uint32"), "workgroups": lambda parts: parts}
    result = wo.tune(
        ctx, source, {"parts": (2, 3)}, arguments, reference=lambda parts: [parts] * parts
    )
    assert statuses(result, "parts") == {2: "ok", 3: "ok"}


@pytest.mark.parametrize(
    ("changes", "error", "cause"),
    [
        ({"space": {"run": []}}, wo.ArgumentError, "no choice for 'run'"),
        ({"space": [1, 2]}, wo.ArgumentError, "space must be"),
        ({"space": {"run": range(10**12)}}, wo.LimitError, "100,000"),
        ({"space": {"tile": 1}}, wo.ArgumentError, r"arguments\['threads'\] takes \(run\)"),
        ({"space": {"run": 1, "body": "?"}}, wo.ShaderError, "<template>:8"),
        ({"reference": None}, wo.ArgumentError, "needs a reference"),
        ({"reference": X[:5]}, wo.ArgumentError, r"shape \(5,\), but y has \(101,\)"),
        ({"reference": X * np.nan}, wo.ArgumentError, "NaN"),
        ({"reference": {"x": X}}, wo.ArgumentError, r"kernel writes \['y'\]"),
        ({"reference": X}, wo.ArgumentError, r"y\[0\] is -6, not -3 \(100 of 101"),
        ({"budget": -1}, wo.ArgumentError, "budget"),
    ],
)
def test_bad_requests(ctx, changes, error, cause):
    with pytest.raises(error, match=cause):
        scale(ctx, **{"space": {"run": 1}} | changes)


def test_a_budget_ends_the_search_and_a_larger_one_starts_it_again(ctx, capsys):
    short = scale(ctx, {"run": [1, 2]}, budget=0, progress=True)
    assert (len(short.trials), short.complete) == (1, False)
    assert "ms  run=1" in capsys.readouterr().err
    assert scale(ctx, {"run": [1, 2]}, budget=0).cached
    longer = scale(ctx, {"run": [1, 2]}, budget=math.inf)
    assert (len(longer.trials), longer.complete, longer.cached) == (2, True, False)


def test_a_stored_winner_serves_until_something_changes(ctx, context_for, tmp_path):
    (tmp_path / "body").write_text(RIGHT)
    source = tmp_path / "scale.j2"
    source.write_text(SCALE.replace("{{ body", "{% include 'body' %}\n// {{ body"))

    def cached(context=ctx, **options):
        return scale(context, {"run": [1, 2]}, source=source, **options).cached

    assert [cached(), cached(), cached(retune=True)] == [False, True, False]
    assert not cached(context_for("gpu-variants"))
    (tmp_path / "body").write_text("y[i] = x[i] * a;")
    assert [cached(), cached()] == [False, True]
    with pytest.raises(wo.ArgumentError, match="wrong"):
        cached(reference=X)


def test_size_classes():
    assert size_class((1, 1023, 1024, 1025, 0, True, "k", 0.5)) == "(1,1024,1024,2048,0,True,k,_)"


@pytest.mark.parametrize("damage", [b"", b"\xff\0", b"[]", b'{"format": 1, "winner": {"a": 1}}'])
def test_a_damaged_file_is_replaced(ctx, cache, damage):
    scale(ctx, {"run": 1}, budget=0)
    next(cache.rglob("*.json")).write_bytes(damage)
    assert [scale(ctx, {"run": 1}, budget=0).cached for _ in range(2)] == [False, True]


def test_formats(ctx, cache, caplog):
    stored_winners, winner = (
        TuningCache(ctx, "ops"),
        Winner("map", "(128)", "0123", "runs", ["single", "runs"], 60),
    )
    stored_winners.store(winner)
    path = shutil.copy(ROOT / "tests/data/winner_format_1.json", next(cache.rglob("*.json")))
    assert list(stored_winners) == [winner]
    path.write_text('{"format": 2}')
    stored_winners.store(winner)
    assert (list(stored_winners), path.read_text()) == ([], '{"format": 2}')
    assert "format 2, for a newer webgpu-ops" in caplog.text


def test_the_oldest_winners_make_room(ctx, cache, monkeypatch):
    monkeypatch.setattr(winners, "_MOST_WINNERS", 3)
    TuningCache(ctx, "ops").store(Winner("of another kind", "", "", "", [], 1))
    stored_winners = TuningCache(ctx, "templates")
    for age, subject in enumerate("abcde"):
        stored_winners.store(Winner(subject, "", "", "", [], 1))
        path = stored_winners._path(subject, "")
        if subject == "a":
            path.write_text('{"format": 2}')
            path.with_name("notes.json").write_text("{}")
            os.utime(path.with_name("notes.json"), (0, 0))
        os.utime(path, (age, age))
    assert sorted(winner.subject for winner in stored_winners) == ["c", "d", "e"]
    assert len(list(cache.rglob("*.json"))) == 6


@pytest.mark.parametrize("setting", ["OFF", "a file"])
def test_tuning_needs_no_cache(ctx, tmp_path, monkeypatch, setting):
    monkeypatch.chdir(tmp_path)
    Path("a file").touch()
    monkeypatch.setenv("WEBGPU_OPS_CACHE", setting)
    assert [scale(ctx, {"run": 1}, budget=0).cached for _ in range(2)] == [False, False]
    assert [path.name for path in tmp_path.iterdir()] == ["a file"]


def test_writers_at_once_lose_nothing(ctx):
    def write(number):
        for subject in ("shared", str(number)):
            TuningCache(ctx, "ops").store(Winner(subject, "", "", str(number), [], 1))
            assert TuningCache(ctx, "ops").find(subject, "")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(40)))
    assert len(list(TuningCache(ctx, "ops"))) == 41


@pytest.fixture
def planned(monkeypatch):
    """Gives the elementwise family two more variants: a "quick" one, and one that skips work."""
    single, used = MAP.variants[-1], []

    class Lazy(type(single.plan(None, (1,)))):
        def _asdict(self):
            return super()._asdict() | {"quads": 1}

    def quick(context, shape):
        used.append(shape)
        return None if shape[-1] == 100 else single.plan(context, shape)

    added = [
        _variants.Variant("quick", "any", quick, lambda _: False),
        _variants.Variant("lazy", "any", lambda *_: Lazy(128, 4), lambda _: False),
    ]
    monkeypatch.setitem(vars(MAP), "variants", [*added, single])
    times = {"quick": 2, "lazy": 1, single.name: 3}
    monkeypatch.setattr(_ops._Forced, "sample", lambda self: times[self.variant])
    return used


def test_ops_use_a_winner_by_size_class_while_it_is_fresh(ctx, planned, monkeypatch, cache):
    def uses_winner(size):
        reopen(ctx)
        planned.clear()
        np.testing.assert_array_equal(wo.ops.neg(ctx.full(size, 1)).numpy(), -np.ones(size))
        return bool(planned)

    assert not uses_winner(101) and not cache.exists()
    result = wo.tune(ctx, wo.ops.neg, None, (X,), reference=np.negative)
    assert statuses(result, "map(128)") == {"quick": "ok", "single": "ok", "lazy": "wrong"}
    assert wo.tune(ctx, "neg", {}, {"x": X}, reference=None).cached
    assert [uses_winner(size) for size in (65, 100, 129)] == [True, True, False]
    monkeypatch.setattr(_variants, "code_hash", lambda: "edited")
    assert not uses_winner(101)


def test_a_failed_search_leaves_the_ops_as_they_were(ctx, planned):
    with pytest.raises(wo.ArgumentError, match="lazy: wrong"):
        wo.tune(ctx, wo.ops.neg, {"map": "lazy"}, (X,), reference=-X)
    np.testing.assert_array_equal(wo.ops.neg(ctx.tensor(X)).numpy(), -X)
    for space, cause in [({"mop": None}, "families are"), ({"map": ["x"]}, "no variant 'x'")]:
        with pytest.raises(wo.ArgumentError, match=cause):
            wo.tune(ctx, wo.ops.neg, space, (X,), reference=-X)


def test_a_function_with_gradients_and_side_effects(ctx):
    def step(x, total):
        wo.ops.sum(x * x).backward()
        total += x.grad
        return x.grad, total

    x, total = ctx.tensor(X, requires_grad=True), ctx.tensor(X)
    result = wo.tune(ctx, step, {"reduce": None}, (x, total), reference=(2 * X, 3 * X))
    assert len(result.trials) > 1 and {trial.status for trial in result.trials} == {"ok"}
    assert x.grad is None and np.array_equal(total.numpy(), X)


def command(*arguments):
    return CliRunner().invoke(cli._app, [*map(str, arguments)], catch_exceptions=False)


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scale.wgsl").write_bytes(SCALE.replace("\n", "\r\n").encode("utf-8-sig"))
    np.save("x", X)
    np.save("y", 2.0 * X.astype("float64"))
    call = ["tune", "scale.wgsl", "-i", "x=x.npy", "-s", "a=2", "-e", "y=y.npy"]
    space = ["-t", "run=1, 4", "-t", "workgroup_size=8x1,4096"]
    report = json.loads(command(*call, *space, "--threads", "101/run", "--json").stdout)
    found = [trial["status"] for trial in report["searches"][0]["trials"]]
    assert found == ["ok", "ok", "skipped", "skipped"]
    with pytest.raises(wo.ArgumentError, match="'ran' is undefined"):
        command(*call, *space, "--threads", "101/ran")
    assert "within the budget: map(64)=" in command("tune", "GELU", "8x8", "--budget", 0).stdout


def test_the_command_takes_plain_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lib.wgsl").write_text("fn twice(x: f32) -> f32 {{ return 2 * x; }}")
    Path("main.wgsl").write_text("""
        override SIZE = 1;
        @group(0) @binding(0) var<storage, read_write> y: array<f32>;
        @compute @workgroup_size(SIZE) fn main(@builtin(local_invocation_index) t: u32) {
            if t < 4 { y[t] = twice(f32(t)); }
        }""")
    np.save("y", [0.0, 2, 4, 6])
    line = "tune main.wgsl --with lib.wgsl -e y=y.npy -t SIZE=2,4 --workgroups 1 --json"
    call = line.split()
    trials = json.loads(command(*call).stdout)["searches"][0]["trials"]
    assert {x["values"]["SIZE"]: x["status"] for x in trials} == {2: "wrong", 4: "ok"}
    Path("lib.wgsl").write_text("fn twice(x: f32) -> f32 {{ return x + x; }}")
    assert not json.loads(command(*call).stdout)["searches"][0]["cached"]


@pytest.mark.filterwarnings("error")
def test_a_shader_with_textures(ctx):
    shader = ctx.shader("""
        override ROWS = 1;
        @group(0) @binding(0) var source: texture_2d<f32>;
        @group(0) @binding(1) var out: texture_storage_2d<rgba8unorm, write>;
        @compute @workgroup_size(5, ROWS) fn main(@builtin(local_invocation_id) id: vec3u) {
            textureStore(out, id.xy, 1 - textureLoad(source, id.xy, 0));
        }""")
    picture = np.random.default_rng(0).integers(256, size=(3, 5, 4), dtype="uint8")
    source, out = ctx.texture(picture, mip_levels=2), ctx.empty_texture((3, 5), "rgba8unorm")
    given = {"source": source, "out": out, "workgroups": 1}
    best = wo.tune(ctx, shader, {"ROWS": [3, 2]}, given, reference=lambda source: 255 - source)
    assert [(x.values["ROWS"], x.status) for x in best.trials] == [(3, "ok"), (2, "wrong")]
    assert not out.numpy().any()
    best.kernel(**best.arguments)
    np.testing.assert_array_equal(out.numpy(), 255 - picture)
    with pytest.warns(RuntimeWarning, match="(?s)no candidate passed.*out-of-bounds"):
        wo.tune(ctx, shader, {"ROWS": [4]}, given, reference=255 - picture)


def test_bench(monkeypatch):
    only = ["--only", "GELU", "--only", "adamw"]
    report = json.loads(command("bench", "--size", "tiny", "--json", *only).stdout)
    assert [case["status"] for case in report["cases"]] == ["ok", "ok"]
    gelu = report["cases"][0]
    assert gelu["rate"] == pytest.approx(8 * 2**14 / gelu["seconds"] / 1e9)
    assert gelu["share_of_peak"] == gelu["rate"] / report["peaks"]["GB/s"]

    monkeypatch.setattr(wo.ops, "softmax", lambda x: x * np.nan)
    result = command("bench", "--size", "tiny", "--only", "softmax")
    assert (result.exit_code, "WRONG" in result.stdout) == (1, True)


def test_the_example():
    arguments = [sys.executable, "examples/tuned_matmul.py", "--size=21", "--budget=0"]
    output = subprocess.check_output(arguments, cwd=ROOT, encoding="utf-8")
    assert [line.split()[0] for line in output.splitlines()] == [
        "naive",
        "tiled",
        "tuned",
        "built-in",
    ]


RACY = """
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
var<workgroup> shared_x: array<f32, 4>;
@compute @workgroup_size(4) fn main(@builtin(local_invocation_index) i: u32) {
    shared_x[i] = x[i];
{% if barrier %}
    workgroupBarrier();
    for (var n = 0.0; n < 9000 * x[1]; n += 1) { y[i] = n; } // which makes it the slower
{% endif %}
    y[i] = shared_x[3 - i];
}"""


def test_the_winner_passes_the_sanitizer(ctx):
    x = np.arange(4, dtype="float32")
    arguments = {"x": x, "y": ctx.empty(4), "workgroups": 1}
    best = wo.tune(ctx, RACY, {"barrier": [False, True]}, arguments, reference=x[::-1])
    assert (best.values, best.trials[1].status) == ({"barrier": True}, "wrong")
    if "sanitizer" in best.trials[1].reason:  # Else this driver showed the race by itself.
        with pytest.warns(RuntimeWarning, match="(?s)no candidate passed.*race"):
            wo.tune(ctx, RACY, {"barrier": [False]}, arguments, reference=x[::-1])


def test_tuning_under_the_sanitizer_with_an_unwritten_output():
    with wo.Context(sanitize=True) as ctx:
        x = np.arange(4, dtype="float32")
        arguments = {"x": x, "y": ctx.empty(4), "workgroups": 1}
        best = wo.tune(ctx, RACY, {"barrier": [False, True]}, arguments, reference=x[::-1])
        assert [each.status for each in best.trials] == ["ok", "failed"]
