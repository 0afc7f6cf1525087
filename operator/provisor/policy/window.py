"""When to solve: once pods have stopped arriving, and never without a cause."""

from math import inf


class Window:
    """Closes `idle` seconds after the last arrival, or `longest` after it opened."""

    def __init__(self, idle: float, longest: float) -> None:
        self._idle, self._longest = idle, longest
        self._opened = self._quiet_since = self._asked_for = inf

    @property
    def closes_at(self) -> float:
        return min(self._quiet_since + self._idle, self._opened + self._longest, self._asked_for)

    def extend(self, now: float) -> None:
        """A pod arrived, and more may follow."""
        self._opened, self._quiet_since = min(self._opened, now), now

    def open(self, now: float, patience: float = 0.0) -> None:
        """Room may have changed. That extends nothing, or a busy cluster would always wait the longest."""
        if self._opened == inf:
            self._opened, self._quiet_since = now, now + patience

    def close_by(self, when: float) -> None:
        self._asked_for = min(self._asked_for, when)

    def take(self, now: float) -> bool:
        """Whether to solve now. If so, the window stays shut until there is a new cause."""
        if now < self.closes_at:
            return False
        self._opened = self._quiet_since = self._asked_for = inf
        return True
