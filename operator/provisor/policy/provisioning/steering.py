"""Make the plan come true: let nominated pods past their node's reservation, then lift it."""

from collections import defaultdict

from provisor.model import keys
from provisor.model.actions import SteerPod
from provisor.model.cluster import Node
from provisor.model.labels import Taint
from provisor.model.machines import Machine, Phase
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.model.resources import NOTHING, Resources
from provisor.policy.machines import outcomes, registration, setbacks
from provisor.policy.provisioning.ordering import after_choosier, has_topology_rules, out_of_turn
from provisor.policy.state import Changes, Cluster, Nominations, phases, taints

_SAME_PLAN_SECONDS = 10.0


def steer(cluster: Cluster, nominations: Nominations, changes: Changes) -> None:
    """Take every Reserved Machine one step toward Ready."""
    living = [machine for machine in cluster.unsettled() if machine.deleted is None]
    _open_strays(cluster, nominations, changes)
    reserved = [machine for machine in living if machine.status.phase == Phase.RESERVED]
    if not reserved:
        return
    queue = _unbound_in_order(cluster, nominations, living) if cluster.settings.steering else []
    awaited: dict[str, list[Pod]] = defaultdict(list)
    for pod, name in queue:
        awaited[name].append(pod)
    early = out_of_turn([(pod, name) for pod, name in queue if pod.uid not in nominations.withheld])
    ordered = {
        cluster.machines[name].created for pod, name in queue if pod.uid in early or has_topology_rules(pod)
    }
    for machine in reserved:
        pods = awaited[machine.name]
        if (node := cluster.node_of(machine)) is None:
            continue
        if not taints.has_taint(cluster.stored_nodes[node.name], keys.RESERVED):
            changes.advance_phase(machine.name, reason=None)
            if pods:
                changes.solve_now()
            continue
        due = [pod for pod in pods if pod.uid not in early]
        all_let_in = _let_in(nominations, changes, machine, pods, early, after_choosier(due, node))
        if machine.name not in nominations.kept_reserved and (
            all_let_in or machine.status.released_at is not None
        ):
            # Spare room that opens too soon draws in a pod out of turn or zone, and that strands another.
            neighbours_wait = any(abs(machine.created - created) <= _SAME_PLAN_SECONDS for created in ordered)
            _lift_reservation(changes, machine, node, pods, neighbours_wait)


def reserve_again(nominations: Nominations, changes: Changes, name: str, node: str, pods: list[Pod]) -> None:
    """Take a step toward keeping a Ready Machine for these pods: its Node's taint first, then its phase."""
    cluster = changes.cluster
    if not taints.has_taint(cluster.stored_nodes[node], keys.RESERVED):
        changes.put_node(taints.tainted(cluster.nodes[node], Taint(keys.RESERVED, name)))
        return
    if cluster.machines[name].status.phase == Phase.READY:
        changes.edit_machine(name, pods=(), requests=NOTHING)
        changes.edit_status(name, phase=Phase.RESERVED, reserved_at=cluster.now, released_at=None)
    requests = Resources.total(pod.spec.requests for pod in pods)
    nominations.assign(cluster.machines[name], [(0, pod) for pod in pods], requests)


def _open_strays(cluster: Cluster, nominations: Nominations, changes: Changes) -> None:
    """Lift the taint of a node that was being reserved again, for a request that has gone since."""
    for node in cluster.closed_nodes:
        if (
            node.taints
            and taints.has_taint(node, keys.RESERVED)
            and (machine := cluster.machine_of(node.name))
        ):
            stored = cluster.stored(machine).status.phase
            if (
                stored == machine.status.phase == Phase.READY
                and machine.name not in nominations.kept_reserved
            ):
                changes.put_node(taints.untainted(cluster.nodes[node.name], keys.RESERVED))


def _unbound_in_order(
    cluster: Cluster, nominations: Nominations, machines: list[Machine]
) -> list[tuple[Pod, str]]:
    planned = []
    for machine in machines:
        if machine.status.phase != Phase.READY:
            nominees = nominations.uids_on(cluster.host_name(machine))
            planned += [
                (entry.order, entry.uid, machine.name) for entry in machine.pods if entry.uid in nominees
            ]
    pods = ((cluster.pods.get(uid), name) for _, uid, name in sorted(planned))
    return [(pod, name) for pod, name in pods if pod and not pod.node]


def _let_in(
    nominations: Nominations,
    changes: Changes,
    machine: Machine,
    awaited: list[Pod],
    early: set[str],
    later: set[str],
) -> bool:
    """Give the toleration to the pods whose turn it is. Returns whether none is left waiting for it."""
    all_let_in = True
    turn_ends = (machine.status.reserved_at or 0) + changes.cluster.timeouts.order
    # A gang may be let go long after its Machine was reserved, and a choosier pod's time counts from then.
    groups = {pod.group for pod in awaited if later and pod.group}
    released = (
        each.status.released_at or 0 for each in changes.cluster.snapshot.groups if each.name in groups
    )
    devices_end = max(turn_ends, max(released, default=0) + changes.cluster.timeouts.order)
    for pod in awaited:
        if machine.name in pod.reserved_for:
            continue
        if (
            pod.uid in nominations.withheld
            or pod.gates
            or (pod.uid in early and changes.wait_until(turn_ends))
            or (pod.uid in later and changes.wait_until(devices_end))
        ):
            all_let_in = False
        else:
            changes.act(SteerPod(pod, machine.name))
    return all_let_in


def _lift_reservation(
    changes: Changes, machine: Machine, node: Node, awaited: list[Pod], neighbours_wait: bool
) -> None:
    """Open a node to all pods, once those that it waits for are bound or have had their time."""
    cluster = changes.cluster
    if awaited or neighbours_wait:
        released = machine.status.released_at or cluster.now
        changes.edit_status(machine.name, released_at=released)
        if changes.wait_until(released + cluster.timeouts.reservation):
            return
    if cluster.stored(machine).status.phase != Phase.RESERVED:
        return  # Until that is stored, a Node without the taint would be given it again.
    if _is_useless(cluster, machine):
        changes.delete_machine(
            machine.name, Reason(Code.NOT_NEEDED, "it cannot hold the pods that it was bought for")
        )
        return
    changes.put_node(taints.untainted(node, keys.RESERVED))
    if setbacks.is_idle(cluster, machine):
        since = machine.status.released_at or phases.entered_at(machine)
        registration.enforce_write(changes, machine, node, since + cluster.timeouts.initialization)
    late = Reason(
        Code.RESERVATION_EXPIRED, f"the scheduler did not bind it to {node.name} in time; it is solved again"
    )
    for pod in awaited:
        changes.notify(pod, late, warning=True)


def _is_useless(cluster: Cluster, machine: Machine) -> bool:
    """Whether a Machine has failed all its pods, and consolidation would let such Machines pile up."""
    owner = cluster.provisioners.get(machine.provisioner)
    wait = owner.disruption.consolidate_after if owner else 0
    failed = bool(machine.status.setbacks) and not machine.pods and setbacks.is_idle(cluster, machine)
    return failed and (wait is None or wait > outcomes.LONGEST_PURCHASE_WAIT)
