"""Take a launched Machine through registration and initialisation, up to its reservation.

The Node is written first. The Machine's phase follows once a snapshot shows that write.
"""

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.cluster import Node
from provisor.model.labels import Taint
from provisor.model.machines import Machine
from provisor.model.reasons import Code, Reason
from provisor.model.resources import DEVICES, is_extended
from provisor.model.values import FrozenMap
from provisor.policy.machines import availability, slices
from provisor.policy.state import Changes, Cluster, hosts, phases, taints

_LAST_TRIES_SECONDS = 60.0


def learn_provider_id(cluster: Cluster, changes: Changes, machine: Machine) -> bool:
    """Store a provider id that came after the launch. True if it has a Node, which the next decision sees."""
    instance = cluster.snapshot.cloud.instances.get(machine.status.instance_id)
    if machine.status.provider_id or machine.status.node or not (instance and instance.provider_id):
        return False
    changes.edit_status(machine.name, provider_id=instance.provider_id)
    return cluster.node_with(instance.provider_id) is not None


def register(cluster: Cluster, changes: Changes, machine: Machine, node: Node | None) -> None:
    """Wait for a Machine's Node, and give it our labels, taints, cordon and finalizer."""
    if node is None:
        _wait_for_node(cluster, changes, machine)
    elif keys.FINALIZER not in node.finalizers:
        changes.put_node(_adopted(cluster, machine, node))
        enforce_write(changes, machine, node, phases.deadline(machine, cluster.timeouts))
    else:
        machine = changes.advance_phase(machine.name, node=node.name, reason=None)
        changes.notify(machine, Reason(Code.REGISTERED, f"joined as Node {node.name}"))
        initialize(cluster, changes, machine, node)


def _wait_for_node(cluster: Cluster, changes: Changes, machine: Machine) -> None:
    instance = cluster.snapshot.cloud.instances.get(machine.status.instance_id)
    cause = instance.waits_for if instance else None
    if changes.wait_until(phases.deadline(machine, cluster.timeouts)):
        if cause and cluster.machines[machine.name].deleted is None:
            changes.edit_status(machine.name, reason=cause)
        return
    message = f"the instance did not join within {cluster.timeouts.registration:.0f} s"
    reason = Reason(Code.REGISTRATION_TIMEOUT, f"{message}: {cause}" if cause else message)
    if instance and instance.paused:
        changes.delete_machine(machine.name, reason, warning=True)
        changes.solve_now()
    else:
        _give_up(changes, machine, reason)


def _adopted(cluster: Cluster, machine: Machine, node: Node) -> Node:
    template, node = machine.template, _with_type_labels(cluster, machine, node)
    labels = {**node.labels, **template.labels, **machine.labels, keys.PROVISIONER: machine.provisioner}
    for taint in template.taints:
        node = taints.tainted(node, taint)
    # Every DaemonSet tolerates a cordon and ordinary pods do not, so network and device plugins land first.
    node = taints.cordoned(taints.untainted(taints.untainted(node, keys.RESERVED), keys.UNREGISTERED))
    return replace(
        node,
        labels=FrozenMap(labels),
        annotations=FrozenMap({**template.annotations, **node.annotations}),
        finalizers=taints.with_finalizer(node.finalizers),
    )


def _with_type_labels(cluster: Cluster, machine: Machine, node: Node) -> Node:
    """Add the labels of its type that a Node lacks. The user's own are left: a daemon may change those."""
    expected, own = hosts.expected_node(cluster, machine), {*machine.template.labels, *machine.labels}
    known = {key: value for key, value in expected.labels.items() if key not in own} if expected else {}
    return replace(node, labels=FrozenMap({**known, keys.HOSTNAME: node.name, **node.labels}))


