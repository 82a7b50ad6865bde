"""The `webgpu-ops` command. Each public module here holds the subcommand of its name."""

import io
import pkgutil
import sys
from importlib import import_module, metadata
from typing import Annotated

import typer

from ..errors import Error

__all__: list[str] = []

_app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _name in (module.name for module in pkgutil.iter_modules(__path__)):
    if not _name.startswith("_"):
        _app.command()(getattr(import_module(f".{_name}", __name__), _name))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"webgpu-ops {metadata.version('webgpu-ops')}")
        raise typer.Exit


@_app.callback()
def _describe(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Write, test, tune and ship WebGPU compute kernels from Python."""


def main() -> None:
    # Redirected output on Windows has a legacy encoding, and paths and shaders can hold anything.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _app(prog_name="webgpu-ops")
    except Error as error:
        sys.exit(f"webgpu-ops: {error}")
