"""`verify` passes a good device, and names what a bad one does."""

import json
from functools import partial
from importlib import import_module

import numpy as np
import pytest
from typer.testing import CliRunner

import webgpu_ops as wo
from webgpu_ops.backends import null
from webgpu_ops.bench import cases
from webgpu_ops.bench.measure import Worked
from webgpu_ops.bench.torch_peer import TorchPeer
from webgpu_ops.cli import _app
from webgpu_ops.kernels.variants import FAMILIES, Variant
from webgpu_ops.reference import REFERENCES
from webgpu_ops.verify import runtime, text
from webgpu_ops.verify.hard_values import hard_values
from webgpu_ops.verify.samples import Samples
from webgpu_ops.verify.session import Check, Session
from webgpu_ops.verify.timings import Timings

TINY = cases.SCALES["tiny"]


@pytest.fixture
def session(_gpu_target):
    session = Session(partial(wo.Context, **_gpu_target.options), np.inf)
    yield session
    session.close()


def statuses(session, *groups):
    for checks in groups:
        session.run(checks, lambda check: None)
    return {check["name"]: check["status"] for check in session.report.checks}


def command(*arguments):
    return CliRunner().invoke(_app, ["verify", *arguments])


def test_a_spent_budget_runs_the_vital_checks_and_lists_the_rest():
    result = command("--budget", "0.001", "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["passed"], report["timings"]) == (0, True, [])
    assert [check["status"] for check in report["checks"]] == ["ok", "ok"]
    skipped = {each["name"].partition("(")[0] for each in report["skipped"]}
    variants = {f"{name}/{v.name}" for name, family in FAMILIES.items() for v in family.variants}
    assert skipped >= {*REFERENCES, *variants}


@pytest.mark.quick
def test_a_device_that_computes_nothing_fails(monkeypatch):
    module = import_module("webgpu_ops.cli.verify")
    monkeypatch.setattr(module, "open_context", lambda *_: wo.Context(null.ADAPTER))
    result = command()
    assert result.exit_code == 1
    assert "WRONG in runtime: upload and read back" in result.stdout
    assert "FAILED: 1 of 1 checks" in result.stdout


def test_every_check_fails_on_such_a_device():
    session = Session(partial(wo.Context, null.ADAPTER), np.inf)
    names, timings = ["matmul", "exp"], Timings(cases.all_cases(TINY), session.report.timings)
    checks = [check._replace(vital=False) for check in runtime.basics(session.open_context)]
    checks += [*Samples().first(names, "float16"), *hard_values(names, "float32")]
    assert set(statuses(session, checks, timings.defaults()).values()) == {"wrong"}
    assert not session.report.timings


@pytest.mark.parametrize("budget", ["0", "-1", "nan"])
def test_bad_budgets(budget):
    assert "--budget must be" in str(command("--budget", budget).exception)


def test_the_runtime_and_hard_values_pass(session):
    names = ["tanh", "pow", "softmax"]
    statuses(session, runtime.basics(session.open_context), hard_values(names, "float32"))
    assert session.report.failures == [] and len(session.report.checks) > 10


def test_fast_math_is_found(session, monkeypatch):
    def tanh(x):
        return (wo.ops.exp(2 * x) - 1) / (wo.ops.exp(2 * x) + 1)

    monkeypatch.setattr(wo.ops, "tanh", tanh)
    found = statuses(
        session, Samples().first(["tanh"], "float32"), hard_values(["tanh"], "float32")
    )
    assert list(found.values()) == ["ok", "wrong"]


def test_new_variants_are_found_forced_and_judged(session, monkeypatch):
    family = FAMILIES["transpose"]
    never = Variant("never", "gpu", lambda *_: None)
    monkeypatch.setitem(vars(family), "variants", [*family.variants, never])
    samples = Samples()
    statuses(session, samples.first(["transpose"], "float32"))
    choose = type(family).choose

    def sabotaged(self, context, problem):
        plan = choose(self, context, problem)
        if self is family and plan == family.variants[1].plan(context, problem):
            raise wo.ShaderError("the driver refuses this")
        return plan

    monkeypatch.setattr(type(family), "choose", sabotaged)
    checks = samples.variants("float32", "cpu", "gpu", "any")
    checks = (each for each in checks if each.name.startswith("transpose"))
    found = statuses(session, checks)
    expected = ["error" if index == 1 else "ok" for index in range(len(family.variants) - 1)]
    assert [found[f"transpose/{each.name}"] for each in family.variants[:-1]] == expected
    assert [each["name"] for each in session.report.skipped] == ["transpose/never"]


def test_checks_go_on_after_a_bad_shader_or_a_lost_device_and_end_at_ctrl_c(session):
    def interrupt(context):
        raise KeyboardInterrupt

    def add(context):
        assert (context.tensor(1) + 1).item() == 2

    steps = {
        "bad shader": lambda context: context.kernel("fn"),
        "lost": lambda context: context.close(),
        "add": add,
        "interrupted": interrupt,
        "left": add,
    }
    found = statuses(session, (Check("test", *step) for step in steps.items()))
    assert found == {"bad shader": "error", "lost": "error", "add": "ok"}
    assert [each["name"] for each in session.report.skipped] == ["interrupted", "left"]


def test_timings_beside_pytorch(session, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr(TorchPeer, "find", lambda: TorchPeer("cpu"))
    timings = Timings(cases.matching(cases.all_cases(TINY), ["transpose"]), session.report.timings)
    statuses(session, timings.defaults(), timings.variants("cpu", "gpu", "any"))
    rows = session.report.timings
    assert session.report.passed and all(row["seconds"] > 0 for row in rows)
    assert [row["library"].split()[0] for row in rows[:2]] == ["webgpu-ops", "PyTorch"]
    assert len(rows) > 2 and all(row["variant"] for row in rows[2:])
    facts = {"adapter": "", "features": [], "versions": {}, "passed": True, "seconds": 1}
    shown = "\n".join(text.lines(facts | vars(session.report)))
    assert "| transpose 128x128 |" in shown and "Beside PyTorch" in shown


def test_pytorch_computes_the_same_cases():
    pytest.importorskip("torch")
    for case in cases.all_cases(TINY):
        worked = Worked(case)
        found = TorchPeer("cpu").runner(case, worked.values)()
        for ours, theirs in zip(
            worked.expected, found if type(found) is list else [found], strict=True
        ):
            assert abs(theirs.numpy() - ours).max() <= 2e-3 * abs(ours).max(), case.name
