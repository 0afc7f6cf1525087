"""The Prometheus metrics: counters that the parts add to, and gauges read off the latest snapshot."""

import math
import time
from collections import Counter as Tally
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from itertools import product
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from provisor.analysis.costs import by_namespace, costs
from provisor.model.actions import CreateMachine, DeletePod, EvictPod, EvictTogether, UpdateMachine, Write
from provisor.model.billing import committed
from provisor.model.groups import GroupVerdict
from provisor.model.instances import Failure, FailureKind
from provisor.model.keys import GANG_GATE
from provisor.model.machines import Phase
from provisor.model.resources import Usage
from provisor.model.snapshot import Decision, Snapshot
from provisor.model.writes import Answer, Result
from provisor.policy.disruption.savings import savings_of
from provisor.policy.state import Cluster, bill, limits, spot

_QUICK = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_SLOW = (1, 2.5, 5, 10, 20, 30, 45, 60, 90, 120, 180, 300, 600, 1800)

MOST_NAMESPACES = 50  # the dearest; the rest share one series

Samples = Mapping[Any, float]  # by a tuple of label values


@dataclass(frozen=True)
class State:
    """What the loop last saw, and its last decision that was free to solve."""

    snapshot: Snapshot
    solved: Decision


class Metrics:
    def __init__(self, mode: str = "active") -> None:
        self.registry = CollectorRegistry()
        self.state: State | None = None
        self._verdicts: dict[str, tuple[str, str]] = {}
        self._read = _Readings()
        self.registry.register(self._read)
        self.registry.register(_StateGauges(lambda: self.state))
        ProcessCollector(registry=self.registry)
        gauge, counter, histogram = self._gauge, self._counter, self._histogram
        gauge("build_info", "Always 1.", "version", "mode").labels(version("provisor"), mode).set(1)
        self.leader = gauge("leader", "1 on the replica that holds the Lease.")
        self.last_decision = gauge("last_decision_timestamp_seconds", "When the loop last decided.")
        self.decisions = counter("decisions", "Decisions made.")
        self.decision_errors = counter("decision_errors", "Decisions that failed with an internal error.")
        self.decision_seconds = histogram("decision_duration_seconds", "Time to make a decision.", _QUICK)
        self.solves = counter("solves", "Decisions that solved for pending pods.")
        self.solve_seconds = histogram("solve_duration_seconds", "Time of a decision that solved.", _QUICK)
        self.plan_cost = gauge("plan_cost_per_hour", "Price of the last plan that bought machines.")
        self.plan_bound = gauge("plan_lower_bound_per_hour", "No plan for the same pods costs less.")
        self.plan_gap = gauge("plan_gap_ratio", "How far that plan's price is above its bound.")
        self.pod_wait = histogram("pod_wait_seconds", "From creation to binding, of pods that waited.", _SLOW)
        self.created = counter("machines_created", "Machines created.", "provisioner")
        self.deleted = counter("machines_deleted", "Machines that provisor deleted.", "provisioner", "reason")
        self.ready_seconds = histogram("machine_ready_seconds", "From creation until initialised.", _SLOW)
        self.gate_decisions = counter("gate_decisions", "New verdicts on groups.", "admitted", "reason")
        self.pods_gated = counter("pods_gated", "Pods that the webhook gated.")
        self.evictions = counter("evictions", "Evictions: evicted, refused or forced.", "result")
        self.promised = counter("savings_promised_per_hour", "What the moves for a saving were to save.")
        self.delivered = gauge(
            "savings_delivered_per_hour",
            "The cost of the nodes they removed, less that of those they bought.",
        )
        self.cloud_calls = counter("cloud_calls", "Calls to the provider.", "operation")
        self.cloud_errors = counter("cloud_errors", "Failures that the provider gave.", "operation", "kind")
        self.orphans_terminated = counter("orphans_terminated", "Instances ended for having no Machine.")
        self.write_errors = counter("write_errors", "Writes that failed, conflicts aside.", "action")
        self.overlap = gauge("karpenter_overlap_pods", "Pods of the last purchase that a NodePool admits.")
        self.shadow_machines = counter("shadow_planned_machines", "Machines that would have been bought.")
        self.shadow_cost = counter("shadow_planned_cost_per_hour", "Their hourly price.")
        self.added_nodes = counter("shadow_added_nodes", "Nodes that the cluster added for the same pods.")
        self.added_cost = counter("shadow_added_cost_per_hour", "Their hourly price, by our catalog.")
        self.unpriced_nodes = counter("shadow_unpriced_nodes", "Added nodes that no catalog has a price for.")
        # A series that first appears at 1 shows no increase, so an alert would miss the first failure.
        for result in ("evicted", "refused", "forced"):
            self.evictions.labels(result)
        for operation, kind in product(("launch", "terminate", "list", "catalog"), FailureKind):
            self.cloud_errors.labels(operation, kind)

    def _gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return Gauge(name, text, labels, namespace="provisor", registry=self.registry)

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(name, text, labels, namespace="provisor", registry=self.registry)

    def _histogram(self, name: str, text: str, buckets: tuple[float, ...]) -> Histogram:
        return Histogram(name, text, namespace="provisor", registry=self.registry, buckets=buckets)

    def read_from(
        self,
        *,
        requests: Callable[[], Samples] | None = None,
        synced: Callable[[], Mapping[str, bool]] | None = None,
        data_ages: Callable[[], Mapping[str, float]] | None = None,
    ) -> None:
        """Name the parts that keep figures of their own."""
        self._read.requests = requests or self._read.requests
        self._read.synced = synced or self._read.synced
        self._read.data_ages = data_ages or self._read.data_ages

    def decided(self, snapshot: Snapshot, decision: Decision, seconds: float) -> None:
        self.decisions.inc()
        self.last_decision.set(snapshot.now)
        self.decision_seconds.observe(seconds)
        if decision.problem is not None:
            self.solves.inc()
            self.solve_seconds.observe(seconds)
        self._count_verdicts(decision.groups)
        self.state = State(
            snapshot, self.state.solved if self.state and not snapshot.window_closed else decision
        )

    def _count_verdicts(self, verdicts: Iterable[GroupVerdict]) -> None:
        before, self._verdicts = self._verdicts, {each.group: _verdict_labels(each) for each in verdicts}
        for group, labels in self._verdicts.items():
            if before.get(group) != labels:
                self.gate_decisions.labels(*labels).inc()

    def bounded(self, cost: float, bound: float) -> None:
        self.plan_cost.set(cost)
        self.plan_bound.set(bound)
        self.plan_gap.set(cost / bound - 1 if bound > 0 else math.inf if cost else 0)

    def answered(self, answer: Answer) -> None:
        if answer.result is Result.DONE:
            self._applied(answer.write)
        elif answer.blocked_by_budget:
            self.evictions.labels("refused").inc()
        elif answer.is_error:
            self.write_errors.labels(type(answer.write).__name__).inc()

    def _applied(self, action: Write) -> None:
        if isinstance(action, EvictPod):
            self.evictions.labels("evicted").inc()
        elif isinstance(action, EvictTogether):
            self.evictions.labels("evicted").inc(len(action.pods))
        elif isinstance(action, DeletePod):
            # No grace is given only where the instance has ended, and its pods with it.
            self.evictions.labels("forced").inc(action.grace_period != 0 and not action.pod.tied_to_node)
        elif isinstance(action, CreateMachine):
            self.created.labels(action.machine.provisioner).inc()
        elif isinstance(action, UpdateMachine):
            before, after = action.before, action.after
            promised, delivered = savings_of(self.state.snapshot if self.state else Snapshot(), before, after)
            self.promised.inc(promised)
            self.delivered.inc(delivered)
            if before.deleted is None and after.deleted is not None:
                self.deleted.labels(
                    after.provisioner, after.status.reason.code if after.status.reason else ""
                ).inc()
            if before.status.reserved_at is None and after.status.reserved_at is not None:
                self.ready_seconds.observe(after.status.reserved_at - after.created)

    def called(self, operation: str, failures: tuple[Failure, ...]) -> None:
        self.cloud_calls.labels(operation).inc()
        for failure in failures:
            self.cloud_errors.labels(operation, failure.kind).inc()


