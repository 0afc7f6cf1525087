"""Take every group one step further, once the plan is bought, and say so in its status."""

from collections.abc import Mapping

from msgspec.structs import replace

from provisor.model.actions import SteerPod
from provisor.model.groups import (
    GroupPhase,
    GroupStatus,
    GroupVerdict,
    PodGroup,
    Preemption,
    Source,
)
from provisor.model.reasons import Code, Reason
from provisor.policy.admission.admit import Admission
from provisor.policy.gangs import provisioning_requests, stopping, ungate
from provisor.policy.gangs.demand import Admitted
from provisor.policy.gangs.gather import Groups
from provisor.policy.gangs.group import GroupState
from provisor.policy.gangs.machines import GangMachines
from provisor.policy.gangs.members import is_gated
from provisor.policy.gangs.queue_status import update_queues
from provisor.policy.gangs.starting import Starting, lacking_pods
from provisor.policy.gangs.status import ADMITTED, RETRY_SECONDS, RUNNING, SOON_SECONDS, record
from provisor.policy.state import Changes, Cluster, Nominations

_NEW_SECONDS = 2.0
_OVER = Admission(True)
_COMPLETED = Reason(Code.COMPLETED, "its pods have ended")
_BELOW_MINIMUM = Reason(
    Code.BELOW_MINIMUM, "it has fewer pods bound than its minimum, and waits for their replacements"
)
_AWAITS_ENDS = Reason(
    Code.NO_ROOM, "it waits for the room of pods that are ending, before anything is bought"
)
_PLACED = Reason(Code.ADMITTED, "it is admitted, and its minimum is placed")


def advance(
    cluster: Cluster,
    nominations: Nominations,
    changes: Changes,
    groups: Groups,
    admitted: Admitted,
    preemptions: Mapping[str, Preemption],
) -> tuple[list[GroupVerdict], dict[str, Reason]]:
    """Returns each group's verdict, and by uid why its pods that have no room wait."""
    machines, findings = GangMachines(nominations, changes), admitted.findings
    steps = _Steps(nominations, changes, machines, groups, admitted)
    verdicts, waiting = list(groups.missing), dict[str, Reason]()
    for when in admitted.starves_at:
        changes.wait_until(when)
    for when in findings.vacating.values():
        changes.solve_by(when)
    for state in groups.states.values():
        status = steps.next_status(state, preemptions.get(state.key))
        is_admitted = status.phase is not GroupPhase.PENDING
        verdicts.append(record(changes, state.group, status, is_admitted, write=not state.observed))
        if state.waiting:
            waiting.update(steps.tend_pods(state, status.reason or ADMITTED))
    verdicts += [GroupVerdict(key, True, RUNNING) for key in groups.steady.pods]
    for key, pods in groups.in_line.items():
        status = groups.known[key].status
        verdicts.append(GroupVerdict(key, status.phase is not GroupPhase.PENDING, status.reason or ADMITTED))
        waiting |= dict.fromkeys([pod.uid for pod in pods], status.reason or ADMITTED)
    for key, request in groups.requests.items():
        no_room = findings.no_room.get(key)
        if no_room and provisioning_requests.start_over(nominations, changes, machines, request):
            no_room = None
        obstacles = (
            findings.never_fits.get(key),
            no_room or (_AWAITS_ENDS if key in findings.vacating else None),
        )
        verdicts.append(provisioning_requests.advance(nominations, changes, machines, request, *obstacles))
    verdicts += [
        _report_shadowed(changes, group, groups.known[group.key].source) for group in groups.shadowed
    ]
    if not cluster.cannot_read("PodGroup") and not cluster.cannot_read("ProvisioningRequest"):
        for key in sorted(machines.by_group.keys() - groups.known.keys()):
            machines.give_back(key, "it was deleted")
    if cluster.snapshot.queues:
        update_queues(cluster, changes, groups)
    return verdicts, waiting


