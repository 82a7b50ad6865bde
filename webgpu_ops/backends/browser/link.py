"""Calls to one page in a browser of its own, and the watch for a crash or a hang.

One thread only starts the browser, notices a crash and ends it. Calls and replies travel through
the server, and a worker does all their bookkeeping, so there is no lock.
"""

import atexit
import itertools
import math
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

from ...errors import ArgumentError, DeviceError, Error
from ..worker import Worker
from .programs import Program, Running
from .server import Server

_WORK_SECONDS = 300.0
_SILENCE_SECONDS = 30.0
_START_SECONDS = 120.0
_TICK_SECONDS = 0.25
_QUIT_SECONDS = 10.0
_CLOSED = "this Context is closed"
_CRASH_ADVICE = "If it happens again, check that the machine has memory to spare."


class Reply(NamedTuple):
    value: Any
    parts: list[bytearray]
    error: dict[str, Any] | None  # what the page threw: its name, message and a shader's faults


class Link:
    def __init__(self, program: Program, launch: AbstractContextManager[Running]) -> None:
        self.name, self.version = program.name, ""
        self._program, self._launch = program, launch
        self._timeout_variable = f"{program.variable}_TIMEOUT"
        self._timeout = _timeout(self._timeout_variable)
        self._process = os.getpid()
        self._ids = itertools.count()
        self._pending: dict[int, tuple[str, Callable[[Reply | DeviceError], None]]] = {}
        self._replies = 0
        self._failure: str | None = None
        self._running: Running | None = None
        self._ended = threading.Event()
        self.worker = Worker("webgpu-ops")
        self._server = Server(lambda *reply: self.worker.start(partial(self._settle, *reply)))
        self._thread = threading.Thread(target=self._host, name="webgpu-ops-browser", daemon=True)
        self._closing = False
        self._thread.start()
        threading.Thread(target=self._watch, name="webgpu-ops-watch", daemon=True).start()
        atexit.register(self.close)

    def call(self, method: str, **arguments: Any) -> Reply:
        answers: SimpleQueue[Reply | DeviceError] = SimpleQueue()
        self.worker.start(partial(self.send, {"method": method, **arguments}, [], answers.put))
        if isinstance(answer := answers.get(), DeviceError):
            raise answer
        return answer

    def release(self) -> None:
        """Let the browser end once the calls so far are answered."""
        self.worker.start(self._finish)

    def close(self) -> None:
        if os.getpid() != self._process:
            return
        self.release()
        try:
            self._ended.wait()
            self._thread.join(_QUIT_SECONDS)
        finally:  # Ctrl-C gives up the work, which is the only way out of an endless kernel.
            self.worker.start(partial(self._fail, _CLOSED))
            self._kill()
            self._thread.join(_QUIT_SECONDS)
            self.worker.drain()

    def send(
        self,
        call: dict[str, Any],
        data: Sequence[bytes],
        done: Callable[[Reply | DeviceError], None],
    ) -> None:
        """A job for the worker. `done` gets the reply, or the failure that ended the link."""
        if self._failure is not None:
            done(DeviceError(self._failure))
            return
        number = next(self._ids)
        self._pending[number] = call["method"], done
        self._server.send({"id": number, **call}, data)

    def _settle(self, header: dict[str, Any], parts: list[bytearray]) -> None:
        if header["id"] not in self._pending:
            return
        self._replies += 1
        reply = Reply(header.get("value"), parts, header.get("error"))
        # After a lost batch no later result can be trusted, so the failure is permanent.
        if reply.error and self._pending[header["id"]][0] == "run":
            self._fail(failed(reply.error["message"]))
            return
        self._pending.pop(header["id"])[1](reply)
        if self._closing:
            self._finish()

    def _finish(self) -> None:
        self._closing = True
        if not self._pending:
            self._fail(_CLOSED)

    def _fail(self, message: str) -> None:
        self._failure = self._failure or message
        self._ended.set()
        for number in list(self._pending):
            self._pending.pop(number)[1](DeviceError(self._failure))

    def _host(self) -> None:
        try:
            with self._launch as running:
                self._running = running
                self.version = running.show(self._server.url)
                while not self._ended.wait(_TICK_SECONDS):
                    running.check()
        except Error as error:
            self.worker.start(partial(self._fail, str(error)))
        except Exception as error:  # Playwright raises a bare one if its driver has died.
            detail = str(error).partition("\n")[0].removeprefix("Page.wait_for_timeout: ")
            self.worker.start(partial(self._fail, self._loss("crashed or was closed", detail)))
        finally:
            self._running = None
            self._server.stop()
            atexit.unregister(self.close)

    def _watch(self) -> None:
        silence, stall, server = _Stillness(), _Stillness(), self._server
        while not self._ended.wait(_TICK_SECONDS):
            patience = _SILENCE_SECONDS if server.polls else _START_SECONDS
            busy = self._pending and server.polls
            progress = (server.progress, self._replies) if busy else object()
            if silence.seconds(server.polls) > patience:
                cause = self._loss("has not answered", f"silent for {patience:g} s")
            elif stall.seconds(progress) > self._timeout:
                cause = failed(
                    f"{self.name} has finished no work for {self._timeout:g} s. Look for an "
                    f"endless loop in a kernel, or set {self._timeout_variable} to more seconds."
                )
            else:
                continue
            self.worker.start(partial(self._fail, cause))
            self._kill()
            return

    def _loss(self, what: str, detail: str) -> str:
        """Until its page has called, the program may not be a browser at all."""
        if self._server.polls:
            return failed(f"{self.name} {what} ({detail}). {_CRASH_ADVICE}")
        return str(self._program.cannot_start(detail))

    def _kill(self) -> None:
        if running := self._running:
            running.kill()


class _Stillness:
    """How long a value has stayed the same. It counts ticks, so a suspended laptop adds none."""

    def __init__(self) -> None:
        self._value: object = None
        self._ticks = 0

    def seconds(self, value: object) -> float:
        self._ticks = self._ticks + 1 if value == self._value else 0
        self._value = value
        return self._ticks * _TICK_SECONDS


def failed(cause: str) -> str:
    return f"the device has failed; make a new Context. Cause: {cause}"


def _timeout(variable: str) -> float:
    text = os.environ.get(variable, "").strip()
    try:
        seconds = float(text or _WORK_SECONDS)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise ArgumentError(f"{variable} must be a number of seconds above 0, not {text!r}")
    return seconds
