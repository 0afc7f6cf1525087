"""Waits that grow with each failure."""

from provisor.model.values import Value

_MOST_STEPS = 32


class Growth(Value, frozen=True):
    """`first` seconds after one failure, and `factor` times as long after each further one."""

    first: float
    ceiling: float
    factor: float = 2.0

    def after(self, failures: int) -> float:
        return min(self.ceiling, self.first * self.factor ** min(max(0, failures - 1), _MOST_STEPS))
