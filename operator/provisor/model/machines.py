"""A Machine is one instance, from the decision to buy it until it is terminated."""

from enum import StrEnum

from provisor.model.catalog import Choice
from provisor.model.disruption import Disruption, Eviction
from provisor.model.labels import Labels
from provisor.model.outcomes import Setback
from provisor.model.reasons import Reason
from provisor.model.resources import NOTHING, Resources
from provisor.model.template import Template
from provisor.model.values import EMPTY, Value


class Phase(StrEnum):
    PENDING = "Pending"  # no instance yet
    LAUNCHED = "Launched"  # no Node yet
    REGISTERED = "Registered"  # the Node is starting, under our cordon
    RESERVED = "Reserved"  # initialised, and kept for its planned pods
    READY = "Ready"
    DRAINING = "Draining"
    TERMINATING = "Terminating"


class PlannedPod(Value, frozen=True):
    namespace: str
    name: str
    uid: str
    order: int = 0  # its place in the plan, across Machines


class Batch(Value, frozen=True):
    """The launch call that a Machine shares with `count - 1` others. Fixed before the call is made."""

    id: str
    count: int = 1
    min_count: int = 1


class MachineStatus(Value, frozen=True):
    phase: Phase = Phase.PENDING
    reason: Reason | None = None  # what it waits for, or why it is going
    launched: Choice | None = None
    instance_id: str = ""
    provider_id: str = ""
    image: str = ""
    capacity: Resources = NOTHING  # of the type launched
    allocatable: Resources = NOTHING
    node: str = ""
    launched_at: float | None = None
    registered_at: float | None = None
    initialized_at: float | None = None
    reserved_at: float | None = None
    released_at: float | None = None  # when the last planned pod was let in
    ready_at: float | None = None
    pods_changed_at: float | None = None  # when a pod last came or went
    disruption: Disruption | None = None
    pods_digest: str = ""  # of the pods that it had at `pods_changed_at`
    overdue_at: float | None = None  # when a write of its Node was found to be past its deadline
    evictions: tuple[Eviction, ...] = ()
    setbacks: tuple[Setback, ...] = ()
    drift: str = ""  # how it differs from its Provisioner; only shown, and no decision reads it
    drifted_at: float | None = None


class Machine(Value, frozen=True):
    name: str
    provisioner: str
    choices: tuple[Choice, ...]  # spec.offerings, cheapest first
    pods: tuple[PlannedPod, ...] = ()
    requests: Resources = NOTHING  # of the planned pods and daemons
    labels: Labels = EMPTY  # those that the solver chose, on top of the template's
    template: Template = Template()
    batch: Batch | None = None
    group: str = ""  # namespace/name of the gang that it was bought for
    replaces: tuple[str, ...] = ()  # the Machines whose pods it was bought to take over
    status: MachineStatus = MachineStatus()
    uid: str = ""
    version: str = ""
    created: float = 0.0
    deleted: float | None = None
    finalizers: tuple[str, ...] = ()
    workloads: tuple[str, ...] = ()  # those of `pods`, which outlast the pods themselves

    @property
    def price(self) -> float:
        """What it costs; before the launch, the most that it can cost."""
        launched = self.status.launched
        return launched.price if launched else max((choice.price for choice in self.choices), default=0.0)
