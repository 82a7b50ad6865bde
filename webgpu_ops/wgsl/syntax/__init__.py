"""Reading WGSL: tokens, declarations, statements, expressions and their types."""

__all__: list[str] = []
