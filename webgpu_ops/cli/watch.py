"""Run a template again whenever it changes."""

import json
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..errors import ArgumentError, DeviceError, Error
from ..files import checked_path
from . import _options as options
from ._job import Job
from ._resources import without_format
from ._sources import sources, warn_of_unused

# An editor's save may be several events, and a link's target lies in a folder that is not watched.
_QUIET_MS, _RECHECK_MS = 100, 500


def watch(
    file: options.File,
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
    plain: options.IsPlain = False,
    libraries: options.Libraries = None,
) -> None:
    """Run a template on each save, and show its errors, time and output.

    Takes the options of `run`. The files that it imports and its inputs are watched too. Ctrl-C
    ends it.
    """
    call = {"inputs": inputs, "randoms": randoms, "outputs": outputs, "scalars": scalars}
    values, grid = options.template_values(defines), options.grid(threads, workgroups)
    job = Job(file, values, grid, call, options.pairs("--save", saves), plain, libraries or ())
    files = (without_format(text)[0] for text in options.pairs("--input", inputs).values())
    arrays = {checked_path(each, "--input") for each in files}
    saved = {checked_path(text, "--save").resolve() for text in job.saves.values()}
    if saved & {path.resolve() for path in arrays}:
        raise ArgumentError("--save would change an --input, and so start a new run for ever")
    if not file.is_file():
        raise ArgumentError(f"{file} is not a file")
    warn_of_unused(values.keys() & {"workgroup_size"}, [file])
    open_context = partial(options.open_context, adapter, backend, limits, sanitize)
    context, failed = open_context(), False
    try:
        while True:
            stamps = _stamps({*sources(file), *(libraries or ()), *arrays})
            try:
                if failed:
                    context.close()
                    context, failed = open_context(), False
                result = job.run(context)
                report = json.dumps(result.as_json()) if as_json else str(result)
            except Error as error:
                failed = isinstance(error, DeviceError)
                report = json.dumps({"error": str(error)}) if as_json else f"Error: {error}"
            heading = "" if as_json else f"\n--- {file} at {time.strftime('%X')}\n"
            print(heading + report, flush=True)
            _wait_for_change(stamps)
    except KeyboardInterrupt:
        pass
    finally:
        context.close()


def _stamps(paths: set[Path]) -> dict[Path, tuple[int, int] | None]:
    stamps: dict[Path, tuple[int, int] | None] = dict.fromkeys(paths)
    for path in paths:
        with suppress(OSError):  # Some editors save by deleting and renaming.
            status = path.stat()
            stamps[path] = status.st_mtime_ns, status.st_size
    return stamps


def _wait_for_change(stamps: dict[Path, tuple[int, int] | None]) -> None:
    """Until the files differ from `stamps`, and have stopped changing."""
    import watchfiles  # Only this command needs it.

    folders = {path.parent for path in stamps if path.parent.is_dir()} or {Path()}
    for _ in watchfiles.watch(
        *folders, recursive=False, step=_QUIET_MS, rust_timeout=_RECHECK_MS, yield_on_timeout=True
    ):
        if _stamps(set(stamps)) != stamps:
            return
