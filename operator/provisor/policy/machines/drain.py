"""Empty a node that is going, through the Eviction API."""

from collections.abc import Sequence
from math import inf

from provisor.model import keys
from provisor.model.actions import DeletePod, EvictPod
from provisor.model.cluster import Node
from provisor.model.machines import Machine, Phase
from provisor.model.outcomes import workload_of
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.model.resources import UNLIMITED
from provisor.model.values import FrozenMap
from provisor.policy.eviction import closing, replicas
from provisor.policy.eviction.pod_budgets import PodBudgets
from provisor.policy.state import Changes, Cluster

_CRITICAL_PRIORITY = 2_000_000_000  # system-cluster-critical
STUCK_SECONDS = 60.0  # past its grace period, after which a terminating pod is not waited for
_RETRY_SECONDS = 5.0
LEAD_SECONDS = 600.0  # for a machine to start, before a pod is forced out
_INTERRUPTION_SECONDS = 120.0  # assumed when a notice names no time
_CLOSING = Reason(Code.DRAINING, "closing the node to new pods")


def deadline_of(cluster: Cluster, machine: Machine) -> float | None:
    """When a deleted Machine goes, whatever runs on it: at the cloud's time, or after the user's grace."""
    if machine.deleted is None:
        return None
    provisioner = cluster.provisioners.get(machine.provisioner)
    deadlines = [
        machine.deleted + _INTERRUPTION_SECONDS if notice.deadline is None else notice.deadline
        for notice in cluster.notices
        if notice.instance_id == machine.status.instance_id and not notice.advisory
    ]
    if provisioner and provisioner.termination_grace is not None:
        deadlines.append(machine.deleted + provisioner.termination_grace)
    return min(deadlines, default=None)


def drain(
    cluster: Cluster, changes: Changes, node: Node, since: float, deadline: float | None
) -> Reason | None:
    """Take a drain's next step, and say what is still in the way. None means that the instance may go."""
    if not node.ready and not changes.wait_until(node.ready_changed + cluster.timeouts.unready):
        return None  # No kubelet is left to end its pods.
    if deadline is not None and not changes.wait_until(deadline):
        return None
    changes.edit_node(node.name, labels=FrozenMap({keys.EXCLUDE_FROM_BALANCERS: "provisor", **node.labels}))
    pods = [pod for pod in cluster.pods_on(node.name) if not pod.tied_to_node]
    if not closing.close(changes, node.name):
        if changes.wait_until(since + cluster.timeouts.drain):
            return _CLOSING
        # The taint cannot be written. Evicted pods could come straight back, but an empty node may go.
        message = "the Node cannot be tainted; see its WriteFailed events"
        return Reason(Code.DRAIN_BLOCKED, message) if pods or node.name in cluster.unreadable_nodes else None
    ending = [
        pod for pod in pods if pod.deleted is not None and changes.wait_until(pod.deleted + STUCK_SECONDS)
    ]
    running = [pod for pod in pods if pod.deleted is None and _must_leave(pod, since)]
    if running or ending:
        obstacle = _evict(
            changes, running, ending, deadline, replicas.hold_last(changes, running, since, deadline)
        )
        stalled = running and not changes.wait_until(since + STUCK_SECONDS)
        return (_deadlock(cluster, node, running) if stalled else None) or obstacle
    if node.name in cluster.unreadable_nodes:
        return Reason(
            Code.DRAIN_BLOCKED, "a pod on the node cannot be read; see its events, and delete it by hand"
        )
    if not closing.reread(changes, node.name):
        return _CLOSING
    if _is_detaching(cluster, node) and changes.wait_until(since + cluster.timeouts.drain):
        return Reason(Code.DRAINING, "waiting for volumes to be detached")
    if (
        node.ready
        and cluster.snapshot.load_balanced
        and changes.wait_until(since + cluster.timeouts.load_balancer)
    ):
        return Reason(Code.DRAINING, "waiting for load balancers to stop sending to it")
    return None