def _report_shadowed(changes: Changes, group: PodGroup, other: Source) -> GroupVerdict:
    message = f"its pods belong to the {other} PodGroup of the same name; delete one of the two"
    status = GroupStatus(GroupPhase.PENDING, Reason(Code.INVALID_SPEC, message), group.status.changed_at)
    observed = group.source is Source.VOLCANO and changes.cluster.observes_volcano
    return record(changes, group, status, False, write=not observed)


class _Steps:
    """What is done for a PodGroup in each phase. Each step returns the status to store."""

    def __init__(
        self,
        nominations: Nominations,
        changes: Changes,
        machines: GangMachines,
        groups: Groups,
        admitted: Admitted,
    ) -> None:
        self._cluster, self._nominations, self._changes = changes.cluster, nominations, changes
        self._machines, self._admitted = machines, admitted
        self._starting = Starting(nominations, changes, machines, groups, admitted)
        self._overdue = stopping.overdue(nominations, changes, groups.states.values())
        self._solved_for = {pod.uid for pod in admitted.demand.pods}

    def next_status(self, state: GroupState, preemption: Preemption | None) -> GroupStatus:
        admission = self._admitted.admissions.get(state.key, _OVER)
        # A dry run stores nothing, so a group gets no further than its admission.
        afresh = self._cluster.snapshot.dry_run and state.phase is GroupPhase.INQUEUE
        phase = GroupPhase.PENDING if afresh else state.phase
        if preemption:
            status = self._starting.claim(state, preemption)
        elif self._overdue.get(state.key) == "" and not self._cluster.snapshot.dry_run:
            status = self._stop(state)
        else:
            status = _STEPS[phase, admission.admitted](self, state, admission)
        return self._with_counts(state, status)

    def _with_counts(self, state: GroupState, status: GroupStatus) -> GroupStatus:
        """Add what is kept up in every phase."""
        before, now = state.group.status, self._cluster.now
        below = status.stopped_at is None and stopping.is_below_minimum(state, now)
        expected, preempt_after = before.expected, status.preempt_after or before.preempt_after
        if status.phase is GroupPhase.RUNNING:
            began = before.phase is not GroupPhase.RUNNING
            expected, preempt_after = min(state.minimum, len(state.bound)) if began else state.expected, None
        elif status.phase is GroupPhase.COMPLETED:
            expected = preempt_after = None
        return replace(
            status, running=len(state.bound), succeeded=state.succeeded, failed=state.failed,
            below_since=(before.below_since or now) if below else None, expected=expected,
            preempt_after=preempt_after,
        )  # fmt: skip

    def tend_pods(self, state: GroupState, reason: Reason) -> dict[str, Reason]:
        """Publish nominations and ask for the next solve. Returns why pods were not solved for."""
        cluster, changes, held_back = self._cluster, self._changes, self._admitted.held_back
        for pod in filter(is_gated, state.waiting) if state.observed else ():
            changes.act(SteerPod(pod, ungate=True))  # Volcano's scheduler does the holding.
        if cluster.settings.steering and not state.observed:
            ungate.publish_nominations(cluster, self._nominations, changes, state)
        unnominated = [pod for pod in state.waiting if pod not in self._nominations]
        if unplaced := [pod for pod in unnominated if pod.uid in self._solved_for]:
            # A gated pod is never found unschedulable, so nothing else would ask for a solve.
            fresh = (
                state.group.status.reason is None
                or state.was(Code.ADMITTED, Code.WAITING_FOR_PODS, Code.YIELDING, Code.PREEMPTING)
                or any(cluster.now < pod.created + _NEW_SECONDS for pod in unplaced)
            )
            changes.solve_by(cluster.now + (SOON_SECONDS if fresh else RETRY_SECONDS))
        return {
            pod.uid: held_back.get(pod.uid, reason) for pod in unnominated if pod.uid not in self._solved_for
        }

    def _stop(self, state: GroupState) -> GroupStatus:
        """The decision that sees this stored evicts its pods."""
        now, waited = self._cluster.now, state.group.recovery_timeout
        message = (
            f"it has been below its minimum for {waited:.0f} s, so its pods are evicted and it starts over"
        )
        return GroupStatus(
            GroupPhase.PENDING, Reason(Code.RECOVERY_TIMEOUT, message), requeued_at=now, stopped_at=now
        )

    def complete(self, state: GroupState, _: Admission) -> GroupStatus:
        self._machines.give_back(state.key, _COMPLETED.message)
        return GroupStatus(GroupPhase.COMPLETED, _COMPLETED, state.group.status.changed_at)

    def run(self, state: GroupState, admission: Admission) -> GroupStatus:
        if not state.observed:
            ungate.ungate(self._cluster, self._nominations, self._changes, state)
        refusals = (self._admitted.held_back.get(pod.uid) for pod in state.waiting)
        held = admission.obstacle or next(filter(None, refusals), None)
        reason = _BELOW_MINIMUM if state.lost or (state.shortfall and state.waiting) else RUNNING
        if kept := self._overdue.get(state.key):
            reason = Reason(Code.BELOW_MINIMUM, f"it is past its recovery timeout, and stays because {kept}")
        # Vacating is known only to a decision that solves, so the status would swing.
        # A victim is told once its evictions have begun, since they may yet be refused.
        if held and held.code not in (Code.VACATING, Code.PREEMPTED):
            reason = Reason(held.code, f"it runs, and further pods must wait: {held}")
        return GroupStatus(GroupPhase.RUNNING, reason, state.group.status.changed_at, domain=state.domain)

    def refuse(self, state: GroupState, admission: Admission) -> GroupStatus:
        obstacle = admission.obstacle
        before = self._back_in_line(state, (obstacle or ADMITTED).message)
        # The start of an attempt that timed out is kept, to tell which Machines were bought for it.
        planned_at = before.planned_at if obstacle and obstacle.code == Code.START_TIMEOUT else None
        if state.stopped_at is not None:
            stopping.evict_rest(self._changes, state, state.stopped_at)
        return GroupStatus(
            GroupPhase.PENDING, obstacle, before.changed_at, admission.blocked_since, planned_at,
            requeued_at=before.requeued_at, retry_at=before.retry_at, attempts=before.attempts,
            stopped_at=state.stopped_at,
        )  # fmt: skip

    def enqueue(self, state: GroupState, admission: Admission) -> GroupStatus:
        before = self._back_in_line(state, "it starts afresh")
        if state.min_pods:
            self._changes.solve_by(self._cluster.now + SOON_SECONDS)
        usual = _PLACED if self._cluster.snapshot.dry_run else ADMITTED
        reason = admission.obstacle or (usual if state.min_pods else lacking_pods(state))
        return GroupStatus(
            GroupPhase.INQUEUE, reason, before.changed_at, admission.blocked_since,
            requeued_at=before.requeued_at, attempts=before.attempts,
        )  # fmt: skip

    def _back_in_line(self, state: GroupState, why: str) -> GroupStatus:
        """Give back earlier attempts' Machines. Returns the stored status, requeued if the group has run."""
        before = state.group.status
        if state.key in self._machines.by_group:
            if state.was(Code.START_TIMEOUT) and before.planned_at and not state.observed:
                self._machines.give_back_attempt(state.group, before.planned_at, str(before.reason))
            self._machines.give_back(state.key, why)
        has_run = before.phase in (GroupPhase.RUNNING, GroupPhase.COMPLETED)
        return replace(before, requeued_at=self._cluster.now) if has_run else before

    def start(self, state: GroupState, admission: Admission) -> GroupStatus:
        return self._starting.start(state, admission)


# A group's phase, and whether this decision admits it -> its step.
_STEPS = {
    (GroupPhase.PENDING, False): _Steps.refuse,
    (GroupPhase.PENDING, True): _Steps.enqueue,
    (GroupPhase.INQUEUE, False): _Steps.refuse,
    (GroupPhase.INQUEUE, True): _Steps.start,
    (GroupPhase.RUNNING, True): _Steps.run,
    (GroupPhase.COMPLETED, True): _Steps.complete,
}
