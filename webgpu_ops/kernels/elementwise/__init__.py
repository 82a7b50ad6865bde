"""Formulas: the table of rules, their types and gradients, and the kernel that runs them."""

__all__: list[str] = []
