"""Float64 NumPy twins of the ops, with sample inputs. Nothing here uses a device."""

import pkgutil
from importlib import import_module

from .record import Reference

__all__: list[str] = []

# Any module here can have a list named REFERENCES.
REFERENCES: dict[str, Reference] = {
    reference.name: reference
    for module in pkgutil.iter_modules(__path__, f"{__name__}.")
    for reference in getattr(import_module(module.name), "REFERENCES", ())
}
