"""Helpers for testing kernels. They need no pytest; the fixtures are in `plugin`."""

from importlib import import_module
from typing import TYPE_CHECKING

# Names load on first use, because pytest imports this package into every suite for its plugin.
if TYPE_CHECKING:
    from ._compare import assert_close
    from ._gradients import check_gradients

_HOMES = {"assert_close": "_compare", "check_gradients": "_gradients"}

__all__ = ["assert_close", "check_gradients"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return getattr(import_module(f".{_HOMES[name]}", __name__), name)
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return __all__
