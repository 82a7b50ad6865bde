"""The one table of elementwise functions. Ops, operators, formulas and fusion all read it."""

from typing import Literal, NamedTuple

# How a function types its arguments, and its result:
#   float    they become f32                    number   they take a common type; bools become i32
#   test     as float, giving a bool            compare  as number, giving a bool
#   round    integers pass through unchanged    choice   a bool, then two of a common type
#   bits     bools or integers                  logic    bools
#   shift    integers, with the first's type
Kind = Literal["float", "number", "test", "compare", "round", "choice", "bits", "logic", "shift"]


class Rule(NamedTuple):
    """WGSL on vec4s, which may call any function of lib/math and elementwise/functions.

    {a}, {b} and {c} are the arguments, {T} their type, {y} the value and {dy} its gradient.
    """

    kind: Kind
    value: str
    gradients: tuple[str, ...] = ()  # for each argument; an absent or empty one is zero
    integer: str = ""  # the value for integers, where it is spelled otherwise
    boolean: str = ""  # the same for bools
    doc: str = ""  # with this, the rule is also a function in `wo.ops`

    @property
    def arity(self) -> int:
        return sum(f"{{{name}}}" in self.value for name in "abc")


class Composed(NamedTuple):
    """A function that is a formula of others, and takes its types and gradients from them."""

    parameters: str
    formula: str
    doc: str = ""

    @property
    def arity(self) -> int:
        return len(self.parameters.split())


def _compare(sign: str) -> Rule:
    """A driver may compare NaN as it likes."""
    plain = f"{{a}} {sign} {{b}}"
    nan = "| unordered({a}, {b})" if sign == "!=" else "& !unordered({a}, {b})"
    return Rule("compare", f"({plain}) {nan}", integer=plain)


def _extreme(function: str, first: str, second: str, doc: str) -> Rule:
    plain = f"{function}({{a}}, {{b}})"
    gradients = f"share({{dy}}, {first}, {second})", f"share({{dy}}, {second}, {first})"
    value = f"select({plain}, {{a}} + {{b}}, unordered({{a}}, {{b}}))"
    boolean = "{a} | {b}" if function == "max" else "{a} & {b}"
    return Rule("number", value, gradients, plain, boolean, doc)


_TIES = "of a and b, or NaN if either is. Equal values halve the gradient."

