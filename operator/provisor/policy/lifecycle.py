"""Move every Machine one step along its life."""

from provisor.model import keys
from provisor.model.cluster import Node
from provisor.model.instances import InstanceState
from provisor.model.machines import Machine, Phase
from provisor.model.reasons import Reason
from provisor.policy import launch, marks, outages, startup, termination
from provisor.policy.cycle import Cycle

_BOOTING = (Phase.LAUNCHED, Phase.REGISTERED)


def advance(cycle: Cycle) -> None:
    outages.forget_stale(cycle)
    for machine in cycle.snapshot.machines:
        if machine.deleted is None and machine.status.phase == Phase.PENDING:
            _check_needed(cycle, machine)
    launch.advance(cycle)
    _learn_from_notices(cycle)
    for machine in cycle.snapshot.machines:
        rebound = cycle.machines[machine.name].status.instance_id != machine.status.instance_id
        node = cycle.node_of(machine)
        if rebound or (node is None and _may_have_unreadable_node(cycle, machine)):
            continue
        if machine.deleted is not None:
            termination.advance(cycle, machine, node, machine.deleted)
        elif reason := _reason_to_go(cycle, machine, node):
            if machine.status.phase in _BOOTING and reason.code in ("NodeDeleted", "InstanceGone"):
                outages.record_waste(cycle, machine, reason)
            cycle.delete_machine(machine.name, reason)
            cycle.solve_by(cycle.now)
        else:
            _advance_living(cycle, machine, node)


def _learn_from_notices(cycle: Cycle) -> None:
    """A notice deletes its Machine before any listing shows that the instance failed to start."""
    notices = {each.instance_id: each for each in cycle.snapshot.cloud.notices if not each.advisory}
    for machine in list(cycle.machines.values()) if notices else ():
        notice = notices.get(machine.status.instance_id)
        if notice and machine.deleted is None and machine.status.phase in _BOOTING:
            outages.record_notice(cycle, machine, notice)


def _may_have_unreadable_node(cycle: Cycle, machine: Machine) -> bool:
    return bool(machine.status.instance_id) and cycle.cannot_read("Node", machine.status.node)


def _check_needed(cycle: Cycle, machine: Machine) -> None:
    """Stop a launch whose pods another Machine already holds, as after a create that landed late."""
    if machine.pods and all(cycle.held.get(pod.uid, machine.name) != machine.name for pod in machine.pods):
        cycle.delete_machine(machine.name, Reason("NotNeeded", "its pods are planned on other Machines"))


def _reason_to_go(cycle: Cycle, machine: Machine, node: Node | None) -> Reason | None:
    provisioner, status = cycle.provisioners.get(machine.provisioner), machine.status
    if (
        provisioner.deleted is not None
        if provisioner
        else not cycle.cannot_read("Provisioner", machine.provisioner)
    ):
        return Reason("ProvisionerDeleted", f"Provisioner {machine.provisioner} was deleted")
    if status.phase in (Phase.DRAINING, Phase.TERMINATING):
        return status.reason or Reason("Deleted", "its removal had begun")
    if not machine.choices:
        return Reason("LaunchFailed", "spec.offerings is empty")
    if node.deleted is not None if node else bool(status.node):
        return Reason("NodeDeleted", f"Node {status.node or (node and node.name)} was deleted")
    if (
        status.instance_id
        and (state := termination.instance_state(cycle, machine, node)) != InstanceState.RUNNING
    ):
        return Reason("InstanceGone", f"instance {status.instance_id} is {state.lower()}")
    return None


def _advance_living(cycle: Cycle, machine: Machine, node: Node | None) -> None:
    if keys.FINALIZER not in machine.finalizers:
        cycle.edit_machine(machine.name, finalizers=marks.with_finalizer(machine.finalizers))
    if node and node.ready and node.allocatable != machine.status.allocatable:
        outages.record_size(cycle, machine, node)
    if machine.status.phase == Phase.LAUNCHED:
        startup.register(cycle, machine, node)
    elif machine.status.phase == Phase.REGISTERED and node:
        startup.initialize(cycle, machine, node)
