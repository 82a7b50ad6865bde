"""Find what would fail or differ on another device: in a shader, and in a driver."""

__all__: list[str] = []
