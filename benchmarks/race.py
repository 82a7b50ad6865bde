"""Race the public ops against tinygrad, ONNX Runtime and PyTorch. Needs the `bench` extra.

Each contestant tries its ways of doing a case (layouts, compiled or not). Those with right values
take turns, and its best time counts. Rows are saved as they finish, and replace only the same rows
of the same adapter. Exits with 1 if one of our cases fails or misses its target.
"""

import os
import platform
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from racing import results
from racing.cases import RAGGED_SHARE, Case, Unable, all_cases
from racing.lanes import CONTESTANTS, Lane
from racing.results import OURS

from webgpu_ops.dtypes import Array
from webgpu_ops.tuning._compare import mismatch

MOST_ROUNDS = 20
# A way that starts this many times slower than the contestant's best is not timed again.
HOPELESS = 1.5
# Whose results are the standard where NumPy has none, in order of preference.
JUDGES = ("torch-cpu", "tinygrad")


@dataclass
class Entry:
    lane: Lane
    way: str
    times: list[float]
    values: list[Array]


def warmed_up(lane: Lane, case: Case, quick: bool, skipped: list[str]) -> list[Entry]:
    lane.revive()
    entries, failure = [], Unable("all its ways were left out")
    for way in lane.ask("load", case.key, quick):
        if way in skipped:
            continue
        try:
            seconds, values = lane.ask("warm_up", way)
            entries.append(Entry(lane, way, [seconds], values))
        except Unable as error:
            print(f"  {lane.name}, {way}: {error}", flush=True)
            failure = error
            if not lane.alive:
                break
    if not entries:
        raise failure
    return entries


def standard(case: Case, entries: list[Entry]) -> list[Array] | None:
    if case.expected is None:
        return next((e.values for name in JUDGES for e in entries if e.lane.name == name), None)
    expected = case.expected(*(array.astype("float64") for array in case.inputs()))
    return expected if isinstance(expected, list) else [expected]


def fault_in(entry: Entry, expected: list[Array] | None, tolerance: float) -> str:
    if expected is None:
        return f"its values need {' or '.join(JUDGES)} to check them"
    pairs = zip(entry.values, expected, strict=True)
    faults = (mismatch(np.asarray(x), np.asarray(y), "result", tolerance) for x, y in pairs)
    return next((f"wrong values: {fault}" for fault in faults if fault), "")


def take_turns(entries: list[Entry], calls: int, budget: float) -> None:
    """Each entry runs again while that fits its budget."""
    for _ in range(MOST_ROUNDS - 1):
        for entry in entries:
            best = min(min(other.times) for other in entries if other.lane is entry.lane)
            hopeful = len(entry.times) < 2 or min(entry.times) <= HOPELESS * best
            if hopeful and calls * (sum(entry.times[1:]) + min(entry.times)) <= budget:
                time.sleep(0.01)  # The last contestant's threads may still be spinning.
                with suppress(Unable):
                    entry.times.append(entry.lane.ask("time", entry.way))


def race(
    lanes: list[Lane], case: Case, quick: bool, budget: float, skipped: list[str]
) -> dict[str, Any]:
    entries, outcomes = [], dict[str, dict[str, Any]]()
    for lane in lanes:
        try:
            entries += warmed_up(lane, case, quick, skipped)
        except Unable as error:
            outcomes[lane.name] = {"reason": str(error)}
    expected, right = standard(case, entries), []
    for entry in entries:
        if fault := fault_in(entry, expected, case.tolerance):
            print(f"  {entry.lane.name}, {entry.way}: {fault}", flush=True)
            outcomes[entry.lane.name] = {"reason": fault}
        else:
            right.append(entry)
    take_turns(right, case.calls, budget)
    for entry in sorted(right, key=lambda entry: -min(entry.times)):
        best = {"seconds": min(entry.times), "way": entry.way, "rounds": len(entry.times)}
        outcomes[entry.lane.name] = best
    target = None if quick else case.target
    row = {"title": case.title, "target": target, "shapes": case.shapes, "entries": outcomes}
    return row | ({"tokens": case.settings["tokens"]} if "tokens" in case.settings else {})


def chosen(option: str, text: str, known: list[str]) -> list[str]:
    words = text.lower().replace(",", " ").split()
    if unknown := [word for word in words if word not in known]:
        raise typer.BadParameter(f"{unknown[0]} is none of {', '.join(known)}", param_hint=option)
    return words


def main(
    only: Annotated[str, typer.Option(help="Cases to run, such as matmul,gelu.")] = "",
    skip: Annotated[str, typer.Option(help="Cases or peers to leave out.")] = "",
    seconds: Annotated[float, typer.Option(help="For timing each way, after two calls.")] = 5,
    patience: Annotated[float, typer.Option(help="Seconds to wait for those two calls.")] = 1200,
    torch_compile: Annotated[bool, typer.Option(help="Also try torch.compile.")] = True,
    quick: Annotated[bool, typer.Option(help="Tiny sizes, to test the race itself.")] = False,
    out: Annotated[Path | None, typer.Option(help="Default: benchmarks/results.json.")] = None,
) -> None:
    os.environ.setdefault("WEBGPU_OPS_CACHE", "off")  # Nobody is tuned.
    keys = [case.key for case in all_cases(quick)]
    wanted = chosen("--only", only, keys) or keys
    left_out = chosen("--skip", skip, [*keys, *(name for name in CONTESTANTS if name != OURS)])
    path = out or (Path(tempfile.mkdtemp(), "quick.json") if quick else results.DEFAULT_PATH)
    adapters = results.read(path) if path.exists() else {}
    with ExitStack() as stack:
        lanes, about, rows = [], {}, {}
        for name in (name for name in CONTESTANTS if name not in left_out):
            try:
                lanes.append(Lane(name, patience))
                stack.callback(lanes[-1].close)
                about[name] = lanes[-1].about
            except Unable as error:
                print(f"{name} cannot run: {error}", flush=True)
                if name == OURS:
                    sys.exit(1)
                about[name] = {"reason": str(error)}
        section = adapters.setdefault(about[OURS]["device"], {"contestants": {}, "cases": {}})
        section["machine"] = f"{platform.platform()}, {os.cpu_count()} cores"
        section["contestants"] |= about
        for case in all_cases(quick):
            if case.key in wanted and case.key not in left_out:
                start, skipped = time.monotonic(), [] if torch_compile else ["torch.compile"]
                row = race(lanes, case, quick, 0 if quick else seconds, skipped)
                section["cases"][case.key] = rows[case.key] = row
                results.write(path, adapters)
                print(f"{case.title}: done in {time.monotonic() - start:.0f} s", flush=True)
    print(f"\n{about[OURS]['device']}\n\n{results.markdown(section)}\n\nSaved in {path}")
    failed = any(results.seconds(row, OURS) is None for row in rows.values())
    slow = (
        any(map(results.missed, rows.values())) or (results.ragged_share(rows) or 1) < RAGGED_SHARE
    )
    raise typer.Exit(int(failed or (slow and not quick)))


if __name__ == "__main__":
    typer.run(main)
