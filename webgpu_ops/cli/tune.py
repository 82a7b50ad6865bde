"""Tune a template, or the built-in ops, from the command line."""

import dataclasses
import inspect
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import jinja2
import numpy as np
import typer
from jinja2.sandbox import SandboxedEnvironment

from .. import ops, tuning
from ..bench.cases import Case, all_cases, matching, scale_for
from ..context import Context
from ..errors import ArgumentError
from ..files import checked_path
from ..reference import REFERENCES
from ..runtime.tuning_cache import cache_folder
from . import _options as options
from .bench import Size

# A name to report, and the arguments of `tuning.tune` after the context.
_Request = tuple[str, Any, Any, Any, Any]
_FORMAT = 1


def _option(*flags: str, metavar: str, help: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help, rich_help_panel="The search")


def tune(
    source: Annotated[
        str, typer.Argument(help="A template's file, a built-in op such as matmul, or all.")
    ],
    shapes: Annotated[
        list[str] | None,
        typer.Argument(help="An op's input shapes, as 512x768 768x3072. Default: bench's cases."),
    ] = None,
    space: Annotated[
        list[str] | None,
        _option(
            "--try",
            "-t",
            metavar="NAME=A,B",
            help="Choices for a template value or an op family, as workgroup_size=8x8,16x16.",
        ),
    ] = None,
    expect: Annotated[
        list[str] | None,
        _option("--expect", "-e", metavar="NAME=FILE", help="An output's right values, as .npy."),
    ] = None,
    tolerance: Annotated[
        float | None, _option(metavar="X", help="Default: 1e-4, or 1e-2 for float16.")
    ] = None,
    budget: Annotated[float, _option(metavar="SECONDS", help="For each template or case.")] = 60,
    retune: Annotated[
        bool, typer.Option("--retune", help="Ignore stored winners.", rich_help_panel="The search")
    ] = False,
    size: Size = None,
    plain: options.IsPlain = False,
    libraries: options.Libraries = None,
    defines: options.Defines = None,
    inputs: options.Inputs = None,
    randoms: options.Randoms = None,
    outputs: options.Outputs = None,
    scalars: options.Scalars = None,
    threads: options.Threads = None,
    workgroups: options.Workgroups = None,
    as_json: options.Json = False,
    adapter: options.AdapterName = None,
    backend: options.BackendName = "wgpu",
    limits: options.Limits = "adapter",
) -> None:
    """Find the fastest correct values for a template, or variants for a built-in op.

    The grid can be a formula of the template's values, such as --threads "1024/tile, 1024".
    """
    choices = {name: _choices(name, text) for name, text in options.pairs("--try", space).items()}
    call: dict[str, Any] = {
        "inputs": inputs,
        "randoms": randoms,
        "outputs": outputs,
        "scalars": scalars,
    }
    settings: dict[str, Any] = {"tolerance": tolerance, "budget": budget, "retune": retune}
    reports = []
    with options.open_context(adapter, backend, limits) as ctx:
        requests: Iterator[_Request]
        if re.fullmatch(r"[\w -]+", source) and not Path(source).is_file():
            if any([*call.values(), expect, defines, threads, workgroups, plain, libraries]):
                raise ArgumentError(f"there is no file {source!r}, and an op takes only shapes")
            requests = _op_requests(ctx, source.lower(), shapes, size, choices)
        else:
            if shapes or not expect:
                raise ArgumentError("a template takes no shapes, and needs --expect NAME=FILE.npy")
            fixed = {name: [value] for name, value in options.template_values(defines).items()}
            if twice := fixed.keys() & choices.keys():
                raise ArgumentError(f"both -D and --try give '{min(twice)}'")
            files = options.pairs("--expect", expect)
            reference = {name: options.read_array(file) for name, file in files.items()}
            arguments = options.arguments(ctx, **call) | _grid(threads, workgroups)
            for name in reference.keys() - arguments.keys():
                arguments[name] = ctx.tensor(np.zeros_like(reference[name]))
            path = checked_path(source, "the template")
            shader = ctx.shader(*(libraries or ()), path) if plain or libraries else path
            requests = iter([(source, shader, fixed | choices, arguments, reference)])
        for name, *given, reference in requests:
            result = tuning.tune(ctx, *given, reference=reference, **settings)
            reports.append(_report(name, result))
            if not as_json:
                print(name, result, "", sep="\n", flush=True)
    if as_json:
        report = {"format": _FORMAT, "adapter": str(ctx.adapter), "searches": reports}
        print(json.dumps(report, indent=2, default=repr))
    elif folder := cache_folder():
        print(f"The cache is in {folder}")


def _choices(name: str, text: str) -> list[Any]:
    listed = options.literal(f"[{text}]")
    # Python would read 0x8 as a number, but here x only ever stands between sizes.
    if isinstance(listed, list) and "x" not in text.lower():
        return listed
    parts = [part.strip() for part in text.split(",")]
    if name == "workgroup_size":
        return [options.sizes(f"--try {name}", part) for part in parts]
    return [options.literal(part) for part in parts]


def _grid(threads: str | None, workgroups: str | None) -> dict[str, Any]:
    name, text = ("threads", threads) if workgroups is None else ("workgroups", workgroups)
    if text is None or None not in (threads, workgroups) or re.fullmatch(r"[\d\s,xX×()]*", text):
        return options.grid(threads, workgroups)

    def extent(**values: Any) -> list[int]:
        try:
            environment = SandboxedEnvironment(undefined=jinja2.StrictUndefined)
            sizes: Any = environment.compile_expression(f"[{text}]")(values)
            return [math.ceil(size + 0) for size in sizes]
        except Exception as error:  # A formula can raise anything.
            raise ArgumentError(f"--{name} {text!r}: {error}") from None

    return {name: extent}


def _op_requests(
    ctx: Context, name: str, shapes: list[str] | None, size: str | None, choices: dict[str, Any]
) -> Iterator[_Request]:
    if not shapes:
        cases = matching(all_cases(scale_for(ctx.adapter, size)), [] if name == "all" else [name])
        cases = [case for case in cases if not case.prepare]
        if not cases:
            raise ArgumentError(f"{name} has no variants of its own; it shares gelu's")
    elif name in REFERENCES:
        cases = [_custom_case(name, shapes)]
    else:
        raise ArgumentError(f"{name!r} is neither a file nor one of {', '.join(REFERENCES)}")
    for case in cases:
        yield case.name, case.run, choices, case.inputs(ctx), case.expected


def _custom_case(name: str, texts: list[str]) -> Case:
    shapes = [options.sizes("a shape", text.partition(":")[0]) for text in texts]
    types = {text.partition(":")[2].lower() for text in texts} - {""} or {"float32"}
    if types not in ({"float16"}, {"float32"}):
        raise ArgumentError(f"the shapes' type must be float32 or float16, not {sorted(types)}")
    op = getattr(ops, name)
    try:
        inspect.signature(op).bind(*shapes)
    except TypeError as error:
        raise ArgumentError(f"{name} cannot be called on {len(shapes)} tensors: {error}") from None
    label, twin = " ".join([name, *texts]), REFERENCES[name].function
    return Case(label, shapes, op, twin, 0, "GB/s", types.pop())


def _report(name: str, result: tuning.Tuning) -> dict[str, Any]:
    return {
        "name": name,
        "values": result.values,
        "seconds": result.seconds,
        "cached": result.cached,
        "complete": result.complete,
        "trials": [dataclasses.asdict(trial) for trial in result.trials],
    }
