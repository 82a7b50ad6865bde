"""WGSL as text: rendering, parsing and rewriting. Nothing here touches a device."""

__all__: list[str] = []
