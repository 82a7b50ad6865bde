"""The `webgpu-ops` command."""

import sys

import typer

from ..errors import Error
from .demo import demo

__all__: list[str] = []

_app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
_app.command()(demo)


@_app.callback()
def _describe() -> None:
    """Write, test and run WebGPU compute kernels from Python."""


def main() -> None:
    try:
        _app(prog_name="webgpu-ops")
    except Error as error:
        sys.exit(f"webgpu-ops: {error}")
