"""Keep a workload's last Ready replica until another is Ready.

A Deployment's pod can be detached from its ReplicaSet, which then starts the successor beside it.
"""

from collections.abc import Sequence

from provisor.model import keys
from provisor.model.actions import DetachPod, ReattachPod
from provisor.model.cluster import PodBudget
from provisor.model.machines import Phase
from provisor.model.outcomes import workload_of
from provisor.model.pods import Pod
from provisor.policy.eviction import closing
from provisor.policy.eviction.pod_budgets import PodBudgets
from provisor.policy.state import Changes, Cluster, Nominations, taints

_LAST_MOMENT_SECONDS = 5.0  # before a pod would have to be deleted, it is still evicted in the usual way


def serves(cluster: Cluster, pod: Pod) -> bool:
    """Whether evicting a pod would take a Ready replica from its workload."""
    return pod.ready and pod.deleted is None and pod.is_replica and not cluster.is_expendable(pod)


def ready_count(cluster: Cluster, workload: str) -> int:
    """A workload's Ready pods, without any that its controller or a drain is about to end."""
    ready = cluster.replicas_of(workload).ready - cluster.draining_members.get(workload, 0)
    return min(ready, cluster.snapshot.replicas.get(workload, ready))


def is_last(cluster: Cluster, pod: Pod) -> bool:
    return serves(cluster, pod) and ready_count(cluster, workload_of(pod)) + pod.detached <= 1


def starts_first(cluster: Cluster, budgets: PodBudgets, pod: Pod) -> bool:
    """Whether a pod is evicted only once its successor is Ready."""
    return is_last(cluster, pod) and not why_not_first(cluster, budgets, pod)


def why_not_first(cluster: Cluster, budgets: PodBudgets, pod: Pod) -> str:
    """Why a pod's successor cannot be started beside it."""
    workload, machine = cluster.snapshot.workloads.get(workload_of(pod)), cluster.machine_of(pod.node)
    owner = cluster.provisioners.get(machine.provisioner) if machine else None
    if workload is None or workload.no_surge:
        return workload.no_surge if workload else "only a Deployment can run a successor beside it"
    if owner and not owner.disruption.start_first:
        return f"Provisioner {owner.name} has startFirst: false"
    if not cluster.settings.steering:
        return "steering is off, so provisor may not patch it"
    if closing.can_return(pod):
        return f"it tolerates the taint {keys.DISRUPTED}"
    # An ephemeral claim is named for its pod, so the successor has one of its own.
    own = f"{pod.key}-"
    if claim := next((v for v in pod.volumes if v.single_node and not v.id.startswith(own)), None):
        return f"only one node can {'use its' if claim.of_devices else 'mount its claim'} {claim.id}"
    if pod.spec.unmodelled or pod.problem:
        return "provisor cannot tell where it would fit"
    return next(filter(None, map(_objection, budgets.covering(pod))), "")


def _objection(budget: PodBudget) -> str:
    name = f"PodDisruptionBudget {budget.namespace}/{budget.name}"
    if budget.forbids or not (budget.allowed or budget.healthy):
        return f"{name} allows no eviction"
    if budget.selector and any(rule.key == keys.TEMPLATE_HASH for rule in budget.selector.requirements):
        return f"{name} selects on {keys.TEMPLATE_HASH}"
    return ""


def hold_last(changes: Changes, pods: Sequence[Pod], since: float, deadline: float | None) -> set[str]:
    """The uids of the pods that a drain keeps for a while, as no replica is Ready on a node that stays."""
    cluster, held = changes.cluster, set()
    budgets = PodBudgets(cluster.snapshot.budgets)
    for pod in pods:
        if (
            not (serves(cluster, pod) and _is_drained(cluster, pod))
            or pod.do_not_disrupt
            or closing.can_return(pod)
        ):
            continue
        until = since + cluster.timeouts.drain
        if deadline is not None:
            until = min(until, deadline - pod.grace_period - _LAST_MOMENT_SECONDS)
        siblings = cluster.replicas_of(workload_of(pod))
        ready = [each for each in siblings if each.ready]
        if not all(_is_going(cluster, each) for each in ready) or pod is not _kept(cluster, ready):
            continue
        if not any(_has_prospect(cluster, each) for each in siblings if not each.ready):
            # Nothing may ever be bought for it, as when this very node uses up the limits.
            until = min(until, since + cluster.timeouts.reservation)
        alone = cluster.snapshot.replicas.get(workload_of(pod), len(siblings)) <= 1 and not pod.detached
        if (not alone or starts_first(cluster, budgets, pod)) and changes.wait_until(until):
            held.add(pod.uid)
            if alone and len(siblings) == 1:
                changes.act(DetachPod(pod))
    return held


def _kept(cluster: Cluster, ready: Sequence[Pod]) -> Pod:
    """The one that all drains agree to keep. A move does not keep one that it has chosen to evict."""
    return min(ready, key=lambda pod: (not pod.detached, not _is_drained(cluster, pod), pod.uid))


def _is_drained(cluster: Cluster, pod: Pod) -> bool:
    machine = cluster.machine_of(pod.node)
    return machine is not None and cluster.stored(machine).deleted is not None


def _is_going(cluster: Cluster, pod: Pod) -> bool:
    machine = cluster.machine_of(pod.node)
    return _is_drained(cluster, pod) or bool(
        machine and any(e.uid == pod.uid for e in machine.status.evictions)
    )


def _has_prospect(cluster: Cluster, pod: Pod) -> bool:
    starting = (each for each in cluster.machines.values() if each.status.phase != Phase.READY)
    return bool(pod.node) or any(entry.uid == pod.uid for each in starting for entry in each.pods)


def reattach_strays(cluster: Cluster, _: Nominations, changes: Changes) -> None:
    """Give back each detached pod that is no longer on its way out, whatever ended its move."""
    for pod in cluster.detached:
        if pod.deleted is None and not _is_leaving(cluster, pod):
            changes.act(ReattachPod(pod))


def _is_leaving(cluster: Cluster, pod: Pod) -> bool:
    node, machine = cluster.nodes.get(pod.node), cluster.machine_of(pod.node)
    if not (node and machine and taints.has_taint(node, keys.DISRUPTED)):
        return False
    followed = any(eviction.uid == pod.uid for eviction in machine.status.evictions)
    wanted = cluster.snapshot.replicas.get(workload_of(pod))
    return bool(wanted) and (machine.deleted is not None or followed)
