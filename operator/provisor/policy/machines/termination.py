"""See a deleted Machine out: drain, terminate, remove the Node, and only then let the Machine go."""

from provisor.model import keys
from provisor.model.actions import DeletePod, Terminate
from provisor.model.cluster import Node
from provisor.model.instances import InstanceState
from provisor.model.machines import Machine, Phase
from provisor.model.reasons import Code, Reason
from provisor.policy.machines import outcomes
from provisor.policy.machines.drain import deadline_of, drain
from provisor.policy.state import Changes, Cluster, taints

_POLL_SECONDS = 10.0


def instance_state(cluster: Cluster, machine: Machine, node: Node | None) -> InstanceState:
    """The state of a Machine's instance. An unlisted one counts as running while it still may be."""
    cloud, status = cluster.snapshot.cloud, machine.status
    if instance := cloud.instances.get(status.instance_id):
        return instance.state
    overdue = cloud.listed_at is not None and cloud.listed_at > (status.launched_at or 0) + cloud.visibility
    # A Node that still reports proves the listing wrong: it may be of another account or region.
    reporting = node is not None and node.ready
    return InstanceState.TERMINATED if overdue and not reporting else InstanceState.RUNNING


def is_shutting_down(cluster: Cluster, instance_id: str) -> bool:
    """Whether a terminated instance may still run its pods, so that their successors must not start yet."""
    instance = cluster.snapshot.cloud.instances.get(instance_id)
    return instance is not None and instance.shutting_down


def advance(cluster: Cluster, changes: Changes, machine: Machine, node: Node | None, since: float) -> None:
    if not machine.status.instance_id:
        if machine.status.phase == Phase.TERMINATING:
            _remove_finalizer(changes, machine, node)
        return
    state = instance_state(cluster, machine, node)
    if state == InstanceState.TERMINATED:
        if node and is_shutting_down(cluster, machine.status.instance_id):
            changes.edit_status(machine.name, phase=Phase.TERMINATING)
        elif node is None or remove_node(changes, node):
            _remove_finalizer(changes, machine, node)
        return
    if node and state == InstanceState.RUNNING and machine.status.phase != Phase.TERMINATING:
        obstacle = drain(cluster, changes, node, since, deadline_of(cluster, machine))
        if obstacle:
            _report_drain(cluster, changes, machine, obstacle, since)
            return
    changes.edit_status(machine.name, phase=Phase.TERMINATING)
    changes.act(Terminate(machine.status.instance_id))
    changes.wake_by(cluster.now + _POLL_SECONDS)
    if (
        machine.status.phase == Phase.TERMINATING
        and cluster.now >= since + cluster.timeouts.drain + cluster.timeouts.termination
    ):
        message = f"the cloud has not confirmed the end of {machine.status.instance_id}; still asking"
        changes.notify(machine, Reason(Code.TERMINATION_STUCK, message), warning=True)


def _report_drain(
    cluster: Cluster, changes: Changes, machine: Machine, obstacle: Reason, since: float
) -> None:
    if machine.status.phase != Phase.DRAINING:
        changes.solve_now()  # Room for its pods' successors is bought while they leave.
    if obstacle.code != Code.DRAIN_BLOCKED and not changes.wait_until(since + cluster.timeouts.drain):
        cause = "check the PodDisruptionBudgets of its pods, or set terminationGracePeriod"
        obstacle = Reason(Code.DRAIN_BLOCKED, f"not empty after {cluster.timeouts.drain:.0f} s; {cause}")
    earlier = machine.status.reason
    if obstacle.code == Code.DRAIN_BLOCKED:
        changes.notify(machine, obstacle, warning=True)
    elif earlier and earlier.code not in (Code.DRAIN_BLOCKED, Code.DRAINING):
        obstacle = earlier  # why it is going says more than that it is
    changes.edit_status(machine.name, phase=Phase.DRAINING, reason=obstacle)


def remove_node(changes: Changes, node: Node) -> bool:
    """Delete the Node of a terminated instance, and its pods. True once nothing is left for us to do."""
    if node.deleted is not None and keys.FINALIZER not in node.finalizers:
        return True
    for pod in changes.cluster.pods_on(node.name):
        changes.act(DeletePod(pod, 0))
    changes.edit_node(
        node.name,
        finalizers=taints.without_finalizer(node.finalizers),
        deleted=node.deleted or changes.cluster.now,
    )
    return False


def _remove_finalizer(changes: Changes, machine: Machine, node: Node | None) -> None:
    cluster = changes.cluster
    if cluster.machines[machine.name].status.evictions or not outcomes.are_stored(cluster, machine):
        changes.wake_by(cluster.now + _POLL_SECONDS)  # What it knows would be lost with it.
        if node is None and machine.status.node:
            # On bare metal the next Node of that server may have the same provider id, and is not this one's.
            changes.edit_status(machine.name, provider_id="")
    elif keys.FINALIZER in machine.finalizers:
        changes.edit_machine(machine.name, finalizers=taints.without_finalizer(machine.finalizers))
        if cluster.unbound:
            changes.solve_now()  # It no longer counts against the limits.
