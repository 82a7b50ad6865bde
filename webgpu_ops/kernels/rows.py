"""Launch kernels that hold whole rows in registers: templates that extend shaders/frames/rows."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, cast

from ..backends.interface import OFFSET_ALIGNMENT
from ..dtypes import FLOAT32
from ..runtime.context import DeviceContext
from ..runtime.tensor import Tensor
from .map import Input, empty_like, separate
from .operands import Operands
from .variants import MANY_REGISTERS, Family, Variant, if_tuned
from .views import View, coalesce, view
from .windows import binding_limit, windows

# Widths round up to these many vec4s for each invocation, so that few shaders serve them all.
_QUADS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)


class _Problem(NamedTuple):
    kind: str
    rows: int
    width: int


class RowLayout(NamedTuple):
    method: str = ""  # how lanes combine, as in shaders/lib/team
    lanes: int = 0
    quads: int = 0
    iterations: int = 0
    # How many workgroups share a row. 0 leaves the work to map and reduce kernels.
    pieces: int = 0


def _plan(
    context: DeviceContext, problem: _Problem, method: str, lanes: int, most_quads: int, groups: int
) -> RowLayout | None:
    """`groups` is how many workgroups keep the device busy."""
    if 4 * problem.width + 2 * OFFSET_ALIGNMENT > binding_limit(context):
        return None
    needed = -(-problem.width // (4 * lanes))
    pieces = -(-needed // most_quads)
    quads = next(each for each in _QUADS if each * pieces >= needed)
    iterations = min(max(problem.rows * pieces // groups, 1), 32)
    return RowLayout(method, lanes, quads, iterations, -(-needed // quads))


def _one_subgroup(context: DeviceContext, problem: _Problem) -> RowLayout | None:
    """On a CPU driver, a kernel with a barrier takes twice as long."""
    lanes = context._traits.subgroup_lanes
    # SwiftShader, with its four lanes, is very slow to compile a long row.
    quads = 32 if lanes > 4 else 8
    return _plan(context, problem, "subgroup", lanes, quads, 8) if lanes else None


def _workgroup(
    context: DeviceContext, problem: _Problem, *, method: str, quads: int
) -> RowLayout | None:
    if method == "subgroups" and "subgroups" not in context.features:
        return None
    lanes = 1 << (-(-problem.width // (4 * quads)) - 1).bit_length()
    # Softmax holds one row; a norm or a gradient holds three to six.
    light = problem.kind in ("softmax", "log_softmax")
    most_quads = 8 if light or context._traits.vendor in MANY_REGISTERS else 4
    return _plan(context, problem, method, min(max(lanes, 32), 256), most_quads, 1024)


def _wide(problem: _Problem) -> bool:
    """Shorter rows would leave most of a workgroup idle."""
    return problem.width >= 32


def _large(problem: _Problem) -> bool:
    """Whether the work repays a CPU driver's compiling of an unrolled row."""
    return _wide(problem) and problem.rows >= 8 and problem.rows * problem.width >= 1 << 15


ROWS: Family[_Problem, RowLayout] = Family(
    "rows",
    [
        Variant("one-subgroup", "cpu", _one_subgroup, _large),
        Variant("subgroups", "gpu", partial(_workgroup, method="subgroups", quads=4), _wide),
        Variant("tree", "gpu", partial(_workgroup, method="tree", quads=4), _wide),
        Variant("spread", "gpu", partial(_workgroup, method="subgroups", quads=1), if_tuned),
        Variant("passes", "any", lambda *_: RowLayout()),
    ],
)


def plan_rows(kind: str, *operands: Tensor | View) -> RowLayout:
    """For rows along the last axis of operands of one shape."""
    views = {str(index): view(each) for index, each in enumerate(operands)}
    *outer, width = next(iter(coalesce(views, 0, len(views["0"].shape) - 1).values())).shape
    if len(outer) > 1 or 0 in (*outer, width) or views["0"].strides[-1] != 1:
        return RowLayout()
    return ROWS.choose(views["0"].base._context, _Problem(kind, outer[0], width))


def map_rows(
    op: str,
    template: str,
    plan: RowLayout,
    read: Mapping[str, Input],
    write: Mapping[str, Tensor | View],
    *,
    per_row: Mapping[str, Tensor] | None = None,
    column_sums: Sequence[str] = (),
    **values: Any,
) -> dict[str, Tensor]:
    """The first input gives the shape. `per_row` outputs have a number for each piece of a row.

    Returns the workgroups' shares of each of `column_sums`, as rows that are yet to be added up.
    """
    first = view(cast("Tensor | View", next(iter(read.values()))))
    context, shape = first.base._context, first.shape
    views, scalars = separate({**read, **write}, shape)
    views = coalesce(views, 0, len(shape) - 1)
    all_rows, width = next(iter(views.values())).shape
    per_row = per_row or {}
    views |= {name: view(x, (all_rows, plan.pieces)) for name, x in per_row.items()}
    values |= {"method": plan.method, "lanes": plan.lanes, "quads": plan.quads}
    values |= {"per_row": (*per_row,), "column_sums": (*column_sums,)}
    octets = width % 8 == plan.quads % 2 == 0
    # The workgroups' sums must fit a binding too.
    most_groups = (binding_limit(context) - 2 * OFFSET_ALIGNMENT) // (4 * width)
    most = {0: most_groups * plan.iterations} if column_sums else None
    cut = list(windows(context, (all_rows,), views, most))
    counts = [-(-window.shape[0] // plan.iterations) for window in cut]
    shares = {name: empty_like(first.base, (sum(counts), width), FLOAT32) for name in column_sums}
    for window, groups, start in zip(cut, counts, accumulate([0, *counts]), strict=False):
        operands = Operands(
            context, octets=octets, rows=window.shape[0], iterations=plan.iterations, width=width
        )
        for name in per_row:
            operands.view(name, window.views.pop(name), "write", layout="splat")
        own = {name: view(each).sliced(0, start, groups) for name, each in shares.items()}
        operands.views(window.views | own, [*write, *own])
        operands.scalars(scalars)
        operands.launch(op, template, values, workgroups=(groups, plan.pieces))
    return shares
