"""Attention's variants."""

__all__: list[str] = []
