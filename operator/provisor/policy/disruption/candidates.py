"""Our nodes as disruption sees them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from provisor.model.backoff import Growth
from provisor.model.catalog import Choice
from provisor.model.cluster import Node
from provisor.model.disruption import Cause, Disruption, Step
from provisor.model.machines import Machine
from provisor.model.memo import Activity
from provisor.model.pods import Pod
from provisor.model.provisioners import Provisioner
from provisor.model.resources import Resources
from provisor.model.values import EMPTY
from provisor.policy.disruption import daemon_room, reserved_devices
from provisor.policy.state import Cluster, offerings, spare, spot
from provisor.policy.state.pod_index import Pods

PAUSE = Growth(300.0, 86_400.0, factor=4)
SPOT_SHARE = "spot CPU "  # how `Disruption.mismatch` begins for a node that is above a cap on spot
_CAN_WAIT = (*daemon_room.MISMATCHES, SPOT_SHARE)
_VOLUME_WEIGHT = 4  # It is down until its volume has been detached and attached again.
_MOVED_WEIGHT, RECENT_SECONDS = 2, 3600.0
_QUICK_START, _DOUBLING_SECONDS, _SLOWEST_WEIGHT = 10.0, 120.0, 5.0
_LEAST_WEIGHT = 0.1


@dataclass(eq=False)
class Candidate:
    """A Machine that has a Node and has not been deleted. One that a move removes is a source of it."""

    cluster: Cluster
    machine: Machine
    node: Node
    provisioner: Provisioner
    launched: Choice
    activity: Activity | None
    can_wait: bool = (
        False  # its move is for a daemon's room or a cap on spot, which are guarded as a saving is
    )
    makes_room: bool = False  # it stays: only the pods go that keep the daemon out

    name: str = field(init=False)  # its Node's

    def __post_init__(self) -> None:
        self.name = self.node.name

    @property
    def record(self) -> Disruption | None:
        """Its part in its latest move, with this decision's edits."""
        return self.cluster.machines[self.machine.name].status.disruption

    @property
    def leaving(self) -> bool:
        return self.record is not None and self.record.leaving

    @property
    def move(self) -> tuple[str, Cause] | None:
        """What the sources of one move have in common: the Provisioner that leads it, and the cause."""
        record = self.record
        return (record.led_by or self.provisioner.name, record.cause) if record and record.leaving else None

    @cached_property
    def pods(self) -> Pods:
        """The pods that its move would evict."""
        if self.makes_room:
            return Pods(daemon_room.in_the_way(self.cluster, self.node) or ())
        return self.cluster.pods_on(self.name).movable

    @cached_property
    def free(self) -> Resources:
        """The room that it has, or will have once its ending pods are gone."""
        return self.node.allocatable - self.cluster.pods_on(self.name).lasting_requests

    @cached_property
    def fill(self) -> float:
        """The share that is requested of its fullest resource."""
        return max(
            (1 - self.free[name] / size for name, size in self.node.allocatable.items() if size), default=0.0
        )

    @cached_property
    def evictions(self) -> float:
        """How many evictions of an ordinary pod removing it is worth. A recent move counts for more."""
        weights, moved = self.pods.kept(_eviction_weights), self.cluster.snapshot.memo.moved
        lately = {
            uid: _MOVED_WEIGHT * weights[uid]
            for uid in moved.keys() & weights.keys()
            if self.cluster.now < moved[uid] + RECENT_SECONDS
        }
        return max(_LEAST_WEIGHT, sum((weights | lately).values()))

    @cached_property
    def price(self) -> float:
        return offerings.price_now(
            self.cluster, self.provisioner.name, self.launched.place, self.launched.price
        )

    @cached_property
    def choice(self) -> Choice:
        """What it was launched as, at today's price."""
        return Choice(*self.launched.place, self.price)

    @cached_property
    def cost(self) -> float:
        return cost_of(self.cluster, self.provisioner.name, self.choice) + self.forgone

    @cached_property
    def forgone(self) -> float:
        return reserved_devices.forgone(self.cluster, self.machine)

    @property
    def changed_at(self) -> float:
        """When a pod last came or went."""
        return self.activity.since if self.activity else self.cluster.now

    @property
    def load(self) -> float:
        """About how full it is, over all its resources. It changes in steps, so that an order by it lasts."""
        return fmean(self.activity.load) if self.activity and self.activity.load else 0.0

    @property
    def steady_since(self) -> float:
        """When its load last changed by more than a little."""
        return self.activity.steady_since if self.activity else self.cluster.now

    @property
    def gives_way(self) -> bool:
        """Whether it is idle or holds only spare room, and pods wait for what it takes of a limit."""
        memo = self.cluster.snapshot.memo
        spares = self.provisioner.name in memo.yielding and spare.was_bought(self.machine)
        return (spares or self.machine.name in memo.in_the_way) and not self.pods

    @property
    def resumes_at(self) -> float:
        """When it may be moved again. The wait grows with each move that left it where it is."""
        record = self.record
        if record is None:
            return 0
        return record.since + PAUSE.after(record.attempts) * (record.step in (Step.ABANDONED, Step.DONE))


def cost_of(cluster: Cluster, provisioner: str, choice: Choice) -> float:
    """A machine's price, with its Provisioner's overhead and the price of being interrupted."""
    owner = cluster.provisioners.get(provisioner)
    return (
        choice.price
        + (owner.machine_overhead if owner else 0.0)
        + spot.risk_price(cluster, provisioner, choice)
    )


def candidates(cluster: Cluster, activity: Mapping[str, Activity] = EMPTY) -> list[Candidate]:
    found = []
    for name, machine in sorted(cluster.machines.items()):
        node, provisioner = cluster.node_of(machine), cluster.provisioners.get(machine.provisioner)
        if node and provisioner and machine.status.launched and machine.deleted is None:
            record = machine.status.disruption
            mismatch = record.mismatch if record and record.leaving else ""
            flags = mismatch.startswith(_CAN_WAIT), mismatch.startswith(daemon_room.NO_ROOM)
            found.append(
                Candidate(
                    cluster, machine, node, provisioner, machine.status.launched, activity.get(name), *flags
                )
            )
    return found


def _eviction_weights(pods: Pods) -> dict[str, float]:
    return {pod.uid: _eviction_weight(pod) for pod in pods}


def _eviction_weight(pod: Pod) -> float:
    """1 for an ordinary pod; more with a volume or a slow start; more or less by its rank."""
    weight = min(10.0, max(_LEAST_WEIGHT, 1 + pod.deletion_cost / 2**27 + pod.spec.priority / 2**25))
    if pod.ready_at and pod.bound_at and (slower := pod.ready_at - pod.bound_at - _QUICK_START) > 0:
        weight *= min(_SLOWEST_WEIGHT, 1 + slower / _DOUBLING_SECONDS)
    return weight * (_VOLUME_WEIGHT if pod.claims else 1)


def kind_of(choice: Choice) -> str:
    """An offering without its zone, as `Disruption.replaced` stores it."""
    return f"{choice.instance_type}/{choice.capacity_type}"
