"""The report as Markdown that also reads well in a terminal."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

_MOST_FAILURES, _MOST_LINES, _MOST_NAMES = 20, 10, 12


def lines(report: dict[str, Any]) -> Iterator[str]:
    yield f"Adapter: {report['adapter']}"
    yield f"Features: {', '.join(report['features']) or 'none'}"
    yield ", ".join(f"{name} {version}" for name, version in report["versions"].items())
    failures = [check for check in report["checks"] if check["status"] != "ok"]
    yield from _counts(report)
    yield from _timings(report["timings"])
    yield from _skipped(report["skipped"])
    yield from _failures(failures)
    outcome = f"{len(failures):,} of {len(report['checks']):,} checks failed"
    verdict = "Passed" if report["passed"] else "FAILED"
    yield (
        f"\n{verdict}: {outcome} and {len(report['skipped']):,} were skipped, "
        f"in {report['seconds']:.0f} s."
    )


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    yield ""
    for row in (rows[0], ["-" * width for width in widths], *rows[1:]):
        yield f"| {' | '.join(map(str.ljust, row, widths))} |"


def _counts(report: dict[str, Any]) -> Iterator[str]:
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for each in (*report["checks"], *report["skipped"]):
        groups[each["group"]][each.get("status", "skipped")] += 1
    columns = ("ok", "wrong", "error", "skipped")
    rows = ([group, *(str(counts[key]) for key in columns)] for group, counts in groups.items())
    yield from _table([["Checks", *map(str.title, columns)], *rows])


def _timings(timings: list[dict[str, Any]]) -> Iterator[str]:
    def milliseconds(row: dict[str, Any] | None) -> str:
        return f"{row['seconds'] * 1e3:.3f}" if row else ""

    peer = next((row["library"] for row in timings if row["library"] != "webgpu-ops"), None)
    rows = [["Case", "ms", "Speed", "PyTorch ms", "Fastest other variant", "ms"]]
    for name in dict.fromkeys(row["name"] for row in timings):
        found = sorted((row for row in timings if row["name"] == name), key=lambda r: r["seconds"])
        plain = {row["library"]: row for row in found if not row["variant"]}
        ours, best = plain.get("webgpu-ops"), next((row for row in found if row["variant"]), None)
        speed = f"{ours['rate']:.1f} {ours['unit']}" if ours else ""
        times = milliseconds(ours), speed, milliseconds(plain.get(peer))
        rows.append([name, *times, best["variant"] if best else "", milliseconds(best)])
    if timings:
        yield from _table(rows if peer else [row[:3] + row[4:] for row in rows])
    if peer:
        yield f"\nBeside {peer}."


def _skipped(skipped: list[dict[str, str]]) -> Iterator[str]:
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for each in skipped:
        # An op is named once, whatever the number of its samples.
        names[f"{each['group']} ({each['reason']})"][each["name"].partition("(")[0]] = None
    if names:
        yield "\nSkipped:"
    for heading, found in names.items():
        more = f", and {len(found) - _MOST_NAMES} more" if len(found) > _MOST_NAMES else ""
        yield f"- {heading}: {', '.join(list(found)[:_MOST_NAMES])}{more}"


def _failures(failures: list[dict[str, Any]]) -> Iterator[str]:
    for each in failures[:_MOST_FAILURES]:
        yield f"\n{each['status'].upper()} in {each['group']}: {each['name']}\n"
        yield textwrap.indent("\n".join(each["detail"].splitlines()[:_MOST_LINES]), "    ")
    if len(failures) > _MOST_FAILURES:
        yield f"\n{len(failures) - _MOST_FAILURES} more failed. --json lists them all."
