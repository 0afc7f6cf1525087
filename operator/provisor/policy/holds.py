"""Keep the room that earlier plans gave away, so that no pod is bought for twice."""

from provisor.model.cluster import Node
from provisor.model.machines import Machine, Phase
from provisor.model.pods import Pod
from provisor.model.resources import Resources
from provisor.policy import capacity
from provisor.policy.cycle import Cycle


def comes_back(pod: Pod) -> bool:
    """Whether evicting a bound pod will bring a successor that does not exist yet."""
    if pod.owner is None or pod.tied_to_node or pod.finished:
        return False
    return pod.deleted is None or pod.owner.kind == "StatefulSet"


def hold_planned_pods(cycle: Cycle) -> None:
    reserving = (
        each for each in cycle.snapshot.machines if each.deleted is None and each.status.phase != Phase.READY
    )
    for machine in sorted(
        reserving, key=lambda each: (each.status.phase == Phase.PENDING, each.created, each.name)
    ):
        planned = (cycle.pods.get(each.uid) for each in machine.pods if each.uid not in cycle.held)
        awaited = [pod for pod in planned if pod and _is_awaited(cycle, machine, pod)]
        cycle.held.update(dict.fromkeys((pod.uid for pod in awaited), cycle.host_name(machine)))
        node = cycle.node_of(machine)
        if awaited and node and node.ready and machine.status.phase != Phase.LAUNCHED:
            _drop_what_cannot_fit(cycle, machine, node, awaited)


def _is_awaited(cycle: Cycle, machine: Machine, pod: Pod) -> bool:
    if not pod.node:
        return pod.deleted is None and not pod.finished
    source = cycle.machine_of(pod.node)
    return (
        source is not None
        and comes_back(pod)
        and (source.deleted is not None or source.name in machine.replaces)
    )


def _drop_what_cannot_fit(cycle: Cycle, machine: Machine, node: Node, awaited: list[Pod]) -> None:
    """The node is smaller than the catalog said, or other pods took the room. The rest are solved again."""
    node = capacity.once_started(node, machine)
    present = [pod.spec.requests for pod in cycle.pods_on(node.name)]
    present += (daemon.spec.requests for daemon in capacity.absent_daemons(cycle, node))
    room = node.allocatable - Resources.total(present)
    if not Resources.total(pod.spec.requests for pod in awaited).beyond(room):
        return
    dropped = set()
    for pod in awaited:
        if pod.spec.requests.beyond(room):
            dropped.add(pod.uid)
        else:
            room -= pod.spec.requests
    cycle.edit_machine(machine.name, pods=tuple(each for each in machine.pods if each.uid not in dropped))
    cycle.solve_by(cycle.now)
