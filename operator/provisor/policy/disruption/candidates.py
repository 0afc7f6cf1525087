"""Our nodes as disruption sees them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from provisor.model.backoff import Growth
from provisor.model.catalog import Choice
from provisor.model.cluster import Node
from provisor.model.disruption import Cause, Disruption, Step
from provisor.model.machines import Machine
from provisor.model.memo import Activity
from provisor.model.pods import Pod
from provisor.model.provisioners import Provisioner
from provisor.model.values import EMPTY
from provisor.policy.state import Cluster, offerings

PAUSE = Growth(300.0, 86_400.0, factor=4)
_VOLUME_WEIGHT = 4  # It is down until its volume has been detached and attached again.


@dataclass(eq=False)
class Candidate:
    """A Machine that has a Node and has not been deleted. One that a move removes is a source of it."""

    cluster: Cluster
    machine: Machine
    node: Node
    provisioner: Provisioner
    launched: Choice
    activity: Activity | None

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def record(self) -> Disruption | None:
        """Its part in its latest move, with this decision's edits."""
        return self.cluster.machines[self.machine.name].status.disruption

    @property
    def leaving(self) -> bool:
        return self.record is not None and self.record.leaving

    @property
    def move(self) -> tuple[str, Cause] | None:
        """What the sources of one move have in common: the Provisioner and the cause."""
        return (self.provisioner.name, self.record.cause) if self.record and self.record.leaving else None

    @cached_property
    def pods(self) -> list[Pod]:
        """The pods that removing it would evict."""
        return [
            pod for pod in self.cluster.pods_on(self.name) if pod.deleted is None and not pod.tied_to_node
        ]

    @cached_property
    def evictions(self) -> float:
        """How many evictions of an ordinary pod removing it is worth."""
        return sum(map(_eviction_weight, self.pods))

    @cached_property
    def price(self) -> float:
        return offerings.price_now(
            self.cluster, self.provisioner.name, self.launched.place, self.launched.price
        )

    @property
    def cost(self) -> float:
        return self.price + self.provisioner.machine_overhead

    @property
    def changed_at(self) -> float:
        """When a pod last came or went."""
        return self.activity.since if self.activity else self.cluster.now

    @property
    def resumes_at(self) -> float:
        """When it may be moved again. The wait grows with each move that was given up."""
        record = self.record
        if record is None:
            return 0
        return record.since + (PAUSE.after(record.attempts) if record.step == Step.ABANDONED else 0)


def candidates(cluster: Cluster, activity: Mapping[str, Activity] = EMPTY) -> list[Candidate]:
    found = []
    for name, machine in sorted(cluster.machines.items()):
        node, provisioner = cluster.node_of(machine), cluster.provisioners.get(machine.provisioner)
        if node and provisioner and machine.status.launched and machine.deleted is None:
            found.append(
                Candidate(cluster, machine, node, provisioner, machine.status.launched, activity.get(name))
            )
    return found


def _eviction_weight(pod: Pod) -> float:
    """1 for an ordinary pod; more with a volume, and more or less by its priority and pod-deletion-cost."""
    rank = min(10.0, max(0.1, 1 + pod.deletion_cost / 2**27 + pod.spec.priority / 2**25))
    return rank * (_VOLUME_WEIGHT if pod.claims else 1)


def kind_of(choice: Choice) -> str:
    """An offering without its zone, as `Disruption.replaced` stores it."""
    return f"{choice.instance_type}/{choice.capacity_type}"
