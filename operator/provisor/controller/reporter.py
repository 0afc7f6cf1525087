"""Say what the loop did: events, log lines, and the distance of each plan from the optimum."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from math import inf

import structlog

from provisor import solver
from provisor.controller.applier import Outcome
from provisor.controller.cache import Change
from provisor.controller.events import Recorder
from provisor.controller.karpenter import Rivals
from provisor.controller.metrics import Metrics
from provisor.controller.writer import Write
from provisor.kube import Client
from provisor.model.actions import CreateMachine, Notify, UpdateMachine
from provisor.model.cluster import Ref
from provisor.model.plan import Plan, Problem
from provisor.model.pods import Pod
from provisor.model.reasons import Reason
from provisor.model.snapshot import Decision, Snapshot

log = structlog.get_logger(__name__)

# A plan is assessed while its machines boot, after the decisions that launch them.
_ASSESS_AFTER_SECONDS = 2.0
_SAME_ERROR_SECONDS = 30.0


class Reporter:
    def __init__(
        self, client: Client, metrics: Metrics, may_write: Callable[[], bool], *, posts: bool
    ) -> None:
        self._metrics = metrics
        self._recorder = Recorder(client if posts else None, may_write)
        self._rivals = Rivals(client)
        self._unassessed: tuple[Problem, Plan] | None = None
        self._assess_at = inf
        self._quiet_until: dict[tuple[type, type], float] = {}

    def start(self) -> None:
        self._recorder.start()
        self._rivals.start()

    def stop(self) -> None:
        self._recorder.stop()
        self._rivals.stop()

    def changed(self, changes: Iterable[Change], now: float) -> None:
        for before, after in changes:
            old, new = before and before.value, after and after.value
            waited = isinstance(old, Pod) and not old.node and (old.unschedulable or old.reserved_for)
            if waited and isinstance(new, Pod) and new.node:
                self._metrics.pod_wait.observe(max(0.0, now - new.created))

    def decided(self, snapshot: Snapshot, decision: Decision, outcome: Outcome) -> None:
        plan = decision.plan
        if decision.problem and plan.machines:
            self._unassessed = decision.problem, plan
            self._assess_at = min(self._assess_at, snapshot.now + _ASSESS_AFTER_SECONDS)
            log.info(
                "would buy" if snapshot.dry_run else "planned",
                pods=len(plan.placements),
                unplaced=len(plan.unplaced),
                machines=len(plan.machines),
                cost_per_hour=plan.cost,
                types=dict(Counter(each.choices[0].instance_type for each in plan.machines).most_common(8)),
            )
        for event in (*_events_that_hold(decision, outcome.undone), *_faults(snapshot, outcome)):
            self._recorder.record(event, snapshot.now)
        for action, error in outcome.errors:
            if snapshot.now >= self._quiet_until.get((type(action), type(error)), -inf):
                self._quiet_until[type(action), type(error)] = snapshot.now + _SAME_ERROR_SECONDS
                log.warning(
                    "a write failed, and is tried again", action=type(action).__name__, error=str(error)
                )

    def catch_up(self, now: float) -> float:
        """Do what can wait for a quiet moment, and return when there will be more."""
        if self._unassessed and now >= self._assess_at:
            (problem, plan), self._unassessed, self._assess_at = self._unassessed, None, inf
            overlap, warnings = self._rivals.overlap(problem, plan)
            self._metrics.overlap.set(overlap)
            for event in warnings:
                self._recorder.record(event, now)
            bound = solver.lower_bound(problem, plan)
            self._metrics.bounded(plan.cost, bound)
            log.info("bounded the last plan", cost_per_hour=plan.cost, lower_bound_per_hour=round(bound, 6))
        return self._assess_at


def _events_that_hold(decision: Decision, undone: list[Write]) -> Iterator[Notify]:
    """Leaves out those about a step that was not stored. A later decision will take it again."""
    stale = {each.before.uid for each in undone if isinstance(each, UpdateMachine)}
    unbought = {pod.uid for each in undone if isinstance(each, CreateMachine) for pod in each.machine.pods}
    for event in decision.actions:
        if isinstance(event, Notify) and event.ref.uid not in stale and event.ref.uid not in unbought:
            yield event


def _faults(snapshot: Snapshot, outcome: Outcome) -> Iterator[Notify]:
    refs = {each.name: Ref("Provisioner", each.name, uid=each.uid) for each in snapshot.provisioners}
    for each in snapshot.unreadable:
        yield Notify(each.ref, Reason("Unreadable", each.message), warning=True)
    for provisioner in snapshot.provisioners:
        if provisioner.problem:
            yield Notify(refs[provisioner.name], Reason("NotReady", provisioner.problem), warning=True)
    for action, error in outcome.errors:
        if isinstance(action, CreateMachine) and action.machine.provisioner in refs:
            yield Notify(refs[action.machine.provisioner], Reason("CreateFailed", str(error)), warning=True)
