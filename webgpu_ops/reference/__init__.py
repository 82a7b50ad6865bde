"""Float64 NumPy twins of the ops, with sample inputs. Nothing here uses a device."""

from . import attention, elementwise, lstm, matmul, movement, rows
from .record import Reference

__all__: list[str] = []

REFERENCES: dict[str, Reference] = {
    reference.name: reference
    for family in (attention, elementwise, lstm, matmul, movement, rows)
    for reference in family.REFERENCES
}
