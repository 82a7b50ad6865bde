"""A compiled template, and the gate that every dispatch passes."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from ...backends.interface import Dispatch
from ...caches import Cache
from ...dtypes import DType
from ...errors import ArgumentError, LimitError
from ...wgsl.interface import Footprint, Interface, Triple
from ...wgsl.records import dtype_named
from ...wgsl.template.plain import Plain
from ...wgsl.template.render import Template
from ..sizes import IN_USE
from ..tensor import Tensor
from . import building, grid, indirect, limits, pacing
from .arguments import Signature
from .compiled import Compiled
from .handles import Names, check_declarations
from .launch import Launch, Overrides
from .sized import without_sizes
from .spans import run_on_spans
from .text import EXTENSION_FEATURES as EXTENSION_FEATURES
from .text import Text
from .uniforms import with_feeds_staged

if TYPE_CHECKING:
    from ..context import DeviceContext

T = TypeVar("T")
_CACHE_ENTRIES = 128


class Declared(NamedTuple):
    """How a shader declares one of its bindings."""

    group: int
    binding: int
    kind: str  # "storage", "uniform", "texture", "storage_texture" or "sampler"
    access: str  # "read", "write" or "read_write"
    type: str


class Kernel:
    """Made by `Context.kernel` or `Shader.kernel`. Call it to queue a dispatch."""

    def __init__(
        self,
        context: "DeviceContext",
        template: Template | Plain,
        values: Mapping[str, Any],
        *,
        entry_point: str | None = None,
        name: str | None = None,
        built_in: bool = False,
        allowed_by: "DeviceContext | None" = None,
        offered: Mapping[str, Any] = MappingProxyType({}),
    ) -> None:
        """`allowed_by` is the context whose features and limits it must keep to, if another's.

        Each value in `offered` that the template does not read sets the override of its name.
        """
        self._context = context
        self._limits = (allowed_by or context).limits
        self._template = template
        self._values = values
        self._built_in = built_in
        self._text = Text(template, values)
        self._cache: Cache[Any] = Cache(_CACHE_ENTRIES)
        with self._text.locating_errors():
            module = self._text.module(context, (allowed_by or context).features, built_in=built_in)
            self._interface = Interface(module, entry_point)
            check_declarations(self._interface.handles)
            if not built_in:
                building.check_for_driver(self._interface, context)
        self._name = name or f"{template.name}:{self._interface.entry.name}"
        self._unread = set(offered) - template.names_read(set(offered))
        settings = {name: offered[name] for name in self._unread}
        self._signature = Signature(
            self._interface,
            context,
            settings,
            features=(allowed_by or context).features,
            shared=isinstance(template, Plain),
        )
        limits.check_bindings(self._interface.bindings, self._limits)
        limits.check_handles(self._interface.handles, self._limits)
        # A built-in kernel waits for its first dispatch, since fusion may yet replace it.
        if not self._interface.overrides and not built_in:
            self._compiled((), False)

    @property
    def source(self) -> str:
        """The rendered WGSL."""
        return self._text.source

    @property
    def bindings(self) -> dict[str, Declared]:
        """Those that the entry point uses, by name, in binding order."""
        found = {
            each.name: Declared(
                each.group,
                each.number,
                "uniform" if each.uniform else "storage",
                "read_write" if each.writable else "read",
                each.spelling,
            )
            for each in self._interface.bindings
        }
        for x in self._interface.handles:
            kind = x.kind.replace("Texture", "_texture")
            found[x.name] = Declared(x.group, x.number, kind, x.access, x.spelling)
        return dict(sorted(found.items(), key=lambda item: item[1]))

    def dtype(self, name: str) -> DType:
        """A struct of the shader as a structured NumPy dtype, with WGSL's offsets."""
        with self._text.locating_errors():
            return dtype_named(self._interface.module, name)

    def __repr__(self) -> str:
        return f"Kernel({self._name})"

    def __call__(
        self,
        /,
        *tensors: Tensor,
        threads: grid.Extent | None = None,
        workgroups: grid.Extent | Tensor | None = None,
        **named: Any,
    ) -> None:
        """Queue a dispatch of `workgroups`, or of enough workgroups to cover `threads`.

        Storage bindings go by name, or by position in binding order. Uniforms, the fields of
        uniform structs, overrides, textures and samplers go by name. A uniform may be a tensor, and
        so may `workgroups`: three uint32s, which the device reads.
        """
        self._call(tensors, named, threads, workgroups)

    def _call(
        self,
        tensors: Sequence[Tensor],
        named: dict[str, Any],
        threads: grid.Extent | None = None,
        workgroups: grid.Extent | Tensor | None = None,
        flops: int = 0,
    ) -> None:
        self._context._queue.check_open()
        try:
            if (threads is None) == (workgroups is None):
                raise ArgumentError("give exactly one of threads and workgroups")
            sized = None
            if IN_USE:
                threads, workgroups, sized = without_sizes(threads, workgroups)
            if workgroups is None:
                extent = grid.triple(threads, "threads")
            elif type(workgroups) is Tensor:
                indirect.check_counts(workgroups, self._context)
                extent = 1, 1, 1
            else:
                extent = grid.triple(workgroups, "workgroups")
            launch, spans = self._signature.bind(self, tensors, named, idle=0 in extent)
            size = self._footprint(launch.overrides).workgroup_size
            if 0 not in extent:
                launch.workgroups = extent if threads is None else grid.covering(extent, size)
                launch.flops = flops
                if sized:
                    launch.sizes = sized if threads is None else grid.covering(sized, size)
                if launch.feeds:
                    launch = with_feeds_staged(self._context, launch)
                if type(workgroups) is Tensor:
                    launch.indirect = indirect.guarded(workgroups, self._name)
                if spans:
                    run_on_spans(launch, spans)
                else:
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
        if kernel.bindings != self.bindings:
            raise ArgumentError(
                f"{self._name} has a binding that only a print or an assert uses; "
                "record it without the sanitizer"
            )
        return kernel

    def _enqueue(self, launch: Launch) -> None:
        context, queue = self._context, self._context._queue
        if context._instrumenter:
            if direct := indirect.with_grid_read(launch, queue) if launch.indirect else launch:
                compiled, most, _ = self._paced(direct)
                context._instrumenter.dispatch(compiled, direct, most)
        else:
            compiled, dispatches = self._commands(launch)
            queue.extend(dispatches, compiled.fault_position is not None)
        for position in launch.writes:
            launch.resources[position].storage.version += 1
        if launch.textures:
            for storage in launch.written[len(launch.writes) :]:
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
        nearest = self._signature.handles.unfiltered(launch.textures) if launch.textures else ()
        in_parts = most != workgroups or launch.sizes is not None
        # On DX12, wgpu gives an indirect dispatch zeros for it. The parts' uniform can say instead.
        if launch.indirect and context._adapter.backend == "dx12":
            in_parts = "num_workgroups" in self.source
        return self._compiled(launch.overrides, in_parts, nearest), most, load

    def _footprint(self, overrides: Overrides) -> Footprint:
        return self._remembered(self._measure, overrides)

    def _compiled(self, overrides: Overrides, partial_grid: bool, nearest: Names = ()) -> Compiled:
        return self._remembered(self._compile, overrides, partial_grid, nearest)

    def _remembered(self, make: Callable[..., T], *key: Any) -> T:
        """An lru_cache on a method would form a cycle, and keep a dropped context's memory."""
        if not (entry := self._cache.entry(key)):
            entry.append(make(*key))
        found: T = entry[0]
        return found

    def _measure(self, overrides: Overrides) -> Footprint:
        with self._text.locating_errors():
            footprint = self._interface.footprint(dict(overrides))
        limits.check_footprint(footprint, self._limits)
        return footprint

    def _compile(self, overrides: Overrides, partial_grid: bool, nearest: Names) -> Compiled:
        footprint = self._footprint(overrides)
        build = partial(building.build, self, overrides, partial_grid, nearest)
        with self._text.locating_errors():
            if sanitizer := self._context._instrumenter:
                shader = self._name, self._text, self._interface, footprint
                return sanitizer.instrumented(*shader, dict(overrides), build)
            return build(None)
