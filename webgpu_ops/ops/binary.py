"""Functions of two tensors, or of a tensor and a number, with broadcasting."""

import numbers
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from .. import checks as check
from ..autograd.engine import Gradients, record, wants_gradient
from ..dtypes import BOOL, FLOAT16, FLOAT32, INT32, UINT32, WGSL_SCALAR, DType, host_array
from ..errors import ArgumentError
from ..kernels.map import Input, converted, copy, empty_like, map_elements
from ..kernels.reduce import map_gradient, sum_to
from ..runtime.tensor import Tensor

Operand: TypeAlias = Tensor | float

_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_KIND_RANK = {"b": 0, "u": 1, "i": 1, "f": 2}
# The operands that the gradient of a, and of b, reads. None means that dy passes straight through.
_BOTH = ("left", "right")
_READS: dict[str, tuple[tuple[str, ...] | None, tuple[str, ...] | None]] = {
    "add": (None, None),
    "sub": (None, ()),
    "mul": (("right",), ("left",)),
    "div": (("right",), _BOTH),
    "where": (("condition",), ("condition",)),
}


def _result_type(op: str, a: Any, b: Any) -> DType:
    """PyTorch's rule: the highest kind wins; within it, tensors with axes outrank other values."""
    claims = []
    for name, value in (("a", a), ("b", b)):
        if isinstance(value, Tensor):
            dtype, standing = value.dtype, 2 if value.ndim else 1
        elif isinstance(value, bool | np.bool_):
            dtype, standing = BOOL, 0
        elif isinstance(value, numbers.Real):
            dtype, standing = INT32 if isinstance(value, numbers.Integral) else FLOAT32, 0
        else:
            raise ArgumentError(
                f"{op}: {name} must be a Tensor or a number, not {type(value).__name__}"
            )
        claims.append(((_KIND_RANK[dtype.kind], standing, dtype.itemsize), dtype))
    if isinstance(a, Tensor) and isinstance(b, Tensor) and {a.dtype, b.dtype} == {INT32, UINT32}:
        raise ArgumentError(f"{op}: a is {a.dtype} and b is {b.dtype}; cast one of them")
    return max(claims, key=lambda claim: claim[0])[1]


def _input(op: str, name: str, value: Any, dtype: DType) -> Input:
    if isinstance(value, Tensor):
        return value
    if dtype.kind == "f":
        return float(host_array(value, FLOAT32, f"{op}: {name}"))
    number = int(host_array(value, dtype, f"{op}: {name}"))
    return number if dtype == INT32 else np.uint32(number)


def binary_into(op: str, y: Tensor, read: Mapping[str, Input], compute: str = "f32") -> None:
    """Set y to `op` of the inputs "left" and "right", with no checks and no gradient."""
    values: dict[str, Any] = {"op": op, "compute": compute, "to_bool": y.dtype == BOOL}
    map_elements(op, "binary", read, {"y": y}, step="forward", **values)


def _binary(op: str, a: Operand, b: Operand, condition: Tensor | None = None) -> Tensor:
    dtype = _result_type(op, a, b)
    if op == "div" and dtype.kind != "f":
        dtype = FLOAT32
    if op in ("sub", "pow") and dtype == BOOL:
        raise ArgumentError(f"{op}: a and b are both bool; cast one of them")
    named = {"condition": condition, "a": a, "b": b}
    tensors = {name: value for name, value in named.items() if isinstance(value, Tensor)}
    if not tensors:
        raise ArgumentError(f"{op}: a or b must be a Tensor")
    check.tensors(op, **tensors)
    shape = check.broadcast(op, **{name: tensor.shape for name, tensor in tensors.items()})

    read = {"left": _input(op, "a", a, dtype), "right": _input(op, "b", b, dtype)}
    read |= check.given(condition=condition)
    y = empty_like(next(iter(tensors.values())), shape, BOOL if op in _COMPARISONS else dtype)
    compute = "f32" if dtype.kind == "f" else WGSL_SCALAR[dtype]
    binary_into(op, y, read, compute)
    if y.dtype.kind == "f" and (wants_gradient(a) or wants_gradient(b)):
        _record_gradient(op, y, (a, b), read)
    return y