def _verdict_labels(verdict: GroupVerdict) -> tuple[str, str]:
    return str(verdict.admitted).lower(), verdict.reason.code


def _family(name: str, text: str, labels: tuple[str, ...], samples: Samples) -> Metric:
    family = GaugeMetricFamily(f"provisor_{name}", text, labels=labels)
    for values, amount in samples.items():
        family.add_metric(values, amount)
    return family


class _Readings(Collector):
    def __init__(self) -> None:
        self.requests: Callable[[], Samples] = dict
        self.synced: Callable[[], Mapping[str, bool]] = dict
        self.data_ages: Callable[[], Mapping[str, float]] = dict

    def collect(self) -> Iterator[Metric]:
        sent = CounterMetricFamily("provisor_api_requests", "Requests sent.", labels=("verb", "resource"))
        for labels, count in self.requests().items():
            sent.add_metric(labels, count)
        yield sent
        synced: Samples = {(kind,): followed for kind, followed in self.synced().items()}
        yield _family("cache_synced", "1 while this kind is listed and watched.", ("kind",), synced)
        ages: Samples = {(source,): age for source, age in self.data_ages().items()}
        yield _family("cloud_data_age_seconds", "Age of the data behind the catalog.", ("source",), ages)


# Name -> help and labels. A replica that has decided nothing has no sample of these.
_STATE_GAUGES: dict[str, tuple[str, tuple[str, ...]]] = {
    "pending_pods": ("Pods that are unschedulable or held by our gate.", ()),
    "pending_pod_oldest_age_seconds": ("Age of the oldest unschedulable pod.", ()),
    "pending_daemon_pods": ("Pods of DaemonSets that their node has no room for.", ()),
    "headroom_short": ("1 while it lacks some of its headroom or minimum.", ("provisioner",)),
    "unplaced_pods": ("Pods that the last solve found no place for.", ("reason",)),
    "machines": ("Machines.", ("provisioner", "phase")),
    "drain_oldest_age_seconds": ("How long the slowest deleted Machine has been going.", ()),
    "cost_per_hour": ("Price of a Provisioner's machines, those in flight included.", ("provisioner",)),
    "cost_limit_per_hour": ("Its limit, where it has one.", ("provisioner",)),
    "cluster_cost_per_hour": ("Price of all machines.", ()),
    "cluster_cost_limit_per_hour": ("The cluster-wide cap, where there is one.", ()),
    "namespace_cost_per_hour": ("What its pods request of the nodes' prices.", ("namespace",)),
    "idle_cost_per_hour": ("The part of the bill that no pod requests.", ()),
    "drifted_machines": ("Machines that differ from their Provisioner.", ("provisioner",)),
    "bill_per_hour": ("With savings plans: their commitments, and all nodes beyond them.", ()),
    "prepaid_per_hour": (
        "The commitments of savings plans; reserved Machines at on-demand prices.",
        ("kind",),
    ),
    "savings_plan_unused_per_hour": ("The list price of further machines that they would cover.", ()),
    "spot_interruptions_per_hour": (
        "For each machine, where a Provisioner has seen any.",
        ("instance_type", "zone"),
    ),
    "provisioner_ready": ("1 while it can buy.", ("provisioner",)),
    "groups": ("Groups, by the latest verdict on them.", ("admitted", "reason")),
    "orphans": ("Instances of ours that have no Machine.", ()),
    "unreadable_objects": ("Objects that exist and cannot be read.", ("kind",)),
    "paused": ("1 while disruption is paused.", ()),
}


