"""Kernels with one planted bug each. `[[bug||fix]]` marks where a kernel and its twin differ."""

import re
from typing import NamedTuple

import numpy as np

N = 128
X = np.arange(N, dtype="float32")
GROUPS = X.reshape(2, 64)

_FRAME = """{{% import "lib/debug.wgsl.j2" as debug %}}
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: {y};
{top}
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) t: u32) {{
    let i = id.x;
    _ = &x;
    {body}
}}"""
_CHOICE = re.compile(r"\[\[(.*?)\|\|(.*?)\]\](?!\])")
TILE = "var<workgroup> tile: array<f32, 64>;"
PAIR = "struct Pair { a: f32, b: f32 }"


class Planted(NamedTuple):
    """It runs on two workgroups, with `X` in x. `y` starts as zeros, or with `empty`, unwritten."""

    body: str
    report: str
    expected: object
    top: str = ""
    y: str = "array<f32>"
    empty: bool = False

    def source(self, *, fixed):
        return _CHOICE.sub(r"\2" if fixed else r"\1", _FRAME.format(**self._asdict()))


BOUNDS = {
    "a read past the end": Planted(
        "y[i] = x[ [[i + 1u||min(i + 1u, 127u)]] ];",
        r"out-of-bounds read of 'x'.* index 128, but the length is 128\n.*invocation \(127, 0, 0\)",
        np.minimum(X + 1, 127),
    ),
    "a guard that is off by one": Planted(
        "if i [[<=||<]] arrayLength(&y) { y[i] = 1.0; }",
        r"out-of-bounds write to 'y'.* index 100, but the length is 100",
        np.ones(100),
    ),
    "a negative index": Planted(
        "let j = i32(i) - 1; if [[x[j] >= 0.0||j >= 0 && x[j] >= 0.0]] { y[i] = 1.0; }",
        r"read of 'x'.* index -1, .*\n.*invocation \(0, 0, 0\)",
        X > 0,
    ),
    "select evaluates both sides": Planted(
        "y[i] = select(0.0, x[ [[2u * i||2u * i % 128u]] ], i < 64u);",
        "out-of-bounds read of 'x'",
        2 * X * (X < 64),
    ),
    "a global id into a tile": Planted(
        "tile[ [[i||t]] ] = x[i]; y[i] = tile[t];",
        "out-of-bounds write to 'tile'.* the length is 64",
        X,
        TILE,
    ),
    "an inner index that stays inside the whole": Planted(
        "y[i] = grid[0][ [[t / 7u||t / 8u]] ] + 1.0;",
        r"read of 'grid'.* index [89] \(number 2 of its indices\), but the length is 8",
        np.ones(N),
        "var<workgroup> grid: array<array<f32, 8>, 8>;",
    ),
    "a private array": Planted(
        "own[i % [[5u||4u]] ] = 2.0; y[i] = own[i % 4u];",
        "out-of-bounds write to 'own'.* index 4, but the length is 4",
        np.full(N, 2),
        "var<private> own: array<f32, 4>;",
    ),
    "a function's array of inferred type": Planted(
        "var w = array(1.0, 2.0, 3.0); for (var k = 0; k [[<=||<]] 3; k++) { y[i] += w[k]; }",
        "out-of-bounds read of 'w'.* index 3, but the length is 3",
        np.full(N, 6),
    ),
    "an array behind a pointer parameter": Planted(
        "const n = 2; var w: array<f32, n * 2>; put(&w, [[4||3]]); y[i] = w[3];",
        "out-of-bounds write to 'p'.* index 4",
        np.ones(N),
        "fn put(p: ptr<function, array<f32, 4>>, k: i32) { (*p)[k] = 1.0; }",
    ),
    "a vector's component": Planted(
        "let v = vec3f(5.0); y[i] = v[i % [[4u||3u]] ];",
        "out-of-bounds read of 'v'.* index 3",
        np.full(N, 5),
    ),
    "a pointer into storage": Planted(
        "let p = &y[i [[+ 1u||]] ]; let q = p; *q += x[i];",
        "out-of-bounds .* 'y'.* index 128",
        X,
    ),
    "an array at the end of a struct": Planted(
        "if i < [[128u||127u]] { y.items[i] = x[i]; }",
        "out-of-bounds write to 'y'.* index 127, but the length is 127",
        np.maximum(X - 1, 0),
        "struct List { first: f32, items: array<f32> }",
        "List",
    ),
    "an atomic past the last bin": Planted(
        "atomicAdd(&y[u32(x[i]) / [[30u||32u]] ], 1u);",
        "out-of-bounds write to 'y'.* index 4, but the length is 4",
        np.full(4, 32, "uint32"),
        y="array<atomic<u32>>",
    ),
}

