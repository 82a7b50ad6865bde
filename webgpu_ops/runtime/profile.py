"""Device time for each kernel, as a table or a trace."""

import io
import json
from os import PathLike
from typing import TYPE_CHECKING, NamedTuple, Self

from ..errors import ArgumentError
from ..files import checked_path, replacing
from .queue import Queue
from .timeline import Span, Timeline

if TYPE_CHECKING:
    from .context import DeviceContext


class KernelTime(NamedTuple):
    calls: int
    seconds: float


class Profile:
    """Made by `Context.profile`, for a `with` block. Leaving the block waits for the device."""

    def __init__(self, context: "DeviceContext") -> None:
        self._queue: Queue = context._queue
        self._adapter = str(context.adapter)
        self._timeline = Timeline(timestamps="timestamp-query" in context.features)

    def __enter__(self) -> Self:
        with self._queue.held():
            if self._queue.timeline is not None:
                raise ArgumentError("profile: this Context is already being profiled")
            self._queue.timeline = self._timeline
        return self

    def __exit__(self, *exception: object) -> None:
        with self._queue.lock:
            self._queue.timeline = None
            if not self._queue.closed:
                self._queue.drain()

    @property
    def kernels(self) -> dict[str, KernelTime]:
        """Each kernel's number of `calls` and their total `seconds`, costliest first."""
        totals: dict[str, KernelTime] = {}
        for span in self._finished():
            calls, seconds = totals.get(span.name, (0, 0.0))
            totals[span.name] = KernelTime(calls + 1, seconds + span.nanoseconds / 1e9)
        return dict(sorted(totals.items(), key=lambda item: -item[1].seconds))

    def save(self, path: str | PathLike[str]) -> None:
        """Write a Chrome trace, which chrome://tracing and Perfetto open."""
        spans = self._finished()
        origin = min((span.start for span in spans), default=0)
        place = {"pid": 1, "tid": 1}
        events = [{"ph": "M", "name": "process_name", "args": {"name": self._adapter}, **place}]
        events += [
            {"ph": "X", "name": span.name, **place}
            | {"args": {"workgroups": span.workgroups if all(span.workgroups) else "indirect"}}
            | {"ts": (span.start - origin) / 1e3, "dur": span.nanoseconds / 1e3}
            for span in spans
        ]
        with replacing(checked_path(path, "path")) as temporary:
            temporary.write_text(json.dumps({"traceEvents": events}), encoding="utf-8")

    def __repr__(self) -> str:
        from rich.console import Console
        from rich.table import Column, Table
        from rich.text import Text

        if self._queue.timeline is self._timeline:
            return "Profile(unfinished)"
        kernels = self.kernels
        total = sum(each.seconds for each in kernels.values())
        clock = "Device" if self._timeline.timestamps else "Wall"
        titles = "Calls", f"{clock} time, ms", "Each, ms", "Share"
        table = Table("Kernel", *(Column(title, justify="right") for title in titles), box=None)
        whole = KernelTime(sum(each.calls for each in kernels.values()), total)
        for name, (calls, seconds) in [*kernels.items(), ("Total", whole)]:
            times = f"{seconds * 1e3:.3f}", f"{seconds * 1e3 / max(calls, 1):.3f}"
            table.add_row(Text(name), str(calls), *times, f"{seconds / (total or 1):.1%}")
        text = io.StringIO()
        Console(file=text, width=160, force_jupyter=False, color_system=None).print(table)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    def _finished(self) -> list[Span]:
        if self._queue.timeline is self._timeline:
            raise ArgumentError("a profile has its times only after its block has ended")
        return self._timeline.spans
