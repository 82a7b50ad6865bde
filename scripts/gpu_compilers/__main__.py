"""Print what Mesa's compilers for six GPUs make of some kernels. See docs/gpus.md."""

import os
import sys
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer
from assembly import shares
from cases import all_cases
from collect import Collector, Found
from gpus import GPUS, Compiled, Gpu, compile_all, named

import webgpu_ops as wo
from webgpu_ops.cli import _options as options

_ROW = "  {:8}{:>10}{:>8}{:>11}{:>14}{:>10}{:>12}"
_HEAD = "", "registers", "spills", "occupancy", "instructions", "hot loop", "whole step"


def main(
    what: Annotated[
        list[str] | None,
        typer.Argument(
            help="WGSL files or templates, or text in cases' names. Default: all cases."
        ),
    ] = None,
    gpu: Annotated[list[str] | None, typer.Option(help="Only for this GPU.")] = None,
    kernel: Annotated[str, typer.Option(help="Only kernels with this text in their name.")] = "",
    variant: Annotated[
        str | None, typer.Option(help="Force the variants that match, such as 'tiled-*'.")
    ] = None,
    defines: options.Defines = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", "-s", metavar="NAME=VALUE", help="The value of an override."),
    ] = None,
    trips: Annotated[int, typer.Option(min=1, help="Passes of an inner loop in a whole step.")] = 4,
    check: Annotated[bool, typer.Option("--check", help="Print only kernels that spill.")] = False,
    save: Annotated[Path | None, typer.Option(help="A folder for the WGSL and assembly.")] = None,
    list_cases: Annotated[bool, typer.Option("--list", help="Print the cases' names.")] = False,
) -> None:
    """Exits with 1 if a kernel spills or fails to compile. All figures are static counts."""
    wanted = [named(name) for name in gpu or ()]
    gpus = [each for each in GPUS if each in wanted or not wanted]
    if list_cases:
        print(*all_cases(), sep="\n")
        return
    numbers = {k: options.literal(text) for k, text in options.pairs("--set", overrides).items()}
    collector, cases, found = Collector(gpus), all_cases(), []
    for word in what or [""]:
        if Path(word).suffix.lower() in (".wgsl", ".j2"):
            found += collector.of_file(Path(word), options.template_values(defines), numbers)
            continue
        if not (chosen := [name for name in cases if word.lower() in name.lower()]):
            raise wo.ArgumentError(f"no case is named like {word!r}; --list prints them")
        for name in chosen:
            if variant:
                found += collector.of_variants(variant, name, cases[name])
            else:
                found += collector.of_case(name, cases[name])
    found = _first_of_each(x for x in found if kernel.lower() in x.shader.name.lower())
    if not found:
        raise wo.ArgumentError("no kernel of those cases matches --kernel and --variant")
    raise typer.Exit(_report(found, gpus, trips, check, save))


def _first_of_each(found: Iterable[Found]) -> list[Found]:
    first: dict[object, Found] = {}
    for each in found:
        first.setdefault((each.shader[1:], each.gpu.name), each)
    return [*first.values()]


def _report(
    found: list[Found], gpus: list[Gpu], trips: int, check: bool, save: Path | None
) -> bool:
    def compile_for(gpu: Gpu) -> list[tuple[Found, Compiled]]:
        own = [each for each in found if each.gpu is gpu]
        results = compile_all(gpu, [each.shader for each in own], assembly=bool(save) or not check)
        return [*zip(own, results, strict=True)]

    kernels: dict[object, list[tuple[Found, Compiled]]] = {x.shader[1:]: [] for x in found}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for results in pool.map(compile_for, gpus):
            for each, result in results:
                kernels[each.shader[1:]].append((each, result))
    failed: Counter[str] = Counter()
    for number, rows in enumerate(kernels.values(), 1):
        bad = [(each, result) for each, result in rows if result.spills or result.error]
        failed.update(each.gpu.name for each, _ in bad)
        if shown := bad if check else rows:
            print(f"{number}. {shown[0][0].shader.name}, in {shown[0][0].case}")
            print(
                _ROW.format(*_HEAD), *(_row(x.gpu, result, trips) for x, result in shown), sep="\n"
            )
        for each, result in shown if save else ():
            save.mkdir(parents=True, exist_ok=True)
            (save / f"{number}.wgsl").write_text(each.shader.source, encoding="utf-8")
            (save / f"{number}.{each.gpu.name}.txt").write_text(result.assembly, encoding="utf-8")
    counts = ", ".join(f"{count} on {name}" for name, count in failed.items())
    print(
        f"{len(kernels)} kernels, {len(found)} compilations. Spilled or failed: {counts or 'none'}."
    )
    return bool(failed)


def _row(gpu: Gpu, result: Compiled, trips: int) -> str:
    if result.error:
        return f"  {gpu.name:8}{result.error}"
    found = ("" if x is None else f"{x:.0%}" for x in shares(gpu.vendor, result.assembly, trips))
    return _ROW.format(gpu.name, *result[:4], *found).rstrip()


try:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(main)
    app()
except wo.Error as error:
    print(f"gpu_compilers: {error}", file=sys.stderr)
    sys.exit(2)
