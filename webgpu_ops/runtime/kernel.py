"""A compiled template, and the gate that every dispatch passes."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from ..backends.interface import Dispatch, Pipeline, Range, Shader, Slot
from ..errors import ArgumentError, LimitError, ShaderError
from ..wgsl.declarations import parse
from ..wgsl.interface import Binding, Footprint, Interface, Triple
from ..wgsl.render import Template
from ..wgsl.rewrite import rewrite, standalone
from ..wgsl.tokens import SourceError
from . import grid, limits
from .arguments import Bound, Signature
from .plans import LEARNING, detached
from .tape import Call
from .tensor import Tensor

if TYPE_CHECKING:
    from .context import Context

T = TypeVar("T")
_Overrides = tuple[tuple[str, float], ...]
EXTENSION_FEATURES = {"f16": "shader-f16", "subgroups": "subgroups"}
_CACHE_ENTRIES = 128


@dataclass(frozen=True)
class _Compiled:
    pipeline: Pipeline
    shader: Shader
    # Where the runtime's own bindings go among the shader's storage and uniform ones.
    fault_position: int | None
    grid_position: int | None


class Kernel:
    """Made by `Context.kernel`. Call it to queue a dispatch."""

    def __init__(
        self,
        context: "Context",
        template: Template,
        values: Mapping[str, Any],
        *,
        entry_point: str | None = None,
        name: str | None = None,
        built_in: bool = False,
    ) -> None:
        self._context = context
        self._template = template
        self._values = values
        self._built_in = built_in
        self._source = template.render(values)
        self._added_lines = 0
        self._cache: dict[Any, Any] = {}
        with self._locating_errors():
            self._interface = self._parse(entry_point)
        self._name = name or f"{template.name}:{self._interface.entry.name}"
        self._signature = Signature(self._interface, context)
        limits.check_bindings(self._interface.bindings, context.limits)
        if not self._interface.overrides:
            self._compiled((), False)

    @property
    def source(self) -> str:
        """The rendered WGSL."""
        return self._source

    def __repr__(self) -> str:
        return f"Kernel({self._name})"

    def __call__(
        self,
        /,
        *tensors: Tensor,
        threads: grid.Extent | None = None,
        workgroups: grid.Extent | None = None,
        **named: Any,
    ) -> None:
        """Queue a dispatch of `workgroups`, or of enough workgroups to cover `threads`.

        Storage bindings go by name, or by position in binding order. Uniforms, the fields of
        uniform structs, and overrides go by name.
        """
        self._context._queue.check_open()
        try:
            if (threads is None) == (workgroups is None):
                raise ArgumentError("give exactly one of threads and workgroups")
            if workgroups is None:
                extent = grid.triple(threads, "threads")
            else:
                extent = grid.triple(workgroups, "workgroups")
            bound = self._signature.bind(tensors, named, idle=0 in extent)
            size = self._footprint(bound.overrides).workgroup_size
            if 0 not in extent:
                self._launch(bound, extent if threads is None else grid.covering(extent, size))
        except (ArgumentError, LimitError) as error:
            raise type(error)(f"{self._name}: {error}") from None

    def _on(self, context: "Context") -> "Kernel":
        """The same kernel, compiled for another context."""
        entry_point, built_in = self._interface.entry.name, self._built_in
        return Kernel(
            context,
            self._template,
            self._values,
            entry_point=entry_point,
            name=self._name,
            built_in=built_in,
        )

    def _launch(self, bound: Bound, workgroups: Triple) -> None:
        """Everything has been checked by now. A repeated plan starts here."""
        if (plan := LEARNING.get()) is not None:
            plan.note_launch(self, bound, workgroups)
        if (tape := self._context._queue.tape()) is None:
            self._dispatch(bound, workgroups)
            return
        with tape.during(
            lambda: Call(Kernel._launch, (self, detached(bound, None), workgroups), {})
        ):
            self._dispatch(bound, workgroups)
        for part in bound.parts:
            tape.use(part.storage, writes=part.storage in bound.written)

    def _dispatch(self, bound: Bound, workgroups: Triple) -> None:
        queue = self._context._queue
        limit = self._context._limits["max-compute-workgroups-per-dimension"]
        compiled = self._compiled(bound.overrides, max(workgroups) > limit)
        ranges = [Range(storage.buffer, offset, size) for storage, offset, size in bound.parts]
        can_fault = compiled.fault_position is not None
        if compiled.fault_position is not None:
            ranges.insert(compiled.fault_position, queue.faults.flag)
        whole = Dispatch(
            compiled.pipeline, tuple(ranges), tuple(bound.uniforms), workgroups, compiled.shader
        )
        if (at := compiled.grid_position) is None:
            queue.append(whole, can_fault=can_fault)
        else:
            size = self._footprint(bound.overrides).workgroup_size
            for part, place in grid.split(workgroups, size, limit):
                uniforms = (*whole.uniforms[:at], place, *whole.uniforms[at:])
                queue.append(
                    whole._replace(uniforms=uniforms, workgroups=part), can_fault=can_fault
                )
        for storage in bound.written:
            storage.version += 1

    def _parse(self, entry_point: str | None) -> Interface:
        if re.fullmatch(r"[^\n{;]+\.(wgsl|j2)", self._source, re.IGNORECASE):
            raise ArgumentError(f"source is template text; for a file, pass Path({self._source!r})")
        if odd := re.search("[\0\ud800-\udfff]", self._source):
            line = self._source.count("\n", 0, odd.start()) + 1
            raise SourceError(f"the character {odd[0]!r} cannot be in WGSL", line)
        try:
            module = parse(self._source)
            if self._values["precision"] == "f16" and "f16" not in module.extensions:
                self._source, self._added_lines = f"enable f16;\n{self._source}", 1
                module = parse(self._source)
        except SourceError:
            self._context._validate(self._source)  # The compiler explains it better.
            raise
        self._check_extensions(module.extensions)
        if not self._built_in:
            # Rewriting could hide a fault, or move it into code that the user never wrote.
            try:
                self._context._validate(standalone(self._source))
            except SourceError as error:
                # A fault in an entry point's signature comes with its name but no line.
                named = (f.line for n, f in module.functions.items() if f"point {n} " in str(error))
                raise SourceError(str(error), error.line or next(named, None)) from None
        try:
            return Interface(module, entry_point)
        except RecursionError:
            raise SourceError("types are nested too deeply") from None

    def _check_extensions(self, extensions: Mapping[str, int]) -> None:
        for extension, line in extensions.items():
            feature = EXTENSION_FEATURES.get(extension)
            if feature and feature not in self._context.features:
                offered = feature in self._context.adapter.features
                cause = "this Context turns off" if offered else f"{self._context.adapter} lacks"
                raise self._error(line, f"{extension} needs the feature '{feature}', which {cause}")

    def _footprint(self, overrides: _Overrides) -> Footprint:
        return self._remembered(self._measure, overrides)

    def _compiled(self, overrides: _Overrides, partial_grid: bool) -> _Compiled:
        return self._remembered(self._compile, overrides, partial_grid)

    def _remembered(self, make: Callable[..., T], *key: Any) -> T:
        """An lru_cache on a method would form a cycle, and keep a dropped context's memory."""
        if (found := self._cache.get(key)) is None:
            if len(self._cache) >= _CACHE_ENTRIES:
                self._cache.clear()
            found = self._cache[key] = make(*key)
        return found

    def _measure(self, overrides: _Overrides) -> Footprint:
        with self._locating_errors():
            footprint = self._interface.footprint(dict(overrides))
        limits.check_footprint(footprint, self._context.limits)
        return footprint

    def _compile(self, overrides: _Overrides, partial_grid: bool) -> _Compiled:
        context, interface = self._context, self._interface
        with self._locating_errors():
            rewritten = rewrite(
                interface,
                self._footprint(overrides),
                kernel_id=context._queue.faults.kernel_id(self._name),
                zero_workgroup_memory=not self._built_in,
                detect_cut_loops=context._traits.cuts_loops,
                partial_grid=partial_grid,
            )
            slots = [_slot(binding) for binding in interface.bindings]
            fault = _insert_slot(slots, rewritten.fault_binding, "storage")
            place = _insert_slot(slots, rewritten.grid_binding, "uniform")
            limits.check_added_slots(slots, context.adapter.limits)
            constants = tuple((interface.overrides[name].key, value) for name, value in overrides)
            shader = Shader("", rewritten.source, rewritten.entry_point, tuple(slots), constants)
            pipeline = context._pipeline(shader)  # Kernels of any name share it.
        return _Compiled(pipeline, shader._replace(name=self._label()), fault, place)

    def _label(self) -> str:
        """The name in a profile. A built-in op's kernels differ by template and step."""
        if not self._built_in:
            return self._name
        details = self._template.name.removesuffix(".wgsl.j2"), self._values.get("step")
        return f"{self._name} ({' '.join(filter(None, details))})"

    @contextmanager
    def _locating_errors(self) -> Iterator[None]:
        try:
            yield
        except SourceError as error:
            in_source = error.line and error.line <= self._source.count("\n") + 1
            raise self._error(error.line if in_source else None, str(error)) from None

    def _error(self, line: int | None, message: str) -> ShaderError:
        rendered_line = (line - self._added_lines or None) if line else None
        return self._template.error_at(rendered_line, message, self._values)


def _slot(binding: Binding) -> Slot:
    if binding.uniform:
        return Slot(binding.group, binding.number, "uniform")
    return Slot(
        binding.group, binding.number, "storage" if binding.writable else "read-only-storage"
    )


def _insert_slot(slots: list[Slot], number: int | None, kind: Any) -> int | None:
    """Add a slot to group 0, and return its position among the uniform or the storage slots."""
    if number is None:
        return None
    added = Slot(0, number, kind)
    slots[:] = sorted([*slots, added])
    return [slot for slot in slots if (slot.kind == "uniform") == (kind == "uniform")].index(added)
