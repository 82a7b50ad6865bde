"""Sizes that an export takes at run time, and shapes that hold them."""

import math
import numbers
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, NoReturn, Self, TypeAlias

from ..errors import ArgumentError

# The ids of all living Sizes. While there are none, no call searches its arguments for one.
IN_USE: set[int] = set()

_ADVICE = (
    "A Size works with + - * // in shapes, grids, uniforms and elementwise ops; "
    "its .value is the plain number"
)
_PLAIN = frozenset({int, float, type(None)})
_UFUNCS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
}


class _Name(NamedTuple):
    name: str
    value: int


class _Quotient(NamedTuple):
    dividend: "_Sum"
    divisor: "_Sum"


# A sum of products, each with its coefficient. Both are sorted, so equal sums look alike.
_Product: TypeAlias = tuple[_Name | _Quotient, ...]
_Sum: TypeAlias = tuple[tuple[_Product, int], ...]
# As JSON: a number, a name, or an operator with its two operands.
Expression: TypeAlias = int | str | list[Any]


def _arithmetic(sign: str, combine: Callable[[_Sum, _Sum], _Sum]) -> tuple[Any, Any]:
    """An operator and its reflection."""

    def plain(self: "Size", other: Any, *, reflected: bool = False) -> Any:
        if not isinstance(other, Size | numbers.Integral):
            return _refusal(f"{sign} with a {type(other).__name__}")(self, other)
        values_of([self, other])
        a, b = _sum_of(self), _sum_of(other)
        return _from_sum(combine(b, a) if reflected else combine(a, b))

    return plain, lambda self, other: plain(self, other, reflected=True)


def _refusal(use: str) -> Any:
    def refuse(self: "Size", other: object = None, *_: object, **__: object) -> Any:
        # A tensor takes it as a number that varies.
        return NotImplemented if hasattr(other, "_dims") else self._refuse(use)

    return refuse


def _sorted(terms: Iterable[tuple[_Product, int]]) -> _Sum:
    totals = Counter[_Product]()
    for product, coefficient in terms:
        totals[tuple(sorted(product, key=repr))] += coefficient
    kept = [term for term in totals.items() if term[1]]
    return tuple(sorted(kept, key=lambda term: (-len(term[0]), term[1] < 0, repr(term))))


def _add(a: _Sum, b: _Sum) -> _Sum:
    return _sorted(a + b)


def _subtract(a: _Sum, b: _Sum) -> _Sum:
    return _sorted([*a, *((product, -n) for product, n in b)])


def _multiply(a: _Sum, b: _Sum) -> _Sum:
    return _sorted((p + q, m * n) for p, m in a for q, n in b)


