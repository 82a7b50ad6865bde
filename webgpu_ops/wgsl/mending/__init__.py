"""Respell valid WGSL on which wgpu's compiler, naga, would abort, or which it would reject.

The results mean the same to every compiler, and the user's lines keep their numbers.
"""

__all__: list[str] = []
