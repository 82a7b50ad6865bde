"""Bounded caches, on `functools.lru_cache`: it is fast, and safe under threads and Ctrl-C."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Generic, TypeVar

__all__: list[str] = []

T = TypeVar("T")


class Cache(Generic[T]):
    """For values that a key alone is not enough to make. The least recently used goes first."""

    def __init__(self, size: int) -> None:
        # A key's entry is a list, which is empty until the caller appends the value.
        self.entry = lru_cache(size)(self._new_entry)
        self.clear = self.entry.cache_clear

    @staticmethod
    def _new_entry(key: Hashable) -> list[T]:
        return []
