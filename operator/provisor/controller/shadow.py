"""Shadow mode: what would have been bought for a burst of pods, beside what the cluster really added.

During a burst the decisions see a world of their own. The machines that they would have bought are in
it, still starting, and the nodes that something else added are not. So no pod is counted twice, and no
plan gets room for free.
"""

from dataclasses import dataclass, field

import structlog
from msgspec.structs import replace

from provisor.controller.metrics import Metrics
from provisor.model import keys
from provisor.model.catalog import Catalog
from provisor.model.cluster import Node
from provisor.model.machines import Machine, Phase
from provisor.model.plan import Plan
from provisor.model.pods import Pod
from provisor.model.snapshot import Decision, Snapshot
from provisor.policy import supply
from provisor.policy.cycle import Cycle
from provisor.policy.decide import decide
from provisor.policy.purchase import buy

log = structlog.get_logger(__name__)

LONGEST_BURST = 900.0
_CAPACITY_LABELS = (keys.CAPACITY_TYPE, "eks.amazonaws.com/capacityType")


@dataclass
class _Burst:
    began: float
    nodes: set[str]  # uids of those that were there before it
    pods: dict[str, Pod] = field(default_factory=dict)  # planned for, as they were while pending
    machines: dict[str, Machine] = field(default_factory=dict)
    cost: float = 0.0


class Shadow:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._burst: _Burst | None = None
        self._counted: set[str] = set()  # pods of earlier bursts that the cluster never found room for

    def decide(self, snapshot: Snapshot) -> Decision:
        unbound = {pod.uid for pod in Cycle(snapshot).unbound}
        burst, self._counted = self._burst, self._counted & unbound
        over = burst and (unbound.isdisjoint(burst.pods) or snapshot.now >= burst.began + LONGEST_BURST)
        # A last solve, for pods that went straight onto the added nodes: those count on the other side.
        imagined = self._imagined(replace(snapshot, window_closed=True) if over else snapshot)
        decision = decide(imagined)
        if decision.plan.machines or (burst and decision.plan.placements):
            self._pretend_to_buy(imagined, decision.plan)
        if burst and over:
            self._report(burst, snapshot, len(unbound & burst.pods.keys()))
            self._burst, self._counted = None, self._counted | burst.pods.keys()
        return decision

    def _imagined(self, snapshot: Snapshot) -> Snapshot:
        burst = self._burst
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

    def _pretend_to_buy(self, imagined: Snapshot, plan: Plan) -> None:
        burst = self._burst = self._burst or _Burst(imagined.now, {node.uid for node in imagined.nodes})
        cycle = Cycle(imagined)
        names = buy(cycle, plan)
        for name in (*burst.machines, *names.values()):
            machine = cycle.machines[name]
            # As if launched at its first offering, so that later pods of the burst may share it.
            status = replace(machine.status, phase=Phase.LAUNCHED, launched=machine.choices[0])
            burst.machines[name] = replace(machine, status=status)
        burst.pods |= {each.pod.uid: each.pod for each in plan.placements}
        burst.cost += plan.cost
        self._metrics.shadow_machines.inc(len(plan.machines))
        self._metrics.shadow_cost.inc(plan.cost)

    def _report(self, burst: _Burst, snapshot: Snapshot, still_pending: int) -> None:
        catalogs = list(snapshot.catalogs.values())
        prices = [_price(node, catalogs) for node in snapshot.nodes if node.uid not in burst.nodes]
        cost, unpriced = sum(filter(None, prices)), prices.count(None)
        self._metrics.added_nodes.inc(len(prices))
        self._metrics.added_cost.inc(cost)
        self._metrics.unpriced_nodes.inc(unpriced)
        log.info(
            "compared a burst",
            pods=len(burst.pods),
            still_pending=still_pending,
            would_buy_machines=len(burst.machines),
            would_pay_per_hour=round(burst.cost, 6),
            cluster_added_nodes=len(prices),
            cluster_pays_per_hour=round(cost, 6),
            unpriced_nodes=unpriced,
        )


def _unplaced(burst: _Burst, pod: Pod, added: set[str]) -> Pod | None:
    """A pod as it would be had those nodes not been added."""
    if pod.node not in added:
        return pod
    if pod.tied_to_node or pod.finished or pod.deleted is not None:
        return None
    return burst.pods.get(pod.uid) or replace(pod, node="", phase="Pending", unschedulable=True)


def _price(node: Node, catalogs: list[Catalog]) -> float | None:
    capacity_type = next(filter(None, map(node.labels.get, _CAPACITY_LABELS)), keys.ON_DEMAND)
    place = node.labels.get(keys.ZONE, ""), capacity_type.lower().replace("_", "-")
    name = node.labels.get(keys.INSTANCE_TYPE)
    offerings = (
        supply.offering_of(kind, *place) for each in catalogs for kind in each.types if kind.name == name
    )
    return next((offering.price for offering in offerings if offering), None)