# fmt: off
RULES: dict[str, Rule | Composed] = {
    # Arithmetic
    "add": Rule("number", "{a} + {b}", ("{dy}", "{dy}"), boolean="{a} | {b}", doc="a + b."),
    "sub": Rule("number", "{a} - {b}", ("{dy}", "-{dy}"), doc="a − b."),
    "mul": Rule("number", "{a} * {b}", ("{dy} * {b}", "{dy} * {a}"), boolean="{a} & {b}",
                doc="a · b."),
    "div": Rule("float", "divide({a}, {b})", ("divide({dy}, {b})", "-{dy} * divide({y}, {b})"),
                doc="a / b. Integers give float32."),
    "//": Rule("number", "quotient_{T}({a}, {b})"),
    "%": Rule("number", "modulo_{T}({a}, {b})", ("{dy}", "-{dy} * quotient_f32({a}, {b})")),
    "pow": Rule("number", "pow_{T}({a}, {b})",
                ("pow_base_gradient({dy}, {a}, {b})", "pow_exponent_gradient({dy}, {a}, {b}, {y})"),
                doc="a to the b. A negative base needs a whole exponent, or gives NaN."),
    "neg": Rule("number", "-{a}", ("-{dy}",), integer="0 - {a}", doc="−x."),
    "abs": Rule("number", "abs({a})", ("{dy} * direction_of({a})",),
                doc="|x|, with gradient 0 at 0."),
    "sign": Rule("number", "keeping_nan({a}, direction_of({a}))",
                 integer="vec4<{T}>({a} > vec4(0)) - vec4<{T}>({a} < vec4(0))"),
    "maximum": _extreme("max", "{a}", "{b}", f"The larger {_TIES}"),
    "minimum": _extreme("min", "{b}", "{a}", f"The smaller {_TIES}"),
    "max": Composed("x y", "maximum(x, y)"),
    "min": Composed("x y", "minimum(x, y)"),
    "clamp": Composed("x a b", "b if x > b || a > b else a if x < a else x"),
    "saturate": Composed("x", "clamp(x, 0.0, 1.0)"),
    "step": Composed("edge x", "f32(edge <= x)"),
    "smoothstep": Composed("a b x", "saturate((x-a)/(b-a)) ** 2 * (3 - 2 * saturate((x-a)/(b-a)))"),
    "mix": Composed("a b t", "a * (1.0 - t) + f32(b) * t"),
    "fma": Composed("a b c", "a * b + c"),

    # Rounding
    "floor": Rule("round", "whole({a}, floor({a}))"),
    "ceil": Rule("round", "whole({a}, ceil({a}))"),
    "round": Rule("round", "whole({a}, round({a}))"),
    "trunc": Rule("round", "whole({a}, trunc({a}))"),
    "fract": Composed("x", "x - floor(x)"),

    # Powers and logarithms
    "sqrt": Rule("float", "safe_sqrt({a})", ("0.5 * {dy} / {y}",),
                 doc="The square root: NaN below 0."),
    "inverseSqrt": Composed("x", "1 / sqrt(x)"),
    "exp": Rule("float", "safe_exp({a})", ("{dy} * {y}",), doc="e to the x."),
    "exp2": Composed("x", "2.0 ** x"),
    "log": Rule("float", "safe_log({a})", ("divide({dy}, {a})",),
                doc="The natural logarithm: −inf at 0, and NaN below."),
    "log2": Rule("float", "safe_log2({a})", ("1.442695041 * divide({dy}, {a})",)),

    # Trigonometry
    "sin": Rule("float", "safe_sin({a})", ("{dy} * safe_cos({a})",)),
    "cos": Rule("float", "safe_cos({a})", ("-{dy} * safe_sin({a})",)),
    "tan": Composed("x", "sin(x) / cos(x)"),
    "atan2": Rule("float", "safe_atan2({a}, {b})",
                  ("{dy} * {b} / ({a} * {a} + {b} * {b})",
                   "-{dy} * {a} / ({a} * {a} + {b} * {b})")),
    "atan": Composed("x", "atan2(x, 1)"),
    "asin": Composed("x", "atan2(x, sqrt((1.0 - x) * (1.0 + x)))"),
    "acos": Composed("x", "atan2(sqrt((1.0 - x) * (1.0 + x)), x)"),
    "tanh": Rule("float", "safe_tanh({a})",
                 ("4.0 * {dy} * sigmoid(2.0 * {a}) * sigmoid(-2.0 * {a})",),
                 doc="The hyperbolic tangent."),
    "cosh": Composed("x", "exp(x) / 2 + exp(-f32(x)) / 2"),
    "sinh": Composed("x", "tanh(x) * cosh(x)"),

    # Activations
    "relu": Rule("number", "relu({a})", ("select({dy}, vec4f(), ({a} <= vec4f()) & !is_nan({a}))",),
                 integer="max({a}, vec4(0))", doc="max(x, 0), with gradient 0 at 0."),
    "sigmoid": Rule("float", "sigmoid({a})", ("{dy} * {y} * sigmoid(-{a})",),
                    doc="1 / (1 + exp(−x))."),
    "silu": Rule("float", "silu({a})", ("{dy} * silu_slope({a})",), doc="x · sigmoid(x)."),
    "gelu": Rule("float", "gelu({a})", ("{dy} * gelu_slope({a})",)),
    "gelu_exact": Rule("float", "gelu_exact({a})", ("{dy} * gelu_exact_slope({a})",)),
    "swiglu": Composed("gate up", "silu(gate) * up"),
    "geglu": Composed("gate up", "gelu(gate) * up"),

    # Tests and choices
    **{sign: _compare(sign) for sign in ("==", "!=", "<", "<=", ">", ">=")},
    "isnan": Rule("test", "is_nan({a})"),
    "isinf": Rule("test", "is_infinite({a})"),
    "where": Rule("choice", "select({c}, {b}, {a})",
                  ("", "select(vec4f(), {dy}, {a})", "select({dy}, vec4f(), {a})")),
    "select": Composed("no yes condition", "where(condition, yes, no)"),
    "if": Composed("yes condition no", "where(condition, yes, no)"),

    # Logic and bits
    "&&": Rule("logic", "{a} & {b}"),
    "||": Rule("logic", "{a} | {b}"),
    "!": Rule("logic", "!{a}"),
    "&": Rule("bits", "{a} & {b}"),
    "|": Rule("bits", "{a} | {b}"),
    "^": Rule("bits", "{a} ^ {b}", boolean="{a} != {b}"),
    "~": Rule("bits", "~{a}", boolean="!{a}"),
    "<<": Rule("shift", "select({a} << vec4u({b}), vec4(0), vec4u({b}) > vec4u(31u))"),
    ">>": Rule("shift", "select({a} >> vec4u({b}), ({a} >> vec4u(31u)) >> vec4u(1u), "
                        "vec4u({b}) > vec4u(31u))"),

    # Only for the library's own formulas
    "_square": Rule("number", "{a} * {a}", ("2.0 * {dy} * {a}",)),
    "_cube": Rule("number", "{a} * {a} * {a}", ("3.0 * {dy} * {a} * {a}",)),
    "_half": Rule("float", "rounded_to_half({a})", ("{dy}",)),
    "_zero": Rule("float", "vec4f()"),
    "_unless_zero": Rule("float", "select({a}, vec4f(), magnitude_bits({b}) == vec4u())"),
    **{
        f"_{to}": Rule("number", f"{to}_of_float({{a}})", (), plain, plain)
        for to in ("f32", "i32", "u32", "bool")
        for plain in [f"vec4<{to}>({{a}})"]
    },
}
# fmt: on

# The rules behind those operators that are not their own names, by sign and arity.
OPERATORS = {
    ("+", 2): "add",
    ("-", 2): "sub",
    ("*", 2): "mul",
    ("/", 2): "div",
    ("**", 2): "pow",
    ("-", 1): "neg",
}
