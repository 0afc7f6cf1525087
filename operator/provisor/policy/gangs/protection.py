"""What disruption must leave alone for the sake of gangs."""

from provisor.model.groups import GroupPhase, Source
from provisor.model.machines import Phase
from provisor.model.reasons import Code, Reason
from provisor.policy.state import Cluster, Nominations


def protected_nodes(cluster: Cluster, nominations: Nominations) -> dict[str, Reason]:
    """The nodes that run a gang's pod or keep room for one, by name."""
    booked = {
        (group.namespace, group.name)
        for group in cluster.snapshot.groups
        if group.source is Source.REQUEST and group.status.phase is not GroupPhase.FAILED
    }
    nodes = {}
    for uid, host in nominations.hosts.items():
        if (pod := cluster.pods.get(uid)) and (name := pod.group or pod.provisioning_request):
            nodes[host] = Reason(Code.HELD_FOR_GANG, f"it keeps room for the gang {pod.namespace}/{name}")
    for name in nominations.kept_reserved:
        machine = cluster.machines[name]
        if machine.group and machine.status.phase != Phase.READY:
            nodes[cluster.host_name(machine)] = Reason(
                Code.HELD_FOR_GANG, f"it keeps room for the gang {machine.group}"
            )
    # A pod whose PodGroup is missing counts too: its successor would stay gated.
    members = cluster.in_groups
    restarting = {(pod.namespace, pod.group) for pod in members if pod.group and not pod.node}
    for pod in members:
        if not pod.node or pod.finished:
            continue
        gang = f"{pod.namespace}/{pod.group or pod.provisioning_request}"
        if pod.deleted is not None:
            if (pod.namespace, pod.group) in restarting:
                nodes.setdefault(pod.node, Reason(Code.HELD_FOR_GANG, f"it keeps room for the gang {gang}"))
        elif pod.group or (pod.namespace, pod.provisioning_request) in booked:
            nodes[pod.node] = Reason(Code.RUNNING_GANG, f"it runs a pod of the gang {gang}")
    return nodes
