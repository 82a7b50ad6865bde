"""A compiled template, and the gate that every dispatch passes."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from ...backends.interface import Dispatch, Shader
from ...caches import Cache
from ...errors import ArgumentError, LimitError, ShaderError
from ...wgsl.branches import check_branches
from ...wgsl.checks.instrument import Checks, activated, instrument
from ...wgsl.interface import Footprint, Interface, Triple
from ...wgsl.rewrite import rewrite, standalone
from ...wgsl.screening import screened
from ...wgsl.syntax.declarations import parse
from ...wgsl.syntax.tokens import SourceError
from ...wgsl.template.render import Template
from ..tensor import Tensor
from . import grid, limits, pacing
from .arguments import Signature
from .compiled import Compiled, lay_out_slots
from .launch import Launch, Overrides

if TYPE_CHECKING:
    from ..context import DeviceContext

T = TypeVar("T")
EXTENSION_FEATURES = {"f16": "shader-f16", "subgroups": "subgroups"}
_CACHE_ENTRIES = 128


class Kernel:
    """Made by `Context.kernel`. Call it to queue a dispatch."""

    def __init__(
        self,
        context: "DeviceContext",
        template: Template,
        values: Mapping[str, Any],
        *,
        entry_point: str | None = None,
        name: str | None = None,
        built_in: bool = False,
        allowed_by: "DeviceContext | None" = None,
    ) -> None:
        """`allowed_by` is the context whose features and limits it must keep to, if another's."""
        self._context = context
        self._features, self._limits = (
            (allowed_by or context).features,
            (allowed_by or context).limits,
        )
        self._template = template
        self._values = values
        self._built_in = built_in
        self._source = template.render(values)
        self._added_lines = 0
        self._cache: Cache[Any] = Cache(_CACHE_ENTRIES)
        with self._locating_errors():
            self._interface = self._parse(entry_point)
        self._name = name or f"{template.name}:{self._interface.entry.name}"
        self._signature = Signature(self._interface, context)
        limits.check_bindings(self._interface.bindings, self._limits)
        # A built-in kernel waits for its first dispatch, since fusion may yet replace it.
        if not self._interface.overrides and not built_in:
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
        self._call(tensors, named, threads, workgroups)

    def _call(
        self,
        tensors: Sequence[Tensor],
        named: dict[str, Any],
        threads: grid.Extent | None = None,
        workgroups: grid.Extent | None = None,
        flops: int = 0,
    ) -> None:
        self._context._queue.check_open()
        try:
            if (threads is None) == (workgroups is None):
                raise ArgumentError("give exactly one of threads and workgroups")
            if workgroups is None:
                extent = grid.triple(threads, "threads")
            else:
                extent = grid.triple(workgroups, "workgroups")
            launch = self._signature.bind(self, tensors, named, idle=0 in extent)
            size = self._footprint(launch.overrides).workgroup_size
            if 0 not in extent:
                launch.workgroups = extent if threads is None else grid.covering(extent, size)
                launch.flops = flops
                self._context._queue.run(launch)
        except (ArgumentError, LimitError) as error:
            raise type(error)(f"{self._name}: {error}") from None

    def _on(self, context: "DeviceContext") -> "Kernel":
        """The same kernel for another context, whose features and limits it may exceed."""
        entry_point, built_in = self._interface.entry.name, self._built_in
        kernel = Kernel(
            context,
            self._template,
            self._values,
            entry_point=entry_point,
            name=self._name,
            built_in=built_in,
            allowed_by=self._context,
        )
        if kernel._interface.bindings != self._interface.bindings:
            raise ArgumentError(
                f"{self._name} has a binding that only a print or an assert uses; "
                "record it without the sanitizer"
            )
        return kernel

    def _enqueue(self, launch: Launch) -> None:
        context, queue = self._context, self._context._queue
        if context._sanitizer:
            compiled, most, _ = self._paced(launch)
            context._sanitizer.dispatch(compiled, launch, most)
        else:
            compiled, dispatches = self._commands(launch)
            queue.extend(dispatches, compiled.fault_position is not None)
        for storage in launch.written:
            storage.version += 1

    def _commands(self, launch: Launch) -> tuple[Compiled, list[Dispatch]]:
        compiled, most, load = self._paced(launch)
        flag = self._context._queue.faults.flag
        return compiled, compiled.dispatches(launch, most, flag, load=load)

    def _paced(self, launch: Launch) -> tuple[Compiled, Triple, float]:
        """The pipeline, the largest grid for one dispatch, and the load of one workgroup."""
        context, workgroups = self._context, launch.workgroups
        limit = context._limits["max-compute-workgroups-per-dimension"]
        load = pacing.load_of_workgroup(launch, context._adapter)
        # Only a built-in kernel is cut for time: a user's may have no binding left for the grid.
        room = int(1 / load) if launch.flops else math.prod(workgroups)
        most = grid.part_size(workgroups, room, limit)
        return self._compiled(launch.overrides, most != workgroups), most, load

    def _parse(self, entry_point: str | None) -> Interface:
        if re.fullmatch(r"[^\n{;]+\.(wgsl|j2)", self._source, re.IGNORECASE):
            raise ArgumentError(f"source is template text; for a file, pass Path({self._source!r})")
        source = activated(self._source) if self._context._sanitizer else self._source
        module = parse(source) if self._built_in else screened(source, self._context._validate)
        if self._values["precision"] == "f16" and "f16" not in module.extensions:
            self._source, source = (f"enable f16;\n{text}" for text in (self._source, source))
            self._added_lines, module = 1, parse(source)
        self._check_extensions(module.extensions)
        if not self._built_in:
            # Rewriting could hide a fault, or move it into code that the user never wrote.
            try:
                self._context._validate(standalone(source))
            except SourceError as error:
                # A fault in an entry point's signature comes with its name but no line.
                named = (f.line for n, f in module.functions.items() if f"point {n} " in str(error))
                raise SourceError(str(error), error.line or next(named, None)) from None
        interface = Interface(module, entry_point)
        if not self._built_in and self._context._traits.limits_nesting:
            check_branches(module, interface.entry.name)
        return interface

    def _check_extensions(self, extensions: Mapping[str, int]) -> None:
        for extension, line in extensions.items():
            feature = EXTENSION_FEATURES.get(extension)
            if feature and feature not in self._features:
                offered = feature in self._context.adapter.features
                cause = "this Context turns off" if offered else f"{self._context.adapter} lacks"
                raise self._error(line, f"{extension} needs the feature '{feature}', which {cause}")

    def _footprint(self, overrides: Overrides) -> Footprint:
        return self._remembered(self._measure, overrides)

    def _compiled(self, overrides: Overrides, partial_grid: bool) -> Compiled:
        return self._remembered(self._compile, overrides, partial_grid)

    def _remembered(self, make: Callable[..., T], *key: Any) -> T:
        """An lru_cache on a method would form a cycle, and keep a dropped context's memory."""
        if not (entry := self._cache.entry(key)):
            entry.append(make(*key))
        found: T = entry[0]
        return found

    def _measure(self, overrides: Overrides) -> Footprint:
        with self._locating_errors():
            footprint = self._interface.footprint(dict(overrides))
        limits.check_footprint(footprint, self._limits)
        return footprint

    def _compile(self, overrides: Overrides, partial_grid: bool) -> Compiled:
        footprint = self._footprint(overrides)
        build = partial(self._build, overrides, partial_grid)
        with self._locating_errors():
            if sanitizer := self._context._sanitizer:
                checking = partial(instrument, self._interface, footprint, dict(overrides))
                return sanitizer.compile(self._name, checking, build, self._error)
            return build(None)

    def _build(self, overrides: Overrides, partial_grid: bool, checks: Checks | None) -> Compiled:
        context, interface, footprint = self._context, self._interface, self._footprint(overrides)
        rewritten = rewrite(
            interface,
            footprint,
            kernel_id=context._queue.faults.kernel_id(self._name),
            zero_workgroup_memory=not self._built_in,
            detect_cut_loops=context._traits.cuts_loops,
            partial_grid=partial_grid or bool(checks and checks.workgroup_cells),
            checks=checks,
        )
        slots, positions = lay_out_slots(interface.bindings, rewritten)
        limits.check_added_slots(slots, context.adapter.limits)
        constants = tuple((interface.overrides[name].key, value) for name, value in overrides)
        trusted = self._built_in and checks is None
        shader = Shader("", rewritten.source, rewritten.entry_point, slots, constants, trusted)
        pipeline = context._pipeline(shader)  # Kernels of any name share it.
        named = shader._replace(name=self._label())
        return Compiled(pipeline, named, footprint.workgroup_size, *positions)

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
        except RecursionError:
            raise self._error(None, "types or expressions are nested too deeply") from None

    @property
    def _error(self) -> Callable[[int | None, str], ShaderError]:
        """Places a message about a rendered line. It holds neither the kernel nor its context."""
        return partial(_error_at, self._template, self._values, self._added_lines)


def _error_at(
    template: Template, values: Mapping[str, Any], added_lines: int, line: int | None, message: str
) -> ShaderError:
    return template.error_at((line - added_lines or None) if line else None, message, values)
