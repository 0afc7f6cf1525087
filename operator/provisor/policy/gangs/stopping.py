"""End a gang whole: for a preemption that is stored, or once it has lacked a member for too long."""

from collections.abc import Iterable, Sequence

from provisor.model.actions import EvictPod, EvictTogether
from provisor.model.groups import GroupPhase, Preemption
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.policy.eviction.pod_budgets import PodBudgets
from provisor.policy.gangs.group import GroupState, has_begun
from provisor.policy.gangs.members import is_gated
from provisor.policy.state import Changes, Cluster, Nominations

_RETRY_SECONDS = 5.0
_FIRST_EVICTION_SECONDS = 60.0  # after which a preemption that is refused is given up


def objection(cluster: Cluster, budgets: PodBudgets, pods: Sequence[Pod]) -> str:
    """Why these pods cannot all be evicted now."""
    if cluster.settings.paused:
        return "disruption is paused"
    if cluster.cannot_read("PodDisruptionBudget"):
        return "a PodDisruptionBudget cannot be read"
    allowed = {pod.uid for pod in budgets.allowed(pods)}
    for pod in pods:
        node, machine = cluster.nodes.get(pod.node), cluster.machine_of(pod.node)
        owner = cluster.provisioners.get(machine.provisioner) if machine else None
        if pod.do_not_disrupt or (node and node.do_not_disrupt):
            return f"pod {pod.key} or its node is marked do-not-disrupt"
        if pod.uid not in allowed or len(budgets.covering(pod)) > 1:
            return f"a PodDisruptionBudget keeps pod {pod.key}"
        if owner and owner.disruption.paused:
            return f"disruption is paused for Provisioner {owner.name}"
    return ""


def evict_rest(changes: Changes, state: GroupState, since: float) -> None:
    """Evict what is left of a gang that has been stopped."""
    pods = [pod for pod in state.to_evict(since) if not pod.do_not_disrupt]
    if state.was(Code.RECOVERY_TIMEOUT) and pods and not state.ending:
        changes.act(EvictTogether(tuple(pods), state.group.ref))
    else:
        for pod in pods:
            changes.act(EvictPod(pod))
    changes.wake_by(changes.cluster.now + _RETRY_SECONDS if pods else since + changes.cluster.timeouts.drain)


# Preemption.


def victims_remain(cluster: Cluster, preemption: Preemption) -> bool:
    pods = (cluster.pods.get(uid) for victim in preemption.victims for uid in victim.pods)
    return any(pod and not pod.finished for pod in pods)


def carry_out(
    nominations: Nominations, changes: Changes, state: GroupState, preemption: Preemption
) -> Reason | None:
    """Take a stored preemption's next step. Returns why it is given up, if it is."""
    cluster = changes.cluster
    # A gang of which one pod has gone evicts the rest itself, whatever becomes of this group.
    untouched = (each for each in preemption.victims if not (each.whole and has_begun(cluster, each)))
    found = (cluster.pods.get(uid) for victim in untouched for uid in victim.pods)
    if pods := [pod for pod in found if pod and pod.deleted is None and not pod.finished]:
        why = objection(cluster, PodBudgets(cluster.snapshot.budgets), pods)
        if why or not changes.wait_until(preemption.since + _FIRST_EVICTION_SECONDS):
            why = why or "their eviction was refused; see its WriteFailed events"
            return Reason(Code.PREEMPTION_ABANDONED, f"its victims stay, and it is backing off: {why}")
        changes.act(EvictTogether(tuple(pods), state.group.ref))
        changes.wake_by(cluster.now + _RETRY_SECONDS)
        return None
    for machine in filter(None, map(cluster.machines.get, preemption.machines)):
        host = cluster.host_name(machine)
        left = (pod for pod in cluster.pods_on(host) if pod.deleted is None and not pod.tied_to_node)
        if not (any(left) or nominations.uids_on(host)):
            message = f"it cannot hold the pods of the group {state.key}, which needs its part of a limit"
            changes.delete_machine(machine.name, Reason(Code.PREEMPTED, message))
    return None


# Recovery.


def is_below_minimum(state: GroupState, now: float) -> bool:
    """Whether part of a gang holds nodes, and is not simply starting. Without gates it could not be held."""
    if state.observed or state.stopped_at is not None or not state.lost:
        return False
    ending = [pod for pod in state.ending if now < (pod.deleted or 0)]
    if state.group.status.below_since is None and len(ending) >= state.lost:
        return False  # The time runs from the end of the pod, or of its grace period.
    return state.phase is GroupPhase.RUNNING or (not state.is_under_way and any(map(is_gated, state.waiting)))


def overdue(nominations: Nominations, changes: Changes, states: Iterable[GroupState]) -> dict[str, str]:
    """The gangs past their recovery timeout, by key: each with what keeps it, or nothing if it is to stop."""
    cluster, found, states = changes.cluster, dict[str, str](), list(states)
    for pod in (pod for state in states if state.lost for pod in state.ending):
        changes.wait_until(pod.deleted or 0)
    below = [each for each in states if each.group.status.below_since and is_below_minimum(each, cluster.now)]
    if not below:
        return found
    budgets, timeouts = PodBudgets(cluster.snapshot.budgets), cluster.timeouts
    stopped = (
        state.group.status.requeued_at or 0 for state in states if state.phase is not GroupPhase.RUNNING
    )
    freeing = any(cluster.now < since + timeouts.nomination for since in stopped)
    for state in sorted(below, key=lambda each: (each.priority, -each.group.created, each.key)):
        if (timeout := state.group.recovery_timeout) is None:
            continue
        due = (state.group.status.below_since or 0) + timeout
        if sum(pod in nominations for pod in state.waiting) >= state.lost:
            due += timeouts.gang  # Its replacements are on their way.
        elif freeing:
            due += timeouts.nomination  # The room of another that stops may make it whole.
        if changes.wait_until(due):
            continue
        if kept := objection(cluster, budgets, state.to_evict(cluster.now)):
            found[state.key] = kept
        elif cluster.snapshot.window_closed:
            found[state.key], freeing = "", True
        else:
            changes.solve_now()  # One more try to replace it, since the operator may have been down.
    return found