RACES = {
    "two writers of each element": Planted(
        "if [[true||i % 2u == 0u]] { y[i / 2u] = x[i]; }",
        r"write/write race on 'y'.* which invocation \(\d+, 0, 0\) writes",
        X[::2],
    ),
    "one writer in each workgroup": Planted(
        "if [[t||i]] == 0u { y[0] = 7.0; }",
        r"(?s)write/write race on 'y'(?=.*invocation \(0, 0, 0\))(?=.*invocation \(64, 0, 0\))",
        [7.0],
    ),
    "a counter without atomics": Planted(
        "[[y++||atomicAdd(&y, 1u)]];",
        "race on 'y'",
        np.array([N], "uint32"),
        y="[[u32||atomic<u32>]]",
    ),
    "a shift in place": Planted(
        "y[i] = [[y||x]][(i + 1u) % 128u] + 1.0;", "read/write race on 'y'", np.roll(X, -1) + 1
    ),
    "a read that always comes first": Planted(
        "if i == 0u { y[0] = y[ [[127||1]] ]; } if i == 127u { y[127] = 3.0; }",
        r"read/write race on 'y'.* y\[127\]",
        3 * (X == 127),
    ),
    "a writer that is also the last reader": Planted(
        "let seen = [[y[0]||0.0]]; if i == 127u { y[0] = seen + 1.0; }", "race on 'y'", [1.0]
    ),
    "no barrier after filling a tile": Planted(
        "tile[t] = x[i]; [[||workgroupBarrier();]] y[i] = tile[63u - t];",
        r"read/write race on 'tile'.* No workgroupBarrier",
        GROUPS[:, ::-1].ravel(),
        TILE,
    ),
    "no barrier before refilling a tile": Planted(
        """for (var k = 0; k < 2; k++) {
            tile[t] = x[i]; workgroupBarrier(); y[i] += tile[t ^ 1u]; [[||workgroupBarrier();]]
        }""",
        "read/write race on 'tile'",
        2 * X[np.arange(N) ^ 1],
        TILE,
    ),
    "a reduction that trusts lockstep for its last steps": Planted(
        """tile[t] = x[i];
        for (var gap = 32u; gap > 0u; gap /= 2u) {
            if gap > [[1u||0u]] { workgroupBarrier(); }
            if t < gap { tile[t] += tile[t + gap]; }
        }
        if t == 0u { y[i / 64u] = tile[0]; }""",
        r"race on 'tile'.* tile\[1\], which invocation \((0|1|64|65), 0, 0\)",
        GROUPS.sum(1),
        TILE,
    ),
    "a storage barrier for workgroup memory": Planted(
        "tile[t] = x[i]; [[storage||workgroup]]Barrier(); y[i] = tile[t ^ 1u];",
        "race on 'tile'",
        X[np.arange(N) ^ 1],
        TILE,
    ),
    "a workgroup barrier for storage": Planted(
        "y[i] = x[i]; [[workgroup||storage]]Barrier(); y[i + 128u] = y[i ^ 1u];",
        "race on 'y'.* storageBarrier",
        np.concatenate([X, X[np.arange(N) ^ 1]]),
    ),
    "one storage barrier of two": Planted(
        "y[i] = x[i]; storageBarrier(); let a = y[i ^ 1u]; [[||storageBarrier();]] y[i] = a;",
        "race on 'y'.* No storageBarrier",
        X[np.arange(N) ^ 1],
    ),
    "a barrier across workgroups": Planted(
        "y[i] = x[i]; storageBarrier(); y[i + 128u] = y[i ^ [[64u||32u]] ];",
        r"race on 'y'.* which workgroup \([01], 0, 0\) .* only within a workgroup",
        np.concatenate([X, X[np.arange(N) ^ 32]]),
    ),
    "a workgroup scalar that all set": Planted(
        "if [[true||t == 5u]] { last = t; } y[i] = f32(workgroupUniformLoad(&last));",
        "write/write race on 'last'",
        np.full(N, 5),
        "var<workgroup> last: u32;",
    ),
    "a whole struct against one member": Planted(
        "if i % 2u == 0u { y[i / 2u].a = 1.0; } else { y[i / 2u][[ = Pair(1, 2)||.b = 2.0]]; }",
        r"write/write race on 'y'.* y\[\d+\]\.a",
        1 + X % 2,
        PAIR,
        "array<Pair>",
    ),
    "components of one vector": Planted(
        "y[i / 4u][i % 4u] = x[i];",
        "race on 'y'.* one component of a vector may touch all",
        X,
        y="array<[[vec4f||array<f32, 4>]]>",
    ),
    "a copy of a whole tile": Planted(
        "tile[t] = x[i]; [[||workgroupBarrier();]] var all = tile; y[i] = all[t];",
        "read/write race on 'tile'",
        X,
        TILE,
    ),
}

