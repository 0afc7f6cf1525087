"""Run keyed work on a few threads, each piece at its time, and never one key twice at once."""

import heapq
import logging
import math
import threading
import time
from collections.abc import Callable

from provisor.kube import KubeError

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0


class Agenda:
    """`work` returns when to call it again for that key, or infinity."""

    def __init__(self, work: Callable[[str], float], threads: int) -> None:
        self._work = work
        self._changed = threading.Condition()
        self._heap: list[tuple[float, str]] = []
        self._due: dict[str, float] = {}
        self._running: set[str] = set()
        self._stopped = False
        self._threads = [threading.Thread(target=self._serve, daemon=True) for _ in range(threads)]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def add(self, key: str, at: float = 0.0) -> None:
        at = max(at, time.time())  # first come, first served
        with self._changed:
            if at < self._due.get(key, math.inf):
                self._due[key] = at
                heapq.heappush(self._heap, (at, key))
                self._changed.notify()

    def _serve(self) -> None:
        while key := self._take():
            try:
                again = self._work(key)
            except Exception as error:
                log.warning("will retry %s: %s", key, error, exc_info=not isinstance(error, KubeError))
                again = time.time() + RETRY_SECONDS
            with self._changed:
                self._running.remove(key)
                self.add(key, min(again, self._due.pop(key, math.inf)))

    def _take(self) -> str | None:
        with self._changed:
            while not self._stopped:
                wait = self._heap[0][0] - time.time() if self._heap else 60.0
                if wait > 0:
                    self._changed.wait(min(wait, 60.0))
                    continue
                at, key = heapq.heappop(self._heap)
                # A key that is running keeps its entry in `_due`, and is put back when it ends.
                if self._due.get(key) == at and key not in self._running:
                    del self._due[key]
                    self._running.add(key)
                    self._changed.notify()
                    return key
        return None
