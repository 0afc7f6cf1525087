"""Say what the loop did: events, log lines, and the distance of each plan from the optimum."""

from collections import Counter
from collections.abc import Callable, Iterable
from math import inf

import structlog

from provisor import solver
from provisor.controller.cache import Change
from provisor.controller.events import Recorder
from provisor.controller.karpenter import Rivals
from provisor.controller.metrics import Metrics
from provisor.kube import Client
from provisor.model.actions import Notify
from provisor.model.plan import Plan, Problem
from provisor.model.pods import Pod
from provisor.model.writes import Answer
from provisor.policy.reconciler import Step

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
        self._quiet_until: dict[object, float] = {}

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

    def decided(self, step: Step, answers: list[Answer], events: list[Notify]) -> None:
        snapshot, decision = step.snapshot, step.decision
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
        for error in decision.errors:
            self._metrics.decision_errors.inc()
            if snapshot.now >= self._quiet_until.get(error.stage, -inf):
                self._quiet_until[error.stage] = snapshot.now + _SAME_ERROR_SECONDS
                log.error("a stage failed; the others go on", stage=error.stage, exception=error.traceback)
        for event in events:
            self._recorder.record(event, snapshot.now)
        for answer in answers:
            self._metrics.answered(answer)
            sort = type(answer.write).__name__, answer.result
            if answer.is_error and snapshot.now >= self._quiet_until.get(sort, -inf):
                self._quiet_until[sort] = snapshot.now + _SAME_ERROR_SECONDS
                log.warning("a write failed, and is tried again", action=sort[0], error=answer.message)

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
