"""Functions of each element, with broadcasting. Most are rows of kernels/elementwise/rules.py."""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .. import checks as check
from ..autograd.engine import Gradients, record, wants_gradient
from ..dtypes import BOOL, FLOAT16, FLOAT32, DType
from ..errors import ArgumentError
from ..kernels.elementwise.builder import (
    DTYPES,
    Builder,
    Parameter,
    Term,
    common_type,
    float_dtype,
    variable,
)
from ..kernels.elementwise.evaluate import converted, evaluate
from ..kernels.elementwise.formula import TYPES, Formula
from ..kernels.elementwise.gradient import gradient_of
from ..kernels.elementwise.rules import RULES, Rule
from ..kernels.map import Input, empty_like
from ..kernels.reduce import sum_to
from ..kernels.views import Shape
from ..runtime.capture.launchers import planned_call
from ..runtime.capture.plans import Plan
from ..runtime.capture.sized import pass_on
from ..runtime.capture.trace import TRACE
from ..runtime.context import DeviceContext
from ..runtime.dims import same_dims
from ..runtime.dispatch.launch import Variable
from ..runtime.records import element_type, type_name
from ..runtime.sizes import IN_USE, Size, find_size
from ..runtime.tensor import Tensor

__all__ = ["cast", "geglu", "gelu", "swiglu", "where"]

Operand: TypeAlias = Tensor | float | Size

_NAMES = {1: ("x",), 2: ("a", "b"), 3: ("condition", "a", "b")}


class _Typed(NamedTuple):
    """An op on operands of certain shapes and types."""

    formula: Formula
    # For each input: its operand's position, or a constant; and a number's type and name.
    sources: list[tuple[int | Variable, str, str]]
    shape: Shape
    dtype: DType
    plan: list[Plan]  # once it has run into a new tensor

    def inputs(self, operands: Sequence[Any]) -> list[Any]:
        found = []
        for source, of, name in self.sources:
            x = operands[source] if type(source) is int else source
            found.append(variable(x, of, name) if name else x)
        return found


def apply(op: str, *operands: Any, name: str = "") -> Tensor:
    """A rule's value as a new tensor, with its gradient. Errors carry `name`, if it is given."""
    for x in operands:
        if type(x) is not Tensor and isinstance(x, check.HOST_ARRAYS):
            operands = check.uploaded(name or op, operands)
            break
    context, typed = _typed(op, name or op, operands)
    inputs, y = typed.inputs(operands), context._empty(typed.shape, typed.dtype)
    if typed.plan and TRACE.get() is None:
        # All that a launcher would look at is known already, and this is most ops' path.
        storages = [x._storage for x in inputs if type(x) is Tensor]
        storages.append(y._storage)
        if IN_USE:
            pass_on(storages, [y._storage], find_size(operands))
        typed.plan[0].run(storages, [x.value for x in inputs if type(x) is Variable])
    else:
        call = planned_call(evaluate.__wrapped__, (name or op, typed.formula, inputs, [y]), {})  # type: ignore[attr-defined]
        if len({storage.buffer for storage in call.storages}) == len(call.storages):
            typed.plan[:] = [call.plan]
        context._queue.run(call)
    for x in operands:
        if type(x) is Tensor and x._requires_grad:
            record_formula(name or op, y, typed.formula, inputs)
            break
    return y


def in_place(op: str, a: Tensor, b: Any, *, or_rebind: bool = False) -> Tensor:
    """`a += b` and its like. Where autograd records the op, the result is a new tensor."""
    if wants_gradient(a) and a._origin is None:
        raise ArgumentError(f"{op}: a tensor with requires_grad can change only under wo.no_grad()")
    if isinstance(b, check.HOST_ARRAYS):
        _, b = check.uploaded(op, (a, b))
    _, typed = _typed(op, op, (a, b))
    fits = typed.shape == a._dims if type(typed.shape) is tuple else same_dims(typed.shape, a._dims)
    fits = fits and typed.dtype.kind == a._dtype.kind
    if not fits and not or_rebind:
        raise ArgumentError(
            f"{op}: {a.dtype} of shape {a.shape} cannot hold "
            f"the result, {typed.dtype} of shape {typed.shape}"
        )
    if not fits or wants_gradient(a) or wants_gradient(b):
        if trace := a._context._queue.trace():
            trace.note_rebinding(a)
        return apply(op, a, b)
    evaluate(op, typed.formula, typed.inputs((a, b)), [a])
    return a


def record_formula(name: str, y: Tensor, formula: Formula, inputs: Sequence[Input]) -> None:
    """Give y, the formula's value, its way back: one kernel, where the bindings allow."""
    sources = {n: x for n, x in enumerate(inputs) if isinstance(x, Tensor) and wants_gradient(x)}
    if not sources or y.dtype.kind != "f":
        return
    targets = {position: (x.shape, x.dtype) for position, x in sources.items()}
    # A gradient that is dy itself, as a sum's is, needs no kernel.
    passed = {n for n in targets if _is_dy(*gradient_of(formula, (n,)))}
    computed = tuple(position for position in targets if position not in passed)
    gradients, reads = gradient_of(formula, computed)
    saved = {position: inputs[position] for position in reads if position >= 0}

    def backward(dy: Tensor) -> Gradients:
        # A gradient that is yet to be summed stays in float32.
        full = {
            position: empty_like(dy, dtype=dtype if same_dims(shape, dy.shape) else FLOAT32)
            for position, (shape, dtype) in targets.items()
            if position not in passed
        }
        if full:
            evaluate(name, gradients, [saved.get(n, dy) for n in reads], list(full.values()))
        return [sum_to(full.get(n, dy), *target) for n, target in targets.items()]

    record(name, [y], list(sources.values()), backward, list(saved.values()))


