"""From a kernel's call to the commands that run it."""

__all__: list[str] = []
