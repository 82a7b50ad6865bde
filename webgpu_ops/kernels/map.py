"""Launch elementwise kernels: templates that extend shaders/frames/map.wgsl.j2."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from ..dtypes import DType
from ..runtime.capture.launchers import launcher
from ..runtime.context import DeviceContext
from ..runtime.tensor import Tensor
from .operands import Operands, Scalar
from .variants import Family, Variant
from .views import Shape, View, coalesce, view
from .windows import windows

Input: TypeAlias = Tensor | View | Scalar


class _Geometry(NamedTuple):
    workgroupSize: int
    quads: int
    whole_runs: bool = False


def _octets(context: DeviceContext, shape: Shape) -> _Geometry | None:
    if not context._traits.slow_loads or shape[-1] % 256:
        return None
    return _Geometry(min(1024, context._limits["max-compute-invocations-per-workgroup"]), 8, True)


def _at_least(elements: int) -> Callable[[Shape], bool]:
    return lambda shape: shape[-1] >= 16 and math.prod(shape) >= elements


MAP: Family[Shape, _Geometry] = Family(
    "map",
    [
        Variant("octets", "cpu", _octets, _at_least(1 << 17)),
        Variant("runs", "cpu", lambda *_: _Geometry(256, 4), _at_least(1 << 14)),
        Variant("single", "any", lambda *_: _Geometry(128, 1)),
    ],
)


def separate(
    inputs: Mapping[str, Input], shape: Shape
) -> tuple[dict[str, View], dict[str, Scalar]]:
    """The views among `inputs`, broadcast to `shape`, and the scalars."""
    views, scalars = {}, {}
    for name, value in inputs.items():
        if isinstance(value, Tensor | View):
            views[name] = view(value).broadcast(shape)
        else:
            scalars[name] = value
    return views, scalars


@launcher
def map_elements(
    op: str,
    template: str,
    /,
    read: Mapping[str, Input],
    write: Mapping[str, Tensor | View] | None = None,
    update: Mapping[str, Tensor | View] | None = None,
    **values: Any,
) -> None:
    """Run a formula for each element of the outputs. Inputs broadcast to their shape."""
    write, update = write or {}, update or {}
    outputs = {name: view(output) for name, output in {**write, **update}.items()}
    first = next(iter(outputs.values()))
    context, shape = first.base._context, first.shape
    inputs, scalars = separate(read, shape)
    views = coalesce(inputs | outputs, 0, len(shape))
    for window in windows(context, next(iter(views.values())).shape, views):
        *outer, width = window.shape
        plan = MAP.choose(context, window.shape)
        pieces = -(-width // (4 * plan.quads))
        count = math.prod(outer) * pieces
        operands = Operands(
            context, octets=plan.whole_runs, count=count, width=width, pieces=pieces
        )
        operands.extents(window.shape[:-1])
        operands.views(window.views, write, update)
        operands.scalars(scalars)
        frame = {"rank": len(outer), **plan._asdict()}
        operands.launch(op, template, frame | values, threads=count)


def empty_like(x: Tensor, shape: Shape | None = None, dtype: DType | None = None) -> Tensor:
    return x._context._empty(
        x.shape if shape is None else shape, x.dtype if dtype is None else dtype
    )