def _is_dy(formula: Formula, reads: list[int]) -> bool:
    return formula.is_identity and reads == [-1]


def _typed(op: str, name: str, operands: Sequence[Any]) -> tuple[DeviceContext, _Typed]:
    context, key = None, [op, name]
    for x in operands:
        if type(x) is Tensor and (context is None or x._context is context):
            context = x._context
            key += x._dims, x._dtype, x._offset, x._storage.size  # type: ignore[arg-type]
        else:
            key.append(type(x))  # type: ignore[arg-type]
    entry = [] if context is None else context._plans.entry(tuple(key))
    if not entry:
        entry.append(_checked(op, name, operands))
    return context, entry[0]  # type: ignore[return-value]


def _checked(op: str, name: str, operands: Sequence[Any]) -> _Typed:
    named = dict(zip(_NAMES[len(operands)], operands, strict=True))
    tensors = {label: x for label, x in named.items() if isinstance(x, Tensor)}
    if len(operands) == 1:
        check.elements(name, **named)
    check.elements(name, **tensors)
    builder, terms = Builder(keeps_bools=True), list[Term]()
    for position, (label, x) in enumerate(named.items()):
        if isinstance(x, Tensor):
            terms.append(builder.input(position, TYPES[x.dtype]))
        else:
            terms.append(Parameter(position, number_kind(f"{name}: {label}", x)))
    if not tensors:
        raise ArgumentError(f"{name}: a or b must be a Tensor")
    shape = check.broadcast(name, **{label: x.shape for label, x in tensors.items()})
    stored = float_dtype(tensors.values())
    try:
        if isinstance(rule := RULES[op], Rule) and rule.kind == "compare" and stored == FLOAT16:
            # Rounding both sides makes a float16 0.1 equal to the number 0.1.
            terms = [builder.apply("_half", [term]) for term in terms]
        result = builder.apply(op, terms)
        formula, sources = builder.finish(result, of := common_type(op, [result]))
    except ArgumentError as error:
        raise ArgumentError(f"{name}: {str(error).removeprefix(op).lstrip()}") from None
    numbers = {n: f"{name}: {label}" for n, label in enumerate(named) if label not in tensors}
    described = [
        (x, to, numbers.get(x, "")) for x, to in zip(sources, formula.input_types, strict=True)
    ]
    return _Typed(formula, described, shape, stored if of == "f32" else DTYPES[of], [])


def number_kind(name: str, value: object) -> type:
    """bool, int or float."""
    if isinstance(value, bool | np.bool_):
        return bool
    if isinstance(value, numbers.Real | Size):
        return int if isinstance(value, numbers.Integral | Size) else float
    raise ArgumentError(
        f"{name} must be a Tensor or a number, not {check.kind_of(value)}; use ctx.tensor"
    )


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    """a where the bool tensor `condition` is true, and b elsewhere."""
    condition, a, b = check.uploaded("where", (condition, a, b))
    check.elements("where", condition=condition)
    if condition.dtype != BOOL:
        raise ArgumentError(f"where: condition must be bool, not {condition.dtype}")
    return apply("where", condition, a, b)


def gelu(x: Tensor, approximate: str = "tanh") -> Tensor:
    """x · Φ(x), with Φ by GPT-2's "tanh" formula, or the normal CDF itself for "none"."""
    check.choice("gelu", "approximate", approximate, ("tanh", "none"))
    return apply("gelu" if approximate == "tanh" else "gelu_exact", x, name="gelu")


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """silu(gate) · up, in one kernel."""
    return _gated("swiglu", gate, up)


def geglu(gate: Tensor, up: Tensor) -> Tensor:
    """gelu(gate) · up with the tanh GELU, in one kernel."""
    return _gated("geglu", gate, up)


def _gated(op: str, gate: Tensor, up: Tensor) -> Tensor:
    check.elements(op, gate=gate, up=up)
    check.one_float_type(op, gate=gate, up=up)
    check.broadcast(op, gate=gate.shape, up=up.shape)
    return apply(op, gate, up)


def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """A copy of x in another type. Floats become integers by rounding towards zero."""
    check.memory("cast", x=x)
    wanted, original = element_type(dtype), x.dtype
    if (wanted.names or original.names) and wanted != original:
        raise ArgumentError(
            f"cast: x holds {type_name(original)}, which cannot become {type_name(wanted)}; "
            "view takes the same bytes as another type"
        )
    y = empty_like(x, dtype=wanted)
    y._assign(x)
    if y.dtype.kind == "f":
        record("cast", [y], [x], lambda dy: [converted(dy, original)])
    return y
