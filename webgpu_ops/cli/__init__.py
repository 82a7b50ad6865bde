"""The `webgpu-ops` command. Each public module here holds the subcommand of its name."""

import pkgutil
import sys
from importlib import import_module

import typer

from ..errors import Error

__all__: list[str] = []

_app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _name in (module.name for module in pkgutil.iter_modules(__path__)):
    if not _name.startswith("_"):
        _app.command()(getattr(import_module(f".{_name}", __name__), _name))


@_app.callback()
def _describe() -> None:
    """Write, test and run WebGPU compute kernels from Python."""


def main() -> None:
    try:
        _app(prog_name="webgpu-ops")
    except Error as error:
        sys.exit(f"webgpu-ops: {error}")
