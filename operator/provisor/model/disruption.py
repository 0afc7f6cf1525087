"""The settings and records of giving machines back."""

from enum import StrEnum

from provisor.model.values import Value


class Cause(StrEnum):
    """Why provisor chooses to remove a node. Budgets and windows name these."""

    EMPTY = "Empty"
    UNDERUTILIZED = "Underutilized"
    DRIFTED = "Drifted"
    EXPIRED = "Expired"


class Share(Value, frozen=True):
    """An amount, or a percentage of some whole."""

    amount: float
    percent: bool = False

    def of(self, whole: float) -> float:
        return whole * self.amount / 100 if self.percent else self.amount

    def __str__(self) -> str:
        return f"{self.amount:g}{'%' if self.percent else ''}"


class Schedule(Value, frozen=True):
    """The `duration` seconds after each time that a five-field cron expression names."""

    cron: str
    duration: float
    time_zone: str = "UTC"


class Budget(Value, frozen=True):
    """How many of a Provisioner's nodes may be draining at once. A percentage is rounded up."""

    nodes: Share = Share(10, percent=True)
    causes: tuple[Cause, ...] = ()  # none means all
    schedule: Schedule | None = None  # none means always


class Window(Value, frozen=True):
    """Once any window names a cause, nodes go for that cause only while one of those is open."""

    schedule: Schedule
    causes: tuple[Cause, ...] = ()  # none means all


class DisruptionPolicy(Value, frozen=True):
    """A Provisioner's `spec.disruption`."""

    consolidate: bool = True  # false for WhenEmpty
    consolidate_after: float | None = 60.0  # None for Never
    min_saving: Share = Share(4, percent=True)  # per hour; a percentage is of the nodes that go
    budgets: tuple[Budget, ...] = (Budget(),)
    windows: tuple[Window, ...] = ()
    remove_first: bool = False  # a drifted or expired node may go first when limits allow no replacement
    paused: bool = False
    eviction_price: float = 0.05  # for an ordinary pod; 0 lets a move start as soon as it saves enough


class Step(StrEnum):
    PLANNED = "Planned"  # closed to new pods; waits for replacements, or for its turn in the budget
    DRAINING = "Draining"  # counts against the budget
    ABANDONED = "Abandoned"  # the move was given up, and the node is open again
    CANCELLED = "Cancelled"  # a guard stopped the move before it had cost anything
    REPLACEMENT = "Replacement"  # this Machine was bought by a move


class Disruption(Value, frozen=True):
    """A Machine's part in its latest move, kept in its status."""

    cause: Cause
    step: Step
    since: float
    message: str = ""
    attempts: int = 0  # moves that were given up; each makes the wait for the next longer
    replaced: tuple[str, ...] = ()  # of a replacement: "type/capacity type" of each node that went, sorted
    mismatch: str = ""  # of a drifted node: the requirement or image that it does not match
    cures: tuple[str, ...] = ()  # of a replacement: the mismatches of the nodes that went

    @property
    def leaving(self) -> bool:
        return self.step in (Step.PLANNED, Step.DRAINING)


class Eviction(Value, frozen=True, kw_only=True):
    """A pod that a move evicts, kept in its Machine's status until the successor runs."""

    uid: str
    name: str
    workload: str
    shape: str  # the workload, with a digest of what the pod asked of a node
    at: float
    deadline: float  # for the successor to have a node
    reserved: str = ""  # the Machine that keeps room for the successor, if one does
    replicas: int = 0  # how many pods the workload had, if its controller does not say how many it wants
