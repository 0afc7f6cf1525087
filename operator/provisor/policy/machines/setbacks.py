"""Tell from its outcome that a purchase did not help, whatever the cause, and note that on the Machine."""

from collections import defaultdict

from provisor.model import keys
from provisor.model.cluster import Node
from provisor.model.labels import untolerated
from provisor.model.machines import Machine, Phase
from provisor.model.outcomes import Tried
from provisor.model.plan import Plan
from provisor.model.pods import Pod
from provisor.model.reasons import Code
from provisor.policy.state import Changes, Cluster, hosts, taints
from provisor.policy.state.nominations import comes_back

_YOUNG_SECONDS = 900.0  # a node that is lost sooner after it was opened was not worth buying
_NOTED_SECONDS = 900.0  # after its deletion, for which a Machine may still be found to have gone unused
_OUR_TAINTS = (keys.RESERVED, keys.DISRUPTED, taints.CORDON_TAINT.key)
_LOST = (Code.INSTANCE_GONE, Code.NODE_DELETED)
# These Machines went for a cause that says nothing of what they were bought for.
_BLAMELESS = (Code.NOT_NEEDED, Code.PROVISIONER_DELETED)


def is_idle(cluster: Cluster, machine: Machine) -> bool:
    """Whether a Machine runs nothing but daemon and static pods."""
    return all(pod.tied_to_node for pod in cluster.pods_on(machine.status.node))


def note_unused(cluster: Cluster, changes: Changes) -> None:
    """Note a setback on each deleted Machine that was paid for, and left its pods as it found them."""
    waiting: dict[str, Pod] | None = None
    for machine in cluster.stored_unsettled:
        status, code = machine.status, machine.status.reason and machine.status.reason.code
        if machine.deleted is None or not status.instance_id or status.setbacks or code in _BLAMELESS:
            continue
        if cluster.now > machine.deleted + _NOTED_SECONDS:
            continue
        young = status.ready_at is not None and machine.deleted < status.ready_at + _YOUNG_SECONDS
        if young and code in _LOST:
            _blame_all(changes, machine, Tried.PURCHASE, f"was soon lost ({status.reason})")
        elif young and code == Code.EMPTY and machine.replaces:
            _blame_all(changes, machine, Tried.REPLACEMENT, "was soon empty")
        elif is_idle(cluster, machine):
            if waiting is None:
                waiting = {
                    cluster.shape_of(pod): pod for pod in cluster.unbound if pod.unschedulable or pod.gates
                }
            why = f"Machine {machine.name} went unused ({status.reason or 'deleted'})"
            changes.note_setbacks(machine.name, _unserved(cluster, machine, waiting), why)


def _blame_all(changes: Changes, machine: Machine, tried: Tried, what: str) -> None:
    for shape in machine.workloads:
        changes.note_setback(machine.name, tried, shape, f"Machine {machine.name} {what}")


def _unserved(cluster: Cluster, machine: Machine, waiting: dict[str, Pod]) -> list[Pod]:
    """A Machine's planned pods that still need room, and their like where it could not serve those."""
    planned = (pod for entry in machine.pods if (pod := cluster.pods.get(entry.uid)))
    # Its planned pods may be gone, as after a preemption, and their like wait in their place.
    alike = [waiting[shape] for shape in machine.workloads if shape in waiting]
    if machine.status.ready_at is not None:
        alike = [pod for pod in alike if _cannot_hold(cluster, machine, pod)]
    return [*(pod for pod in planned if _still_needs_room(cluster, machine, pod)), *alike]


def _still_needs_room(cluster: Cluster, machine: Machine, pod: Pod) -> bool:
    if not pod.node:
        return pod.waiting
    source = cluster.machine_of(pod.node)
    if source is None or source.name == machine.name or not comes_back(pod):
        return False
    return source.deleted is not None or source.name in machine.replaces


def note_repeats(cluster: Cluster, changes: Changes, plan: Plan) -> None:
    """Note a setback on each open Machine that is of no use to a workload which a plan buys for again."""
    if not plan.machines:
        return
    opened = cluster.kept(_opened_for)
    new, used = {machine.name for machine in plan.machines}, {placed.node for placed in plan.placements}
    bought_for = {placed.pod.uid: placed.pod for placed in plan.placements if opened and placed.node in new}
    shapes = {cluster.shape_of(pod): pod for pod in bought_for.values() if not pod.node}
    for machine in {each.name: each for shape in shapes for each in opened.get(shape, ())}.values():
        alike = [shapes[shape] for shape in machine.workloads if shape in shapes]
        live = (pod for pod in cluster.pods_on(machine.status.node) if pod.deleted is None)
        if not alike or machine.status.node in used or not all(pod.tied_to_node for pod in live):
            continue
        # A like pod may need another node for its spread or affinity, which is no fault of this one.
        again = [pod for pod in alike if _cannot_hold(cluster, machine, pod)]
        if machine.status.phase == Phase.READY:
            again += (bought_for[entry.uid] for entry in machine.pods if entry.uid in bought_for)
        changes.note_setbacks(
            machine.name, again, f"Machine {machine.name} was bought for it, and cannot take it"
        )


def _opened_for(cluster: Cluster) -> dict[str, list[Machine]]:
    """The Machines that have been Ready, by the workloads that they were bought for."""
    found = defaultdict(list)
    for machine in cluster.snapshot.machines:
        for shape in machine.workloads if machine.status.ready_at is not None else ():
            found[shape].append(machine)
    return found


def _cannot_hold(cluster: Cluster, machine: Machine, pod: Pod) -> bool:
    """Whether a Machine's Node would refuse a pod even when empty, and has done so since it was young."""
    if (node := cluster.node_of(machine)) is None:
        return False
    theirs = (taint for taint in node.taints if taint.key not in _OUR_TAINTS)
    if not node.ready or node.unschedulable or untolerated(theirs, pod.spec.tolerations):
        return _is_young(cluster, machine, node)
    return bool(pod.spec.requests.beyond(hosts.bare_room(cluster, node))) or not pod.spec.selects(
        node.labels, node.name
    )


def _is_young(cluster: Cluster, machine: Machine, node: Node) -> bool:
    return (cluster.now if node.ready else node.ready_changed) < (
        machine.status.ready_at or 0
    ) + _YOUNG_SECONDS
