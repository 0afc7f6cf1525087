"""Answers that are read again when they are old, and kept when reading them again fails."""

import logging
import math
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from provisor.cloud.provider import Clock
from provisor.model.errors import ProvisorError

log = logging.getLogger(__name__)

T = TypeVar("T")
_FIRST_RETRY, _LATER_RETRY = 5.0, 60.0  # with nothing to fall back on, and with something
_UNUSED_SECONDS = 900.0


@dataclass
class _Entry:
    used_at: float
    lock: threading.Lock = field(default_factory=threading.Lock)
    value: Any = None
    read_at: float | None = None
    error: ProvisorError | None = None
    due: float = -math.inf


class Cache:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._entries: dict[tuple[str, Hashable], _Entry] = {}

    def get(
        self,
        source: str,
        seconds: float,
        read: Callable[[], T],
        key: Hashable = (),
        *,
        optional: bool = False,
    ) -> T:
        """The same object for as long as what is read is equal. Raises only if no read ever succeeded.

        Work goes on without an `optional` source, so it is asked less often while it fails.
        """
        with self._lock:
            entry = self._entries.setdefault((source, key), _Entry(self._clock()))
            entry.used_at = self._clock()
        # Whoever has something to go on with does not wait for another thread's read.
        if entry.lock.acquire(blocking=entry.read_at is None):
            try:
                if entry.due <= self._clock():
                    self._refresh(source, entry, seconds, read, optional)
            finally:
                entry.lock.release()
        if entry.read_at is None and entry.error:
            raise entry.error.with_traceback(None)
        return cast(T, entry.value)

    def ages(self) -> dict[str, float]:
        """Seconds since each source was read, for its oldest answer that is still in use."""
        now, ages = self._clock(), dict[str, float]()
        with self._lock:
            self._entries = {k: e for k, e in self._entries.items() if e.used_at + _UNUSED_SECONDS > now}
            for (source, _), entry in self._entries.items():
                if entry.read_at is not None:
                    ages[source] = max(ages.get(source, 0.0), now - entry.read_at)
        return ages

    def _refresh(
        self, source: str, entry: _Entry, seconds: float, read: Callable[[], object], optional: bool
    ) -> None:
        try:
            value = read()
        except ProvisorError as error:
            if entry.read_at is not None and str(error) != str(entry.error):
                log.warning("keeping the last good %s: %s", source, error)
            wait = _LATER_RETRY if optional or entry.read_at is not None else _FIRST_RETRY
            entry.error, entry.due = error, self._clock() + wait
        else:
            if value != entry.value:
                entry.value = value
            entry.read_at, entry.error, entry.due = self._clock(), None, self._clock() + seconds
