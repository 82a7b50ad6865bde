"""Run a template once."""

import json
import re
from typing import Annotated

import typer

from ..runtime.dispatch.templates import seen_by_template
from . import _options as options
from ._job import Job
from ._sources import warn_of_unused


def run(
    file: options.File,
    plain: options.IsPlain = False,
    libraries: options.Libraries = None,
    defines: options.Defines = None,
    inputs: options.Inputs = None,
    randoms: options.Randoms = None,
    outputs: options.Outputs = None,
    scalars: options.Scalars = None,
    threads: options.Threads = None,
    workgroups: options.Workgroups = None,
    saves: options.Saves = None,
    adapter: options.AdapterName = None,
    backend: options.BackendName = "wgpu",
    limits: options.Limits = "adapter",
    sanitize: options.Sanitize = False,
    as_json: options.Json = False,
    wgsl: Annotated[
        bool, typer.Option("--wgsl", help="Print the rendered WGSL, and run nothing.")
    ] = False,
) -> None:
    """Run a template once, then summarise or save what it wrote.

    For example: webgpu-ops run scale.wgsl -i x=x.npy -o y=1000 -s a=2 --threads 1000
    """
    values = options.template_values(defines)
    # The kernel knows which other names go unused.
    warn_of_unused([x for x in values if wgsl or x == "workgroup_size"], [file, *(libraries or ())])
    if wgsl:
        source = options.load_source(file, plain, libraries).render(seen_by_template(**values))
        if values.get("precision") == "f16" and not re.search(r"^\s*enable\b.*f16", source, re.M):
            source = f"enable f16;\n{source}"
        print(json.dumps({"wgsl": source}) if as_json else source)
        return
    call = {"inputs": inputs, "randoms": randoms, "outputs": outputs, "scalars": scalars}
    grid, targets = options.grid(threads, workgroups), options.pairs("--save", saves)
    job = Job(file, values, grid, call, targets, plain, libraries or ())
    with options.open_context(adapter, backend, limits, sanitize) as context:
        result = job.run(context)
    print(json.dumps(result.as_json(), indent=2) if as_json else result)
