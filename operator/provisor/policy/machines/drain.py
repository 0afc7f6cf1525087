"""Empty a node that is going, through the Eviction API."""

from provisor.model import keys
from provisor.model.actions import DeletePod, EvictPod
from provisor.model.cluster import Node
from provisor.model.machines import Machine
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.model.values import FrozenMap
from provisor.policy.eviction import closing
from provisor.policy.state import Changes, Cluster

_CRITICAL_PRIORITY = 2_000_000_000  # system-cluster-critical
_STUCK_SECONDS = 60.0  # past its grace period, after which a terminating pod is not waited for
_RETRY_SECONDS = 5.0
_INTERRUPTION_SECONDS = 120.0  # assumed when a notice names no time
_CLOSING = Reason(Code.DRAINING, "closing the node to new pods")


def deadline_of(cluster: Cluster, machine: Machine) -> float | None:
    """When a deleted Machine goes, whatever runs on it: at the cloud's time, or after the user's grace."""
    if machine.deleted is None:
        return None
    provisioner = cluster.provisioners.get(machine.provisioner)
    deadlines = [
        machine.deleted + _INTERRUPTION_SECONDS if notice.deadline is None else notice.deadline
        for notice in cluster.snapshot.cloud.notices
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
    if not closing.close(changes, node.name):
        return _CLOSING
    pods = [pod for pod in cluster.pods_on(node.name) if not pod.tied_to_node]
    ending = [
        pod for pod in pods if pod.deleted is not None and changes.wait_until(pod.deleted + _STUCK_SECONDS)
    ]
    running = [pod for pod in pods if pod.deleted is None and _must_leave(pod, since)]
    if running or ending:
        return _evict(changes, running, ending, deadline)
    if node.name in cluster.unreadable_nodes:
        return Reason(
            Code.DRAIN_BLOCKED, "a pod on the node cannot be read; see its events, and delete it by hand"
        )
    if not closing.reread(changes, node.name):
        return _CLOSING
    if _is_detaching(cluster, node) and changes.wait_until(since + cluster.timeouts.drain):
        return Reason(Code.DRAINING, "waiting for volumes to be detached")
    return None


def _is_detaching(cluster: Cluster, node: Node) -> bool:
    """Whether unused volumes are still attached. Each would be kept from its next pod for six minutes."""
    in_use = {volume.id for pod in cluster.pods_on(node.name) for volume in pod.volumes}
    return node.ready and node.attached_volumes > len(in_use)


def _must_leave(pod: Pod, since: float) -> bool:
    """Whether to wait for a pod. Of those that can come straight back, only the earlier ones are evicted."""
    return pod.created <= since or not closing.can_return(pod)


def _evict(changes: Changes, running: list[Pod], ending: list[Pod], deadline: float | None) -> Reason:
    now = changes.cluster.now
    # Critical pods, such as DNS, serve the others until those are gone.
    others_remain = any(pod.spec.priority < _CRITICAL_PRIORITY for pod in (*running, *ending))
    for pod in running:
        if deadline is not None and not changes.wait_until(deadline - pod.grace_period):
            changes.act(DeletePod(pod, max(1, int(deadline - now))))
        elif not pod.do_not_disrupt and (pod.spec.priority < _CRITICAL_PRIORITY or not others_remain):
            changes.act(EvictPod(pod))
            changes.wake_by(now + _RETRY_SECONDS)
    if guarded := min((pod.key for pod in running if pod.do_not_disrupt), default=""):
        return Reason(
            Code.DRAIN_BLOCKED, f"pod {guarded} is marked do-not-disrupt; delete it or remove the mark"
        )
    return Reason(Code.DRAINING, "waiting for pods to be evicted and to end")
