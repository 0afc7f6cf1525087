"""Take one PodGroup a step further, once the plan is known, and say so in its status."""

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.actions import SteerPod, UpdateGroup
from provisor.model.groups import GroupPhase, GroupStatus, GroupVerdict, PodGroup
from provisor.model.reasons import Reason
from provisor.policy.admission.round import Ruling
from provisor.policy.cycle import Cycle
from provisor.policy.gangs import release
from provisor.policy.gangs.hearing import NO_ROOM, VACATING, Hearing
from provisor.policy.gangs.machines import GangMachines
from provisor.policy.gangs.members import is_gated
from provisor.policy.gangs.seats import Seats
from provisor.policy.gangs.standing import NO_PODS, Standing

RETRY_SECONDS = 30.0  # a safety net: whatever frees room brings a solve by itself
TIMED_OUT = "StartTimeout"
SOON_SECONDS = 0.5
_NEW_SECONDS = 2.0
_LONGEST_BACKOFF = 86_400.0
_WARNINGS = frozenset(
    {
        "InvalidSpec",
        "QueueMissing",
        "InvalidQueue",
        "NeverFits",
        "SteeringOff",
        "NoScheduler",
        TIMED_OUT,
        NO_PODS,
    }
)
_OVER = Ruling(True)
_COMPLETED = Reason("Completed", "its pods have ended")
_RUNNING = Reason("Running", "its minimum has been bound")
_BELOW_MINIMUM = Reason(
    "BelowMinimum", "it has fewer pods bound than its minimum, and their replacements wait"
)
_ADMITTED = Reason("Admitted", "it is admitted, and room for its pods is being found")
_PLACED = Reason("Admitted", "it is admitted, and its minimum is placed")
_RELEASED = Reason("Released", "its pods have been let go, and wait for the scheduler")


def record(cycle: Cycle, group: PodGroup, status: GroupStatus, admitted: bool, *, write: bool = True) -> None:
    """Give the verdict, and store the status and tell of it if it is new."""
    before, reason = group.status, status.reason or _ADMITTED
    noted = Reason(reason.code, "; ".join((reason.message, *group.ignored))) if group.ignored else reason
    cycle.verdicts.append(GroupVerdict(group.key, admitted, noted))
    if status == before:
        return
    warning = reason.code in _WARNINGS
    if write:
        if status.phase is not before.phase or status.changed_at is None:
            status = replace(status, changed_at=cycle.now)
        cycle.act(UpdateGroup(group, replace(group, status=status)))
        for note in group.ignored if before.changed_at is None else ():
            cycle.notify(group.ref, Reason("Ignored", note), warning=True)
    if (write or warning) and (before.reason is None or before.reason.code != reason.code):
        cycle.notify(group.ref, reason, warning=warning)


