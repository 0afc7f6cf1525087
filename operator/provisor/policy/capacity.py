"""The cluster as the solver sees it: every node and Machine as it will be once it has started."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.catalog import InstanceType, Offering
from provisor.model.cluster import Node
from provisor.model.machines import Machine, Phase
from provisor.model.plan import Gang, Host, Problem
from provisor.model.pods import Daemon, Pod
from provisor.model.resources import Resources, is_extended
from provisor.model.template import node_labels
from provisor.model.values import EMPTY, FrozenMap
from provisor.policy import marks, supply
from provisor.policy.cycle import Cycle

STARTING = (Phase.PENDING, Phase.LAUNCHED, Phase.REGISTERED)


def problem(
    cycle: Cycle, pods: Iterable[Pod], gangs: tuple[Gang, ...] = (), closed: Collection[str] = ()
) -> Problem:
    """Ask where `pods` can go. They are taken off the hosts that they are on; `closed` hosts take none."""
    demand = tuple(pods)
    return Problem(
        demand,
        supply.pools(cycle),
        hosts(cycle, demand, closed),
        cycle.snapshot.daemons,
        cycle.snapshot.namespaces,
        gangs,
        supply.cluster_room(cycle),
        cycle.settings.priority_cutoff,
        cycle.settings.pay_for_preferences,
    )


def hosts(cycle: Cycle, without: Iterable[Pod] = (), closed: Collection[str] = ()) -> tuple[Host, ...]:
    if not cycle.nodes and not cycle.machines:
        return ()
    lifted = {pod.uid for pod in without}
    held = defaultdict(list)
    for uid, name in cycle.held.items():
        if uid not in lifted and uid in cycle.pods:
            held[name].append(cycle.pods[uid])
    lifted.update(cycle.held)
    sources = {cycle.pods[uid].node for uid in lifted if uid in cycle.pods}

    def host(node: Node, machine: Machine | None, shut: bool) -> Host:
        bound = cycle.pods_on(node.name)
        if node.name in sources:
            bound = [pod for pod in bound if pod.uid not in lifted]
        kind = machine and _type_launched(cycle, machine)
        if kind and kind.attach_limits and not node.attach_limits:
            node = replace(node, attach_limits=kind.attach_limits)
        pods = (*bound, *held.get(node.name, ()))
        return Host(node, pods, shut or node.name in closed, kind.bins if kind else EMPTY)

    found = []
    for node in cycle.nodes.values():
        machine = cycle.machine_of(node.name)
        found.append(host(once_started(node, machine), machine, _is_closed(cycle, node, machine)))
    for machine in cycle.machines.values():
        if machine.status.phase in (Phase.PENDING, Phase.LAUNCHED) and not cycle.node_of(machine):
            seen = cycle.seen_machines.get(machine.name, machine)
            if seen.deleted is None and (expected := expected_node(cycle, machine)):
                found.append(host(expected, machine, machine.deleted is not None))
    return tuple(sorted(found, key=lambda each: each.node.name))


def _is_closed(cycle: Cycle, node: Node, machine: Machine | None) -> bool:
    starting = machine is not None and machine.status.phase in STARTING
    return (
        node.deleted is not None
        or (machine is not None and machine.deleted is not None)
        or not (node.ready or starting)
        or node.name in cycle.opaque_nodes
        or marks.has_taint(node, keys.DISRUPTED)
    )


def once_started(node: Node, machine: Machine | None) -> Node:
    """A Node without what only marks it as new, and with the devices that it has yet to advertise."""
    if machine and machine.status.phase in STARTING:
        node = marks.uncordoned(node)
        passing = machine.template.startup_taints
        lasting = tuple(taint for taint in node.taints if not marks.is_passing(taint, passing))
        promised = {
            name: amount
            for name, amount in machine.status.allocatable.items()
            if is_extended(name) or not node.ready
        }
        node = replace(node, taints=lasting, allocatable=Resources({**promised, **node.allocatable}))
    if machine:
        node = marks.untainted(node, keys.RESERVED)
    if node.unschedulable:
        return marks.tainted(node, marks.CORDON_TAINT)
    # That taint follows the cordon with a delay, and would make a node that was just opened look shut.
    return marks.untainted(node, marks.CORDON_TAINT.key) if node.taints else node


def _type_launched(cycle: Cycle, machine: Machine) -> InstanceType | None:
    choice = machine.status.launched or next(iter(machine.choices), None)
    return supply.type_of(cycle, machine, choice) if choice else None


def expected_node(cycle: Cycle, machine: Machine) -> Node | None:
    """The Node that a Machine should become; before the launch, that of its first offering."""
    choice = machine.status.launched or next(iter(machine.choices), None)
    if choice is None:
        return None
    kind = _type_launched(cycle, machine) or InstanceType(
        choice.instance_type, machine.status.capacity, machine.status.allocatable or machine.requests
    )
    offering = supply.offering_of(kind, choice.zone, choice.capacity_type)
    own = {**machine.template.labels, **machine.labels}
    labels = node_labels(
        machine.provisioner, own, kind, offering or Offering(choice.zone, choice.capacity_type)
    )
    provisioner = cycle.provisioners.get(machine.provisioner)
    observed = provisioner.status.observed.get(kind.name, EMPTY) if provisioner else EMPTY
    return Node(
        machine.name,
        FrozenMap({**labels, keys.HOSTNAME: machine.name}),
        Resources.of({**kind.allocatable, **observed}),
        kind.capacity,
        machine.template.taints,
    )


def absent_daemons(cycle: Cycle, node: Node) -> list[Daemon]:
    """The daemons that belong on a started node and have no pod there yet."""
    present = {
        (pod.namespace, pod.owner.name) for pod in cycle.pods_on(node.name) if pod.owner and pod.tied_to_node
    }
    return [
        daemon
        for daemon in cycle.snapshot.daemons
        if (daemon.namespace, daemon.name) not in present
        and daemon.spec.admits(node.labels, node.taints, node.name)
    ]