def _deadlock(cluster: Cluster, node: Node, running: list[Pod]) -> Reason | None:
    """The way out, if a budget waits for a pod that the limits keep waiting until this node is gone."""
    owner = cluster.provisioners.get(node.labels.get(keys.PROVISIONER, ""))
    if owner is None or (owner.limits, cluster.settings.limits) == (UNLIMITED, UNLIMITED):
        return None
    budgets, planned = (
        PodBudgets(cluster.snapshot.budgets),
        {e.uid for m in cluster.machines.values() for e in m.pods if m.status.phase != Phase.READY},
    )
    homeless = {
        workload_of(pod): pod for pod in cluster.unbound if pod.unschedulable and pod.uid not in planned
    }
    for pod in running:
        if (other := homeless.get(workload_of(pod))) and not budgets.allowed([pod]):
            return Reason(
                Code.DRAIN_BLOCKED,
                f"a PodDisruptionBudget keeps pod {pod.key} until pod {other.key} runs, and no machine is "
                f"bought for that one while this counts against the limits; raise the limits of Provisioner "
                f"{owner.name} or of the cluster for a while, delete pod {pod.key}, "
                "or set terminationGracePeriod",
            )
    return None


def pinned_pods(cluster: Cluster, pods: Sequence[Pod], *, stalled: bool = False) -> set[str]:
    """The uids of the pods that cannot be evicted for the time being.

    A used-up budget does not pin a pod while a fellow replica is on its way, unless the drain has `stalled`.
    """
    budgets = PodBudgets(cluster.snapshot.budgets)
    refused = [pod for pod in pods if pod.deleted is None and not budgets.allowed([pod])]
    if refused and not stalled:
        starting = (pod for pod in cluster.snapshot.pods if not (pod.ready or pod.finished))
        recovering = {*map(workload_of, starting), *cluster.short_workloads}
        refused = [pod for pod in refused if workload_of(pod) not in recovering]
    return {pod.uid for pod in refused} | {
        pod.uid for pod in pods if pod.do_not_disrupt and pod.deleted is None
    }


def needs_room_at(cluster: Cluster, machine: Machine, pods: Sequence[Pod]) -> dict[str, float]:
    """When each pinned pod of a deleted Machine needs room elsewhere: shortly before it is forced out."""
    deadline = deadline_of(cluster, machine)
    pinned = pinned_pods(
        cluster, pods, stalled=cluster.now >= (machine.deleted or 0) + cluster.timeouts.drain
    )
    return {
        pod.uid: inf if deadline is None else deadline - pod.grace_period - LEAD_SECONDS
        for pod in pods
        if pod.uid in pinned
    }


def _is_detaching(cluster: Cluster, node: Node) -> bool:
    """Whether unused volumes are still attached. Each would be kept from its next pod for six minutes."""
    in_use = {
        volume.id for pod in cluster.pods_on(node.name) for volume in pod.volumes if not volume.of_devices
    }
    return node.ready and node.attached_volumes > len(in_use)


def _must_leave(pod: Pod, since: float) -> bool:
    """Whether to wait for a pod. Of those that can come straight back, only the earlier ones are evicted."""
    return pod.do_not_disrupt or pod.created < since or not closing.can_return(pod)


def _evict(
    changes: Changes, running: list[Pod], ending: list[Pod], deadline: float | None, held: set[str]
) -> Reason:
    now = changes.cluster.now
    # Critical pods, such as DNS, serve the others until those are gone.
    others_remain = any(pod.spec.priority < _CRITICAL_PRIORITY for pod in (*running, *ending))
    for pod in running:
        if deadline is not None and not changes.wait_until(deadline - pod.grace_period):
            changes.act(DeletePod(pod, max(1, int(deadline - now))))
        elif pod.uid in held:
            continue
        elif not pod.do_not_disrupt and (pod.spec.priority < _CRITICAL_PRIORITY or not others_remain):
            changes.act(EvictPod(pod))
            changes.wake_by(now + _RETRY_SECONDS)
    if guarded := min((pod.key for pod in running if pod.do_not_disrupt), default=""):
        return Reason(
            Code.DRAIN_BLOCKED, f"pod {guarded} is marked do-not-disrupt; delete it or remove the mark"
        )
    return Reason(Code.DRAINING, "waiting for pods to be evicted and to end")