class _StateGauges(Collector):
    """Computed for a scrape, so that a decision pays nothing for them."""

    def __init__(self, state: Callable[[], State | None]) -> None:
        self._state = state

    def collect(self) -> Iterator[Metric]:
        state = self._state()
        samples = _measure(state, time.time()) if state else {}
        for name, (text, labels) in _STATE_GAUGES.items():
            yield _family(name, text, labels, samples.get(name, {}))


def _measure(state: State, now: float) -> dict[str, Samples]:
    snapshot, cluster = state.snapshot, Cluster(state.snapshot)
    used, cap = limits.usage(cluster), snapshot.settings.limits.cost
    plans = snapshot.settings.savings_plans
    stuck = [pod.created for pod in cluster.unbound if pod.unschedulable and not pod.gates]
    going = [each.deleted for each in snapshot.machines if each.deleted is not None]
    machines: dict[tuple[str, ...], float] = {
        (name, phase): 0 for name in cluster.provisioners for phase in Phase
    }
    machines |= Tally((each.provisioner, each.status.phase) for each in snapshot.machines)
    split = costs(snapshot, by_namespace)
    named, rest = split.rows[:MOST_NAMESPACES], split.rows[MOST_NAMESPACES:]
    return {
        "namespace_cost_per_hour": {(row.name,): row.cost for row in named}
        | ({("(other)",): sum(row.cost for row in rest)} if rest else {}),
        "idle_cost_per_hour": {(): split.idle},
        "drifted_machines": {
            (name,): sum(bool(each.status.drift) for each in cluster.machines_of(name))
            for name in cluster.provisioners
        },
        "pending_pods": {(): len(stuck) + sum(GANG_GATE in pod.gates for pod in cluster.unbound)},
        "pending_pod_oldest_age_seconds": {(): max(0, now - min(stuck, default=now))},
        "pending_daemon_pods": {(): sum(map(len, cluster.pending_daemons.values()))},
        "headroom_short": {(each.name,): bool(each.status.shortfall) for each in snapshot.provisioners},
        "unplaced_pods": Tally((each.reason.code,) for each in state.solved.plan.unplaced),
        "machines": machines,
        "drain_oldest_age_seconds": {(): max(0, now - min(going, default=now))},
        "cost_per_hour": {(name,): used[name].cost for name in {*cluster.provisioners, *used}},
        "cost_limit_per_hour": {
            (each.name,): each.limits.cost for each in snapshot.provisioners if each.limits.cost is not None
        },
        "cluster_cost_per_hour": {(): sum(used.values(), Usage()).cost},
        "cluster_cost_limit_per_hour": {} if cap is None else {(): cap},
        "bill_per_hour": {(): bill.spend(cluster).bill(plans)} if plans else {},
        "prepaid_per_hour": {("savings-plan",): committed(plans), ("reservation",): bill.reserved(cluster)},
        "savings_plan_unused_per_hour": {(): bill.unused(cluster)} if plans else {},
        "spot_interruptions_per_hour": {
            pool: rate
            for each in snapshot.catalogs.values()
            for pool, rate in spot.learned_rates(cluster, each).items()
        },
        "provisioner_ready": {(each.name,): not each.problem for each in snapshot.provisioners},
        "groups": Tally(map(_verdict_labels, state.solved.groups)),
        "orphans": {(): len(limits.orphans(cluster))},
        "unreadable_objects": Tally((each.ref.kind,) for each in snapshot.unreadable),
        "paused": {(): snapshot.settings.paused},
    }


def sample_names() -> set[str]:
    """Every name that a query can use."""
    endings = {"counter": ("_total",), "histogram": ("_bucket", "_sum", "_count")}
    families = Metrics().registry.collect()
    return {family.name + ending for family in families for ending in endings.get(family.type, ("",))}
