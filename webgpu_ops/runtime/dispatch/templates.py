"""From the keyword arguments of `Context.kernel` to a kernel."""

import warnings
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...errors import ArgumentError, caller_level
from ...wgsl.template.plain import Plain
from ...wgsl.template.render import Template
from .grid import triple
from .kernel import Kernel

if TYPE_CHECKING:
    from ..context import DeviceContext

_PRECISIONS = ("f32", "f16", "i32", "u32")
_SIZE_NAMES = ("workgroup_size", "workgroupSize")


class _Default(int):
    """Unlike the same number from a caller, it sets no override."""


DEFAULT_SIZE: int = _Default(256)


def seen_by_template(
    workgroup_size: Any = 256, precision: str = "f32", entry_point: Any = None, **values: Any
) -> dict[str, Any]:
    """What a template sees, given the keyword arguments of `Context.kernel`."""
    if not isinstance(precision, str) or precision not in _PRECISIONS:
        choices = " or ".join(map(repr, _PRECISIONS))
        raise ArgumentError(f"precision must be {choices}, not {precision!r}")
    if not isinstance(entry_point, str | None):
        raise ArgumentError(f"entry_point must be a function's name, not {entry_point!r}")
    size = ", ".join(map(str, triple(workgroup_size, "workgroup_size", least=1)))
    return {"precision": precision, "workgroupSize": size, **values}


def offered_to_overrides(options: Mapping[str, Any]) -> dict[str, Any]:
    """The values that set an override of their name, unless the template reads them."""
    values = dict(options)
    for name in "precision", "entry_point":
        values.pop(name, None)
    if (size := values.pop("workgroup_size", DEFAULT_SIZE)) is not DEFAULT_SIZE:
        width, *others = triple(size, "workgroup_size", least=1)
        values = dict.fromkeys(_SIZE_NAMES, width) | values if others == [1, 1] else values
    return values


def template_kernel(
    context: "DeviceContext", source: str | Path | Template | Plain, options: Mapping[str, Any]
) -> Kernel:
    """As `Context.kernel`, without its warning."""
    context._queue.check_open()
    values, entry_point = seen_by_template(**options), options.get("entry_point")
    offered = offered_to_overrides(options)
    loaded = source if isinstance(source, Template | Plain) else Template.load(source)
    return Kernel(context, loaded, values, entry_point=entry_point, offered=offered)


def unused_values(kernel: Kernel) -> list[str]:
    """A sentence for each. A misspelt value would otherwise leave a default in force, unseen."""
    sentences = []
    for name in sorted(kernel._unread - kernel._signature._accepted - {*_SIZE_NAMES}):
        known = {each.lower(): each for each in kernel._interface.overrides}
        hint = "".join(f". Is it {known[x]}?" for x in get_close_matches(name.lower(), known, 1))
        sentences.append(
            f"{name} has no effect: no template reads it, and no override has that name{hint}"
        )
    return sentences


def warn_of_unused(kernel: Kernel) -> Kernel:
    for sentence in unused_values(kernel):
        warnings.warn(f"{kernel._name}: {sentence}", RuntimeWarning, stacklevel=caller_level())
    return kernel
