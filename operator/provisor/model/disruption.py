"""The settings and records of giving machines back."""

from provisor.model.values import Value


class DisruptionPolicy(Value, frozen=True):
    """A Provisioner's `spec.disruption`."""

    consolidate: bool = True  # false for WhenEmpty
    consolidate_after: float | None = 60.0  # None for Never


class Disruption(Value, frozen=True):
    """A Machine's part in a move, kept in its status."""

    reason: str
    since: float


class DisruptionMemo(Value, frozen=True):
    """Hints that one decision leaves for the next. Losing them costs only a repeated search."""

    searched_at: float | None = None
