"""Gather the pods that need a node, and solve for them."""

from msgspec.structs import replace

from provisor import solver
from provisor.model.plan import Plan
from provisor.model.pods import Pod
from provisor.model.reasons import Reason
from provisor.model.values import FrozenMap
from provisor.policy import capacity
from provisor.policy.cycle import Cycle, Demand
from provisor.policy.drain import deadline_of
from provisor.policy.holds import comes_back
from provisor.policy.purchase import buy

MOST_RESERVATIONS = 4


def provision(cycle: Cycle, grouped: Demand) -> Plan:
    _count_unused(cycle)
    singles = [*pending_pods(cycle), *displaced_pods(cycle)]
    if not singles and not grouped.pods:
        return Plan()
    for provisioner in cycle.provisioners.values():
        for outage in provisioner.status.outages:
            if outage.until > cycle.now:
                cycle.solve_by(outage.until)
    if not cycle.snapshot.window_closed:
        return Plan()
    while True:
        cycle.problem = capacity.problem(cycle, [*singles, *grouped.pods], grouped.gangs)
        plan = solver.solve(cycle.problem)
        if (revised := grouped.after(plan)) is None:
            break
        grouped = revised
    if not cycle.snapshot.dry_run:
        buy(cycle, plan, groups={uid: gang.name for gang in grouped.gangs for uid in gang.pods})
        for unplaced in plan.unplaced:
            cycle.notify(unplaced.pod, unplaced.reason, warning=True)
    return plan


def _count_unused(cycle: Cycle) -> None:
    """A pod that could not be steered has no tolerations to show how often it was bought for in vain."""
    gone = [each for each in cycle.snapshot.machines if each.deleted is not None and each.status.ready_at]
    if not gone and not cycle.memo.unused:
        return
    waiting = {pod.uid for pod in cycle.unbound}
    unused = {uid: names for uid, names in cycle.memo.unused.items() if uid in waiting}
    for machine in gone:
        for uid in waiting.intersection(each.uid for each in machine.pods):
            unused[uid] = unused.get(uid, frozenset()) | {machine.name}
    cycle.memo = replace(cycle.memo, unused=FrozenMap(unused))


def pending_pods(cycle: Cycle) -> list[Pod]:
    """Pods outside any group that the scheduler cannot place, and that no plan keeps room for."""
    held, unused = cycle.held, cycle.memo.unused
    return [
        pod
        for pod in cycle.unbound
        if not (pod.group or pod.provisioning_request or (held and pod.uid in held))
        and (
            (
                pod.unschedulable
                and not (pod.gates or pod.nominated or pod.reserved_for or (unused and pod.uid in unused))
            )
            or is_demand(cycle, pod)
        )
    ]


def is_demand(cycle: Cycle, pod: Pod) -> bool:
    """Judge a pod that is gated, nominated, untried or steered before, and say why it waits."""
    if pod.gates:
        cycle.wait(pod, Reason("Gated", f"held by the scheduling gate {', '.join(pod.gates)}"))
    elif not pod.unschedulable:
        cycle.wait(pod, Reason("NotTried", f"{pod.scheduler} has not tried to place it yet"))
    elif pod.nominated in cycle.nodes and _awaits_preemption(cycle, pod):
        cycle.held[pod.uid] = pod.nominated
    elif (tries := len({*pod.reserved_for, *cycle.memo.unused.get(pod.uid, ())})) >= MOST_RESERVATIONS:
        reason = Reason(
            "GaveUp",
            f"{tries} machines were reserved for it and the scheduler used none, so no more "
            "are bought; see its FailedScheduling events, then recreate the pod",
        )
        cycle.wait(pod, reason)
        if cycle.snapshot.window_closed:
            cycle.notify(pod, reason, warning=True)
    else:
        return True
    return False


def _awaits_preemption(cycle: Cycle, pod: Pod) -> bool:
    """Victims that hang in termination would keep it waiting for ever, so the wait has an end."""
    victims = [each.deleted for each in cycle.pods_on(pod.nominated) if each.deleted is not None]
    deadline = max([pod.unschedulable_since or pod.created, *victims]) + cycle.timeouts.nomination
    if cycle.now < deadline:
        cycle.solve_by(deadline)
    return cycle.now < deadline or not (pod.unschedulable_since or pod.created)


def displaced_pods(cycle: Cycle) -> list[Pod]:
    """Pods of Machines that are going. Their successors' room is bought while they are evicted."""
    displaced = []
    for machine in cycle.snapshot.machines:
        if machine.deleted is not None and (node := cycle.node_of(machine)):
            forced = deadline_of(cycle, machine) is not None
            displaced += [
                pod
                for pod in cycle.pods_on(node.name)
                if comes_back(pod)
                and not pod.group
                and pod.uid not in cycle.held
                and (forced or not pod.do_not_disrupt)
            ]
    return displaced
