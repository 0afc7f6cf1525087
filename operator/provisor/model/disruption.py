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
    """How many of a Provisioner's nodes may be draining at once, and how many pods be evicted in an hour."""

    nodes: Share | None = Share(10, percent=True)
    causes: tuple[Cause, ...] = ()  # none means all
    schedule: Schedule | None = None  # none means always
    evictions_per_hour: int | None = None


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
    start_first: bool = True  # start the successor of a Deployment's last replica before evicting that


class Step(StrEnum):
    PLANNED = "Planned"  # closed to new pods; waits for replacements, or for its turn in the budget
    DRAINING = "Draining"  # counts against the budget
    ABANDONED = "Abandoned"  # the move was given up, and the node is open again
    CANCELLED = "Cancelled"  # a guard stopped the move before it had cost anything
    DONE = "Done"  # some pods have made room for a daemon, and the node is open again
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
    saving: float = 0.0  # per hour: this node's share of what the move promised
    led_by: str = ""  # the Provisioner whose move it has joined, if not its own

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
    ready: int = 0  # how many were Ready, and must be again before the next eviction
    start_first: bool = False  # the pod is detached, and evicted only once its successor is Ready


class EvictionCount(Value, frozen=True):
    """How many pods one wave evicted, kept in the Provisioner's status for an hour."""

    at: float
    cause: Cause
    pods: int
