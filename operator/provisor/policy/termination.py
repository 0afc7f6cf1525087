"""See a deleted Machine out: drain, terminate, remove the Node, and only then let the Machine go."""

from provisor.model import keys
from provisor.model.actions import DeletePod, Terminate
from provisor.model.cluster import Node
from provisor.model.instances import InstanceState
from provisor.model.machines import Machine, Phase
from provisor.model.reasons import Reason
from provisor.policy import marks
from provisor.policy.cycle import Cycle
from provisor.policy.drain import deadline_of, drain

_POLL_SECONDS = 10.0


def instance_state(cycle: Cycle, machine: Machine, node: Node | None) -> InstanceState:
    """An instance that the listing lacks is taken to run until there is no other explanation."""
    cloud, status = cycle.snapshot.cloud, machine.status
    if instance := cloud.instances.get(status.instance_id):
        return instance.state
    overdue = cloud.listed_at is not None and cloud.listed_at > (status.launched_at or 0) + cloud.visibility
    # A Node that still reports proves the listing wrong: it may be of another account or region.
    reporting = node is not None and node.ready
    return InstanceState.TERMINATED if overdue and not reporting else InstanceState.RUNNING


def advance(cycle: Cycle, machine: Machine, node: Node | None, since: float) -> None:
    if not machine.status.instance_id:
        if machine.status.phase == Phase.TERMINATING:
            _let_go(cycle, machine)
        return
    state = instance_state(cycle, machine, node)
    if state == InstanceState.TERMINATED:
        if node is None or remove_node(cycle, node):
            _let_go(cycle, machine)
        return
    if node and state == InstanceState.RUNNING and machine.status.phase != Phase.TERMINATING:
        obstacle = drain(cycle, node, since, deadline_of(cycle, machine))
        if obstacle:
            _report_drain(cycle, machine, obstacle, since)
            return
    cycle.edit_status(machine.name, phase=Phase.TERMINATING)
    cycle.act(Terminate(machine.status.instance_id))
    cycle.wake_by(cycle.now + _POLL_SECONDS)
    if (
        machine.status.phase == Phase.TERMINATING
        and cycle.now >= since + cycle.timeouts.drain + cycle.timeouts.termination
    ):
        message = f"the cloud has not confirmed the end of {machine.status.instance_id}; still asking"
        cycle.notify(machine, Reason("TerminationStuck", message), warning=True)


def _report_drain(cycle: Cycle, machine: Machine, obstacle: Reason, since: float) -> None:
    if machine.status.phase != Phase.DRAINING:
        cycle.solve_by(cycle.now)  # Its pods' next home is bought while they leave.
    if obstacle.code != "DrainBlocked" and cycle.due(since + cycle.timeouts.drain):
        cause = "check the PodDisruptionBudgets of its pods, or set terminationGracePeriod"
        obstacle = Reason("DrainBlocked", f"not empty after {cycle.timeouts.drain:.0f} s; {cause}")
    earlier = machine.status.reason
    if obstacle.code == "DrainBlocked":
        cycle.notify(machine, obstacle, warning=True)
    elif earlier and earlier.code != "DrainBlocked":
        obstacle = earlier  # why it is going says more than that it is
    cycle.edit_status(machine.name, phase=Phase.DRAINING, reason=obstacle)


def remove_node(cycle: Cycle, node: Node) -> bool:
    """Delete the Node of a terminated instance, and its pods. True once nothing is left for us to do."""
    if node.deleted is not None and keys.FINALIZER not in node.finalizers:
        return True
    for pod in cycle.pods_on(node.name):
        cycle.act(DeletePod(pod, 0))
    cycle.edit_node(
        node.name, finalizers=marks.without_finalizer(node.finalizers), deleted=node.deleted or cycle.now
    )
    return False


def _let_go(cycle: Cycle, machine: Machine) -> None:
    if keys.FINALIZER in machine.finalizers:
        cycle.edit_machine(machine.name, finalizers=marks.without_finalizer(machine.finalizers))
        if cycle.unbound:
            cycle.solve_by(cycle.now)  # It no longer counts against the limits.
