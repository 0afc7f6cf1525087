"""Take an admitted group to its release: through a preemption, its machines' start, and its deadlines."""

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.backoff import Growth
from provisor.model.groups import (
    JOB_ADVICE,
    GroupPhase,
    GroupStatus,
    Preemption,
)
from provisor.model.reasons import Code, Reason
from provisor.policy.admission.admit import Admission
from provisor.policy.gangs import stopping, ungate, uniform
from provisor.policy.gangs.demand import Admitted
from provisor.policy.gangs.gather import Groups
from provisor.policy.gangs.group import GroupState, has_begun
from provisor.policy.gangs.machines import GangMachines
from provisor.policy.gangs.members import is_gated
from provisor.policy.gangs.status import ADMITTED, RETRY_SECONDS
from provisor.policy.machines.outcomes import LONGEST_PURCHASE_WAIT
from provisor.policy.state import Changes, Nominations

_MOST_NAMED = 5
_AFTER_VAIN_EVICTIONS = Growth(600.0, 7 * 86_400.0, factor=4)
_RELEASED = Reason(Code.RELEASED, "its pods have been let go, and wait for the scheduler")


class Starting:
    def __init__(
        self,
        nominations: Nominations,
        changes: Changes,
        machines: GangMachines,
        groups: Groups,
        admitted: Admitted,
    ) -> None:
        self._cluster, self._nominations, self._changes = changes.cluster, nominations, changes
        self._machines, self._admitted, self._queues = machines, admitted, groups.queues

    def claim(self, state: GroupState, preemption: Preemption) -> GroupStatus:
        before = state.group.status
        return GroupStatus(
            GroupPhase.INQUEUE, _preempting(preemption), before.changed_at, planned_at=self._cluster.now,
            requeued_at=before.requeued_at, attempts=before.attempts, preemption=preemption,
        )  # fmt: skip

    def start(self, state: GroupState, admission: Admission) -> GroupStatus:
        cluster, nominations, status = self._cluster, self._nominations, self._with_clocks(state, admission)
        no_room = admission.obstacle is not None and admission.obstacle.code == Code.NO_ROOM
        if no_room:
            self._changes.solve_by(cluster.now + RETRY_SECONDS)
        if state.released and not state.observed:
            return self._release(state, replace(status, reason=admission.obstacle or _RELEASED))
        if state.preemption and (unready := self._preempt(state, status, state.preemption, no_room)):
            return unready
        # A pod with no gate cannot have its nomination published, so the plan's word must do.
        nominations.confirm_on_open_nodes(pod for pod in state.min_pods if not is_gated(pod))
        ready = bool(state.min_pods) and nominations.are_confirmed(state.min_pods)
        if ready and state.observed:
            return replace(status, reason=_RELEASED)
        nominations.withhold(state.waiting)
        if ready and ungate.are_published(cluster, nominations, state):
            self._machines.keep(state.key)
            self._warn_of_preemption(state)
            return replace(
                status, reason=_RELEASED, released_at=cluster.now, domain=state.domain, preemption=None
            )
        status = replace(status, reason=admission.obstacle or self._waits_for(state), domain=state.domain)
        if reason := self._enforce_deadline(state, status):
            return self._requeue(state, status, reason)
        if self._must_start_over(state, no_room):
            nominations.release(state.waiting)
            self._machines.give_back(state.key, "it cannot come whole as it had begun")
            if state.min_pods:
                self._changes.solve_now()
                return replace(status, reason=ADMITTED, domain="")
        self._machines.keep(state.key)
        return status

    def _preempt(
        self, state: GroupState, status: GroupStatus, preemption: Preemption, no_room: bool
    ) -> GroupStatus | None:
        """The status of a group while its victims go. None once it can start like any other."""
        cluster = self._cluster
        reason = stopping.carry_out(self._nominations, self._changes, state, preemption)
        freeing = stopping.victims_remain(cluster, preemption) or any(
            name in cluster.machines and not cluster.has_ended(cluster.machines[name])
            for name in preemption.machines
        )
        if not freeing and no_room and cluster.snapshot.window_closed:
            reason = Reason(
                Code.PREEMPTION_ABANDONED, "the room that was freed for it is gone, and it is backing off"
            )
        placed = all(pod in self._nominations for pod in state.min_pods)
        if not reason and (not freeing or (placed and not stopping.victims_remain(cluster, preemption))):
            return None
        status = replace(status, reason=_preempting(preemption))
        if reason := reason or self._enforce_deadline(state, status):
            return self._requeue(state, status, reason)
        self._nominations.withhold(state.waiting)
        self._machines.keep(state.key)
        return status

    def _with_clocks(self, state: GroupState, admission: Admission) -> GroupStatus:
        """The stored status with its clocks set. Once room is kept, starving ends and the deadline runs."""
        before = state.group.status
        planned_at = None if state.observed else before.planned_at
        if planned_at is None and any(pod in self._nominations for pod in state.waiting):
            bought = (machine.created for machine in self._machines.reserved_for(state.key))
            planned_at = min(bought, default=self._cluster.now)
        blocked_since = admission.blocked_since if planned_at is None else None
        return replace(
            before,
            phase=GroupPhase.INQUEUE,
            planned_at=planned_at,
            blocked_since=blocked_since,
            preemption=state.preemption,
        )

    def _release(self, state: GroupState, status: GroupStatus) -> GroupStatus:
        cluster = self._cluster
        if reason := self._enforce_deadline(state, status):
            # The operator may have been down since the release began, so the scheduler gets one more wait.
            status = replace(status, retry_at=status.retry_at or cluster.now + cluster.timeouts.reservation)
            if not self._changes.wait_until(status.retry_at or 0):
                return self._requeue(state, status, reason)
        ungate.ungate(cluster, self._nominations, self._changes, state)
        return status

    def _waits_for(self, state: GroupState) -> Reason:
        if not state.min_pods:
            return lacking_pods(state)
        if reason := self._admitted.held_back.get(state.min_pods[-1].uid):
            return ADMITTED if reason.code == Code.VACATING else reason
        under_way = any(pod in self._nominations for pod in state.min_pods)
        return self._machines.waits_for(state.key) if under_way else ADMITTED

    def _must_start_over(self, state: GroupState, no_room: bool) -> bool:
        """Whether a group's pods are all gone, or the rest cannot be had like the nodes that it has."""
        rules = uniform.rules(self._cluster, state.group, state.min_pods, state.placed_on)
        fixed = (state.domain and state.group.topology_required) or (
            no_room and any(each.value for each in rules)
        )
        tied = state.nominated and fixed and not state.bound
        solved = self._cluster.snapshot.window_closed and state.key not in self._machines.leaving
        return not state.waiting or bool(tied and solved and no_room)

    def _enforce_deadline(self, state: GroupState, status: GroupStatus) -> Reason | None:
        """Set a timer for a group's deadline, or say which one it has missed."""
        timeouts, wait_until = self._cluster.timeouts, self._changes.wait_until
        if status.planned_at is not None:
            if not wait_until(status.planned_at + timeouts.gang):
                last = f"; last, {status.reason}" if status.reason else ""
                return Reason(
                    Code.START_TIMEOUT,
                    f"it did not start within {timeouts.gang:.0f} s, and is backing off{last}",
                )
        elif not (
            state.min_pods
            or state.observed
            or wait_until((status.changed_at or self._cluster.now) + timeouts.admission)
        ):
            message = f"its pods did not come within {timeouts.admission:.0f} s, so it lost its reservation"
            return Reason(Code.PODS_TIMEOUT, message)
        return None

    def _requeue(self, state: GroupState, status: GroupStatus, reason: Reason) -> GroupStatus:
        """Send a group back to Pending. The decision that sees this stored gives its Machines back."""
        now, attempts = self._cluster.now, status.attempts + 1
        if state.observed:  # Its status is never stored.
            self._nominations.release(state.waiting)
            self._machines.give_back(state.key, reason.message)
        evicted = state.preemption and any(
            has_begun(self._cluster, each) for each in state.preemption.victims
        )
        wait = Growth(self._cluster.timeouts.backoff, LONGEST_PURCHASE_WAIT).after(attempts)
        return GroupStatus(
            GroupPhase.PENDING,
            reason,
            planned_at=status.planned_at,
            requeued_at=now,
            retry_at=now + wait,
            attempts=attempts,
            preempt_after=now + _AFTER_VAIN_EVICTIONS.after(attempts) if evicted else None,
        )

    def _warn_of_preemption(self, state: GroupState) -> None:
        queue = self._queues.queues[state.group.queue]
        exposed = queue.preemption.within_queue or self._queues.may_lose_share(queue.name)
        if exposed and not state.observed and any(pod.runs_to_completion for pod in state.waiting):
            self._changes.notify(
                state.group.ref, Reason(Code.PREEMPTIBLE, f"it may be preempted, and {JOB_ADVICE}")
            )


def _preempting(preemption: Preemption) -> Reason:
    names = [
        victim.group if victim.whole else f"spare pods of {victim.group}" for victim in preemption.victims
    ]
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return Reason(Code.PREEMPTING, f"it takes the room of {', '.join(names[:_MOST_NAMED])}{more}")


def lacking_pods(state: GroupState) -> Reason:
    roles = "".join(f", {count} of role {role}" for role, count in sorted(state.group.min_roles.items()))
    gates = sorted({gate for pod in state.waiting for gate in pod.gates} - {keys.GANG_GATE})
    held = f"; some are held by the gate {', '.join(gates)}" if gates else ""
    return Reason(
        Code.WAITING_FOR_PODS, f"it is admitted, and waits until it has {state.minimum} pods{roles}{held}"
    )
