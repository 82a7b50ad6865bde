"""Add the sanitizer's checks to a shader's text. runtime/sanitizer runs the result."""

__all__: list[str] = []
