"""Checks of arguments that many ops share. Each error names the op and the argument."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .dtypes import FLOAT32, INT32, UINT32, host_array, numbers
from .errors import ArgumentError
from .runtime.context import DeviceContext
from .runtime.dims import Dims, broadcast_dims, dims
from .runtime.records import is_quantized, type_name
from .runtime.sizes import Size, find_size, refuse_sizes
from .runtime.tensor import Tensor

Shape = tuple[int, ...]

HOST_ARRAYS = np.ndarray, list, tuple, range

_LARGEST = np.finfo("float32").max.item()


def kind_of(value: object) -> str:
    """The name of a value's type, with its library's where that may share a name with ours."""
    kind = type(value)
    foreign = hasattr(kind, "__dlpack__") and not isinstance(value, Tensor | np.ndarray)
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}" if foreign else kind.__name__


def uploaded(op: str, operands: Sequence[Any]) -> tuple[Any, ...]:
    """Operands, with NumPy arrays and lists among them put on the first tensor's context."""
    like = next((x for x in operands if isinstance(x, Tensor)), None)
    if like is None or not any(isinstance(x, HOST_ARRAYS) for x in operands):
        return tuple(operands)
    kinds = {x.dtype.kind for x in operands if isinstance(x, Tensor)}

    def upload(x: Any) -> Any:
        if isinstance(x, np.ma.MaskedArray):
            raise ArgumentError(f"{op}: a masked array would lose its mask; use its filled()")
        values = numbers(x, f"{op}: an operand")
        if not values.ndim:
            return values.item()
        # Like plain integers, those of a type that we lack follow the tensors that they meet.
        follows = values.dtype.kind in "iu" and values.dtype not in (INT32, UINT32)
        dtype = FLOAT32 if "f" in kinds else UINT32 if "u" in kinds else None
        return like._context.tensor(
            host_array(values, dtype if follows else None, f"{op}: an operand")
        )

    return tuple(upload(x) if isinstance(x, HOST_ARRAYS) else x for x in operands)


def context(op: str, value: object) -> None:
    if not isinstance(value, DeviceContext):
        raise ArgumentError(f"{op}: ctx must be a Context, not {type(value).__name__}")


def device(op: str, value: object) -> DeviceContext:
    if not isinstance(value, DeviceContext):
        raise ArgumentError(f"{op}: device must be a Context, not {type(value).__name__}")
    value._queue.check_open()
    return value


