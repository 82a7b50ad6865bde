"""Textures and samplers: their formats, their memory, and how texels travel."""

__all__: list[str] = []
