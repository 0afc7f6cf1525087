"""Take a launched Machine through registration and initialisation, up to its reservation.

The Node is written first. The Machine's phase follows once a snapshot shows that write.
"""

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.cluster import Node
from provisor.model.labels import Taint
from provisor.model.machines import Machine, Phase
from provisor.model.reasons import Reason
from provisor.model.resources import is_extended
from provisor.model.values import FrozenMap
from provisor.policy import capacity, marks, outages
from provisor.policy.cycle import Cycle


def register(cycle: Cycle, machine: Machine, node: Node | None) -> None:
    if node is None:
        if cycle.due((machine.status.launched_at or machine.created) + cycle.timeouts.registration):
            waited = f"{cycle.timeouts.registration:.0f} s"
            _give_up(
                cycle, machine, Reason("RegistrationTimeout", f"the instance did not join within {waited}")
            )
    elif keys.FINALIZER not in node.finalizers:
        cycle.nodes[node.name] = _adopted(cycle, machine, node)
    else:
        machine = cycle.edit_status(
            machine.name, phase=Phase.REGISTERED, node=node.name, registered_at=cycle.now
        )
        cycle.notify(machine, Reason("Registered", f"joined as Node {node.name}"))
        initialize(cycle, machine, node)


def _adopted(cycle: Cycle, machine: Machine, node: Node) -> Node:
    template, node = machine.template, _with_type_labels(cycle, machine, node)
    labels = {**node.labels, **template.labels, **machine.labels, keys.PROVISIONER: machine.provisioner}
    for taint in template.taints:
        node = marks.tainted(node, taint)
    # Every DaemonSet tolerates a cordon and ordinary pods do not, so network and device plugins land first.
    node = marks.cordoned(marks.untainted(node, keys.RESERVED))
    return replace(
        node,
        labels=FrozenMap(labels),
        annotations=FrozenMap({**template.annotations, **node.annotations}),
        finalizers=marks.with_finalizer(node.finalizers),
    )


def _with_type_labels(cycle: Cycle, machine: Machine, node: Node) -> Node:
    """Only those that it lacks, and none of the user's: a daemon may change those as the node starts."""
    expected, own = capacity.expected_node(cycle, machine), {*machine.template.labels, *machine.labels}
    known = {key: value for key, value in expected.labels.items() if key not in own} if expected else {}
    return replace(node, labels=FrozenMap({**known, keys.HOSTNAME: node.name, **node.labels}))


def initialize(cycle: Cycle, machine: Machine, node: Node) -> None:
    reservation = Taint(keys.RESERVED, machine.name)
    registered = machine.status.registered_at or machine.created
    # The labels of its type come from the catalog, which may have been missing when the Node joined.
    node = cycle.nodes[node.name] = _with_type_labels(cycle, machine, node)
    if reservation in node.taints:
        started = machine.status.initialized_at or cycle.now
        cycle.edit_status(
            machine.name, phase=Phase.RESERVED, reason=None, initialized_at=started, reserved_at=cycle.now
        )
        cycle.notify(machine, Reason("Initialized", f"Node {node.name} is ready for its pods"))
        outages.record_success(cycle, machine)
    elif machine.provisioner not in cycle.snapshot.catalogs and not cycle.due(
        registered + cycle.timeouts.launch
    ):
        reason = Reason("WaitingForCatalog", "the labels of its type are not known until the catalog is read")
        cycle.edit_status(machine.name, reason=reason)
    elif obstacle := _obstacle(machine, node):
        cycle.edit_status(machine.name, reason=obstacle)
        if cycle.due(registered + cycle.timeouts.initialization):
            waited = f"{cycle.timeouts.initialization:.0f} s"
            device = _missing_device(machine, node) if obstacle.code == "DeviceMissing" else ""
            _give_up(cycle, machine, Reason("InitializationTimeout", f"after {waited}, {obstacle}"), device)
    elif _daemons_settled(cycle, machine, node):
        cycle.nodes[node.name] = marks.tainted(marks.uncordoned(node), reservation)


def _obstacle(machine: Machine, node: Node) -> Reason | None:
    if not node.ready:
        return Reason("NodeNotReady", "the Node is not Ready")
    for taint in node.taints:
        if marks.is_passing(taint, machine.template.startup_taints):
            return Reason("StartupTaint", f"the Node still has the taint {taint}")
    if name := _missing_device(machine, node):
        return Reason("DeviceMissing", f"the Node advertises no {name}; check its device plugin")
    return None


def _missing_device(machine: Machine, node: Node) -> str:
    return min(
        (name for name in machine.requests if is_extended(name) and not node.allocatable[name]), default=""
    )


def _daemons_settled(cycle: Cycle, machine: Machine, node: Node) -> bool:
    absent = capacity.absent_daemons(cycle, capacity.once_started(node, machine))
    if not absent:
        return True
    since = machine.status.initialized_at or cycle.now
    cycle.edit_status(
        machine.name,
        initialized_at=since,
        reason=Reason("WaitingForDaemons", "daemon pods are not bound yet"),
    )
    return cycle.due(since + cycle.timeouts.daemons)


def _give_up(cycle: Cycle, machine: Machine, reason: Reason, device: str = "") -> None:
    outages.record_waste(cycle, machine, reason, device)
    cycle.delete_machine(machine.name, reason, warning=True)
    cycle.solve_by(cycle.now)