def _divide(a: _Sum, b: _Sum) -> _Sum:
    if _value(b) == 0:
        raise ArgumentError(f"({_text(a)}) // ({_text(b)}) divides by zero")
    if a == b:
        return _sum_of(1)
    factors, divisor = Counter(b[0][0]), b[0][1]
    if len(b) > 1 or any(n % divisor or factors - Counter(product) for product, n in a):
        return (((_Quotient(a, b),), 1),)
    return _sorted((tuple((Counter(p) - factors).elements()), n // divisor) for p, n in a)


class Size:
    """A whole number that an export takes at run time, under `name`. In Python it is `value`.

    It is no `int`: whatever would fix it at its value is an `ArgumentError`.
    """

    __slots__ = ("_sum", "_value")

    def __init__(self, name: str, value: int) -> None:
        if not isinstance(name, str) or not name.isidentifier() or name.startswith("__"):
            raise ArgumentError(f"Size: name must be an identifier, such as 'width', not {name!r}")
        whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
        if not whole or not 1 <= value < 2**32:
            raise ArgumentError(
                f"Size: the value of '{name}' must be an integer from 1 to {2**32 - 1:,}, "
                f"not {value!r}"
            )
        self._sum: _Sum = (((_Name(name, int(value)),), 1),)
        self._value = int(value)
        IN_USE.add(id(self))

    def __del__(self, forget: Callable[[int], None] = IN_USE.discard) -> None:
        forget(id(self))  # At exit, the module's names may be gone.

    def __reduce__(self) -> tuple[Callable[[_Sum], "Size | int"], tuple[_Sum]]:
        """So that copies and unpickled Sizes count as in use."""
        return _from_sum, (self._sum,)

    @property
    def name(self) -> str:
        """Or, of a Size that was computed from others, its formula."""
        return _text(self._sum)

    @property
    def value(self) -> int:
        """The plain number. Work that uses this keeps it at every size."""
        return self._value

    __add__, __radd__ = _arithmetic("+", _add)
    __sub__, __rsub__ = _arithmetic("-", _subtract)
    __mul__, __rmul__ = _arithmetic("*", _multiply)
    __floordiv__, __rfloordiv__ = _arithmetic("//", _divide)
    __mod__, __rmod__ = _arithmetic("%", lambda a, b: _subtract(a, _multiply(_divide(a, b), b)))

    def __neg__(self) -> Any:
        return 0 - self

    def __pos__(self) -> Self:
        return self

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        """NumPy's integers leave their arithmetic to this."""
        plain = [int(x) if isinstance(x, numbers.Integral) else x for x in operands]
        whole = all(isinstance(x, Size | int) for x in plain)
        if ufunc.__name__ not in _UFUNCS or method != "__call__" or options or not whole:
            self._refuse(f"NumPy's {ufunc.__name__}")
        return _UFUNCS[ufunc.__name__](*plain)

    __index__ = _refusal("using it as a plain integer, as range(), a slice or NumPy does,")
    __int__ = __trunc__ = __floor__ = __ceil__ = __round__ = _refusal("int() or rounding")
    __float__ = __complex__ = _refusal("float()")
    __bool__ = _refusal("a test of its truth")
    __array__ = _refusal("putting it in an array")
    __lt__ = __le__ = __gt__ = __ge__ = _refusal("a comparison")
    __truediv__ = __rtruediv__ = _refusal("/, unlike //,")
    __pow__ = __rpow__ = _refusal("**")
    __abs__ = _refusal("abs()")
    __divmod__ = __rdivmod__ = _refusal("divmod()")
    __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _refusal("a shift")
    __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = _refusal("a bitwise operator")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Size | numbers.Number):
            return NotImplemented
        return same(self, other) or self._refuse(f"a comparison with {other!r}")

    def __hash__(self) -> int:
        return hash(self._sum)

    def __format__(self, spec: str) -> str:
        return self._refuse("formatting it as a number") if spec else repr(self)

    def __repr__(self) -> str:
        return f"Size({self.name!r}, {self._value})"

    def _refuse(self, use: str) -> NoReturn:
        raise ArgumentError(f"{use} would freeze {self!r}. {_ADVICE}")


def same(a: Any, b: Any) -> bool:
    """Whether two numbers, either of which may be a Size, are equal at all sizes."""
    if type(a) is Size and type(b) is Size:
        return a._sum == b._sum
    return type(a) is not Size and type(b) is not Size and bool(a == b)


def value_of(number: Any) -> Any:
    return number._value if type(number) is Size else number


def find_size(value: object) -> Size | None:
    """The first that is nested in tuples, lists and dicts."""
    if type(value) is Size:
        return value
    if not IN_USE or type(value) in _PLAIN:
        return None
    if isinstance(value, tuple | list):
        for item in value:
            if type(item) not in _PLAIN and (found := find_size(item)) is not None:
                return found
        return None
    return find_size([*value.values()]) if isinstance(value, Mapping) else None


def refuse_sizes(use: str, value: object) -> None:
    if (size := find_size(value)) is not None:
        size._refuse(use)


def values_of(sizes: Iterable[Any]) -> dict[str, int]:
    """Each name in these numbers, with its one value."""
    values: dict[str, int] = {}
    pending = [each._sum for each in sizes if type(each) is Size]
    for terms in pending:
        for factor in (factor for product, _ in terms for factor in product):
            if isinstance(factor, _Quotient):
                pending += factor
            elif values.setdefault(factor.name, factor.value) != factor.value:
                raise ArgumentError(
                    f"two Sizes have the name '{factor.name}', with the values "
                    f"{values[factor.name]} and {factor.value}; give each a name of its own"
                )
    return values


def expression(number: Any) -> Expression:
    return _expression(_sum_of(number))


def _expression(terms: _Sum) -> Expression:
    def joined(sign: str, items: list[Expression]) -> Expression:
        return [sign, *items] if len(items) > 1 else items[0]

    def factor(of: _Name | _Quotient) -> Expression:
        return of.name if isinstance(of, _Name) else ["//", *map(_expression, of)]

    products = [
        joined("*", [*[n] * (n != 1 or not product), *map(factor, product)]) for product, n in terms
    ]
    return joined("+", products or [0])


def _sum_of(number: Any) -> _Sum:
    return number._sum if type(number) is Size else _sorted([((), operator.index(number))])


def _from_sum(terms: _Sum) -> Size | int:
    if not any(product for product, _ in terms):
        return _value(terms)
    size = Size.__new__(Size)
    size._sum, size._value = terms, _value(terms)
    IN_USE.add(id(size))
    return size


def _value(terms: _Sum) -> int:
    def factor(of: _Name | _Quotient) -> int:
        return of.value if isinstance(of, _Name) else _value(of.dividend) // _value(of.divisor)

    return sum(n * math.prod(map(factor, product)) for product, n in terms)


def _text(terms: _Sum) -> str:
    def operand(of: _Sum) -> str:
        return f"({_text(of)})" if " " in _text(of) else _text(of)

    text = ""
    for product, n in terms:
        parts = [str(abs(n))] * (abs(n) != 1 or not product)
        for factor in product:
            if isinstance(factor, _Name):
                parts.append(factor.name)
            else:
                quotient = f"{operand(factor.dividend)} // {operand(factor.divisor)}"
                parts.append(quotient if (n, len(product)) == (1, 1) else f"({quotient})")
        text += ((" - " if n < 0 else " + ") if text else "-" * (n < 0)) + " * ".join(parts)
    return text or "0"