UNWRITTEN = {
    "adding into an empty tensor": Planted(
        "y[i] [[+=||=]] x[i];", r"uninitialized read of 'y'.* y\[\d+\]", X, empty=True
    ),
    "bins that nothing cleared": Planted(
        """if t == 0u { [[||atomicStore(&y[i / 64u], 0u);]] }
        storageBarrier(); atomicAdd(&y[i / 64u], 1u);""",
        "uninitialized read of 'y'",
        np.full(2, 64, "uint32"),
        y="array<atomic<u32>>",
        empty=True,
    ),
    "one component too many": Planted(
        "y[i].x = 1.0; y[i] = y[i].[[xy||xx]];",
        r"uninitialized read of 'y'.* y\[\d+\]\.y",
        np.ones(2 * N),
        y="array<vec2f>",
        empty=True,
    ),
    "a member that nothing set": Planted(
        "y[i].a = 1.0; [[||y[i].b = 1.0;]] let pair = y[i]; y[i].b = pair.a;",
        r"uninitialized read of 'y'.* y\[\d+\]\.b",
        np.ones(2 * N),
        PAIR,
        "array<Pair>",
        empty=True,
    ),
}

ASSERTS = {
    "a failed assert": Planted(
        '{{ debug.assert("x[i] < [[127.0||128.0]]", "x is small", "x[i]", "i") }} y[i] = x[i];',
        r"assertion failed: x is small 127.0 127\n.*invocation \(127, 0, 0\)",
        X,
    ),
}

PLANTED = BOUNDS | RACES | UNWRITTEN | ASSERTS

ATTENTION_BACKWARD = """
const T = 24u;
const D = 4u;
@group(0) @binding(0) var<storage, read> q: array<f32>;
@group(0) @binding(1) var<storage, read> k: array<f32>;
@group(0) @binding(2) var<storage, read> dscores: array<f32>;
@group(0) @binding(3) var<storage, read_write> dq: array<f32>;
@group(0) @binding(4) var<storage, read_write> dk: array<f32>;

@compute @workgroup_size(8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let t = id.x;
    for (var other = 0u; other < T; other++) {
        for (var d = 0u; d < D; d++) {
            if other <= t { dq[t * D + d] += k[other * D + d] * dscores[t * T + other]; }
{% if by_query %}
            if other <= t { dk[other * D + d] += q[t * D + d] * dscores[t * T + other]; }
{% else %}
            if other >= t { dk[t * D + d] += q[other * D + d] * dscores[other * T + t]; }
{% endif %}
        }
    }
}"""
