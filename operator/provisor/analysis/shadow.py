"""Shadow mode: what would have been bought for a burst of pods, beside what the cluster really added.

During a burst the decisions see a world of their own. The machines that they would have bought are in
it, still starting, and the nodes that something else added are not. So no pod is counted twice, and no
plan gets room for free.
"""

from dataclasses import dataclass, field

from msgspec.structs import replace

from provisor.model.actions import CreateMachine, UpdateMachine
from provisor.model.machines import Machine, Phase
from provisor.model.offerings import place_of, price_of
from provisor.model.pods import Pod
from provisor.model.resources import NOTHING
from provisor.model.snapshot import Decision, Snapshot
from provisor.model.values import EMPTY, Value
from provisor.policy.decide import decide
from provisor.policy.state import Cluster

LONGEST_BURST = 900.0


class Comparison(Value, frozen=True):
    """One burst of pods, once it is over."""

    pods: int
    still_pending: int
    would_buy_machines: int
    would_pay_per_hour: float
    cluster_added_nodes: int
    cluster_pays_per_hour: float
    unpriced_nodes: int


@dataclass
class _Burst:
    began: float
    nodes: set[str]  # uids of those that were there before it
    pods: dict[str, Pod] = field(default_factory=dict)  # planned for, as they were while pending
    machines: dict[str, Machine] = field(default_factory=dict)
    cost: float = 0.0


class Bursts:
    def __init__(self) -> None:
        self._burst: _Burst | None = None
        self._counted: set[str] = set()  # pods of earlier bursts that the cluster never found room for

    def drop(self) -> None:
        """Forget the burst under way."""
        self._burst = None

    def decide(self, snapshot: Snapshot) -> tuple[Decision, Comparison | None]:
        """Make a dry-run decision, and compare the burst under way if this ends it."""
        unbound = {pod.uid for pod in Cluster(snapshot).unbound}
        burst, self._counted = self._burst, self._counted & unbound
        over = burst and (unbound.isdisjoint(burst.pods) or snapshot.now >= burst.began + LONGEST_BURST)
        # A last solve, for pods that went straight onto the added nodes: those count on the other side.
        imagined = self._imagined(replace(snapshot, window_closed=True) if over else snapshot)
        decision = decide(imagined)
        if decision.plan.machines or (burst and decision.plan.placements):
            self._pretend_to_buy(imagined, decision)
        if not (burst and over):
            return decision, None
        self._burst, self._counted = None, self._counted | burst.pods.keys()
        return decision, _compare(burst, snapshot, len(unbound & burst.pods.keys()))

    def _imagined(self, snapshot: Snapshot) -> Snapshot:
        # No node of the cluster is ours, so spare room would be bought for again in every decision.
        owners = (replace(each, headroom=EMPTY, minimum=NOTHING) for each in snapshot.provisioners)
        burst, snapshot = self._burst, replace(snapshot, provisioners=tuple(owners))
        if self._counted:
            snapshot = replace(
                snapshot, pods=tuple(pod for pod in snapshot.pods if pod.uid not in self._counted)
            )
        if burst is None:
            return snapshot
        added = {node.name for node in snapshot.nodes if node.uid not in burst.nodes}
        pods = (_unplaced(burst, pod, added) for pod in snapshot.pods)
        return replace(
            snapshot,
            nodes=tuple(node for node in snapshot.nodes if node.name not in added),
            pods=tuple(filter(None, pods)),
            machines=(
                *(each for each in snapshot.machines if each.created < burst.began),
                *burst.machines.values(),
            ),
        )

    def _pretend_to_buy(self, imagined: Snapshot, decision: Decision) -> None:
        burst = self._burst = self._burst or _Burst(imagined.now, {node.uid for node in imagined.nodes})
        for action in decision.proposed:
            match action:
                case CreateMachine(machine):
                    # As if launched at its first offering, so that later pods of the burst may share it.
                    status = replace(machine.status, phase=Phase.LAUNCHED, launched=machine.choices[0])
                    burst.machines[machine.name] = replace(machine, status=status)
                case UpdateMachine(before, after) if before.name in burst.machines:
                    burst.machines[before.name] = replace(before, pods=after.pods, requests=after.requests)
        burst.pods |= {placement.pod.uid: placement.pod for placement in decision.plan.placements}
        burst.cost += decision.plan.cost


def _compare(burst: _Burst, snapshot: Snapshot, still_pending: int) -> Comparison:
    # A node that joined for some other reason is not what these pods cost.
    hosts = {pod.node for pod in snapshot.pods if pod.uid in burst.pods}
    added = (node for node in snapshot.nodes if node.uid not in burst.nodes and node.name in hosts)
    prices = [price_of(snapshot.catalogs.values(), place_of(node.labels)) for node in added]
    return Comparison(
        pods=len(burst.pods),
        still_pending=still_pending,
        would_buy_machines=len(burst.machines),
        would_pay_per_hour=round(burst.cost, 6),
        cluster_added_nodes=len(prices),
        cluster_pays_per_hour=round(sum(filter(None, prices)), 6),
        unpriced_nodes=prices.count(None),
    )


def _unplaced(burst: _Burst, pod: Pod, added: set[str]) -> Pod | None:
    """A pod as it would be had those nodes not been added."""
    if pod.node not in added:
        return pod
    if pod.tied_to_node or pod.finished or pod.deleted is not None:
        return None
    return burst.pods.get(pod.uid) or replace(pod, node="", phase="Pending", unschedulable=True)
