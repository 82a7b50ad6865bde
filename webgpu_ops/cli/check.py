"""Report what would fail or differ on other devices."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from ..context import Context
from ..errors import ArgumentError, DeviceError, Error
from ..portability.checker import Checker
from ..portability.findings import RULES, Report
from . import _options as options
from ._sources import warn_of_unused


def check(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Templates, or plain WGSL.")
    ],
    plain: options.IsPlain = False,
    libraries: options.Libraries = None,
    defines: options.Defines = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", "-s", metavar="NAME=VALUE", help="The value of an override."),
    ] = None,
    accept: Annotated[
        list[str] | None,
        typer.Option(metavar="RULE", help=f"Pass over a rule's findings: {', '.join(RULES)}."),
    ] = None,
    browser: Annotated[
        bool | None,
        typer.Option(
            help="Fail without Chromium, or ask no browser. Default: ask those that are there.",
            show_default=False,
        ),
    ] = None,
    firefox: Annotated[
        bool | None,
        typer.Option(help="Fail without Firefox, or never ask it.", show_default=False),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Report what would fail or differ on other devices and in browsers.

    Prints each finding as file:line: message, and exits with 1 if there are any. To accept one,
    end its line with a comment that names its rule, such as `// check: accept tanh`.
    """
    accepted = {rule.strip().lower() for rules in accept or () for rule in rules.split(",")}
    if unknown := accepted - set(RULES):
        raise ArgumentError(f"--accept takes {', '.join(RULES)}; not {min(unknown)!r}")
    values = options.template_values(defines)
    numbers = {k: options.literal(text) for k, text in options.pairs("--set", overrides).items()}
    warn_of_unused([*values, *numbers], [*files, *(libraries or ())])
    if firefox is None and browser is False:
        firefox = False
    with ExitStack() as stack:
        compilers, notes = _open(stack, {"wgpu": None, "chromium": browser, "firefox": firefox})
        checker = Checker(compilers, accepted, numbers)
        before = libraries or ([] if plain else None)
        reports = [checker.file(path, values, before) for path in files]
    passed = not any(report.findings for report in reports)
    if as_json:
        listed = [
            vars(report) | {"findings": [finding._asdict() for finding in report.findings]}
            for report in reports
        ]
        print(json.dumps({"passed": passed, "files": listed, "notes": notes}, indent=2))
    else:
        print(*(line for report in reports for line in _lines(report)), sep="\n")
        print(*(f"Note: {note}\n" for note in notes), sep="", end="")
    raise typer.Exit(0 if passed else 1)


def _open(stack: ExitStack, needed: dict[str, bool | None]) -> tuple[dict[str, Context], list[str]]:
    """A context on each backend that is wanted and there, and a note for each that is not there."""
    wanted = [name for name, choice in needed.items() if choice is not False]
    with ThreadPoolExecutor() as pool:  # A browser takes seconds to start.
        openings = {name: pool.submit(Context, backend=name) for name in wanted}
    compilers = {
        name: stack.enter_context(opening.result())
        for name, opening in openings.items()
        if not isinstance(opening.exception(), Error)
    }
    missing = {name: openings[name].exception() for name in wanted if name not in compilers}
    for name, error in missing.items():
        if needed[name]:
            raise DeviceError(f"--{'browser' if name == 'chromium' else name}: {error}")
    return compilers, [f"{name} was not there to ask: {error}" for name, error in missing.items()]


def _lines(report: Report) -> list[str]:
    count = len(report.findings)
    outcome = f"{count} finding{'s' * (count > 1)}" if count else "ok"
    verdicts = ", ".join(f"{name}: {verdict}" for name, verdict in report.verdicts.items())
    notes = [f"{report.file}: note: {note}" for note in report.notes]
    return [*map(str, report.findings), *notes, f"{report.file}: {outcome} ({verdicts})"]
