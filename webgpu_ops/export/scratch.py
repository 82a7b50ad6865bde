"""Leave out of a module's weights the bytes that its work overwrites before it reads them.

A shader's text shows that it does not read a binding, and stores to the same places in every run.
One rehearsal, on memory that is filled with a mark, then shows which places those are.
"""

import collections
import contextlib
from collections.abc import Mapping

import numpy as np

from ..backends.interface import Buffer
from ..errors import ArgumentError, LimitError, SanitizerError
from ..runtime.capture.launchers import expanded
from ..runtime.capture.recorder import Recorder
from ..runtime.capture.steps import Step
from ..runtime.dispatch.launch import Launch
from ..runtime.storage import Storage
from .contents import contents_of, put_back
from .program import Program
from .stores import depended_on

_LEAST_BYTES = 256  # Less is not worth a rehearsal.
# Two float16 NaNs, or one float32 NaN, which a kernel will hardly store.
_MARK = np.frombuffer(bytes.fromhex("a57dc37f"), np.uint8)


def starting_contents(program: Program) -> dict[Buffer, bytearray]:
    """Scratch is left out, or turned to zeros."""
    queue = program.recordings[0]._context._queue
    traces = [each._trace for each in program.recordings]
    users = collections.Counter(buffer for trace in traces for buffer in trace.held)
    candidates = {
        buffer: each
        for buffer, each in program.state.items()
        if each.size >= _LEAST_BYTES and users[buffer] == 1 and buffer not in program.input_buffers
    }
    # What `ctx.empty` makes in the block is arbitrary at the start of a run, unless filled since.
    arbitrary = {
        buffer
        for trace in traces
        for buffer in (trace.created - trace.constant) & candidates.keys()
        if candidates[buffer].version == trace.versions_after[buffer]
    }
    state = {buffer: each for buffer, each in program.state.items() if buffer not in arbitrary}
    contents = {buffer: contents_of(queue, each) for buffer, each in state.items()}
    for recording in program.recordings:
        written = recording._trace.written
        leftovers = {
            buffer: each
            for buffer, each in candidates.items()
            if each in written and buffer in contents and np.any(contents[buffer])
        }
        _zero_overwritten(recording, leftovers, contents)
    return contents


def _zero_overwritten(
    recording: Recorder, leftovers: dict[Buffer, Storage], contents: dict[Buffer, bytearray]
) -> None:
    queue, trace = recording._context._queue, recording._trace
    targets = _blind_writes(trace.steps, leftovers)
    if not targets:
        return
    before = {
        each: bytearray(contents.get(each.buffer) or contents_of(queue, each))
        for each in trace.written
    }
    try:
        # A fault in the work is for the module to report.
        with contextlib.suppress(ArgumentError, LimitError, SanitizerError):
            for number, step in enumerate(trace.steps[: max(targets) + 1]):
                _rehearse(recording, step, targets.get(number, []), contents)
            recording._context.wait()
    finally:
        for storage, data in before.items():
            put_back(queue, storage, data)


def _rehearse(
    recording: Recorder, step: Step, targets: list[Storage], contents: Mapping[Buffer, bytearray]
) -> None:
    queue = recording._context._queue
    found = [np.frombuffer(contents_of(queue, each), np.uint8) for each in targets]
    for storage, present in zip(targets, found, strict=True):
        put_back(queue, storage, np.resize(_MARK, present.size).tobytes())
    step.enqueue(queue)
    # The smallest store. Some of its bytes may happen to equal the mark's.
    kernels = (each.kernel for each in expanded([step]) if isinstance(each, Launch))
    grain = 2 if any("f16" in each._interface.module.extensions for each in kernels) else 4
    for storage, present in zip(targets, found, strict=True):
        after = np.frombuffer(contents_of(queue, storage), np.uint8)
        changed = after != np.resize(_MARK, after.size)
        stored = changed.reshape(-1, grain).any(axis=1).repeat(grain)
        np.frombuffer(contents[storage.buffer], np.uint8)[stored] = 0
        put_back(queue, storage, np.where(stored, after, present).tobytes())


def _blind_writes(
    steps: list[Step], leftovers: Mapping[Buffer, Storage]
) -> dict[int, list[Storage]]:
    """By step's number, the leftovers that it only stores to, and that none before it has read."""
    unread, found = dict(leftovers), {}
    for number, step in enumerate(steps):
        if not (touched := {each.buffer for each in step.storages} & unread.keys()):
            continue
        parts = expanded([step])
        for buffer in touched & {buffer for part in parts for buffer in depended_on(part)}:
            del unread[buffer]
        if blind := [unread[buffer] for buffer in touched & unread.keys()]:
            found[number] = blind
    return found
