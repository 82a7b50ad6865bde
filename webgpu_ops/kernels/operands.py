"""Run a template built on shaders/lib/operands.wgsl.j2 over one window of its views."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..dtypes import FLOAT16, FLOAT32, WGSL_SCALAR
from ..runtime.context import DeviceContext
from ..runtime.dispatch.kernel import Kernel
from ..runtime.dispatch.launch import Variable
from ..wgsl.template.render import Template
from .formats import FORMATS, QUANTIZED, Format
from .views import Shape, View
from .windows import binding_limit, bound_part

Scalar: TypeAlias = float | int | np.uint32 | Variable


class Operand(NamedTuple):
    """The template's header explains these fields."""

    name: str
    kind: str
    stored: str | None
    scalar: str
    layout: str | None
    rounds: bool = False
    format: Format | None = None
    run: int = 0


class Operands:
    """Collects the operands and uniforms of one dispatch. A view's last axis is its vector axis."""

    def __init__(self, context: DeviceContext, *, octets: bool = False, **uniforms: Any) -> None:
        self._octets = octets
        self._context = context
        self._operands: list[Operand] = []
        self._arguments = uniforms

    def extents(self, shape: Shape) -> None:
        self._arguments.update((f"extent{axis}", size) for axis, size in enumerate(shape))

    def views(
        self, views: Mapping[str, View], write: Collection[str] = (), update: Collection[str] = ()
    ) -> None:
        for name, view in views.items():
            self.view(
                name, view, "write" if name in write else "update" if name in update else "read"
            )

    def view(self, name: str, view: View, kind: str, layout: str | None = None) -> None:
        offset, strides, step = self._place(name, view)
        if view.tensor is None:
            self._operands.append(Operand(name, "index", None, "i32", None))
        elif view.base.dtype in QUANTIZED or (view.base.dtype == FLOAT16 and layout == "octet"):
            layout = layout or _layout(view, strides, step, writes=False)
            self._in_words(name, view, kind, layout, 8 if layout == "octet" else 4)
        else:
            stored = scalar = WGSL_SCALAR[view.base.dtype]
            if view.base.dtype == FLOAT16:
                stored, scalar = "f16" if "shader-f16" in self._context.features else "pairs", "f32"
            layout = layout or _layout(view, strides, step, writes=kind != "read")
            if stored == "f32" and layout == "wide" and self._context._traits.slow_loads:
                stored = "u64"
                if self._octets and not any(place % 8 for place in (offset, *strides)):
                    layout = "octet"
            exact = self._context._traits.rounds_to_nearest
            rounds = stored == "f16" and kind != "read" and not exact
            self._operands.append(Operand(name, kind, stored, scalar, layout, rounds))

    def strides(self, name: str, strides: Sequence[Any]) -> None:
        """Those of the outer axes, and then the step."""
        *outer, self._arguments[f"{name}_step"] = strides
        self._arguments.update((f"{name}_stride{axis}", each) for axis, each in enumerate(outer))

    def runs(self, name: str, view: View, length: int) -> None:
        """Floats or quantised weights, read in aligned runs of 4 to 64."""
        self._place(name, view)
        self._in_words(name, view, "read", "run", length)

    def _in_words(self, name: str, view: View, kind: str, layout: str, run: int) -> None:
        assert kind == "read"
        stored = "doubled" if self._context._traits.slow_loads else "words"
        format = FORMATS[view.base.dtype]
        if format.header:
            start = self._arguments[f"{name}_data"].offset
            self._arguments[f"{name}_skip"] = -start % format.group_bytes // 32
        self._operands.append(Operand(name, kind, stored, "f32", layout, False, format, run))

    def _place(self, name: str, view: View) -> tuple[int, list[int], int]:
        """Set a view's binding and uniforms. Returns its offset, outer strides and step."""
        arguments, offset = self._arguments, view.offset
        # The stride of an axis of one entry is never used, and may not fit 32 bits.
        *strides, step = (s if n > 1 else 0 for n, s in zip(view.shape, view.strides, strict=True))
        if view.tensor is not None:
            arguments[f"{name}_data"], offset = bound_part(view, binding_limit(self._context))
        arguments[f"{name}_offset"] = offset
        self.strides(name, [*strides, step])
        return offset, strides, step

    def scalars(self, scalars: Mapping[str, Scalar]) -> None:
        for name, value in scalars.items():
            self._operands.append(Operand(name, "scalar", None, scalar_type(value), None))
            self._arguments[f"{name}_value"] = value

    def launch(self, op: str, template: str, values: Mapping[str, Any], **grid: Any) -> None:
        """`op` is the name that errors from the kernel carry.

        `grid` is `threads` or `workgroups`. A kernel that does much more arithmetic than it moves
        bytes adds `flops`, its count for each workgroup, so that long work is split.
        """
        values = {"precision": "f32", "operands": tuple(self._operands), **values}
        context = self._context
        if not (entry := context._op_kernels.entry((op, template, *values.items()))):
            entry.append(
                Kernel(context, Template.built_in(template), values, name=op, built_in=True)
            )
        entry[0]._call((), dict(self._arguments), **grid)


def scalar_type(value: Scalar) -> str:
    if isinstance(value, Variable):
        return value.scalar
    return "f32" if isinstance(value, float) else "i32" if isinstance(value, int) else "u32"


def in_octets(lines: View) -> bool:
    """Whether it is possible, and faster, to load and store eight floats at a time."""
    return lines.base.dtype == FLOAT32 and loads_octets(lines)


def loads_octets(lines: View) -> bool:
    """The same for loads alone, which float16 and quantised weights allow too."""
    *strides, step = lines.strides
    aligned = step == 1 and not any(n % 8 for n in (lines.offset, lines.shape[-1], *strides))
    return aligned and lines.base.dtype in FORMATS and lines.base._context._traits.slow_loads


def _layout(view: View, strides: list[int], step: int, *, writes: bool) -> str:
    if step == 0:
        return "splat"
    if step != 1 or view.offset % 4 or any(stride % 4 for stride in strides):
        return "strided"
    width = view.shape[-1]
    end = (view.offset + width) * view.base._itemsize
    spills_into_padding = not any(strides) and end == view.base._storage.size
    return "wide" if not writes or width % 4 == 0 or spills_into_padding else "strided"
