"""Note how an export's commands follow from its `Size`s. js/sizes.js works them out again.

The commands themselves hold the numbers that Python used. Any step on memory whose shape has a Size
comes through here, and is refused unless it is known to run at all sizes.
"""

import inspect
import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ..backends.interface import Buffer
from ..errors import ArgumentError
from ..kernels.elementwise.any_size import evaluate_at_any_size, runs_at_any_size
from ..kernels.elementwise.evaluate import evaluate
from ..runtime.capture.launchers import Call, call_on, expanded
from ..runtime.capture.recorder import RunningTrace
from ..runtime.capture.sized import COMPUTED_FROM, size_in
from ..runtime.capture.steps import Fill, Step
from ..runtime.capture.trace import Trace
from ..runtime.context import DeviceContext
from ..runtime.dims import plain
from ..runtime.dispatch.launch import Launch
from ..runtime.sizes import IN_USE, Size, expression, refuse_sizes, values_of
from ..runtime.storage import Storage
from ..runtime.tensor import Tensor
from ..runtime.textures.formats import FORMATS
from ..runtime.textures.transfer import TexelFill
from ..wgsl.interface import Binding
from ..wgsl.layout import Repeated, Struct
from .commands import Work, public_name, ranges_in
from .named import Resource
from .stores import depended_on

Json: TypeAlias = dict[str, Any]

_EVALUATE = inspect.unwrap(evaluate)


def is_sized(step: Step) -> bool:
    return bool(IN_USE) and size_in(step) is not None


@dataclass
class _Note:
    command: Work  # kept, so that its id stays its own
    described: Json
    lengths: dict[Buffer, Any]  # the bytes that it uses of each


