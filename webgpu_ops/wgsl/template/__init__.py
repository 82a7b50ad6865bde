"""Jinja templates: rendering in a sandbox, and errors at the template's own line."""

__all__: list[str] = []
