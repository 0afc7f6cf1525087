"""When to solve: once pods have stopped arriving, and never without a cause."""

from math import inf


class Window:
    """Closes `idle` seconds after the last arrival, or `longest` after the first.

    Other causes wait for a burst that is under way, since half a burst is packed worse than the whole.
    """

    def __init__(self, idle: float, longest: float) -> None:
        self._idle, self._longest = idle, longest
        self._first = self._last = self._asked_for = self._for_room = inf

    @property
    def closes_at(self) -> float:
        if self._first == inf:
            return min(self._asked_for, self._for_room)
        return min(self._last + self._idle, self._first + self._longest)

    def extend(self, now: float) -> None:
        """A pod arrived, and more may follow."""
        self._first, self._last = min(self._first, now), now

    def open(self, now: float, patience: float = 0.0) -> None:
        """Room may have changed. That extends nothing, or a busy cluster would always wait the longest."""
        self._for_room = min(self._for_room, now + min(self._idle + patience, self._longest))

    def nothing_waits(self) -> None:
        """Room that has changed is then no cause."""
        self._for_room = inf

    def close_by(self, when: float) -> None:
        self._asked_for = min(self._asked_for, when)

    def take(self, now: float) -> bool:
        """Whether to solve now. If so, the window stays shut until there is a new cause."""
        if now < self.closes_at:
            return False
        self._first = self._last = self._asked_for = self._for_room = inf
        return True
