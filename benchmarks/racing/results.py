"""The race's JSON file: for each adapter, its contestants and a row for each case."""

import json
import sys
from pathlib import Path
from typing import Any

from webgpu_ops.files import replacing

from .cases import RAGGED_SHARE, all_cases

OURS = "webgpu-ops"
DEFAULT_PATH = Path(__file__).parent.parent / "results.json"
_FORMAT = 1


def read(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        if content["format"] != _FORMAT:
            sys.exit(f"{path} has format {content['format']}; this script reads {_FORMAT}")
        return dict(content["adapters"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"cannot read results from {path}: {error!r}")


def write(path: Path, adapters: dict[str, Any]) -> None:
    text = json.dumps({"format": _FORMAT, "adapters": adapters}, indent=1, ensure_ascii=False)
    with replacing(path) as temporary:
        temporary.write_text(text + "\n", encoding="utf-8")


def in_order(rows: dict[str, Any]) -> list[dict[str, Any]]:
    return [rows[case.key] for case in all_cases(quick=False) if case.key in rows]


def seconds(row: dict[str, Any], name: str) -> float | None:
    found: float | None = row["entries"].get(name, {}).get("seconds")
    return found


def lead(row: dict[str, Any], peer: str) -> float | None:
    """How many times faster than the peer we were."""
    ours, theirs = seconds(row, OURS), seconds(row, peer)
    return theirs / ours if ours and theirs else None


def missed(row: dict[str, Any]) -> bool:
    ratio = lead(row, "tinygrad")
    return bool(ratio and row["target"] and ratio < row["target"])


def ragged_share(rows: dict[str, Any]) -> float | None:
    if not {"matmul", "ragged"} <= rows.keys():
        return None
    aligned, ragged = (seconds(rows[key], OURS) for key in ("matmul", "ragged"))
    sides = rows["ragged"]["shapes"][0][0] / rows["matmul"]["shapes"][0][0]
    return float(sides**3 * aligned / ragged) if aligned and ragged else None


def figure(value: float) -> str:
    """Three digits, with no exponent."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def markdown(section: dict[str, Any]) -> str:
    rows, about = in_order(section["cases"]), section["contestants"]
    names = [name for name in about if any(seconds(row, name) for row in rows)]
    titles = [f"{name} {about[name].get('version', '')}, ms" for name in names]
    table = [["Case", *titles, "Lead over tinygrad", "Target"], ["---"] * (len(names) + 3)]
    reasons: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        times = [figure(1e3 * s) if (s := seconds(row, name)) else "–" for name in names]
        ratio = lead(row, "tinygrad")
        target = f"{row['target']}×{', missed' * missed(row)}" if row["target"] else ""
        table.append([row["title"], *times, f"{figure(ratio)}×" if ratio else "–", target])
        for name, entry in row["entries"].items():
            if "reason" in entry:
                reasons.setdefault((name, entry["reason"]), []).append(row["title"])
    notes = [f"{name} did not run: {a['reason']}" for name, a in about.items() if "reason" in a]
    notes += [f"{name} ({'; '.join(titles)}): {why}" for (name, why), titles in reasons.items()]
    if share := ragged_share(section["cases"]):
        notes.insert(0, f"The ragged matmul runs at {share:.0%} of the aligned rate")
        notes[0] += f"; the target is {RAGGED_SHARE:.0%}"
    if (row := section["cases"].get("generation")) and (taken := seconds(row, OURS)):
        notes.insert(0, f"We generate {figure(row['tokens'] / taken)} tokens a second")
    shown = None if "tinygrad" in names else -2
    lines = [f"| {' | '.join(cells[:shown])} |" for cells in table]
    return "\n".join([*lines, "", *(f"- {note.rstrip('.')}." for note in notes)]).rstrip()
