"""Gradients: the engine, and functions to which users give their own."""

from .engine import no_grad

__all__ = ["no_grad"]
