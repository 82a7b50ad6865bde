"""Whatever the ops render under a browser's limits passes `check`, in both compilers."""

import dataclasses
from collections import defaultdict

import pytest
from checking import as_tuple, prepare, put_first

import webgpu_ops as wo
from webgpu_ops.backends import null
from webgpu_ops.kernels.variants import FAMILIES, Family
from webgpu_ops.portability.checker import Checker
from webgpu_ops.reference import REFERENCES
from webgpu_ops.reference.record import Call, floats

# Aligned, and large enough that no variant declines them.
CALLS = {
    "matmul": [("linear", Call(floats(64, 256), floats(256, 256), floats(256)))],
    "map": [("gelu", Call(floats(4, 256)))],
}
FORMULAS = [
    "sin(x) + atan2(x, 2) + x % 3 + x // 2 + log2(x) ** x",
    "f32(i32(x) ** 5 << 2) * tanh(x)",
]


@pytest.fixture(scope="module")
def collector(ctx):
    """A context whose kernels are rendered, but never compiled or run."""
    with (
        wo.Context(null.ADAPTER, limits="browser") as context,
        pytest.MonkeyPatch.context() as patch,
    ):
        context.rendered, context.checked = {}, set()
        context._traits = dataclasses.replace(ctx._traits, slow_loads=False)
        compiled = wo.Kernel._compiled

        def collect(kernel, *arguments):
            if kernel._context is context:
                context.rendered[kernel.source] = kernel
            return compiled(kernel, *arguments)

        patch.setattr(wo.Kernel, "_compiled", collect)
        yield context


@pytest.fixture
def assert_portable(collector, ctx, chromium):
    checker = Checker({"wgpu": ctx, "chromium": chromium}, ["subgroups", "shader-f16"])

    def check():
        for source in collector.rendered.keys() - collector.checked:
            kernel = collector.rendered[source]
            report = checker.template(kernel._template, kernel._values)
            assert [str(finding) for finding in report.findings] == []
            assert report.verdicts["wgpu"] == "accepted"
            assert report.verdicts["chromium"] == "accepted" or "enable f16" in source
            collector.checked.add(source)

    yield check
    collector._forget_plans()


def render(context, name, call, dtype="float32"):
    context._forget_plans()
    _, (args, kwargs), _ = prepare(context, call, dtype)
    result = as_tuple(getattr(wo.ops, name)(*args, **kwargs))[0]
    if result.requires_grad:
        result.backward(context.zeros(result.shape, result.dtype))


@pytest.fixture(scope="module")
def calls(collector):
    """For each family, the first sample of each op that consults it."""
    found, choose = defaultdict(dict), Family.choose
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(collector, "_traits", dataclasses.replace(collector._traits, cpu=False))
        for name, reference in REFERENCES.items():

            def noting(family, *arguments, name=name, call=reference.samples[0]):
                found[family.name][name] = call
                return choose(family, *arguments)

            patch.setattr(Family, "choose", noting)
            render(collector, name, reference.samples[0])
    return {name: CALLS.get(name) or [*ops.items()][:2] for name, ops in found.items()}


def test_every_op(collector, calls, assert_portable, monkeypatch):
    assert calls.keys() == FAMILIES.keys()
    for formula in FORMULAS:
        collector.elementwise(formula)(x=collector.tensor([1.0], requires_grad=True)).backward()
    for features in (collector.features, frozenset()):
        monkeypatch.setattr(collector, "_features", features)
        for name in ("matmul", "add", "softmax"):
            render(collector, name, REFERENCES[name].samples[0], "float16")
    assert len(collector.rendered) > len(REFERENCES)
    assert_portable()


@pytest.mark.parametrize(
    ("family", "variant"),
    [
        pytest.param(family, variant, id=f"{name}-{variant.name}")
        for name, family in sorted(FAMILIES.items())
        for variant in family.variants
    ],
)
def test_every_variant(collector, calls, assert_portable, monkeypatch, family, variant):
    plans = put_first(monkeypatch, family, variant)
    for name, call in calls[family.name]:
        render(collector, name, call)
    assert plans
    if not any(plans):
        pytest.skip("this variant needs more than browsers give")
    assert_portable()
