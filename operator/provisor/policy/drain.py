"""Empty a node that is going, through the Eviction API."""

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.actions import DeletePod, EvictPod, RefreshPods
from provisor.model.cluster import Node
from provisor.model.labels import untolerated
from provisor.model.machines import Machine
from provisor.model.pods import Pod
from provisor.model.reasons import Reason
from provisor.model.values import FrozenMap
from provisor.policy import marks
from provisor.policy.cycle import Cycle

_CRITICAL_PRIORITY = 2_000_000_000  # system-cluster-critical
_STUCK_SECONDS = 60.0  # past its grace period, after which a terminating pod is not waited for
_RETRY_SECONDS = 5.0
_INTERRUPTION_SECONDS = 120.0  # assumed when a notice names no time


def deadline_of(cycle: Cycle, machine: Machine) -> float | None:
    """When a deleted Machine goes, whatever runs on it: at the cloud's time, or after the user's grace."""
    if machine.deleted is None:
        return None
    provisioner = cycle.provisioners.get(machine.provisioner)
    deadlines = [
        machine.deleted + _INTERRUPTION_SECONDS if notice.deadline is None else notice.deadline
        for notice in cycle.snapshot.cloud.notices
        if notice.instance_id == machine.status.instance_id and not notice.advisory
    ]
    if provisioner and provisioner.termination_grace is not None:
        deadlines.append(machine.deleted + provisioner.termination_grace)
    return min(deadlines, default=None)


def drain(cycle: Cycle, node: Node, since: float, deadline: float | None) -> Reason | None:
    """Take the next step, and say what is still in the way. None means that the instance may go."""
    if not node.ready and cycle.due(node.ready_changed + cycle.timeouts.unready):
        return None  # No kubelet is left to end its pods.
    if deadline is not None and cycle.due(deadline):
        return None
    labels = FrozenMap({keys.EXCLUDE_FROM_BALANCERS: "provisor", **node.labels})
    cycle.nodes[node.name] = replace(marks.tainted(node, marks.DISRUPTED_TAINT), labels=labels)
    if not marks.has_taint(cycle.seen_nodes[node.name], keys.DISRUPTED):
        return Reason("Draining", "closing the node to new pods")
    staying = [pod for pod in cycle.pods_on(node.name) if _must_leave(cycle, pod, since)]
    if staying:
        return _evict(cycle, staying, deadline)
    if node.name in cycle.opaque_nodes:
        return Reason(
            "DrainBlocked", "a pod on the node cannot be read; see its events, and delete it by hand"
        )
    # A pod may have been bound just before the taint, with its watch event still on the way.
    read = cycle.snapshot.refreshed.get(node.name)
    if read is None or read.uid != node.uid or not marks.has_taint(read, keys.DISRUPTED):
        cycle.act(RefreshPods(node.name))
        return Reason("Draining", "closing the node to new pods")
    if _detaching(cycle, node) and not cycle.due(since + cycle.timeouts.drain):
        return Reason("Draining", "waiting for volumes to be detached")
    return None


def _detaching(cycle: Cycle, node: Node) -> bool:
    """A volume that is attached when its instance goes is kept from its next pod for six minutes."""
    in_use = {volume.id for pod in cycle.pods_on(node.name) for volume in pod.volumes}
    return node.ready and node.attached_volumes > len(in_use)


def _must_leave(cycle: Cycle, pod: Pod, since: float) -> bool:
    if pod.tied_to_node:
        return False
    if pod.deleted is not None:
        return not cycle.due(pod.deleted + _STUCK_SECONDS)
    # A pod that tolerates our taint can come straight back, so only those from before the drain are evicted.
    return pod.created <= since or untolerated((marks.DISRUPTED_TAINT,), pod.spec.tolerations) is not None


def _evict(cycle: Cycle, staying: list[Pod], deadline: float | None) -> Reason:
    # Critical pods, such as DNS, serve the others until those are gone.
    wave = {pod.uid for pod in staying if pod.spec.priority < _CRITICAL_PRIORITY} or {
        pod.uid for pod in staying
    }
    for pod in staying:
        if pod.deleted is not None:
            continue
        if deadline is not None and cycle.due(deadline - pod.grace_period):
            cycle.act(DeletePod(pod, max(1, int(deadline - cycle.now))))
        elif pod.uid in wave and not pod.do_not_disrupt:
            cycle.act(EvictPod(pod))
            cycle.wake_by(cycle.now + _RETRY_SECONDS)
    if guarded := sorted(pod.key for pod in staying if pod.do_not_disrupt and pod.deleted is None):
        return Reason(
            "DrainBlocked", f"pod {guarded[0]} is marked do-not-disrupt; delete it or remove the mark"
        )
    return Reason("Draining", "waiting for pods to be evicted and to end")