def generator(op: str, seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ArgumentError(f"{op}: seed must be an integer of at least 0, not {seed!r}") from None


def tensors(op: str, /, **named: object) -> None:
    """All are tensors of numbers, of one open context, whose shapes hold no Size."""
    tensors_with(op, named, sizes=False, records=False)


def elements(op: str, /, **named: object) -> None:
    """As `tensors`, for an op that an export can run at any sizes."""
    tensors_with(op, named, sizes=True, records=False)


def memory(op: str, /, **named: object) -> None:
    """As `elements`, for an op that never looks inside an element, which may be a record."""
    tensors_with(op, named, sizes=True, records=True)


def tensors_with(op: str, named: Mapping[str, object], *, sizes: bool, records: bool) -> None:
    owner = None
    for name, value in named.items():
        if not isinstance(value, Tensor):
            advice = getattr(type(value), "_not_a_tensor", "use ctx.tensor")
            raise ArgumentError(f"{op}: {name} must be a Tensor, not {kind_of(value)}; {advice}")
        if owner is not None and value._context is not owner:
            raise ArgumentError(
                f"{op}: {name} and {next(iter(named))} belong to different Contexts"
            )
        if value._dtype.names and not records and not is_quantized(value._dtype):
            raise ArgumentError(
                f"{op}: {name} holds {type_name(value._dtype)}, which only your own kernels "
                "compute on; use its span, its view as numbers, or its numpy()"
            )
        if type(value._dims) is Dims and not sizes:
            raise ArgumentError(
                f"{op} would freeze {find_size(value._dims)!r} in the shape of {name}. Only "
                "elementwise ops and your own kernels run at any size; outside a recording, "
                f"ctx.tensor({name}) is a copy of plain shape"
            )
        owner = value._context
        owner._queue.check_open()


def floats(op: str, **named: Any) -> None:
    """All are tensors of one context and one float type."""
    tensors(op, **named)
    one_float_type(op, **named)


def one_float_type(op: str, **named: Tensor) -> None:
    first_name, first = next(iter(named.items()))
    for name, value in named.items():
        if value.dtype.kind != "f":
            raise ArgumentError(f"{op}: {name} must be float32 or float16, not {value.dtype}")
        if value.dtype != first.dtype:
            raise ArgumentError(
                f"{op}: {first_name} is {first.dtype} but {name} is {value.dtype}; cast one of them"
            )


def given(**named: Tensor | None) -> dict[str, Tensor]:
    return {name: value for name, value in named.items() if value is not None}


def numbered(name: str, values: Sequence[Any]) -> dict[str, Any]:
    return {f"{name}[{index}]": value for index, value in enumerate(values)}


def several(op: str, name: str, value: Any) -> None:
    """A list of tensors of one context."""
    if not isinstance(value, tuple | list) or not value:
        raise ArgumentError(f"{op}: {name} must be a list of at least one Tensor")
    tensors(op, **numbered(name, value))


def indices(op: str, name: str, value: Tensor) -> None:
    if value.dtype not in (INT32, UINT32):
        raise ArgumentError(f"{op}: {name} must be int32 or uint32, not {type_name(value.dtype)}")


def shape_is(op: str, name: str, value: Tensor, expected: Shape, why: str) -> None:
    if value.shape != expected:
        raise ArgumentError(f"{op}: {name} must have shape {expected} {why}, not {value.shape}")


def has_axes(op: str, name: str, value: Tensor, least: int) -> None:
    if value.ndim < least:
        raise ArgumentError(
            f"{op}: {name} needs at least {least} axes, but has shape {value.shape}"
        )


def integer(op: str, name: str, value: Any, least: int | None = None) -> int:
    if type(value) is not int:
        refuse_sizes(f"{op}: {name}", value)
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentError(f"{op}: {name} must be an integer, not {value!r}") from None
    if least is not None and number < least:
        raise ArgumentError(f"{op}: {name} must be at least {least}, not {number}")
    return number


def integers(op: str, name: str, value: Any, least: int | None = None) -> Shape:
    """One integer or several."""
    refuse_sizes(f"{op}: {name}", value)
    many = isinstance(value, tuple | list | range) or np.ndim(value) == 1
    return tuple(integer(op, name, each, least) for each in (value if many else [value]))


def shape(op: str, value: Any, least: int = 0) -> Shape:
    """As `integers`, where any of them may be a Size."""
    if find_size(value) is None:
        return integers(op, "shape", value, least)
    given = value if isinstance(value, tuple | list) else [value]
    return dims(x if type(x) is Size else integer(op, "shape", x, least) for x in given)


def number(
    op: str, name: str, value: Any, least: float = -math.inf, *, strict: bool = False
) -> float:
    """A finite float32 of at least `least`, or above it if `strict`."""
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, int | float) or not abs(value) <= _LARGEST:
        refuse_sizes(f"{op}: {name}", value)
        raise ArgumentError(f"{op}: {name} must be a finite number, not {value!r}")
    if float(value) < least or (strict and value == least):
        bound = "above" if strict else "at least"
        raise ArgumentError(f"{op}: {name} must be {bound} {least}, not {value}")
    return float(value)


def limit(op: str, name: str, value: Any) -> float:
    """A number of at least 0, or infinity for no limit."""
    unlimited = isinstance(value, float | np.floating) and value == math.inf
    return math.inf if unlimited else number(op, name, value, 0)


def flag(op: str, name: str, value: object) -> bool:
    if not isinstance(value, int | np.bool_):
        raise ArgumentError(f"{op}: {name} must be True or False, not {type(value).__name__}")
    return bool(value)


def choice(op: str, name: str, value: object, options: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in options:
        raise ArgumentError(f"{op}: {name} must be one of {options}, not {value!r}")


def axis(op: str, value: Any, shape: Shape, name: str = "axis") -> int:
    index = integer(op, name, value)
    if not -len(shape) <= index < len(shape):
        raise ArgumentError(f"{op}: {name} {index} is out of range for shape {shape}")
    return index % len(shape)


def axes(op: str, value: Any, shape: Shape, name: str = "axis") -> Shape:
    """Distinct axes; None means all of them."""
    if value is None:
        return tuple(range(len(shape)))
    found = tuple(axis(op, each, shape, name) for each in integers(op, name, value))
    if len(set(found)) < len(found):
        raise ArgumentError(f"{op}: {name} {value} repeats an axis of shape {shape}")
    return found


def broadcast(op: str, **shapes: Shape) -> Shape:
    first, *others = shapes.values()
    sized = Dims in map(type, shapes.values())
    if not sized and all(other == first for other in others):
        return first
    if (shape := broadcast_dims(shapes.values())) is not None:
        return shape
    listing = " and ".join(f"{name} {shape}" for name, shape in shapes.items())
    raise ArgumentError(f"{op}: the shapes of {listing} do not broadcast{' at all sizes' * sized}")