class Sizing:
    def __init__(self, context: DeviceContext) -> None:
        """`context` is the one on which the export is planned."""
        self._context = context
        self._notes: dict[int, _Note] = {}
        self._used: list[Size] = []
        self._first_reads: dict[Buffer, str] = {}  # the reader, or nothing if it is written first
        self._written: set[Buffer] = set()
        self.storages: dict[Buffer, Storage] = {}

    def run(self, step: Step) -> None:
        """Queue a step that `is_sized`. A launch's kernel must be of the planning context."""
        self.storages |= {each.buffer: each for each in step.storages if each.sized}
        self._used += [size for each in step.storages if each.sized for size in each.sized.shape]
        if isinstance(step, Call):
            self._call(step)
        elif isinstance(step, Launch):
            if step.kernel._built_in:
                _refuse(step.kernel._name, step.storages)
            self._launch(step, depended_on(step))
        elif isinstance(step, Fill):
            self._fill(step)

    def check(self, traces: Sequence[RunningTrace], inputs: Iterable[Buffer]) -> None:
        """At other sizes, what Python put into a tensor is gone, or is out of date."""
        given = set(inputs)
        for trace in traces:
            for buffer, storage in trace.held.items():
                changed = any(storage in each.written for each in traces)
                if storage in COMPUTED_FROM and not changed and buffer not in given:
                    raise ArgumentError(
                        f"export: a tensor was computed from {COMPUTED_FROM[storage]!r} outside "
                        "the recording, which would freeze it. Compute it inside the block, name "
                        "it among the inputs, or keep its values with ctx.tensor(x)"
                    )
                reader = self._first_reads.get(buffer)
                if not reader or not storage.sized or buffer in given:
                    continue
                before = min(each.versions_before.get(buffer, math.inf) for each in traces)
                if before or storage.uploads or (storage.version and buffer not in self._written):
                    raise ArgumentError(
                        f"export: {reader} reads values that were set outside the recording, in a "
                        f"shape of {storage.sized.shape}, and there are none for other sizes. Name "
                        "it among the inputs, or compute it inside the block"
                    )

    def describe(
        self,
        steps: Iterable[tuple[Sequence[Work], list[Json]]],
        entries: Iterable[tuple[Resource, Json]],
        state: Container[Buffer],
        numbers: Mapping[Buffer, int],
    ) -> Json:
        """Marks the encoded commands and the named tensors' entries, and returns further keys."""
        needs: dict[Buffer, list[Any]] = {buffer: [] for buffer in self.storages}
        for commands, encoded in steps:
            for command, described in zip(commands, encoded, strict=True):
                note = self._notes.get(id(command))
                if note:
                    described["sized"] = note.described
                for buffer, offset, size in ranges_in(command):
                    if buffer in needs:
                        needs[buffer].append(
                            (note.lengths if note else {}).get(buffer, offset + size)
                        )
        names = {}
        for named, entry in entries:
            if named._storage.sized:
                names[named._storage.buffer] = entry["name"]
                self._mark_entry(named, entry)
        resources = []
        for buffer, storage in self.storages.items():
            resource = {
                "buffer": numbers[buffer],
                "name": names.get(buffer),
                "shape": list(map(self._json, storage.sized.shape)),
                "at": plain(storage.sized.shape),
            }
            if not storage.layout:
                resource["needs"] = list(map(self._json, dict.fromkeys(needs[buffer])))
            if not storage.layout and buffer in state:
                resource["pattern"] = list(storage.sized.pattern)
            resources.append(resource)
        return {"sizes": dict(sorted(values_of(self._used).items())), "sized": resources}

    def _call(self, call: Call) -> None:
        trace, name = Trace(self._context._queue), _name_of(call)
        reads: set[Buffer] = set()
        if not any(each.sized for each in call.storages):
            trace.around(call_on, self._context, call)
        elif call.function is _EVALUATE and runs_at_any_size(*call.arguments[2:]):
            trace.around(call_on, self._context, replace(call, function=evaluate_at_any_size))
            reads = {x._storage.buffer for x in call.arguments[2] if isinstance(x, Tensor)}
        else:
            _refuse(name, call.storages)
        for step in expanded(trace.steps):
            if isinstance(step, Launch):
                self._launch(step, reads)
            else:
                step.enqueue(self._context._queue)

    def _launch(self, launch: Launch, reads: set[Buffer]) -> None:
        kernel = launch.kernel
        _refuse(
            f"{kernel._name}: a uniform from a tensor", [x.source.storage for x in launch.feeds]
        )
        for storage in launch.storages:
            self._first_reads.setdefault(storage.buffer, kernel._name * (storage.buffer in reads))
        self._written.update(each.buffer for each in launch.written)
        compiled, dispatches = kernel._commands(launch)
        described: Json = {"kernel": public_name(kernel._name), "uniforms": [], "ranges": []}
        for at, variable in launch.variables:
            if variable.size is not None:
                place = {"block": compiled.position_of_block(at.block), "offset": at.offset}
                number = {"scalar": variable.scalar, "value": self._json(variable.size)}
                described["uniforms"].append({"name": at.name, **place, **number})
        lengths = {}
        bindings = [each for each in kernel._interface.bindings if not each.uniform]
        for position, (binding, part) in enumerate(zip(bindings, launch.resources, strict=True)):
            if part.storage.sized:
                # Built-in kernels take whole vec4s.
                length = _bytes_of(part.storage, 16 if kernel._built_in else 4)
                lengths[part.storage.buffer] = length
                fault = compiled.fault_position
                described["ranges"].append(
                    {
                        "index": position + (fault is not None and fault <= position),
                        "name": binding.name,
                        "size": self._json(length),
                        **({} if kernel._built_in else self._fit(binding, part.storage)),
                    }
                )
        if launch.sizes is not None:
            described["grid"] = {
                "workgroups": list(map(self._json, launch.sizes)),
                "workgroupSize": compiled.workgroup_size,
                "block": compiled.grid_position,
                "load": sum(each.load for each in dispatches) / math.prod(launch.workgroups),
            }
        self._note(dispatches, described, lengths, as_one=launch.sizes is not None)
        self._context._queue.extend(dispatches, compiled.fault_position is not None)

    def _fit(self, binding: Binding, storage: Storage) -> Json:
        """What the gate checks of a tensor's bytes."""
        of, start = binding.type, 0
        if isinstance(of, Struct):
            start, of = of.members[-1].offset, of.members[-1].type
        is_open = isinstance(of, Repeated) and of.kind == "runtime array"
        return {
            "bytes": self._json(_bytes_of(storage, 1)),
            "least": binding.type.size,
            "start": start,
            "stride": of.stride if isinstance(of, Repeated) and is_open else 1,
        }

    def _fill(self, fill: Fill) -> None:
        storage, queue = fill.part.storage, self._context._queue
        if fill.data is not None:
            _refuse("an upload", [storage])
        self._first_reads.setdefault(storage.buffer, "")
        self._written.add(storage.buffer)
        commands: list[Work]
        if isinstance(fill, TexelFill) and storage.layout:
            commands = [each for pair in fill.commands(queue.texel_buffer()) for each in pair]
            texel = FORMATS[storage.layout.format].texel_bytes
            self._note(commands[::-1], {"zeroTexelsOf": texel}, {}, as_one=True)
        else:
            commands, length = [fill.command], _bytes_of(storage, 4)
            self._note(commands, {"size": self._json(length)}, {storage.buffer: length})
        queue.extend(commands)

    def _note(
        self,
        commands: Sequence[Work],
        described: Json,
        lengths: dict[Buffer, Any],
        *,
        as_one: bool = False,
    ) -> None:
        """With `as_one`, the first command stands for them all, and is cut up again."""
        for number, command in enumerate(commands):
            own = {"dropped": True} if as_one and number else described
            self._notes[id(command)] = _Note(command, own, lengths)

    def _mark_entry(self, named: Resource, entry: Json) -> None:
        # A texture's entry may end in its channels.
        shape = [*named.shape, *entry["shape"][len(named.shape) :]]
        entry["axes"] = [x if isinstance(x, str) else None for x in map(self._json, shape)]
        texels = math.prod(shape) * named.dtype.itemsize
        size = texels if named._storage.layout else _bytes_of(named._storage, 4)
        entry["sized"] = {
            "shape": list(map(self._json, shape)),
            "length": self._json(math.prod(shape)),
            "size": self._json(size),
        }

    def _json(self, number: Any) -> Any:
        self._used.append(number)
        return expression(number)


def _bytes_of(storage: Storage, unit: int) -> Any:
    return (math.prod(storage.sized.shape) * storage.sized.itemsize + unit - 1) // unit * unit


def _name_of(call: Call) -> str:
    launches = (each for each in expanded([call]) if isinstance(each, Launch))
    return next((each.kernel._name for each in launches), call.function.__name__)


def _refuse(use: str, storages: Iterable[Storage]) -> None:
    refuse_sizes(f"export: {use}", [each.sized.shape for each in storages if each.sized])
