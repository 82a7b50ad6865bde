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
    name: str = ""  # that function's, where the rule's own is a sign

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


def _compare(sign: str, name: str) -> Rule:
    """A driver may compare NaN as it likes."""
    plain = f"{{a}} {sign} {{b}}"
    nan = "| unordered({a}, {b})" if sign == "!=" else "& !unordered({a}, {b})"
    return Rule("compare", f"({plain}) {nan}", integer=plain, doc=f"a {sign} b.", name=name)


def _extreme(function: str, first: str, second: str, doc: str) -> Rule:
    plain = f"{function}({{a}}, {{b}})"
    gradients = f"share({{dy}}, {first}, {second})", f"share({{dy}}, {second}, {first})"
    value = f"select({plain}, {{a}} + {{b}}, unordered({{a}}, {{b}}))"
    boolean = "{a} | {b}" if function == "max" else "{a} & {b}"
    return Rule("number", value, gradients, plain, boolean, doc)


def _smooth(value: str, slope: str, doc: str = "") -> Rule:
    return Rule("float", value, (f"{{dy}} * {slope}",), doc=doc)


_TIES = "of a and b, or NaN if either is. Equal values halve the gradient."
_UNLESS_EQUAL = ("where_set({dy}, ({a} != {b}) | unordered({a}, {b}))",)
# These give another type than they take.
BITCASTS = {f"bitcast<{to}>": to for to in ("f32", "i32", "u32")}