def _record_gradient(op: str, y: Tensor, operands: tuple[Any, Any], read: dict[str, Input]) -> None:
    targets = [(x.shape, x.dtype) if wants_gradient(x) else None for x in operands]
    needs = [
        None if target is None or names is None else {name: read[name] for name in names}
        for target, names in zip(targets, _READS.get(op, (_BOTH, _BOTH)), strict=True)
    ]

    def gradient(dy: Tensor, side: int) -> Tensor | None:
        if (target := targets[side]) is None:
            return None
        if (inputs := needs[side]) is None:
            return sum_to(dy, *target)
        values = {"op": op, "compute": "f32", "step": "ab"[side]}
        return map_gradient(op, "binary", dy, inputs, *target, **values)

    def backward(dy: Tensor) -> Gradients:
        return [gradient(dy, 0), gradient(dy, 1)]

    saved = [value for inputs in needs if inputs for value in inputs.values()]
    record(op, [y], operands, backward, saved)


def add(a: Operand, b: Operand) -> Tensor:
    """a + b."""
    return _binary("add", a, b)


def sub(a: Operand, b: Operand) -> Tensor:
    """a − b."""
    return _binary("sub", a, b)


def mul(a: Operand, b: Operand) -> Tensor:
    """a · b."""
    return _binary("mul", a, b)


def div(a: Operand, b: Operand) -> Tensor:
    """a / b. Integers give float32."""
    return _binary("div", a, b)


def pow(a: Operand, b: Operand) -> Tensor:
    """a to the b. A negative base needs a whole exponent, or gives NaN."""
    return _binary("pow", a, b)


def maximum(a: Operand, b: Operand) -> Tensor:
    """The larger of a and b, or NaN if either is. Equal values halve the gradient."""
    return _binary("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    """The smaller of a and b, or NaN if either is. Equal values halve the gradient."""
    return _binary("minimum", a, b)


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    """a where the bool tensor `condition` is true, and b elsewhere."""
    check.tensors("where", condition=condition)
    if condition.dtype != BOOL:
        raise ArgumentError(f"where: condition must be bool, not {condition.dtype}")
    return _binary("where", a, b, condition)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """silu(gate) · up, in one kernel."""
    return _gated("swiglu", gate, up)


def geglu(gate: Tensor, up: Tensor) -> Tensor:
    """gelu(gate) · up with the tanh GELU, in one kernel."""
    return _gated("geglu", gate, up)


def _gated(op: str, gate: Tensor, up: Tensor) -> Tensor:
    check.floats(op, gate=gate, up=up)
    check.broadcast(op, gate=gate.shape, up=up.shape)
    return _binary(op, gate, up)


def compare(sign: str, a: Tensor, b: Operand) -> Tensor:
    if _result_type(sign, a, b) != FLOAT16:
        return _binary(sign, a, b)
    # Rounding both sides makes a float16 0.1 equal to the number 0.1.
    with np.errstate(over="ignore"):
        other = converted(b, FLOAT16) if isinstance(b, Tensor) else float(np.float16(b))
    return _binary(sign, converted(a, FLOAT16), other)


def logical(sign: str, a: Tensor, b: Operand) -> Tensor:
    """a & b, a | b or a ^ b."""
    if (dtype := _result_type(sign, a, b)) != BOOL:
        raise ArgumentError(f"{sign}: the operands must be bool, not {dtype}")
    return _binary({"&": "minimum", "|": "maximum", "^": "!="}[sign], a, b)


def in_place(op: str, a: Tensor, b: Operand) -> Tensor:
    """`a += b` and its like. Where autograd records the op, the result is a new tensor."""
    if wants_gradient(a) and a._origin is None:
        raise ArgumentError(f"{op}: a tensor with requires_grad can change only under wo.no_grad()")
    result = _binary(op, a, b)
    if result.shape != a.shape or result.dtype.kind != a.dtype.kind:
        raise ArgumentError(
            f"{op}: {a.dtype} of shape {a.shape} cannot hold "
            f"the result, {result.dtype} of shape {result.shape}"
        )
    if result.requires_grad:
        return result
    copy(a, result)
    return a
