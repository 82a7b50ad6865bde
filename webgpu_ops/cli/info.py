"""List adapters with their features, limits and quirks, or say why there are none."""

import json
import platform
from importlib import metadata
from typing import Any

import typer
from rich.console import Console
from rich.table import Column, Table

from ..backends import load_backend
from ..backends.interface import BROWSER_LIMITS, Adapter
from ..context import Context
from ..errors import DeviceError, Error
from ..portability.drivers import diagnose
from ..portability.quirks import quirks
from ..runtime.adapters import adapters, choose_adapter
from . import _options as options


def info(
    adapter: options.AdapterName = None,
    backend: options.BackendName = "wgpu",
    as_json: options.Json = False,
) -> None:
    """List adapters with their features, limits and driver quirks.

    If there is no adapter, says why and exits with 1.
    """
    backend = backend.lower()
    found = adapters() if backend == "wgpu" else load_backend(backend).adapters()
    problems = []
    try:
        default = choose_adapter(found, adapter)
    except Error as error:
        if found and adapter is not None:
            raise
        default = None
        problems.append(str(error))
    if backend == "wgpu" and all(each.kind == "cpu" for each in found):
        problems += diagnose()
    shown = [each for each in found if adapter is None or each == default]
    described = [_describe(each, backend) | {"default": each == default} for each in shown]
    if as_json:
        report = {"versions": versions(), "adapters": described, "problems": problems}
        print(json.dumps(report, indent=2))
    else:
        print(", ".join(f"{name} {version}" for name, version in versions().items()))
        for each, facts in zip(shown, described, strict=True):
            _print(each, facts)
        print(*(f"\n{problem}\n" for problem in problems), sep="", end="")
    raise typer.Exit(0 if default else 1)


def versions() -> dict[str, str]:
    found = {name: metadata.version(name) for name in ("webgpu-ops", "wgpu", "numpy")}
    return found | {"python": platform.python_version(), "system": platform.platform()}


def _describe(adapter: Adapter, backend: str) -> dict[str, Any]:
    facts = {name: getattr(adapter, name) for name in ("name", "backend", "kind", "driver")}
    facts |= {"features": sorted(adapter.features), "limits": dict(adapter.limits)}
    try:
        with Context(adapter, backend=backend) as context:
            return facts | {"quirks": quirks(context), "error": None}
    except DeviceError as error:
        return facts | {"quirks": {}, "error": str(error)}


def _print(adapter: Adapter, facts: dict[str, Any]) -> None:
    print(f"\n{adapter}{' (default)' if facts['default'] else ''}")
    print(f"Features: {', '.join(facts['features']) or 'none'}")
    if facts["error"]:
        print(f"It cannot run kernels: {facts['error']}")
    else:
        print("Quirks:", *facts["quirks"].values() or ["None found."], sep="\n  ")
    figures = (Column(title, justify="right") for title in ("Here", "Default"))
    table = Table("Limit", *figures, box=None, pad_edge=False)
    for name, value in adapter.limits.items():
        table.add_row(name, f"{value:,}", f"{BROWSER_LIMITS[name]:,}")
    Console().print(table)
