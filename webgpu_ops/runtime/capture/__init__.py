"""Work kept as data, to run again without the Python that made it."""

__all__: list[str] = []
