"""Run the core kernels, check them against NumPy, and time them."""

import typer
from rich.console import Console
from rich.markup import escape
from rich.table import Table

from ..bench import cases
from ..bench.measure import measure
from ._options import AdapterName, open_context

_CASES = [cases.product("", 1024, 1024, 1024), cases.gelu(1 << 22), cases.attention_gradients(256)]


def demo(adapter: AdapterName = None) -> None:
    """Run matmul, GELU and attention backward, check them against NumPy, and time them."""
    console, table, passed = Console(), Table("Kernel", "Error", "Time", "Speed", ""), True
    with open_context(adapter) as ctx:
        console.print(f"Adapter: {escape(str(ctx.adapter))}", soft_wrap=True, highlight=False)
        for case in _CASES:
            with console.status(f"Compiling and running {case.name}"):
                error, correct, seconds, rate = measure(ctx, case)
            passed &= correct
            verdict = "[green]ok" if correct else "[red]WRONG"
            speed = f"{rate:.1f} {case.unit}"
            table.add_row(case.name, f"{error:.1e}", f"{seconds * 1e3:.2f} ms", speed, verdict)
    console.print(table)
    console.print("Errors are against NumPy in float64, relative to the largest value.")
    raise typer.Exit(0 if passed else 1)
