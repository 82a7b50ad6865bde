"""Run checks in order, within a budget, and keep what they find."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ..context import Context
from ..errors import Error


class Check(NamedTuple):
    """`run` raises `AssertionError` for a wrong value, and `Unsuited` if it does not apply."""

    group: str
    name: str
    run: Callable[[Context], object]
    # It runs whatever the budget, and if it fails no other result would mean anything.
    vital: bool = False


class Unsuited(Exception):
    """A check cannot run on this adapter, through no fault of the adapter's."""


@dataclass
class Report:
    # A check's status is "ok", "wrong" for a value, or "error" for anything else.
    checks: list[dict[str, Any]] = field(default_factory=list)
    skipped: list[dict[str, str]] = field(default_factory=list)
    timings: list[dict[str, Any]] = field(default_factory=list)

    @property
    def failures(self) -> list[dict[str, Any]]:
        return [check for check in self.checks if check["status"] != "ok"]

    @property
    def passed(self) -> bool:
        return bool(self.checks) and not self.failures


class Session:
    """`open_context` takes `sanitize`. It is called again if a check loses the device."""

    def __init__(self, open_context: Callable[..., Context], budget: float) -> None:
        self.open_context = open_context
        self.report = Report()
        self._start, self._budget = time.monotonic(), budget
        self._stopped = ""

    @cached_property
    def context(self) -> Context:
        return self.open_context()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    def run(self, checks: Iterable[Check], announce: Callable[[Check], None]) -> None:
        for check in checks:
            if self._stopped or (self.seconds >= self._budget and not check.vital):
                self._skip(check, self._stopped or "out of time")
                continue
            try:
                announce(check)
                self._try(check)
            except KeyboardInterrupt:
                self._stopped = "interrupted"
                self._skip(check, self._stopped)

    def close(self) -> None:
        if context := vars(self).pop("context", None):
            context.close()

    def _try(self, check: Check) -> None:
        start, status, detail = self.seconds, "ok", ""
        try:
            check.run(self.context)
            self.context.wait()
        except Unsuited as reason:
            self._skip(check, str(reason))
            return
        except AssertionError as error:
            status, detail = "wrong", str(error)
        except Exception as error:  # A device's junk can lead anywhere, and the report must come.
            status, detail = "error", f"{type(error).__name__}: {error}"
        found = {"group": check.group, "name": check.name, "status": status, "detail": detail}
        self.report.checks.append(found | {"seconds": round(self.seconds - start, 3)})
        if status != "ok" and check.vital:
            self._stopped = f"the check '{check.name}' failed"
        elif status != "ok":
            self._recover()

    def _recover(self) -> None:
        """Keep a failure's faults, or the loss of the device, from the next check."""
        try:
            self.context.wait()
        except Error:
            self.close()

    def _skip(self, check: Check, reason: str) -> None:
        self.report.skipped.append({"group": check.group, "name": check.name, "reason": reason})
