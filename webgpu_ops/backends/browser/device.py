"""A device in the browser.

Errors there come late, so some calls wait for the page's verdict: the two that compile, and those
that make a texture or a large buffer. None of them waits for work that is queued.
"""

import itertools
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ...errors import DeviceError, LimitError
from ...wgsl.syntax.tokens import SourceError
from ..interface import Command, Outcome, Shader, TextureLayout
from ..naga import source_error
from .commands import Encoder, shader_json, texture_json
from .link import Link, Reply, failed

# Smaller buffers are made by the first batch that uses them, which saves a round trip for each.
_CONFIRMED_BYTES = 1 << 20
# A reply is one Blob, and the browser holds at most 2 GiB of those.
_MOST_READ_BYTES = 1 << 30


class _Buffer(NamedTuple):
    number: int
    size: int | None  # None for a texture, which is made at once


@dataclass(eq=False)
class _Pipeline:
    number: int


class BrowserDevice:
    def __init__(self, link: Link) -> None:
        self._link, self._worker = link, link.worker
        self._numbers = itertools.count()
        self._dropped_pipelines: deque[int] = deque()
        weakref.finalize(self, link.release).atexit = False

    def create_buffer(self, size: int) -> _Buffer:
        buffer = _Buffer(next(self._numbers), size)
        if size >= _CONFIRMED_BYTES:
            self._call("createBuffer", buffer=buffer.number, spec=size)
        return buffer

    def create_texture(self, layout: TextureLayout) -> _Buffer:
        texture = _Buffer(next(self._numbers), None)
        self._call("createBuffer", buffer=texture.number, spec=texture_json(layout))
        return texture

    def validate(self, source: str) -> None:
        self._call("validate", source=source)

    def create_pipeline(self, shader: Shader) -> _Pipeline:
        pipeline = _Pipeline(next(self._numbers))
        dropped = [self._dropped_pipelines.popleft() for _ in range(len(self._dropped_pipelines))]
        self._call(
            "createPipeline", pipeline=pipeline.number, shader=shader_json(shader), dropped=dropped
        )
        weakref.finalize(pipeline, self._dropped_pipelines.append, pipeline.number).atexit = False
        return pipeline

    def submit(self, commands: list[Command], done: Callable[[Outcome], None]) -> None:
        buffers: set[_Buffer] = set()

        def number(buffer: _Buffer) -> int:
            if buffer.size is not None:
                buffers.add(buffer)
            return buffer.number

        def settle(reply: Reply | DeviceError) -> None:
            done(reply if isinstance(reply, DeviceError) else reply.parts)

        encoder = Encoder(number, lambda dispatch: dispatch.pipeline.number)
        encoded = encoder.encode(commands)
        for read in (each for each in encoded if each["op"] == "read"):
            self._prepare(read)
        call = {"method": "run", "buffers": list(buffers), "commands": encoded}
        job = partial(self._link.send, call, encoder.data, settle)
        try:
            self._worker.start(job)
        finally:
            commands.clear()

    def close(self) -> None:
        self._link.close()

    def _prepare(self, read: dict[str, Any]) -> None:
        """A read that fails inside its batch takes the device with it, so refuse it beforehand."""
        size = read["size"]
        if size > _MOST_READ_BYTES:
            raise LimitError(
                f"a browser can return at most {_MOST_READ_BYTES:,} bytes at once, not {size:,}; "
                "read the tensor in slices"
            )
        if size >= _CONFIRMED_BYTES:
            read["staging"] = next(self._numbers)
            self._call("createBuffer", buffer=read["staging"], spec=size, staging=True)

    def _call(self, method: str, **arguments: Any) -> None:
        error = self._link.call(method, **arguments).error
        if error is None:
            return
        if error["name"] == "ShaderError":
            if self._link.name == "Firefox":
                raise source_error(error["faults"][0]["message"])
            message = "; ".join(fault["message"].split("\n\n")[0] for fault in error["faults"])
            raise SourceError(message.strip(), error["faults"][0]["line"] or None)
        if error["name"] == "OutOfMemoryError" and (spec := arguments.get("spec")):
            what = f"{spec:,} bytes" if isinstance(spec, int) else f"a texture of {spec['size']}"
            raise LimitError(f"no memory for {what}; {error['message']}")
        raise DeviceError(failed(error["message"]))
