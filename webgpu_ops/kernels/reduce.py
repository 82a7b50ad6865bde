"""Launch reductions: templates that extend shaders/frames/reduce.wgsl.j2.

A long axis is cut into pieces that run side by side, and their states are reduced in turn. So the
work is a tree: as parallel and as accurate over one long row as over many short ones.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..dtypes import FLOAT32, INT32, UINT32, DType
from ..runtime.capture.launchers import launcher
from ..runtime.context import DeviceContext
from ..runtime.dims import Dims, same_dims
from ..runtime.sizes import refuse_sizes
from ..runtime.tensor import Tensor
from .elementwise.code import spelled
from .elementwise.evaluate import converted, copy
from .elementwise.formula import Formula
from .elementwise.tail import Tail
from .map import Input, empty_like, map_elements, separate
from .operands import Operands, Scalar
from .rows import map_rows, plan_rows
from .variants import Family, Variant
from .views import Shape, View, coalesce, view
from .windows import windows

Folds = tuple[tuple[str, tuple[str, ...]], ...]
SOFTMAX_FOLD = ("softmax", ("peak", "total"))


# Shorter rows gain too little from octets to be worth a shader of their own.
_WORTH_OCTETS = 64


class _Problem(NamedTuple):
    length: int
    across: bool
    sums: int  # how many the fold has; 0 if it holds anything else


class _Team(NamedTuple):
    lanes: int
    items: int
    iterations: int  # the most that one invocation takes
    subgroups: bool = False


def _tree(context: DeviceContext, problem: _Problem) -> _Team:
    lanes = 8 if problem.across else 256 if problem.length > 4096 else 32
    return _Team(lanes, 256 // lanes, 32)


def _subgroups(context: DeviceContext, problem: _Problem) -> _Team | None:
    if problem.across or not 0 < problem.sums <= 3 or "subgroups" not in context.features:
        return None
    return _Team(256 if problem.length > 4096 else 64, 1, 32, subgroups=True)


REDUCE: Family[_Problem, _Team] = Family(
    "reduce",
    [
        Variant("subgroups", "gpu", _subgroups, lambda problem: problem.length >= 512),
        Variant("tree", "gpu", _tree, lambda problem: problem.length > 32),
        Variant("serial", "any", lambda *_: _Team(1, 32, 256)),
    ],
)


def sums(*names: str) -> Folds:
    return tuple(("sum", (name,)) for name in names)


@launcher
def reduce_axes(
    op: str,
    template: str,
    shape: Shape,
    axes: Sequence[int],
    folds: Folds,
    read: Mapping[str, Input],
    write: Mapping[str, Tensor | View],
    tail: Tail | None = None,
    **values: Any,
) -> None:
    """Reduce a formula over `axes` of `shape`. The first input decides the order of reads.

    Outputs are 32-bit and have `shape` with 1 for each of `axes`. Over nothing, they are 0,
    or 1 for a product.
    A `tail` takes the first of them, which is stored all the same, and needs a `shape` without 0.
    """
    if 0 in shape:
        for output in write.values():
            copy(output, int(folds[0][0] == "product"))
        return
    inputs, scalars = separate(read, shape)
    results = {**write, **(tail.views if tail else {})}
    views = inputs | {name: view(each).broadcast(shape) for name, each in results.items()}
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    order = [*kept, *sorted(axes)]
    views = {name: each.permuted(order) for name, each in views.items()}
    views = coalesce(views, len(kept), len(shape))
    reduced = len(next(iter(views.values())).shape) - len(kept)
    views = coalesce(views, 0, len(kept))
    _Pass(op, template, folds, scalars, values, tail).run(views, list(write), reduced)


@dataclass
class _Pass:
    op: str
    template: str
    folds: Folds
    scalars: Mapping[str, Scalar]
    values: dict[str, Any]
    tail: Tail | None = None

    def run(self, views: dict[str, View], outputs: list[str], reduced: int) -> None:
        """Every view has the kept axes, then `reduced` axes to reduce."""
        first = next(iter(views.values()))
        context, kept = first.base._context, first.shape[:-reduced]
        length = first.shape[-1]
        across = kept[-1] > 1 and first.strides[-1] != 1 and first.strides[len(kept) - 1] == 1
        only_sums = all(kind == "sum" for kind, _ in self.folds)
        plan = REDUCE.choose(context, _Problem(length, across, only_sums * len(self.folds)))
        piece = plan.lanes * plan.iterations * (1 if across else 4)
        if reduced == 1 and length <= piece:
            self._launch(context, views, outputs, plan, across)
            return

        # New axes go in front, so that the last kept axis stays the one that vec4s can run along.
        order = [*range(len(kept), len(first.shape) - 1), *range(len(kept)), -1]
        results = [*outputs, *(self.tail.views if self.tail else ())]
        inputs = {name: each.permuted(order) for name, each in views.items() if name not in results}
        first_pass = replace(self, tail=None)
        whole, rest = divmod(length, piece)
        shape = (whole + (rest > 0), *first.shape[len(kept) : -1], *kept)
        partials = {name: context._empty(shape, views[name].base.dtype) for name in outputs}
        for start, count, size in ((0, whole, piece), (whole, 1, rest)):
            if count and size:
                pieces = {n: v.runs(start * piece, count, size) for n, v in inputs.items()}
                for name, partial in partials.items():
                    pieces[name] = view(partial).sliced(0, start, count).inserted(-1, size)
                first_pass._launch(context, coalesce(pieces, 0, len(shape)), outputs, plan, across)

        states = math.prod(shape[:reduced])
        following = {
            f"{name}_part": view(partial, (states, *kept)).permuted([*range(1, len(kept) + 1), 0])
            for name, partial in partials.items()
        }
        for name in results:
            following[name] = views[name].permuted(range(len(kept))).inserted(-1, states)
        _Pass(self.op, "reduce/values", self.folds, {}, {"step": "partial"}, self.tail).run(
            following, outputs, 1
        )

    def _launch(
        self,
        context: DeviceContext,
        views: dict[str, View],
        outputs: list[str],
        plan: _Team,
        across: bool,
    ) -> None:
        for window in windows(context, next(iter(views.values())).shape, views):
            *kept, length = window.shape
            width = kept.pop() if across else length
            pieces = -(-width // 4)
            count = math.prod(kept) * (pieces if across else 1)
            steps, resume = length if across else pieces, int(window.start[-1] > 0)
            sizes = {"count": count, "width": width, "pieces": pieces, "steps": steps}
            octets = plan.lanes == 1 and not across and width % 8 == 0 and width >= _WORTH_OCTETS
            operands = Operands(context, octets=octets, resume=resume, **sizes)
            operands.extents(tuple(kept))
            operands.views(
                {
                    name: each.transposed() if across else each
                    for name, each in window.views.items()
                },
                write=[name for name in views if name.startswith("tail_out")],
                update=outputs,
            )
            operands.scalars(self.scalars)
            frame = {"rank": len(window.shape) - 1, "folds": self.folds, "across": across}
            frame |= {"lanes": plan.lanes, "items": plan.items, "subgroups": plan.subgroups}
            frame |= {"tail": None, "tail_operands": ()}
            if tail := self.tail:
                operands.scalars(tail.scalars)
                frame["tail_operands"] = (*tail.views, *tail.scalars)
                frame["tail"] = tail.code(context._traits, declared=self.values.get("code"))
            groups = -(-count // plan.items)
            operands.launch(self.op, self.template, frame | self.values, workgroups=groups)


def collapsed(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def accumulator(dtype: DType) -> DType:
    """The type in which values of `dtype` are added up."""
    return FLOAT32 if dtype.kind == "f" else UINT32 if dtype == UINT32 else INT32


def summed(op: str, x: Tensor | View, axes: Sequence[int]) -> Tensor:
    """The sum over `axes`, which stay as 1s, in the accumulator's type."""
    source = view(x)
    total = empty_like(source.base, collapsed(source.shape, axes), accumulator(source.base.dtype))
    sum_into(op, view(total), source, axes)
    return total


