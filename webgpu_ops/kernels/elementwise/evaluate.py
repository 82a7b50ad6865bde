"""Run a formula for each element of its outputs: shaders/elementwise/formula.wgsl.j2."""

from collections.abc import Sequence
from functools import cache

from ...dtypes import DType
from ...runtime.capture.launchers import launcher
from ...runtime.context import DeviceContext
from ...runtime.tensor import Tensor
from ..map import Input, empty_like, map_elements
from ..operands import scalar_type
from ..views import View, view
from .builder import Builder
from .code import spelled
from .formula import TYPES, Formula, copy_of


@launcher
def evaluate(
    op: str, formula: Formula, inputs: Sequence[Input], outputs: Sequence[Tensor | View]
) -> None:
    """Inputs broadcast to the outputs' shape, and may share memory with them in any way."""
    targets = {f"out{number}": view(output) for number, output in enumerate(outputs)}
    context = targets["out0"].base._context
    read: dict[str, Input] = {}
    names = []
    for number, source in enumerate(inputs):
        name = f"in{number}"
        for output, target in targets.items():
            if isinstance(source, Tensor | View) and view(source).shares_memory(target):
                if view(source).broadcast(target.shape).matches(target):
                    name = output
                else:
                    source = materialized(view(source))
        names.append(name)
        if name not in targets:
            read[name] = source
    update = {name: targets.pop(name) for name in dict.fromkeys(names) if name in targets}
    bindings = len(outputs) + sum(isinstance(each, Tensor | View) for each in read.values())
    if bindings > most_bindings(context) and len(outputs) > 1 and not update:
        graph, placed = copy_of(formula)
        for node, output_view in zip(formula.outputs, outputs, strict=True):
            part, positions = graph.finish([placed[node]])
            evaluate(op, part, [inputs[position] for position in positions], [output_view])
        return
    code = spelled(formula, names, context._traits)
    map_elements(op, "elementwise/formula", read, targets, update, code=code)


def most_bindings(context: DeviceContext) -> int:
    """How many tensors a formula can take. The runtime may need one binding for itself."""
    limit = "max-storage-buffers-per-shader-stage"
    own = bool(context._sanitizer) or context._traits.cuts_loops
    return min(context._limits[limit], context.adapter.limits[limit] - own)


def apply_into(op: str, out: Tensor | View, *inputs: Input) -> None:
    """Set `out` to a rule's value, converted to its type."""
    evaluate(op, _one_rule(op, _type_of(out), *map(_type_of, inputs)), inputs, [out])


def copy(out: Tensor | View, x: Input, *, accumulate: bool = False) -> None:
    """Set `out` to `x`, or add `x` to it, broadcasting and converting."""
    if accumulate:
        apply_into("add", out, out, x)
    else:
        evaluate("copy", _one_rule(None, _type_of(out), _type_of(x)), [x], [out])


def materialized(source: View, dtype: DType | None = None) -> Tensor:
    """A new tensor that holds a view's values."""
    out = empty_like(source.base, source.shape, dtype)
    copy(out, source)
    return out


def converted(x: Tensor, dtype: DType) -> Tensor:
    """`x` itself if it has that type already."""
    if x.dtype == dtype:
        return x
    copy(out := empty_like(x, dtype=dtype), x)
    return out


def identity(x: View) -> Formula:
    return _one_rule(None, _type_of(x), _type_of(x))


def float_rule(op: str) -> Formula:
    """The formula of a function of one float."""
    return _one_rule(op, "f32", "f32")


@cache
def _one_rule(op: str | None, to: str, *types: str) -> Formula:
    builder = Builder()
    values = [builder.input(position, of) for position, of in enumerate(types)]
    return builder.finish(builder.apply(op, values) if op else values[0], to)[0]


def _type_of(source: Input) -> str:
    if not isinstance(source, Tensor | View):
        return scalar_type(source)
    tensor = source if isinstance(source, Tensor) else source.tensor
    return "i32" if tensor is None else TYPES[tensor._dtype]
