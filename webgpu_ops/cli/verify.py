"""Check every op and variant on one adapter, time them, and report."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Annotated

import typer
from rich.console import Console
from rich.live import Live
from rich.text import Text

from ..bench.cases import scale_for
from ..errors import ArgumentError
from ..verify import text
from ..verify.schedule import all_checks
from ..verify.session import Check, Session
from ._options import AdapterName, BackendName, Json, open_context
from .bench import Size
from .info import versions

_FORMAT = 1
_SECONDS_BETWEEN_LINES = 10


def verify(
    budget: Annotated[
        float, typer.Option(metavar="SECONDS", help="Start no check after this long.")
    ] = 480,
    size: Size = None,
    as_json: Json = False,
    adapter: AdapterName = None,
    backend: BackendName = "wgpu",
) -> None:
    """Check every op, gradient and kernel variant on this adapter, and time them.

    Ends with a report to paste into a bug, also after Ctrl-C. Exits with 1 if any check fails.
    """
    if not budget > 0:
        raise ArgumentError(f"--budget must be a number of seconds above 0, not {budget:g}")
    with closing(Session(partial(open_context, adapter, backend), budget)) as session:
        context, found = session.context, session.report
        checks = all_checks(session, scale_for(context.adapter, size))
        with _progress(session, budget) as announce:
            session.run(checks, announce)
        report = {
            "format": _FORMAT,
            "passed": found.passed,
            "adapter": str(context.adapter),
            "features": sorted(context.features),
            "versions": versions(),
            "seconds": round(session.seconds, 1),
            **vars(found),
        }
        # Before the device is closed, which may never end if it has hung.
        print(
            json.dumps(report, indent=2) if as_json else "\n".join(text.lines(report)), flush=True
        )
    raise typer.Exit(0 if found.passed else 1)


@contextmanager
def _progress(session: Session, budget: float) -> Iterator[Callable[[Check], None]]:
    """Failures as they come, and one line that changes on a terminal or repeats now and then."""
    console, due, told = Console(stderr=True), 0.0, 0

    def announce(check: Check) -> None:
        nonlocal due, told
        failures = session.report.failures
        for each in failures[told:]:
            console.out(f"Failed in {each['group']}: {each['name']}", highlight=False)
        told = len(failures)
        counts = f"{len(session.report.checks)} done, {told} failed"
        line = f"{session.seconds:.0f}/{budget:g} s, {counts}. {check.group}: {check.name}"
        if console.is_terminal:
            # Drawn at once, so that it names the check if a driver ends the process.
            live.update(Text(line, no_wrap=True, overflow="ellipsis"), refresh=True)
        elif session.seconds >= due:
            print(line, file=sys.stderr, flush=True)
            due = session.seconds + _SECONDS_BETWEEN_LINES

    with Live(console=console, auto_refresh=False, transient=True) as live:
        yield announce
