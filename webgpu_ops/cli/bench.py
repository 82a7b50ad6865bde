"""Time the built-in ops against the adapter's own peaks."""

import json
import math
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Column, Table

from ..bench.cases import Case, all_cases, matching, scale_for
from ..bench.measure import measure
from ..bench.peaks import peaks
from ..context import Context
from ..errors import LimitError
from ._options import AdapterName, BackendName, Json, Limits, open_context

_FORMAT = 1

Size = Annotated[
    str | None,
    typer.Option(
        "--size",
        metavar="NAME",
        help="Of the built-in cases: tiny, small, medium or large. Default: by the adapter's kind.",
    ),
]


def bench(
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="Run the cases whose names hold this. Can be repeated."),
    ] = None,
    size: Size = None,
    as_json: Json = False,
    adapter: AdapterName = None,
    backend: BackendName = "wgpu",
    limits: Limits = "adapter",
) -> None:
    """Check and time the built-in ops, and compare them with the peaks of this adapter."""
    with open_context(adapter, backend, limits) as ctx:
        scale = scale_for(ctx.adapter, size)
        cases, rows = matching(all_cases(scale), only), []
        with Console(stderr=True).status("Measuring the peaks", refresh_per_second=2) as status:
            best = peaks(ctx, scale)
            for number, case in enumerate(cases, 1):
                status.update(f"{number}/{len(cases)} {case.name}")
                rows.append(_row(ctx, case, best[case.unit]))
    report = {"format": _FORMAT, "adapter": str(ctx.adapter), "peaks": best, "cases": rows}
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)
    raise typer.Exit(int(any(row["status"] == "wrong" for row in rows)))


def _row(ctx: Context, case: Case, peak: float) -> dict[str, Any]:
    try:
        error, correct, seconds, rate = measure(ctx, case)
    except LimitError as refusal:
        return {"name": case.name, "status": "skipped", "reason": str(refusal)}
    return {
        "name": case.name,
        "status": "ok" if correct else "wrong",
        "error": error if math.isfinite(error) else None,
        "seconds": seconds,
        "rate": rate,
        "unit": case.unit,
        "share_of_peak": rate / peak,
    }


def _print(report: dict[str, Any]) -> None:
    numbers = (Column(name, justify="right") for name in ("ms", "Speed", "Of peak"))
    table, notes = Table("Case", *numbers, "Values", box=None, pad_edge=False), []
    for row in report["cases"]:
        if row["status"] == "skipped":
            table.add_row(row["name"], "", "", "", "skipped")
            notes.append(f"{row['name']}: {row['reason']}")
            continue
        table.add_row(
            row["name"],
            f"{row['seconds'] * 1e3:.3f}",
            f"{row['rate']:.2f} {row['unit']:7}",
            f"{row['share_of_peak']:.0%}",
            "[green]ok" if row["status"] == "ok" else "[red]WRONG",
        )
    arithmetic, copying = report["peaks"]["GFLOP/s"], report["peaks"]["GB/s"]
    print(f"Adapter: {report['adapter']}")
    print(f"Peaks: {arithmetic:.1f} GFLOP/s of multiply-adds, {copying:.2f} GB/s of copying\n")
    Console().print(table)
    print("", "GB/s counts the bytes that an op must move, each once.", *notes, sep="\n")
