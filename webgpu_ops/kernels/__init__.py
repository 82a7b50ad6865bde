"""Launchers: they choose a variant of a template and run it on views. No checks, no gradients."""

__all__: list[str] = []