# fmt: off
RULES: dict[str, Rule | Composed] = {
    # Arithmetic
    "add": Rule("number", "{a} + {b}", ("{dy}", "{dy}"), boolean="{a} | {b}", doc="a + b."),
    "sub": Rule("number", "{a} - {b}", ("{dy}", "-{dy}"), doc="a − b."),
    "mul": Rule("number", "{a} * {b}", ("{dy} * {b}", "{dy} * {a}"), boolean="{a} & {b}",
                doc="a · b."),
    "div": Rule("float", "divide({a}, {b})", ("divide({dy}, {b})", "-{dy} * divide({y}, {b})"),
                doc="a / b. Integers give float32."),
    "//": Rule("number", "quotient_{T}({a}, {b})", name="floor_divide",
               doc="a / b, rounded down. An integer over 0 gives 0."),
    "%": Rule("number", "modulo_{T}({a}, {b})", ("{dy}", "-{dy} * quotient_f32({a}, {b})"),
              name="remainder", doc="a % b, with the sign of b."),
    "pow": Rule("number", "pow_{T}({a}, {b})",
                ("pow_base_gradient({dy}, {a}, {b})", "pow_exponent_gradient({dy}, {a}, {b}, {y})"),
                doc="a to the b. A negative base needs a whole exponent, or gives NaN."),
    "neg": Rule("number", "-{a}", ("-{dy}",), integer="0 - {a}", doc="−x."),
    "positive": Composed("x", "x", "A copy of x."),
    "reciprocal": _smooth("divide(vec4f(1.0), {a})", "-({y} * {y})", "1 / x."),
    "abs": Rule("number", "abs({a})", ("{dy} * direction_of({a})",),
                doc="|x|, with gradient 0 at 0."),
    "sign": Rule("number", "keeping_nan({a}, direction_of({a}))",
                 integer="vec4<{T}>({a} > vec4(0)) - vec4<{T}>({a} < vec4(0))",
                 doc="−1, 0 or 1, and NaN for NaN."),
    "copysign": Rule("float", "negated_by(magnitude({a}), {b})",
                     ("where_set({dy} * divide({y}, {a}), !is_zero({a}))",),
                     doc="|a| with the sign of b."),
    "maximum": _extreme("max", "{a}", "{b}", f"The larger {_TIES}"),
    "minimum": _extreme("min", "{b}", "{a}", f"The smaller {_TIES}"),
    "max": Composed("x y", "maximum(x, y)"),
    "min": Composed("x y", "minimum(x, y)"),
    "clamp": Rule("number", "clamped({a}, {b}, {c})",
                  ("where_set({dy}, at_most({b}, {a}) & at_most({a}, {c}))",
                   "where_set({dy}, below({a}, {b}) & below({b}, {c}))",
                   "where_set({dy}, below({c}, {a}) | below({c}, {b}))"),
                  integer="min(max({a}, {b}), {c})"),
    "saturate": Composed("x", "clamp(x, 0.0, 1.0)"),
    "step": Composed("edge x", "f32(edge <= x)"),
    "smoothstep": Composed("a b x", "saturate((x-a)/(b-a)) ** 2 * (3 - 2 * saturate((x-a)/(b-a)))"),
    "mix": Composed("a b t", "a * (1.0 - t) + f32(b) * t"),
    "fma": Composed("a b c", "a * b + c"),

    # Rounding
    "floor": Rule("round", "whole({a}, floor({a}))", doc="x rounded down."),
    "ceil": Rule("round", "whole({a}, ceil({a}))", doc="x rounded up."),
    "round": Rule("round", "whole({a}, round({a}))", doc="x rounded, with ties to even."),
    "trunc": Rule("round", "whole({a}, trunc({a}))", doc="x rounded towards 0."),
    "fract": Composed("x", "x - floor(x)"),

    # Powers and logarithms
    "sqrt": Rule("float", "safe_sqrt({a})", ("0.5 * {dy} / {y}",),
                 doc="The square root: NaN below 0."),
    "inverseSqrt": _smooth("1.0 / safe_sqrt({a})", "(-0.5 * {y} * {y} * {y})"),
    "hypot": Rule("float", "hypot({a}, {b})",
                  ("{dy} * divide({a}, {y})", "{dy} * divide({b}, {y})"),
                  doc="√(a² + b²), without overflow on the way."),
    "exp": Rule("float", "safe_exp({a})", ("{dy} * {y}",), doc="e to the x."),
    "exp2": Composed("x", "2.0 ** x"),
    "expm1": _smooth("expm1({a})", "safe_exp({a})", "exp(x) − 1, accurate near 0."),
    "log": Rule("float", "safe_log({a})", ("divide({dy}, {a})",),
                doc="The natural logarithm: −inf at 0, and NaN below."),
    "log2": Rule("float", "safe_log2({a})", ("1.442695041 * divide({dy}, {a})",),
                 doc="The logarithm in base 2."),
    "log10": Rule("float", "log10({a})", ("0.4342944819 * divide({dy}, {a})",),
                  doc="The logarithm in base 10."),
    "log1p": Rule("float", "log1p({a})", ("divide({dy}, 1.0 + {a})",),
                  doc="log(1 + x), accurate near 0."),
    "logaddexp": Rule("float", "logaddexp({a}, {b})",
                      ("{dy} * sigmoid({a} - {b})", "{dy} * sigmoid({b} - {a})"),
                      doc="log(exp(a) + exp(b)), without overflow."),

    # Trigonometry
    "sin": _smooth("safe_sin({a})", "safe_cos({a})", "The sine."),
    "cos": _smooth("safe_cos({a})", "-safe_sin({a})", "The cosine."),
    "tan": _smooth("safe_sin({a}) / safe_cos({a})", "(1.0 + {y} * {y})", "The tangent."),
    "atan2": Rule("float", "safe_atan2({a}, {b})",
                  ("{dy} * angle_slope({a}, {b})", "-{dy} * angle_slope({b}, {a})"),
                  doc="The angle of the point (b, a)."),
    "atan": _smooth("safe_atan2({a}, vec4f(1.0))", "(1.0 / (1.0 + {a} * {a}))", "The arctangent."),
    "asin": _smooth("safe_atan2({a}, other_side({a}))", "(1.0 / other_side({a}))", "The arcsine."),
    "acos": _smooth("safe_atan2(other_side({a}), {a})", "(-1.0 / other_side({a}))",
                    "The arccosine."),
    "tanh": Rule("float", "safe_tanh({a})",
                 ("4.0 * {dy} * sigmoid(2.0 * {a}) * sigmoid(-2.0 * {a})",),
                 doc="The hyperbolic tangent."),
    "cosh": _smooth("safe_cosh({a})", "safe_sinh({a})", "The hyperbolic cosine."),
    "sinh": _smooth("safe_sinh({a})", "safe_cosh({a})", "The hyperbolic sine."),
    "asinh": _smooth("safe_asinh({a})", "(1.0 / hypot({a}, vec4f(1.0)))", "The inverse of sinh."),
    "acosh": _smooth("safe_acosh({a})", "(1.0 / safe_sqrt(({a} - 1.0) * ({a} + 1.0)))",
                     "The inverse of cosh."),
    "atanh": _smooth("safe_atanh({a})", "(1.0 / ((1.0 - {a}) * (1.0 + {a})))",
                     "The inverse of tanh."),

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
    "==": _compare("==", "equal"),
    "!=": _compare("!=", "not_equal"),
    "<": _compare("<", "less"),
    "<=": _compare("<=", "less_equal"),
    ">": _compare(">", "greater"),
    ">=": _compare(">=", "greater_equal"),
    "isnan": Rule("test", "is_nan({a})", doc="Whether x is NaN."),
    "isinf": Rule("test", "is_infinite({a})", doc="Whether x is infinite."),
    "isfinite": Rule("test", "magnitude_bits({a}) < vec4u(0x7f800000u)",
                     doc="Whether x is neither infinite nor NaN."),
    "signbit": Rule("test", "bitcast<vec4i>({a}) < vec4i()", doc="Whether x is negative, or −0."),
    "where": Rule("choice", "select({c}, {b}, {a})",
                  ("", "select(vec4f(), {dy}, {a})", "select({dy}, vec4f(), {a})")),
    "select": Composed("no yes condition", "where(condition, yes, no)"),
    "if": Composed("yes condition no", "where(condition, yes, no)"),

    # Logic and bits
    "&&": Rule("logic", "{a} & {b}", name="logical_and", doc="a and b."),
    "||": Rule("logic", "{a} | {b}", name="logical_or", doc="a or b."),
    "!": Rule("logic", "!{a}", name="logical_not", doc="Not x."),
    "logical_xor": Rule("logic", "{a} != {b}", doc="a or b, but not both."),
    "&": Rule("bits", "{a} & {b}", name="bitwise_and", doc="a & b."),
    "|": Rule("bits", "{a} | {b}", name="bitwise_or", doc="a | b."),
    "^": Rule("bits", "{a} ^ {b}", boolean="{a} != {b}", name="bitwise_xor", doc="a ^ b."),
    "~": Rule("bits", "~{a}", boolean="!{a}", name="bitwise_invert", doc="~x."),
    "<<": Rule("shift", "select({a} << vec4u({b}), vec4(0), vec4u({b}) > vec4u(31u))",
               name="bitwise_left_shift", doc="a << b."),
    ">>": Rule("shift", "select({a} >> vec4u({b}), ({a} >> vec4u(31u)) >> vec4u(1u), "
                        "vec4u({b}) > vec4u(31u))",
               name="bitwise_right_shift", doc="a >> b."),
    **{name: Rule("number", f"bitcast<vec4<{to}>>({{a}})") for name, to in BITCASTS.items()},

    # Not for users' formulas
    "_square": Rule("number", "{a} * {a}", ("2.0 * {dy} * {a}",), name="square", doc="x · x."),
    "_cube": Rule("number", "{a} * {a} * {a}", ("3.0 * {dy} * {a} * {a}",)),
    "_next": Rule("float", "next_float({a}, {b})", _UNLESS_EQUAL),
    "_next_half": Rule("float", "next_half({a}, {b})", _UNLESS_EQUAL),
    "_ramp": Composed("i i0 a b c d", "(a + f32(i - i0) * b) + (c + f32(i - i0) * d)"),
    "_deviation": Rule("float", "safe_sqrt({a})", ("where_set(0.5 * {dy} / {y}, !is_zero({y}))",)),
    "_half": Rule("float", "rounded_to_half({a})", ("{dy}",)),
    "_zero": Rule("float", "vec4f()"),
    "_unless_zero": Rule("float", "where_set({a}, !is_zero({b}))"),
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
