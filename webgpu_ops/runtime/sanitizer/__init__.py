"""Run shaders that wgsl/checks has instrumented, keep their shadow state, and explain findings."""

__all__: list[str] = []
