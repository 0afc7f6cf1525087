"""Report what shadow mode finds, in the metrics and the log."""

from math import inf

import structlog
from msgspec.structs import asdict, replace

from provisor.analysis.purchases import Purchases
from provisor.analysis.shadow import Bursts, Comparison
from provisor.controller.metrics import Metrics
from provisor.model.snapshot import Decision, Snapshot
from provisor.policy.decide import decide

log = structlog.get_logger(__name__)


class Shadow:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics, self._bursts, self._purchases = metrics, Bursts(), Purchases()
        self._counted = 0, 0.0  # the machines and cost of the burst under way that the metrics have already

    def decide(self, snapshot: Snapshot) -> Decision:
        for purchase in self._purchases.follow(snapshot):
            self._report(purchase)
        if (due := self._purchases.due_at) < inf:
            self._bursts.drop()  # An active provisor is buying for these pods.
            decision = decide(snapshot)
            return replace(decision, wake_at=min(due, decision.wake_at or inf))
        decision, comparison = self._bursts.decide(snapshot)
        # A counter cannot be taken back, so beside a provisor a plan counts only once it is compared.
        if not (snapshot.machines or any(each.status.generation for each in snapshot.provisioners)):
            self._count(len(decision.plan.machines), decision.plan.cost)
        if comparison:
            self._report(comparison)
        return decision

    def _count(self, machines: int, cost: float) -> None:
        self._metrics.shadow_machines.inc(machines)
        self._metrics.shadow_cost.inc(cost)
        self._counted = self._counted[0] + machines, self._counted[1] + cost

    def _report(self, comparison: Comparison) -> None:
        machines, cost = self._counted
        self._count(
            max(0, comparison.would_buy_machines - machines),
            max(0, round(comparison.would_pay_per_hour - cost, 6)),
        )
        self._counted = 0, 0.0
        self._metrics.added_nodes.inc(comparison.cluster_added_nodes)
        self._metrics.added_cost.inc(comparison.cluster_pays_per_hour)
        self._metrics.unpriced_nodes.inc(comparison.unpriced_nodes)
        log.info("compared a burst", **asdict(comparison))
