"""The parser, constants and layout, with no device."""

import pytest

from webgpu_ops.wgsl.layout import resolve_type
from webgpu_ops.wgsl.rewrite import without_extension
from webgpu_ops.wgsl.syntax.constants import Constants
from webgpu_ops.wgsl.syntax.declarations import parse
from webgpu_ops.wgsl.syntax.tokens import SourceError, tokenize

MODULE = parse("""
    alias Real = f32;
    const TILE = 4u * HALF; const HALF: u32 = 0x2;
    const SIZE = vec3<u32>(8, 4, 2); const LIST = array(3, 5);
    override scale = 3;
    struct Inner { a: vec2f, b: f32 }
    struct Outer { a: f32, b: vec3f, c: f32, d: array<Inner, 3>, e: mat3x3<Real>, f: f16, }
    struct Spaced { @size(12) a: u32, @align(64) b: atomic<u32> }
""")


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("TILE * TILE + 1", 65),
        ("2 + 3 * 4 - (1 << 3u)", 6),
        ("-7 / 2", -3),
        ("~0u >> 29u", 7),
        ("u32(0.29f * 100.0)", 29),
        ("u32(vec2f(5, 2).x / 2 * 2)", 5),
        ("u32(Real(5) / 2 * 2)", 5),
        ("u32(max(5, 1.0) / 2 * 2)", 5),
        ("u32(0x1p3f + Inner(vec2(1, 2), 3).b / 2 * 2)", 11),
        ("-7 % 3", -1),
        ("4 | 2 & 3", 6),
        ("SIZE.x * SIZE[1] * LIST[1]", 160),
        ("u32(ceil(f32(TILE) / 3.0))", 3),
        ("select(1, max(2, scale), TILE >= 8 && true)", 3),
    ],
)
def test_constant_expressions(expression, value):
    assert Constants(MODULE, {}).integer(tokenize(expression)) == value


@pytest.mark.parametrize("expression", ["nobody", "1 / 0", "1.5", "SIZE * 2", "1 2"])
def test_what_cannot_be_evaluated_is_refused(expression):
    with pytest.raises(SourceError, match="cannot evaluate"):
        Constants(MODULE, {}).integer(tokenize(expression))


@pytest.mark.parametrize(
    ("spelling", "size", "align"),
    [
        ("vec3f", 12, 16),
        ("vec3<f16>", 6, 8),
        ("mat2x3f", 32, 16),
        ("mat3x2h", 12, 4),
        ("array<vec3<Real>, TILE>", 128, 16),
        ("array<array<f32, (TILE >> 1u)>, 1 << 2>", 64, 4),
        ("array<u32, scale * 2,>", 24, 4),
        ("Inner", 16, 8),
        ("Outer", 144, 16),
        ("Spaced", 128, 64),
    ],
)
def test_sizes_and_alignments(spelling, size, align):
    found = resolve_type(tokenize(spelling), Constants(MODULE, {}))
    assert (found.size, found.align) == (size, align)


def test_member_offsets():
    outer = resolve_type(tokenize("Outer"), Constants(MODULE, {}))
    assert [member.offset for member in outer.members] == [0, 16, 28, 32, 80, 128]


def test_removing_an_extension_keeps_the_others_and_the_lines():
    source = "// enable subgroups;\nenable f16,\n subgroups;\nenable subgroups;\nfn f() {}"
    expected = "// enable subgroups;\nenable f16;\n\n\nfn f() {}"
    assert without_extension(source, "subgroups") == expected
