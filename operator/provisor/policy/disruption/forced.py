"""Removals that are not our choice, and so pass every guard: the cloud's notices, and dead nodes."""

from provisor.model.machines import Phase
from provisor.model.reasons import Reason
from provisor.policy.capacity import STARTING
from provisor.policy.cycle import Cycle

_MOST_UNREADY = 0.2


def heed_notices(cycle: Cycle) -> None:
    """Deleting the Machine starts its drain, and makes its pods demand in the same decision."""
    if not cycle.snapshot.cloud.notices:
        return
    owners = {each.status.instance_id: each for each in cycle.machines.values() if each.deleted is None}
    for notice in cycle.snapshot.cloud.notices:
        if machine := owners.get(notice.instance_id):
            message = f"the cloud sent a {notice.kind} notice for {notice.instance_id}"
            if notice.advisory:
                cycle.notify(machine, Reason("CloudNotice", message))
            else:
                cycle.delete_machine(machine.name, Reason("Interrupted", message), warning=True)
                cycle.solve_by(cycle.now)


def replace_dead_nodes(cycle: Cycle) -> None:
    if all(node.ready for node in cycle.snapshot.nodes):
        return
    started = [
        (node, machine)
        for node in cycle.snapshot.nodes
        if (machine := cycle.machine_of(node.name)) is None
        or machine.status.phase not in (*STARTING, Phase.TERMINATING)
    ]
    unready = [(node, machine) for node, machine in started if not node.ready]
    for node, machine in unready:
        provisioner = machine and cycle.provisioners.get(machine.provisioner)
        if not machine or machine.deleted is not None or not provisioner:
            continue
        waited = f"{cycle.timeouts.unready:.0f} s"
        if not cycle.due(node.ready_changed + cycle.timeouts.unready):
            cycle.stays[node.name] = Reason(
                "NotReady", f"it is replaced once it has been NotReady for {waited}"
            )
        elif cycle.settings.paused or provisioner.disruption.paused:
            cycle.stays[node.name] = Reason("Paused", "it is NotReady, and disruption is paused")
        elif len(unready) > max(1, _MOST_UNREADY * len(started)):
            cycle.stays[node.name] = Reason(
                "ClusterUnhealthy",
                f"more than {_MOST_UNREADY:.0%} of the cluster's nodes are NotReady, which points to the "
                "network or the control plane; delete its Machine to replace it all the same",
            )
            cycle.notify(machine, cycle.stays[node.name], warning=True)
        else:
            reason = Reason("NodeUnhealthy", f"Node {node.name} has been NotReady for {waited}")
            cycle.delete_machine(machine.name, reason, warning=True)
            cycle.solve_by(cycle.now)