class Progress:
    def __init__(self, cycle: Cycle, seats: Seats, machines: GangMachines, hearing: Hearing) -> None:
        self._cycle, self._seats, self._machines, self._hearing = cycle, seats, machines, hearing
        self._offered = {pod.uid for pod in hearing.pods}

    def advance(self, standing: Standing) -> None:
        cycle, ruling = self._cycle, self._hearing.rulings.get(standing.key, _OVER)
        if standing.phase is GroupPhase.COMPLETED:
            status = GroupStatus(GroupPhase.COMPLETED, _COMPLETED, standing.group.status.changed_at)
            self._machines.give_back(standing.key, _COMPLETED.message)
        elif standing.phase is GroupPhase.RUNNING:
            status = self._running(standing, ruling)
        elif not ruling.admitted:
            status = self._pending(standing, ruling)
        elif standing.phase is GroupPhase.PENDING or cycle.snapshot.dry_run:
            status = self._admitted(standing, ruling)
        else:
            status = self._starting(standing, ruling)
        counts = len(standing.bound), standing.succeeded, standing.failed
        if counts != (status.running, status.succeeded, status.failed):
            status = replace(status, running=counts[0], succeeded=counts[1], failed=counts[2])
        record(
            cycle, standing.group, status, status.phase is not GroupPhase.PENDING, write=not standing.observed
        )
        if standing.waiting:
            self._tend_pods(standing, status.reason or _ADMITTED)

    def _tend_pods(self, standing: Standing, reason: Reason) -> None:
        cycle = self._cycle
        for pod in standing.waiting:
            if pod.uid not in cycle.held and pod.uid not in self._offered and pod.uid not in cycle.waiting:
                cycle.wait(pod, self._hearing.held_back.get(pod.uid, reason))
            if standing.observed and is_gated(pod):
                cycle.act(SteerPod(pod, ungate=True))  # Volcano's scheduler does the holding.
        if cycle.settings.steering and not standing.observed:
            release.nominate(cycle, self._seats, standing)
        if unseated := [
            pod for pod in standing.waiting if pod.uid in self._offered and pod.uid not in cycle.held
        ]:
            # A gated pod is never found unschedulable, so nothing else would ask for a solve.
            arrived = any(cycle.now < pod.created + _NEW_SECONDS for pod in unseated)
            before = standing.group.status.reason
            fresh = arrived or before is None or before.code in ("Admitted", "WaitingForPods", "Yielding")
            cycle.solve_by(cycle.now + (SOON_SECONDS if fresh else RETRY_SECONDS))

    def _running(self, standing: Standing, ruling: Ruling) -> GroupStatus:
        if not standing.observed:
            release.ungate(self._cycle, self._seats, standing)
        refusals = (self._hearing.held_back.get(pod.uid) for pod in standing.waiting)
        held = ruling.obstacle or next(filter(None, refusals), None)
        reason = _BELOW_MINIMUM if standing.shortfall and standing.waiting else _RUNNING
        # That wait is known only to a decision that solves, so the status would swing.
        if held and held is not VACATING:
            reason = Reason(held.code, f"it runs, and further pods must wait: {held}")
        before = standing.group.status
        return GroupStatus(GroupPhase.RUNNING, reason, before.changed_at, domain=standing.domain)

    def _pending(self, standing: Standing, ruling: Ruling) -> GroupStatus:
        before = self._back_in_line(standing)
        if standing.key in self._machines.by_group:
            self._give_back(standing, ruling.obstacle or _ADMITTED)
        # The start of an attempt that timed out is kept, to tell which Machines were bought for it.
        planned_at = before.planned_at if ruling.obstacle and ruling.obstacle.code == TIMED_OUT else None
        return GroupStatus(
            GroupPhase.PENDING, ruling.obstacle, before.changed_at, ruling.blocked_since, planned_at,
            requeued_at=before.requeued_at, retry_at=before.retry_at, attempts=before.attempts,
        )  # fmt: skip

    def _back_in_line(self, standing: Standing) -> GroupStatus:
        before = standing.group.status
        has_run = before.phase in (GroupPhase.RUNNING, GroupPhase.COMPLETED)
        return replace(before, requeued_at=self._cycle.now) if has_run else before

    def _give_back(self, standing: Standing, reason: Reason) -> None:
        before = standing.group.status
        if before.reason and before.reason.code == TIMED_OUT and before.planned_at and not standing.observed:
            self._machines.give_back_attempt(standing.group, before.planned_at, before.reason.message)
        self._machines.give_back(standing.key, reason.message)

    def _admitted(self, standing: Standing, ruling: Ruling) -> GroupStatus:
        cycle, before = self._cycle, self._back_in_line(standing)
        if standing.key in self._machines.by_group:
            self._give_back(standing, Reason("Requeued", "it starts afresh"))
        if standing.core:
            cycle.solve_by(cycle.now + SOON_SECONDS)
        usual = _PLACED if cycle.snapshot.dry_run else _ADMITTED
        reason = ruling.obstacle or (usual if standing.core else _lacking_pods(standing))
        return GroupStatus(
            GroupPhase.INQUEUE, reason, before.changed_at, ruling.blocked_since,
            requeued_at=before.requeued_at, attempts=before.attempts,
        )  # fmt: skip

    def _starting(self, standing: Standing, ruling: Ruling) -> GroupStatus:
        cycle, seats = self._cycle, self._seats
        status = self._with_clocks(standing, ruling)
        no_room = ruling.obstacle is not None and ruling.obstacle.code == NO_ROOM
        if no_room:
            cycle.solve_by(cycle.now + RETRY_SECONDS)
        if standing.released and not standing.observed:
            return self._releasing(standing, replace(status, reason=ruling.obstacle or _RELEASED))
        for pod in standing.core:
            if not is_gated(pod):
                seats.placed_on_open_node(pod)
        ready = bool(standing.core) and seats.are_ready(standing.core)
        if ready and standing.observed:
            return replace(status, reason=_RELEASED)
        release.withhold(cycle, standing.waiting)
        if ready and release.are_nominated(cycle, seats, standing):
            self._machines.keep(standing.key)
            return replace(status, reason=_RELEASED, released_at=cycle.now, domain=standing.domain)
        status = replace(status, reason=ruling.obstacle or self._waits_for(standing), domain=standing.domain)
        if reason := self._overdue(standing, status):
            return self._requeue(standing, status, reason)
        if self._must_start_over(standing, no_room):
            seats.give_up(standing.waiting)
            self._machines.give_back(standing.key, "it cannot come whole as it had begun")
            if standing.core:
                cycle.solve_by(cycle.now)
                return replace(status, reason=_ADMITTED, domain="")
        self._machines.keep(standing.key)
        return status

    def _with_clocks(self, standing: Standing, ruling: Ruling) -> GroupStatus:
        """Once room is held for it, it is no longer starving, and its deadline runs."""
        cycle, before = self._cycle, standing.group.status
        planned_at = None if standing.observed else before.planned_at
        if planned_at is None and any(pod.uid in cycle.held for pod in standing.waiting):
            bought = (each.created for each in self._machines.reserved_for(standing.key))
            planned_at = min(bought, default=cycle.now)
        blocked_since = ruling.blocked_since if planned_at is None else None
        return replace(before, phase=GroupPhase.INQUEUE, planned_at=planned_at, blocked_since=blocked_since)

    def _releasing(self, standing: Standing, status: GroupStatus) -> GroupStatus:
        cycle = self._cycle
        if reason := self._overdue(standing, status):
            # The operator may have been down since the release began, so the scheduler gets one more wait.
            status = replace(status, retry_at=status.retry_at or cycle.now + cycle.timeouts.reservation)
            if cycle.due(status.retry_at or 0):
                return self._requeue(standing, status, reason)
        release.ungate(cycle, self._seats, standing)
        return status

    def _waits_for(self, standing: Standing) -> Reason:
        if not standing.core:
            return _lacking_pods(standing)
        if any(pod.uid in self._cycle.held for pod in standing.core):
            return self._machines.waits_for(standing.key)
        return _ADMITTED

    def _must_start_over(self, standing: Standing, no_room: bool) -> bool:
        """Its pods are all gone; or the rest of it cannot be had in the domain that its seats tie it to."""
        if not standing.waiting:
            return True
        tied = standing.seated and standing.domain and standing.group.topology_required and not standing.bound
        solved = self._cycle.snapshot.window_closed and standing.key not in self._machines.leaving
        return bool(tied and solved and no_room)

    def _overdue(self, standing: Standing, status: GroupStatus) -> Reason | None:
        cycle, timeouts = self._cycle, self._cycle.timeouts
        if status.planned_at is not None:
            if cycle.due(status.planned_at + timeouts.gang):
                last = f"; last, {status.reason}" if status.reason else ""
                return Reason(
                    TIMED_OUT, f"it did not start within {timeouts.gang:.0f} s, and is backing off{last}"
                )
        elif not (standing.core or standing.observed) and cycle.due(
            (status.changed_at or cycle.now) + timeouts.admission
        ):
            return Reason(
                NO_PODS,
                f"its pods did not come within {timeouts.admission:.0f} s, so it lost its reservation",
            )
        return None

    def _requeue(self, standing: Standing, status: GroupStatus, reason: Reason) -> GroupStatus:
        """Its Machines are given back by the decision that sees this stored, unless it never will be."""
        cycle = self._cycle
        if standing.observed:
            self._seats.give_up(standing.waiting)
            self._machines.give_back(standing.key, reason.message)
        wait = min(_LONGEST_BACKOFF, cycle.timeouts.backoff * 2 ** min(status.attempts, 32))
        return GroupStatus(
            GroupPhase.PENDING, reason, planned_at=status.planned_at,
            requeued_at=cycle.now, retry_at=cycle.now + wait, attempts=status.attempts + 1,
        )  # fmt: skip


def _lacking_pods(standing: Standing) -> Reason:
    roles = "".join(f", {count} of role {role}" for role, count in sorted(standing.group.min_roles.items()))
    gates = sorted({gate for pod in standing.waiting for gate in pod.gates} - {keys.GANG_GATE})
    held = f"; some are held by the gate {', '.join(gates)}" if gates else ""
    return Reason(
        "WaitingForPods", f"it is admitted, and waits until it has {standing.minimum} pods{roles}{held}"
    )
