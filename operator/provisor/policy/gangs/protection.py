"""What disruption must leave alone for the sake of gangs."""

from provisor.model.groups import GroupPhase, Source
from provisor.model.machines import Phase
from provisor.model.reasons import Reason
from provisor.policy.cycle import Cycle


def protected_nodes(cycle: Cycle) -> dict[str, Reason]:
    """Nodes that run a gang's pod or keep room for one, by name. Ask after `admit`, which holds that room."""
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
    # A pod whose PodGroup is missing counts too: its successor would stay gated.
    members = [pod for pod in cycle.snapshot.pods if pod.group or pod.provisioning_request]
    restarting = {(pod.namespace, pod.group) for pod in members if pod.group and not pod.node}
    for pod in members:
        if not pod.node or pod.finished:
            continue
        gang = f"{pod.namespace}/{pod.group or pod.provisioning_request}"
        if pod.deleted is not None:
            if (pod.namespace, pod.group) in restarting:
                nodes.setdefault(pod.node, Reason("HeldForGang", f"it keeps room for the gang {gang}"))
        elif pod.group or (pod.namespace, pod.provisioning_request) in booked:
            nodes[pod.node] = Reason("RunningGang", f"it runs a pod of the gang {gang}")
    return nodes
