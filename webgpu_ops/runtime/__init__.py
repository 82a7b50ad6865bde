"""Context, Tensor and Kernel, and the queue and memory beneath them."""

__all__: list[str] = []
