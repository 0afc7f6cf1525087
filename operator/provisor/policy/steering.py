"""Make the plan come true: let planned pods past their node's reservation, then lift it."""

from collections import defaultdict

from provisor.model import keys
from provisor.model.actions import SteerPod
from provisor.model.cluster import Node
from provisor.model.machines import Machine, Phase
from provisor.model.pods import Pod
from provisor.model.reasons import Reason
from provisor.policy import marks
from provisor.policy.cycle import Cycle
from provisor.policy.ordering import has_topology_rules, out_of_turn

_SAME_PLAN_SECONDS = 10.0


def steer(cycle: Cycle) -> None:
    living = [each for each in cycle.machines.values() if each.deleted is None]
    reserved = [each for each in living if each.status.phase == Phase.RESERVED]
    if not reserved:
        return
    queue = _unbound_in_order(cycle, living) if cycle.settings.steering else []
    awaited: dict[str, list[Pod]] = defaultdict(list)
    for pod, name in queue:
        awaited[name].append(pod)
    early = out_of_turn([(pod, name) for pod, name in queue if pod.uid not in cycle.withheld])
    delicate = {
        cycle.machines[name].created for pod, name in queue if pod.uid in early or has_topology_rules(pod)
    }
    for machine in reserved:
        if node := cycle.node_of(machine):
            # Spare room that opens too soon draws in a pod out of turn or zone, and that strands another.
            neighbours_wait = any(
                abs(machine.created - created) <= _SAME_PLAN_SECONDS for created in delicate
            )
            _advance(cycle, machine, node, awaited[machine.name], early, neighbours_wait)


def _unbound_in_order(cycle: Cycle, machines: list[Machine]) -> list[tuple[Pod, str]]:
    planned = []
    for machine in machines:
        if machine.status.phase != Phase.READY:
            host = cycle.host_name(machine)
            planned += [
                (each.order, each.uid, machine.name)
                for each in machine.pods
                if cycle.held.get(each.uid) == host
            ]
    pods = ((cycle.pods.get(uid), name) for _, uid, name in sorted(planned))
    return [(pod, name) for pod, name in pods if pod and not pod.node]


def _advance(
    cycle: Cycle, machine: Machine, node: Node, awaited: list[Pod], early: set[str], neighbours_wait: bool
) -> None:
    if not marks.has_taint(cycle.seen_nodes[node.name], keys.RESERVED):
        cycle.edit_status(machine.name, phase=Phase.READY, ready_at=cycle.now, reason=None)
        if awaited:
            cycle.solve_by(cycle.now)
        return
    all_let_in = _let_in(cycle, machine, awaited, early)
    if machine.name in cycle.kept or (not all_let_in and machine.status.released_at is None):
        return
    if awaited or neighbours_wait:
        released = machine.status.released_at or cycle.now
        cycle.edit_status(machine.name, released_at=released)
        if not cycle.due(released + cycle.timeouts.reservation):
            return
    cycle.nodes[node.name] = marks.untainted(node, keys.RESERVED)
    late = Reason(
        "ReservationExpired", f"the scheduler did not bind it to {node.name} in time; it is solved again"
    )
    for pod in awaited:
        cycle.notify(pod, late, warning=True)


def _let_in(cycle: Cycle, machine: Machine, awaited: list[Pod], early: set[str]) -> bool:
    """Give the toleration to the pods whose turn it is. True when none is left waiting for it."""
    all_let_in = True
    turn_ends = (machine.status.reserved_at or 0) + cycle.timeouts.order
    for pod in awaited:
        if machine.name in pod.reserved_for:
            continue
        if pod.uid in cycle.withheld or pod.gates or (pod.uid in early and not cycle.due(turn_ends)):
            all_let_in = False
        else:
            cycle.act(SteerPod(pod, machine.name))
    return all_let_in
