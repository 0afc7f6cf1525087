"""Report what shadow mode finds, in the metrics and the log."""

import structlog
from msgspec.structs import asdict

from provisor.analysis.shadow import Bursts
from provisor.controller.metrics import Metrics
from provisor.model.snapshot import Decision, Snapshot

log = structlog.get_logger(__name__)


class Shadow:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics, self._bursts = metrics, Bursts()

    def decide(self, snapshot: Snapshot) -> Decision:
        decision, comparison = self._bursts.decide(snapshot)
        self._metrics.shadow_machines.inc(len(decision.plan.machines))
        self._metrics.shadow_cost.inc(decision.plan.cost)
        if comparison:
            self._metrics.added_nodes.inc(comparison.cluster_added_nodes)
            self._metrics.added_cost.inc(comparison.cluster_pays_per_hour)
            self._metrics.unpriced_nodes.inc(comparison.unpriced_nodes)
            log.info("compared a burst", **asdict(comparison))
        return decision
