"""Valid shaders that grow in one way each. Every one leaves 1 in y[0], which starts as 1."""


def kernel(body, top=""):
    return f"""@group(0) @binding(0) var<storage, read_write> y: array<i32>;
    {top}
    @compute @workgroup_size(1) fn main() {{ let a = y[0]; y[0] = 0; {body} }}"""


def links(first, each, n):
    """`each` declares number i in terms of number j, the one before."""
    return " ".join([first, *(each.format(i=j + 1, j=j) for j in range(n))])


def each(text, n):
    return " ".join(text.format(i=i) for i in range(n))


DEEP = {
    "parentheses": lambda n: kernel(f"y[0] = {'(' * n}a{')' * n};"),
    "calls": lambda n: kernel(f"y[0] = {'abs(' * n}a{')' * n};"),
    "indices": lambda n: kernel(f"y[0] = a + {'y[' * n}0{']' * n};"),
    "arrays": lambda n: kernel(f"var v: {'array<' * n}i32{', 1>' * n}; y[0] = a;"),
    "constants": lambda n: kernel(f"y[0] = c{n};", links("const c0 = 1;", "const c{i} = c{j};", n)),
    "aliases": lambda n: kernel(
        f"y[0] = t{n}(a);", links("alias t0 = i32;", "alias t{i} = t{j};", n)
    ),
    "functions": lambda n: kernel(
        f"f{n}();", links("fn f0() { y[0] = 1; }", "fn f{i}() {{ f{j}(); }}", n)
    ),
    "structs": lambda n: kernel(
        f"var v: s{n}; y[0] = a;", links("struct s0 { m: i32 }", "struct s{i} {{ m: s{j} }}", n)
    ),
}
CHAINED = {
    "a sum": lambda n: kernel(f"y[0] = a{' + a - a' * (n // 2)};"),
    "negations": lambda n: kernel(f"y[0] = {'- - ' * (n // 2)}a;"),
    "swizzles": lambda n: kernel(f"y[0] = vec2(a){'.yx' * n}.x;"),
    "conditions": lambda n: kernel(f"if a > 0{' && true' * (n // 2)} {{ y[0] = 1; }}"),
    "else-if": lambda n: kernel(
        f"if a > 0 {{ y[0] = 1; }} {each('else if a == -{i} {{}}', n // 3)}"
    ),
    "sums within sums": lambda n: kernel(f"y[0] = {'(' * 8}a{(' * a' * (n // 8) + ')') * 8};"),
}
# Written out in place, these double with each line.
DOUBLING = {
    "global constants": lambda n: kernel(
        f"let v = array<i32, c{n}>(a); y[0] = v[a - c{n}];",
        links("const c0 = 1;", "const c{i} = c{j} * c{j};", n),
    ),
    "local constants": lambda n: kernel(
        links("const c0 = 1;", "const c{i} = c{j} * c{j};", n)
        + f"let v = array<i32, c{n}>(a); y[0] = v[a - 1];"
    ),
}
WIDE = {
    "statements": lambda n: kernel(each("y[0] = a + y[{i} * 0] * 0;", n)),
    "variables": lambda n: kernel(each("var v{i}: array<i32, 2>; v{i}[a] = 1;", n) + "y[0] = a;"),
    "values": lambda n: kernel(links("let v0 = a;", "let v{i} = v{j} * a;", n) + f"y[0] = v{n};"),
    "branches": lambda n: kernel(each("if a < {i} {{ y[0] = 1; }}", n)),
    "comparisons": lambda n: kernel(f"let v = array({'a < (a), ' * n}); y[0] = a;"),
    "entry points": lambda n: kernel(
        "y[0] = a;",
        each("@compute @workgroup_size(1) fn e{i}() {{ f(); }}", n)
        + f"fn f() {{ {each('let v{i} = 0;', n)} }}",
    ),
    "overrides": lambda n: kernel("y[0] = a;", each("override o{i} = 1; override p{i}: u32;", n)),
    "members": lambda n: kernel(
        each("w.m{i} = a;", n) + "y[0] = w.m0;",
        f"struct S {{ {each('m{i}: i32,', n)} }} var<workgroup> w: S;",
    ),
    "comments": lambda n: kernel(f"{'/* ' * n}{'*/ ' * n} y[0] = a;"),
}
