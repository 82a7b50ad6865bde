"""Compare an op's values and gradients with its float64 twin's. The tests do so through this too.

A difference raises `AssertionError`.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .. import ops, testing
from ..context import Context
from ..dtypes import Array
from ..reference import REFERENCES
from ..reference.record import Call, Drawn, Made
from ..runtime.tensor import Tensor

Arguments: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]

FLOAT16_TOLERANCE = 3e-3


def require(condition: object, message: str) -> None:
    """An `assert` that `python -O` keeps."""
    if not condition:
        raise AssertionError(message)


def assert_close(actual: Any, expected: Any, tolerance: float = 1e-5) -> None:
    """Within `tolerance` of each element's size plus the typical size. NaN must match NaN."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    rtol = tolerance if actual.dtype.kind == "f" else 0
    finite = expected[np.isfinite(expected)].astype("float64")
    typical = np.sqrt(np.mean(finite**2)) if finite.size else 0
    testing.assert_close(actual, expected, rtol=rtol, atol=rtol * typical, equal_nan=True)


def map_arrays(function: Callable[[Any], Any], value: Any, kind: Any = np.ndarray) -> Any:
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, dict):
        return {name: map_arrays(function, item, kind) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return type(value)(map_arrays(function, item, kind) for item in value)
    return value


def as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def poison_pool(context: Context) -> None:
    """Leave NaN in recycled buffers, so that reading unwritten memory shows."""
    held = [context.full(1 << power, np.nan) for power in range(6, 13) for _ in range(4)]
    del held


def prepare(
    context: Context, call: Call, dtype: str = "float32", requires_grad: bool = True
) -> tuple[Arguments, Arguments, list[tuple[Array, Tensor]]]:
    """A call's arguments on the host and on the device, and the pairs of float inputs."""
    random, pairs = np.random.default_rng(0), []

    def rounded(array: Array) -> Array:
        return array.astype(dtype).astype("float64") if array.dtype.kind == "f" else array

    def upload(array: Array) -> Tensor:
        if array.dtype.kind != "f":
            return context.tensor(array)
        # An input that holds infinities is a constant mask.
        differentiable = requires_grad and bool(np.isfinite(array).all())
        tensor = context.tensor(array, dtype, requires_grad=differentiable)
        if differentiable:
            pairs.append((array, tensor))
        return tensor

    drawn = map_arrays(lambda each: each.draw(random), (call.args, call.kwargs), Drawn)
    host = map_arrays(rounded, drawn)
    return made(None, host), made(context, map_arrays(upload, host)), pairs


def made(context: Context | None, arguments: Any) -> Any:
    """With each `Made` as the op gets it, or for no context, as the twin does."""
    return map_arrays(lambda each: each.make(context) if context else each.host, arguments, Made)


def check_op(context: Context, name: str, call: Call, dtype: str = "float32") -> None:
    reference = REFERENCES[name]
    tolerance = reference.tolerance if dtype == "float32" else FLOAT16_TOLERANCE
    functions = getattr(ops, name), reference.function
    check_function(context, *functions, call, dtype, tolerance, reference.differentiable)


def check_function(
    context: Context,
    function: Callable[..., Any],
    twin: Callable[..., Any],
    call: Call,
    dtype: str = "float32",
    tolerance: float = 1e-5,
    differentiable: bool = True,
) -> None:
    """Check the values of one call, and its gradients against the twin's finite differences."""
    poison_pool(context)
    (args, kwargs), device, pairs = prepare(context, call, dtype)

    def expected() -> list[Array]:
        with np.errstate(all="ignore"):
            return [np.array(each) for each in as_tuple(twin(*args, **kwargs))]

    outputs = as_tuple(function(*device[0], **device[1]))
    for output, value in zip(outputs, expected(), strict=True):
        stored = dtype if pairs else "float32"
        fits = output.dtype == stored if value.dtype.kind == "f" else output.dtype.kind != "f"
        require(fits, f"the result is {output.dtype}")
        assert_close(output, value, tolerance)
    if not (pairs and differentiable and any(y.dtype.kind == "f" for y in outputs)):
        require(not any(each.requires_grad for each in outputs), "the result wants a gradient")
        return

    random = np.random.default_rng(1)
    weights = [np.asarray(random.standard_normal(each.shape), dtype) for each in outputs]
    backward(context, outputs, weights)

    def loss() -> float:
        return float(sum((y * w).sum() for y, w in zip(expected(), weights, strict=True)))

    for array, tensor in pairs:
        gradient = np.asarray(tensor.grad)
        fits = (gradient.shape, gradient.dtype) == (tensor.shape, tensor.dtype)
        require(fits, f"an input of shape {tensor.shape} has no gradient of its shape and type")
        check_gradient(gradient.astype("float64"), array, loss, tolerance, random)


def backward(context: Context, outputs: Sequence[Tensor], weights: Sequence[Array]) -> None:
    pairs = zip(outputs, weights, strict=True)
    wanted = [(y, context.tensor(w)) for y, w in pairs if y.requires_grad]
    require(wanted, "the result has no gradient")
    if len(wanted) == 1:
        wanted[0][0].backward(wanted[0][1])
    else:
        first, *rest = (ops.sum(y * w) for y, w in wanted)
        sum(rest, first).backward()


def check_gradient(
    gradient: Array,
    array: Array,
    loss: Callable[[], float],
    tolerance: float,
    random: np.random.Generator,
) -> None:
    """Along a random direction, an error in any element shows at about the error's whole norm."""
    whose = f"the gradient of the input of shape {array.shape}"
    require(np.isfinite(gradient).all(), f"{whose} is not finite")
    original, step = array.copy(), 1e-7
    for _ in range(3):
        direction = random.standard_normal(array.shape)
        array[...] = original + step * direction
        above = loss()
        array[...] = original - step * direction
        slope = (above - loss()) / (2 * step)
        array[...] = original
        found = (gradient * direction).sum()
        # The floor covers gradients that cancel to nothing, and the differences' own rounding.
        near = abs(found - slope) <= 3 * tolerance * (np.linalg.norm(gradient) + 0.1)
        require(near, f"{whose} gives a slope of {found:.7g}, not {slope:.7g}")
