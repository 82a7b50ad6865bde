"""Barriers that only some invocations reach, and comments that speak to the sanitizer."""

import pytest
from dx12 import uses_fxc
from sanitizing import sanitizers

import webgpu_ops as wo

pytestmark = pytest.mark.filterwarnings("error")
sanitizer = sanitizers("default", sanitize="nan")
each_sanitizer = sanitizers("default", "swiftshader")


def run(ctx, body, *, make="zeros", **arguments):
    """The body starts on line 4."""
    y = getattr(ctx, make)(16)
    ctx.shader(f"""@group(0) @binding(0) var<storage, read_write> y: array<f32>;
var<workgroup> s: array<f32, 16>; override n = 16u; fn wait() {{ workgroupBarrier(); }}
@compute @workgroup_size(16) fn main(@builtin(local_invocation_index) t: u32) {{
{body}
}}""").kernel()(y, workgroups=1, **arguments)
    return y.numpy().tolist()


def refused_by_fxc(ctx, body):
    """Where the barrier guards nothing, it refuses only the checks, which gives a warning."""
    with pytest.raises((wo.ShaderError, RuntimeWarning), match="some invocations may not reach"):
        run(ctx, f"{body} y[t] = 1;", n=11)


@pytest.mark.parametrize(
    "body",
    [
        pytest.param("if t >= n { return; } workgroupBarrier();", marks=pytest.mark.quick),
        "if t < n { storageBarrier(); }",
        "for (var k = t; k < 16 + n; k += 16) { workgroupBarrier(); }",
        "if t < n { wait(); } else { wait(); }",
        "if t < n { _ = workgroupUniformLoad(&s[0]); }",
    ],
)
def test_a_barrier_that_only_some_reach(each_sanitizer, body):
    if uses_fxc(each_sanitizer):
        return refused_by_fxc(each_sanitizer, body)
    with pytest.raises(wo.SanitizerError, match=r"<text>:4: barrier divergence"):
        run(each_sanitizer, f"{body} y[t] = 1;", n=11)
    assert run(each_sanitizer, f"{body} y[t] = 1;") == [1] * 16


@pytest.mark.parametrize(
    ("rule", "line"),
    [
        ("bounds", "y[t] = select(0, s[t - 1], t > 0);"),
        ("bounds", "y[t] = select(0, array(1.0, 2.0)[t], t > 99);"),
        ("race", "y[0] = 0;"),
        ("uninitialized", "s[t] = y[t];"),
        ("nan", "y[t] = s[t] / s[t];"),
        ("barrier", "if t < 3 { workgroupBarrier(); }"),
    ],
)
def test_a_comment_accepts_a_finding_on_its_line(sanitizer, rule, line):
    if rule == "barrier" and uses_fxc(sanitizer):
        return refused_by_fxc(sanitizer, line)
    make, rest = "empty" if rule == "uninitialized" else "zeros", "\nstorageBarrier(); y[t] = 2;"
    other = "race" if rule == "nan" else "nan"
    with pytest.raises(wo.SanitizerError, match=f"(?s)<text>:4: .*// sanitize: accept {rule}`"):
        run(
            sanitizer,
            f"{line} // sanitize: accept {other}{rest} // sanitize: accept {rule}",
            make=make,
        )
    assert (
        run(sanitizer, f"{line} //Sanitize: accept {rule.upper()}, as meant{rest}", make=make)
        == [2] * 16
    )


COMMENTED = """var v = vec2(t, 7); // sanitize: print v, max(t, 2) if t == 3
/* // sanitize: assert false */ y[t] = 1;
// sanitize: assert y[t] > 0
return; // sanitize: assert t < n, t"""


def test_prints_and_asserts_in_comments(sanitizer, ctx, capsys):
    assert run(sanitizer, COMMENTED) == run(ctx, COMMENTED, n=15) == [1] * 16
    assert capsys.readouterr().out == "<text>:main (3, 0, 0): v, max(t, 2) = (3, 7) 3\n"
    with pytest.raises(wo.SanitizerError, match=r"<text>:7: assertion failed: t < n 15"):
        run(sanitizer, COMMENTED, n=15)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("y[t] = 1; // sanitize: accept everything", "can accept bounds, race"),
        ("y[t] = 1; // sanitize: print t t", "cannot read this print"),
        ("y[t] = 1; // sanitizer: asert t < 0", "no .asert.; write .assert."),
        ("y[t] = 1; // sanitize: assert missing", "missing"),
        ("y[t] = // sanitize: print t\n 1;", "must follow a whole statement"),
    ],
)
def test_a_bad_comment_is_named(sanitizer, line, message):
    with pytest.raises(wo.ShaderError, match=f"<text>:4: .*{message}"):
        run(sanitizer, line)
