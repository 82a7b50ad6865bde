"""Import what an optional extra brings, or say how to install it."""

from importlib import import_module
from types import ModuleType

from .errors import Error

__all__: list[str] = []


def require(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise Error(f'{error}. In a clone of webgpu-ops, run: pip install ".[{extra}]"') from None