def summed_integers(op: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    """As `summed`. A total that wraps gives a warning at the next read."""
    total = empty_like(x, collapsed(x.shape, axes))
    _sum_integers(op, total, x, axes)
    return total


@launcher
def _sum_integers(op: str, total: Tensor, x: Tensor, axes: Sequence[int]) -> None:
    write = {"total": total, "rough": empty_like(total, dtype=FLOAT32)}
    reduce_axes(op, "reduce/values", x.shape, axes, sums(*write), {"x": x}, write, step="integers")
    map_elements(op, "reduce/wrapped", {"total": total}, None, {"rough": write["rough"]})


class Terms(NamedTuple):
    """The values of a formula, which a sum works out as it goes."""

    formula: Formula
    inputs: Sequence[View | Scalar]
    shape: Shape


@launcher
def sum_into(
    op: str, total: View, x: View | Terms, axes: Sequence[int], tail: Tail | None = None
) -> None:
    """`total` has the shape of x, with 1 for each of `axes`."""
    write, fold = {"total": total}, sums("total")
    if isinstance(x, Terms):
        named = {f"in{number}": each for number, each in enumerate(x.inputs)}
        code = spelled(x.formula, list(named), total.base._context._traits)
        # The first input decides the order of reads, so it should be the one with most to read.
        read = dict(sorted(named.items(), key=lambda item: -_distinct_elements(item[1])))
        reduce_axes(
            op, "reduce/values", x.shape, axes, fold, read, write, tail, step="formula", code=code
        )
        return
    leading = len(axes) == len(x.shape) - 1 and max(axes, default=len(x.shape)) < len(axes)
    # Whole rows read in order are faster than a walk down each column.
    if leading and x.base.dtype.kind == "f" and (plan := plan_rows("sum", x)).iterations >= 8:
        shares = map_rows(op, "reduce/column_sums", plan, {"x": x}, {}, column_sums=["total"])
        x, axes = view(shares["total"]), [0]
        write["total"] = _as_row(total)
        tail = tail and tail.reshaped(_as_row)
    reduce_axes(op, "reduce/values", x.shape, axes, fold, {"x": x}, write, tail, step="sum")


def _as_row(x: View) -> View:
    return View(x.tensor, (1, x.shape[-1]), (0, x.strides[-1]), x.offset)


def _distinct_elements(x: View | Scalar) -> int:
    if not isinstance(x, View) or x.tensor is None:
        return 0
    return math.prod(size for size, stride in zip(x.shape, x.strides, strict=True) if stride)


def sum_to(gradient: Tensor, shape: Shape, dtype: DType) -> Tensor:
    """The gradient of an input of `shape` and `dtype` that was broadcast."""
    if type(gradient._dims) is Dims:
        if not same_dims(shape, gradient._dims):
            refuse_sizes("the gradient of a broadcast operand, which is a sum,", gradient._dims)
        return converted(gradient, dtype).detach()
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    axes = [axis for axis, size in enumerate(padded) if size != gradient.shape[axis]]
    total = summed("sum", gradient, axes) if axes else gradient
    return converted(total, dtype)._reshaped(shape)
