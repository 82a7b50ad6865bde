"""Print what Mesa's compilers for six GPUs make of some kernels. See docs/gpus.md."""

import itertools
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer
from assembly import shares
from cases import all_cases
from collect import Collector, Found
from gpus import GPUS, Compiled, Compiler, Gpu, named

import webgpu_ops as wo
from webgpu_ops.cli import _options as options

# One kernel, on each GPU that would be given it.
_Rows = list[tuple[Found, Compiled]]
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
    plain: options.IsPlain = False,
    libraries: options.Libraries = None,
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
    values, collector = options.template_values(defines), Collector(gpus)
    found = itertools.chain.from_iterable(
        collector.of_file(options.load_source(Path(word), plain, libraries), values, numbers)
        if Path(word).suffix.lower() in (".wgsl", ".j2")
        else _of_cases(collector, word, variant)
        for word in what or [""]
    )
    chosen = (x for x in found if kernel.lower() in x.shader.name.lower())
    if not (kernels := _compile(chosen, gpus, assembly=bool(save) or not check)):
        raise wo.ArgumentError("no kernel of those cases matches --kernel and --variant")
    raise typer.Exit(_report(kernels, trips, check, save))


def _of_cases(collector: Collector, word: str, variant: str | None) -> Iterator[Found]:
    if not (cases := [each for each in all_cases().items() if word.lower() in each[0].lower()]):
        raise wo.ArgumentError(f"no case is named like {word!r}; --list prints them")
    for case in cases:
        yield from collector.of_variants(variant, *case) if variant else collector.of_case(*case)


def _compile(found: Iterable[Found], gpus: list[Gpu], *, assembly: bool) -> list[_Rows]:
    compilers = {gpu.name: Compiler(gpu, assembly=assembly) for gpu in gpus}
    kernels: dict[object, dict[str, Found]] = defaultdict(dict)
    for each in found:
        if kernels[each.shader[1:]].setdefault(each.gpu.name, each) is each:
            compilers[each.gpu.name].start(each.shader)
    for compiler in compilers.values():
        compiler.finish()
    return [
        [(on[name], compilers[name].result(on[name].shader)) for name in compilers if name in on]
        for on in kernels.values()
    ]


def _report(kernels: list[_Rows], trips: int, check: bool, save: Path | None) -> bool:
    failed: Counter[str] = Counter()
    for number, rows in enumerate(kernels, 1):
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
    total = sum(map(len, kernels))
    counts = ", ".join(f"{count} on {name}" for name, count in failed.items())
    print(f"{len(kernels)} kernels, {total} compilations. Spilled or failed: {counts or 'none'}.")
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
