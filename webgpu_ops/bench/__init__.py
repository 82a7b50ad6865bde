"""Check and time the built-in ops on one adapter, and measure that adapter's peaks."""

__all__: list[str] = []
