"""Removals that are not our choice, and so pass every guard: the cloud's notices, and dead nodes."""

from provisor.model.cluster import Node
from provisor.model.machines import Phase
from provisor.model.reasons import Code, Reason
from provisor.policy.state import Changes, Cluster, Nominations
from provisor.policy.state.cluster import DRAIN_AHEAD_SECONDS
from provisor.policy.state.phases import STARTING

_MOST_UNREADY = 0.2
_DESERTED_SECONDS = 3600.0


def heed_notices(cluster: Cluster, changes: Changes) -> None:
    """Delete the Machines that the cloud is taking back. The next decision drains them and buys."""
    for notice in cluster.ending:
        changes.wait_until((notice.deadline or 0) - DRAIN_AHEAD_SECONDS)
    if not cluster.notices:
        return
    owners = {
        machine.status.instance_id: machine
        for machine in cluster.machines.values()
        if machine.deleted is None
    }
    for notice in cluster.notices:
        if machine := owners.get(notice.instance_id):
            message = f"the cloud sent a {notice.kind} notice for {notice.instance_id}"
            if notice in cluster.ending:
                message = f"the reservation of {notice.instance_id} is ending, and takes it back"
            if notice.advisory:
                changes.notify(machine, Reason(Code.CLOUD_NOTICE, message))
            else:
                changes.delete_machine(machine.name, Reason(Code.INTERRUPTED, message), warning=True)
                changes.solve_now()


def replace_dead_nodes(cluster: Cluster, _: Nominations, changes: Changes) -> dict[str, Reason]:
    """Delete the Machines of nodes that have long been NotReady. Returns why other such nodes stay."""
    stays: dict[str, Reason] = {}
    if all(node.ready for node in cluster.closed_nodes):
        return stays
    started = [
        (node, machine)
        for node in cluster.snapshot.nodes
        if (machine := cluster.machine_of(node.name)) is None
        or machine.status.phase not in (*STARTING, Phase.TERMINATING)
    ]
    unready, waited = [pair for pair in started if not pair[0].ready], f"{cluster.timeouts.unready:.0f} s"
    for node, machine in unready:
        provisioner = machine and cluster.provisioners.get(machine.provisioner)
        if not machine or machine.deleted is not None or not provisioner:
            continue
        if changes.wait_until(node.ready_changed + cluster.timeouts.unready):
            stays[node.name] = Reason(
                Code.NOT_READY, f"it is replaced once it has been NotReady for {waited}"
            )
        elif cluster.settings.paused or provisioner.disruption.paused:
            stays[node.name] = Reason(Code.PAUSED, "it is NotReady, and disruption is paused")
        elif len(unready) > max(1, _MOST_UNREADY * len(started)) and _is_spared(cluster, changes, node):
            stays[node.name] = Reason(
                Code.CLUSTER_UNHEALTHY,
                f"more than {_MOST_UNREADY:.0%} of the cluster's nodes are NotReady, which points to the "
                "network or the control plane; delete its Machine to replace it all the same",
            )
            changes.notify(machine, stays[node.name], warning=True)
        else:
            reason = Reason(Code.NODE_UNHEALTHY, f"Node {node.name} has been NotReady for {waited}")
            changes.delete_machine(machine.name, reason, warning=True)
            changes.solve_now()
    return stays


def _is_spared(cluster: Cluster, changes: Changes, node: Node) -> bool:
    """Whether a dead node stays in an unhealthy cluster. One that its pods have left goes in an hour."""
    if any(pod.deleted is None and not pod.tied_to_node for pod in cluster.pods_on(node.name)):
        return True
    return node.name in cluster.unreadable_nodes or changes.wait_until(node.ready_changed + _DESERTED_SECONDS)
