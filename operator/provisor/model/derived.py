"""A cache that belongs to one object, and is freed with it."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")
_MOST_USERS = 4096


class Derived:
    """Keeps the latest value that each user asked for. Users with equal inputs share one value."""

    def __init__(self) -> None:
        self._latest: dict[Hashable, tuple[object, Any]] = {}

    def get(self, user: Hashable, inputs: object, build: Callable[[], T]) -> T:
        entry = self._latest.get(user)
        if entry is None or entry[0] != inputs:
            shared = (other for other in list(self._latest.values()) if other[0] == inputs)
            entry = next(shared, None) or (inputs, build())
            if len(self._latest) >= _MOST_USERS:
                self._latest = {}
            self._latest[user] = entry
        value: T = entry[1]
        return value