def initialize(cluster: Cluster, changes: Changes, machine: Machine, node: Node | None) -> None:
    """Wait until a Node is of use, then swap our cordon for its reservation."""
    if node is None:
        return
    reservation, timeouts = Taint(keys.RESERVED, machine.name), cluster.timeouts
    # The labels of its type come from the catalog, which may have been missing when the Node joined.
    node = changes.put_node(_with_type_labels(cluster, machine, node))
    uncatalogued = machine.provisioner not in cluster.snapshot.catalogs
    if reservation in node.taints:
        changes.advance_phase(
            machine.name, reason=None, initialized_at=machine.status.initialized_at or cluster.now
        )
        changes.notify(machine, Reason(Code.INITIALIZED, f"Node {node.name} is ready for its pods"))
        availability.record_success(changes, machine)
    elif uncatalogued and changes.wait_until(phases.entered_at(machine) + timeouts.launch):
        message = "the labels of its type are not known until the catalog is read"
        changes.edit_status(machine.name, reason=Reason(Code.WAITING_FOR_CATALOG, message))
    elif obstacle := _obstacle(machine, node):
        changes.edit_status(machine.name, reason=obstacle)
        if not changes.wait_until(phases.deadline(machine, timeouts)):
            device = _missing_device(machine, node) if obstacle.code == Code.DEVICE_MISSING else ""
            message = f"after {timeouts.initialization:.0f} s, {obstacle}"
            reason = Reason(Code.INITIALIZATION_TIMEOUT, message)
            if device.endswith(DEVICES) and node.devices:
                # The type is of no use to claims. It is not hidden, since other pods may do well on it.
                slices.note_absent(changes, machine, node.devices.slices)
                changes.delete_machine(machine.name, reason, warning=True)
                changes.solve_now()
            else:
                _give_up(changes, machine, reason, device)
    elif not _wait_for_daemons(cluster, changes, machine, node):
        changes.put_node(taints.tainted(taints.uncordoned(node), reservation))
        enforce_write(changes, machine, node, phases.deadline(machine, cluster.timeouts))


def enforce_write(changes: Changes, machine: Machine, node: Node, deadline: float) -> None:
    """Give a Machine up whose Node cannot be written, as when an admission policy refuses it."""
    if changes.wait_until(deadline):
        return
    # The operator may have been down until now, so the write gets some more time.
    since = machine.status.overdue_at or changes.cluster.now
    changes.edit_status(machine.name, overdue_at=since)
    if not changes.wait_until(since + _LAST_TRIES_SECONDS):
        message = f"Node {node.name} could not be updated in time; see its WriteFailed events"
        changes.delete_machine(machine.name, Reason(Code.NODE_NOT_WRITABLE, message), warning=True)
        changes.solve_now()


def _obstacle(machine: Machine, node: Node) -> Reason | None:
    if not node.ready:
        return Reason(Code.NODE_NOT_READY, "the Node is not Ready")
    for taint in node.taints:
        if taints.is_transient(taint, machine.template.startup_taints):
            return Reason(Code.STARTUP_TAINT, f"the Node still has the taint {taint}")
    if (name := _missing_device(machine, node)).endswith(DEVICES):
        driver = name.removesuffix(DEVICES)
        return Reason(
            Code.DEVICE_MISSING, f"the Node has no complete ResourceSlices of {driver}; check that driver"
        )
    if name:
        return Reason(Code.DEVICE_MISSING, f"the Node advertises no {name}; check its device plugin")
    return None


def _missing_device(machine: Machine, node: Node) -> str:
    if node.devices and node.devices.missing:
        return node.devices.missing
    plugins = (name for name in machine.requests if is_extended(name) and not name.endswith(DEVICES))
    return min((name for name in plugins if not node.allocatable[name]), default="")


def _wait_for_daemons(cluster: Cluster, changes: Changes, machine: Machine, node: Node) -> bool:
    """Give daemon pods a little time to be bound and to publish. Returns whether that goes on."""
    unbound = hosts.absent_daemons(cluster, hosts.once_started(node, machine))
    if not (unbound or (node.devices and node.devices.short)):
        return False
    since = machine.status.initialized_at or cluster.now
    reason = Reason(
        Code.WAITING_FOR_DAEMONS,
        "daemon pods are not bound yet" if unbound else "some of its devices have not come yet",
    )
    changes.edit_status(machine.name, initialized_at=since, reason=reason)
    return changes.wait_until(since + cluster.timeouts.daemons)


def _give_up(changes: Changes, machine: Machine, reason: Reason, device: str = "") -> None:
    availability.record_waste(changes, machine, reason, device)
    changes.delete_machine(machine.name, reason, warning=True)
    changes.solve_now()
