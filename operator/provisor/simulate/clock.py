"""Virtual time, and the calls that wait for it."""

import heapq
import itertools
import math
from collections.abc import Callable


class Clock:
    def __init__(self, now: float) -> None:
        self.now = now
        self._waiting: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def __call__(self) -> float:
        return self.now

    def at(self, when: float, call: Callable[[], object]) -> None:
        heapq.heappush(self._waiting, (when, next(self._order), call))

    def after(self, seconds: float, call: Callable[[], object]) -> None:
        self.at(self.now + seconds, call)

    def next_at(self) -> float:
        return self._waiting[0][0] if self._waiting else math.inf

    def run_due(self) -> None:
        while self.next_at() <= self.now:
            heapq.heappop(self._waiting)[2]()
