"""`Size`s among a kernel's arguments. A launch runs at their values, and keeps them for export."""

from typing import Any

from ...errors import ArgumentError
from ..dims import plain, refuse_in_compile
from ..sizes import Size, find_size
from .launch import Variable


def without_sizes(threads: Any, workgroups: Any) -> tuple[Any, Any, Any]:
    """Both as plain numbers, and then the three extents that were given, if any is a Size."""
    given = workgroups if threads is None else threads
    if find_size(given) is None or not isinstance(given, tuple | list | Size):
        return threads, workgroups, None
    refuse_in_compile(given)
    extent = [given] if isinstance(given, Size) else given
    for size in extent:
        # In Python an empty grid is skipped, so a recording would miss it.
        if isinstance(size, Size) and size.value < 1:
            raise ArgumentError(f"in a grid, {size!r} must be at least 1; give it a larger value")
    sized = (*extent, 1, 1)[:3]
    return (None, plain(extent), sized) if threads is None else (plain(extent), None, sized)


def uniform_variable(size: Size, scalar: str, name: str) -> Variable:
    refuse_in_compile(size)
    if scalar not in ("u32", "i32", "f32"):
        raise ArgumentError(f"'{name}' has type {scalar}, but {size!r} needs u32, i32 or f32")
    return Variable(size.value, scalar, size)
