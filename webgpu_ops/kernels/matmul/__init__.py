"""Matrix products on strided views."""

__all__: list[str] = []
