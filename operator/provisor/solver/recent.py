"""A cache of the most recently used values that is bounded by their size as well as their number."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """The latest value is kept whatever its size."""

    def __init__(self, most: int, most_size: int) -> None:
        self._most, self._most_size = most, most_size
        self._entries: dict[Hashable, tuple[int, T]] = {}

    def get(self, key: Hashable, size: int, build: Callable[[], T]) -> T:
        if (entry := self._entries.pop(key, None)) is None:
            # Room is made first, so that the old values and the new are never all in memory.
            total = size + sum(each[0] for each in self._entries.values())
            while self._entries and (len(self._entries) >= self._most or total > self._most_size):
                total -= self._entries.pop(next(iter(self._entries)))[0]
            entry = size, build()
        self._entries[key] = entry
        return entry[1]
