"""What disruption must leave alone for the sake of gangs."""

from provisor.model.groups import GroupPhase, Source
from provisor.model.machines import Phase
from provisor.model.reasons import Reason
from provisor.policy.cycle import Cycle


def protected_nodes(cycle: Cycle) -> dict[str, Reason]:
    """Nodes that run a gang's pod or keep room for one, by name. Ask after `admit`, which holds that room."""
    if not cycle.snapshot.groups and not cycle.cannot_read("PodGroup"):
        return {}
    groups = {
        (each.namespace, each.name) for each in cycle.snapshot.groups if each.source is not Source.REQUEST
    }
    groups |= {
        (each.ref.namespace, each.ref.name)
        for each in cycle.snapshot.unreadable
        if each.ref.kind == "PodGroup"
    }
    booked = {
        (each.namespace, each.name)
        for each in cycle.snapshot.groups
        if each.source is Source.REQUEST and each.status.phase is not GroupPhase.FAILED
    }
    nodes = {}
    for uid, host in cycle.held.items():
        if (pod := cycle.pods.get(uid)) and (name := pod.group or pod.provisioning_request):
            nodes[host] = Reason("HeldForGang", f"it keeps room for the gang {pod.namespace}/{name}")
    for name in cycle.kept:
        machine = cycle.machines[name]
        if machine.group and machine.status.phase != Phase.READY:
            nodes[cycle.host_name(machine)] = Reason(
                "HeldForGang", f"it keeps room for the gang {machine.group}"
            )
    for pod in cycle.snapshot.pods:
        if (name := pod.group or pod.provisioning_request) and pod.node and not pod.finished:
            known = (pod.namespace, pod.group) in groups or (
                pod.namespace,
                pod.provisioning_request,
            ) in booked
            if known and pod.deleted is None:
                nodes[pod.node] = Reason("RunningGang", f"it runs a pod of the gang {pod.namespace}/{name}")
    return nodes
