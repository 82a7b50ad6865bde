"""Helpers for testing kernels."""
