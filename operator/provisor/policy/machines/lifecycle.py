"""Move every Machine one step along its life."""

from provisor.model import keys
from provisor.model.cluster import Node
from provisor.model.instances import InstanceState
from provisor.model.machines import Machine, Phase
from provisor.model.reasons import Code, Reason
from provisor.policy.machines import (
    availability,
    interruptions,
    launch,
    measuring,
    registration,
    reservation_ends,
    setbacks,
    slices,
    termination,
)
from provisor.policy.state import Changes, Cluster, Nominations, taints
from provisor.policy.state.phases import BOOTING

_NOTICE_SECONDS = 120.0
# Pending is advanced batch by batch in `launch`, and Reserved by steering, once the plan is known.
_STEPS = {Phase.LAUNCHED: registration.register, Phase.REGISTERED: registration.initialize}


def advance(cluster: Cluster, nominations: Nominations, changes: Changes) -> None:
    availability.forget_stale(changes)
    for machine in cluster.stored_unsettled:
        if _is_double(nominations, machine):
            changes.delete_machine(
                machine.name, Reason(Code.NOT_NEEDED, "its pods are planned on other Machines")
            )
    launch.advance(cluster, changes)
    _learn_from_notices(cluster, changes)
    interruptions.count(cluster, changes)
    measuring.measure(cluster, changes)
    slices.learn(cluster, changes)
    setbacks.note_unused(cluster, changes)
    for machine in cluster.kept(_in_need_of_a_step):
        status, node = machine.status, cluster.node_of(machine)
        rebound = cluster.machines[machine.name].status.instance_id != status.instance_id
        if rebound or (node is None and status.instance_id and cluster.cannot_read("Node", status.node)):
            continue
        if registration.learn_provider_id(cluster, changes, machine):
            continue
        if machine.deleted is not None:
            termination.advance(cluster, changes, machine, node, machine.deleted)
        elif reason := _reason_to_go(cluster, machine, node):
            if status.phase in BOOTING and reason.code in (Code.NODE_DELETED, Code.INSTANCE_GONE):
                availability.record_waste(changes, machine, reason)
            changes.delete_machine(machine.name, reason)
            changes.solve_now()
        else:
            _advance_living(cluster, changes, machine, node)


def _in_need_of_a_step(cluster: Cluster) -> list[Machine]:
    machines = ((machine, cluster.node_of(machine)) for machine in cluster.snapshot.machines)
    return [machine for machine, node in machines if not (node and _only_runs(cluster, machine, node))]


def _only_runs(cluster: Cluster, machine: Machine, node: Node) -> bool:
    """Whether a Machine is Ready with nothing amiss, as most are."""
    status, owner = machine.status, cluster.provisioners.get(machine.provisioner)
    if status.phase != Phase.READY or machine.deleted is not None or node.deleted is not None:
        return False
    instance = cluster.snapshot.cloud.instances.get(status.instance_id)
    return bool(
        owner
        and owner.deleted is None
        and instance
        and instance.state == InstanceState.RUNNING
        and machine.choices
        and keys.FINALIZER in machine.finalizers
        and status.launched
        and keys.RESERVED_CAPACITY not in (status.launched.capacity_type, node.labels.get(keys.CAPACITY_TYPE))
    )


def _learn_from_notices(cluster: Cluster, changes: Changes) -> None:
    """Hold the cloud's notices against their offerings, before the Machines are deleted for them."""
    notices = {notice.instance_id: notice for notice in cluster.snapshot.cloud.notices if not notice.advisory}
    for machine in list(cluster.machines.values()) if notices else ():
        notice = notices.get(machine.status.instance_id)
        if notice and machine.deleted is None and machine.status.phase in BOOTING:
            availability.record_notice(changes, machine, notice)
        elif notice and cluster.now < (machine.deleted or cluster.now) + _NOTICE_SECONDS:
            availability.record_interruption(changes, machine, notice)


def _is_double(nominations: Nominations, machine: Machine) -> bool:
    """Whether other Machines hold all of a Pending Machine's pods, as after a create that landed late."""
    entries = machine.pods if machine.deleted is None and machine.status.phase == Phase.PENDING else ()
    hosts = [nominations.hosts.get(entry.uid, machine.name) for entry in entries]
    return bool(hosts) and machine.name not in hosts


def _reason_to_go(cluster: Cluster, machine: Machine, node: Node | None) -> Reason | None:
    provisioner, status = cluster.provisioners.get(machine.provisioner), machine.status
    absent = provisioner is None and not cluster.cannot_read("Provisioner", machine.provisioner)
    if absent or (provisioner and provisioner.deleted is not None):
        return Reason(Code.PROVISIONER_DELETED, f"Provisioner {machine.provisioner} was deleted")
    if status.phase in (Phase.DRAINING, Phase.TERMINATING):
        return status.reason or Reason(Code.DELETED, "its removal had begun")
    if not machine.choices:
        return Reason(Code.LAUNCH_FAILED, "spec.offerings is empty")
    if node.deleted is not None if node else bool(status.node):
        return Reason(Code.NODE_DELETED, f"Node {status.node or (node and node.name)} was deleted")
    state = termination.instance_state(cluster, machine, node)
    if status.instance_id and state != InstanceState.RUNNING:
        instance = cluster.snapshot.cloud.instances.get(status.instance_id)
        why = f": {instance.state_reason}" if instance and instance.state_reason else ""
        return Reason(Code.INSTANCE_GONE, f"instance {status.instance_id} is {state.lower()}{why}")
    return None


def _advance_living(cluster: Cluster, changes: Changes, machine: Machine, node: Node | None) -> None:
    if keys.FINALIZER not in machine.finalizers:
        changes.edit_machine(machine.name, finalizers=taints.with_finalizer(machine.finalizers))
    if step := _STEPS.get(machine.status.phase):
        step(cluster, changes, machine, node)
    reservation_ends.follow(cluster, changes, machine)
