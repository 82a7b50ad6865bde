"""The parser of function bodies, and the types of expressions."""

import pytest

from webgpu_ops.wgsl.layout import spelling
from webgpu_ops.wgsl.syntax.constants import Constants
from webgpu_ops.wgsl.syntax.declarations import parse
from webgpu_ops.wgsl.syntax.expressions import parse_expression
from webgpu_ops.wgsl.syntax.scopes import Scope
from webgpu_ops.wgsl.syntax.statements import parse_body
from webgpu_ops.wgsl.syntax.tokens import SourceError, spell, tokenize


def bracketed(expression):
    if expression.kind != "binary":
        return spell(expression.tokens)
    first, *rest = map(bracketed, expression.parts)
    return f"({first}{''.join(f' {s} {x}' for s, x in zip(expression.signs, rest, strict=True))})"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a + b * c - d", "(a + (b * c) - d)"),
        ("a<b && c>d", "((a < b) && (c > d))"),
        ("a<<2u>=b>>1u", "((a << 2u) >= (b >> 1u))"),
        ("array<vec2<u32>, (N>>1)>()[i].x < - -*p", "(array<vec2<u32>, (N>>1)>()[i].x < - -*p)"),
        ("select(a<b, c, d)>e", "(select(a<b, c, d) > e)"),
    ],
)
def test_operators_are_told_from_angle_brackets(text, expected):
    assert bracketed(parse_expression(tokenize(text))) == expected


def test_every_kind_of_statement():
    body = """
        var<function> a: array<vec2<f32>,2>=array(vec2f(), vec2f()); const n = 2; ;
        if a[0].x < 1 { return; } else if n > 1 { _ = a; } else { f(&a,); }
        switch n { case 1, 2: { break; } default { (*p)[0] >>= 1u; } }
        for (;;) { continue; } for (var i = 0; i < n; i++) {} while n > 2 {}
        @diagnostic(off, derivative_uniformity) loop { continuing { break if n == 2; } }
        const_assert n == 2; { n--; }"""
    found = parse_body(tokenize(body))
    kinds = "var const if switch for for while loop const_assert block"
    assert [each.kind for each in found] == kinds.split()
    assert spell(found[0].type) == "array<vec2<f32>,2>"
    assert [each.text for each in found[3].parts[2].parts] == [">>="]
    assert [each.kind for each in found[5].parts] == ["var", "binary", "assign", "block"]


@pytest.mark.parametrize("body", ["let a = ;", "a b;", "if a { ", "f(a b);", "a[1 = 2;", "}"])
def test_broken_code_is_a_source_error(body):
    with pytest.raises(SourceError):
        parse_body(tokenize(body))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("1 + 2", "i32"),
        ("0xff + 1u", "u32"),
        ("TABLE", "array<f32, 3>"),
        ("array<u32, twice>()", "array<u32, 6>"),
        ("cell().weights", "Weights"),
        ("cell().weights * vec2(1, 2)", "vec3<f32>"),
        ("vec3f() * cell().weights", "vec2<f32>"),
        ("transpose(cell().weights) * cell().weights", "mat2x2<f32>"),
        ("2 * vec3(1h).zy", "vec2<f16>"),
        ("vec4u() < vec4(1)", "vec4<bool>"),
        ("select(1, 2u, true)", "u32"),
        ("bitcast<vec2i>(unpack2x16float(0u))[0]", "i32"),
        ("(*(&counts))[1] >> 1u", "u32"),
        ("dot(sqrt(vec2(2)), vec2(1))", "f32"),
        ("frexp(vec2(1.5)).exp", "vec2<i32>"),
        ("ldexp(1, 2) + modf(1.5).whole", "f32"),
        ("unknown(1.5).fract", None),
    ],
)
def test_types(value, expected):
    module = parse(f"""
        const N = 3; const TABLE = array(1, 2.5, 3); alias Weights = mat2x3f;
        struct Cell {{ weights: Weights }} var<private> counts: array<u32, N>;
        fn cell() -> Cell {{ return Cell(); }}
        fn main() {{ const twice = 2 * N; let value = {value}; }}""")
    scope = Scope(Constants(module, {}))
    for statement in parse_body(module.functions["main"].body):
        scope.declare(statement)
    found = scope.locals["value"].type
    assert (found and spelling(found)) == expected
