"""Prove one device: every op and variant against its reference, and then their speed."""

__all__: list[str] = []
