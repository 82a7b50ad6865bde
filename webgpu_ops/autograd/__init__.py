"""Gradients: the engine, and functions to which users give their own."""

from .mode import no_grad

__all__ = ["no_grad"]
