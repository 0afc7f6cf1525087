"""Hosts: every Node and starting Machine as it will be once started, which is how the solver sees it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.catalog import InstanceType, Offering, Scope
from provisor.model.cluster import Node
from provisor.model.machines import Machine, Phase
from provisor.model.plan import Gang, Host, Problem
from provisor.model.pods import Daemon, Pod, PodSpec
from provisor.model.resources import Resources, is_extended
from provisor.model.template import node_labels
from provisor.model.values import EMPTY, FrozenMap
from provisor.policy.state import bill, limits, offerings, taints
from provisor.policy.state.cluster import Cluster
from provisor.policy.state.phases import STARTING
from provisor.policy.state.pod_index import Pods

SETTLED_SECONDS = 300.0  # after it registers, by when a node has all that it will have
_SPOT_CHOICES = 60  # twenty types in three zones, so that a cloud can choose a pool that will last


def problem(
    cluster: Cluster,
    nominated: Mapping[str, str] = EMPTY,
    pods: Iterable[Pod] = (),
    gangs: tuple[Gang, ...] = (),
    closed: Collection[str] = (),
    lasting: float = 0.0,
) -> Problem:
    """Ask where `pods` can go. They are taken off the hosts that they are on; `closed` hosts take none.

    No offering is bought that ends within `lasting` seconds.
    """
    demand, snapshot, (pools, room) = tuple(pods), cluster.snapshot, limits.pools(cluster, lasting=lasting)
    return Problem(
        demand,
        pools,
        _hosts(cluster, nominated, demand, closed) if cluster.nodes or cluster.machines else (),
        daemons=cluster.daemons,
        namespaces=snapshot.namespaces,
        gangs=gangs,
        room=room,
        priority_cutoff=cluster.settings.priority_cutoff,
        pay_for_preferences=cluster.settings.pay_for_preferences,
        covered=bill.unused(cluster),
        max_spot_choices=_SPOT_CHOICES,
    )


def _hosts(
    cluster: Cluster, nominated: Mapping[str, str], without: Iterable[Pod], closed: Collection[str]
) -> tuple[Host, ...]:
    lifted = {pod.uid for pod in without}
    nominees = defaultdict(list)
    for uid, name in nominated.items():
        if uid not in lifted and uid in cluster.pods:
            nominees[name].append(cluster.pods[uid])
    lifted.update(nominated)
    sources = {cluster.pods[uid].node for uid in lifted if uid in cluster.pods}

    def host(node: Node, machine: Machine | None, is_closed: bool) -> Host:
        bound: Sequence[Pod] = cluster.pods_on(node.name)
        if node.name in sources:
            bound = [pod for pod in bound if pod.uid not in lifted]
        pods = (*bound, *nominees.get(node.name, ()))
        # No further pod waits for a machine of a type that has failed to start, and may do so again.
        doubted = machine is not None and machine.status.phase in STARTING and _has_failed(cluster, machine)
        return _host(cluster, node, machine, pods, is_closed or doubted or node.name in closed)

    plain = cluster.kept(_as_they_are, cluster.bound)
    # Those that more than their Node, Machine and bound pods have a say in.
    unsettled = cluster.unsettled()
    others = {*nominees, *sources, *closed, *cluster.unreadable_nodes, *map(cluster.host_name, unsettled)}
    if any(
        each.overhead for owner in cluster.provisioners.values() for each in owner.status.measured.values()
    ):
        others.update(cluster.host_name(each) for each in cluster.machines.values() if _is_new(cluster, each))
    if not others:
        return plain
    found = {each.node.name: each for each in plain}
    for node in filter(None, map(cluster.nodes.get, others)):
        machine = cluster.machine_of(node.name)
        started = once_started(node, machine)
        settled = _less_overhead_to_come(cluster, machine, started) if machine else started
        found[node.name] = host(settled, machine, _is_closed(cluster, node, machine))
    coming = []
    for machine in unsettled:
        if (
            machine.status.phase in (Phase.PENDING, Phase.LAUNCHED)
            and not cluster.node_of(machine)
            and cluster.stored(machine).deleted is None
            and (expected := expected_node(cluster, machine))
        ):
            coming.append(host(expected, machine, machine.deleted is not None))
    return tuple(
        sorted((*found.values(), *coming), key=lambda each: each.node.name) if coming else found.values()
    )


def _as_they_are(cluster: Cluster, bound: Mapping[str, Pods]) -> tuple[Host, ...]:
    """Each Node with its bound pods, in the order of names. One that is unchanged is the same object."""
    found = []
    for name, node in sorted(cluster.nodes.items()):
        machine, pods = cluster.machine_of(name), bound.get(name) or Pods()
        inputs = node, machine, _listed_type(cluster, machine)
        found.append(pods.kept_while("host", inputs, partial(_as_it_is, cluster, node, machine, pods)))
    return tuple(found)


def _as_it_is(cluster: Cluster, node: Node, machine: Machine | None, pods: Pods) -> Host:
    return _host(cluster, once_started(node, machine), machine, tuple(pods), _is_out_of_use(node, machine))


def _listed_type(cluster: Cluster, machine: Machine | None) -> InstanceType | None:
    """All that a host takes from the catalog. A key with the catalog itself would keep each old one alive."""
    choice = machine and (machine.status.launched or next(iter(machine.choices), None))
    return (
        offerings.listed_type(cluster, machine.provisioner, choice.instance_type)
        if machine and choice
        else None
    )


def _host(cluster: Cluster, node: Node, machine: Machine | None, pods: tuple[Pod, ...], closed: bool) -> Host:
    kind = machine and _type_launched(cluster, machine)
    if kind and kind.attach_limits and not node.attach_limits:
        node = replace(node, attach_limits=kind.attach_limits)
    return Host(node, pods, closed, kind.bins if kind else EMPTY)


def _has_failed(cluster: Cluster, machine: Machine) -> bool:
    """Whether the last instance of a Machine's type that was heard of never became a working node."""
    owner = cluster.provisioners.get(machine.provisioner)
    choice = machine.status.launched or next(iter(machine.choices), None)
    outages = owner.status.outages if owner and choice else ()
    return any(
        choice and outage.scope == Scope(choice.instance_type) and not outage.shared for outage in outages
    )


def _is_closed(cluster: Cluster, node: Node, machine: Machine | None) -> bool:
    return _is_out_of_use(node, machine) or node.name in cluster.unreadable_nodes


def _is_out_of_use(node: Node, machine: Machine | None) -> bool:
    starting = machine is not None and machine.status.phase in STARTING
    return (
        node.deleted is not None
        or (machine is not None and machine.deleted is not None)
        or not (node.ready or starting)
        or taints.has_taint(node, keys.DISRUPTED)
    )


def _stored_phase(cluster: Cluster, host: str) -> Phase:
    machine = cluster.machine_of(host)
    return cluster.stored(machine).status.phase if machine else Phase.READY


def is_starting(cluster: Cluster, host: str) -> bool:
    return _stored_phase(cluster, host) in STARTING


def is_open(cluster: Cluster, host: str) -> bool:
    """Whether a host has no reservation, so that the scheduler may bind any pod there."""
    return _stored_phase(cluster, host) == Phase.READY


def usable_node(cluster: Cluster, host: str) -> Node | None:
    """A host's Node, if it has started and would take a pod that tolerates its reservation."""
    node, machine = cluster.stored_nodes.get(host), cluster.machine_of(host)
    if node is None or node.unschedulable or is_starting(cluster, host) or _is_closed(cluster, node, machine):
        return None
    return once_started(node, machine)


def once_started(node: Node, machine: Machine | None) -> Node:
    """A Node without what only marks it as new, and with the devices that it has yet to advertise."""
    if machine and machine.status.phase in STARTING:
        node = taints.uncordoned(node)
        startup = machine.template.startup_taints
        lasting = tuple(taint for taint in node.taints if not taints.is_transient(taint, startup))
        promised = {
            name: amount
            for name, amount in machine.status.allocatable.items()
            if is_extended(name) or not node.ready
        }
        node = replace(node, taints=lasting, allocatable=Resources({**promised, **node.allocatable}))
    if machine:
        node = taints.untainted(taints.untainted(node, keys.RESERVED), keys.RECLAIMING)
    if node.unschedulable:
        return taints.tainted(node, taints.CORDON_TAINT)
    # That taint follows the cordon with a delay, and would make a node that was just opened look closed.
    return taints.untainted(node, taints.CORDON_TAINT.key) if node.taints else node


def _type_launched(cluster: Cluster, machine: Machine) -> InstanceType | None:
    choice = machine.status.launched or next(iter(machine.choices), None)
    return offerings.type_of(cluster, machine, choice) if choice else None


def expected_node(cluster: Cluster, machine: Machine) -> Node | None:
    """The Node that a Machine should become; before the launch, that of its first offering."""
    choice = machine.status.launched or next(iter(machine.choices), None)
    if choice is None:
        return None
    kind = _type_launched(cluster, machine) or InstanceType(
        choice.instance_type, machine.status.capacity, machine.status.allocatable or machine.requests
    )
    offering = kind.offering(choice.zone, choice.capacity_type, choice.reservation) or Offering(
        choice.zone, choice.capacity_type
    )
    labels = node_labels(machine.provisioner, {**machine.template.labels, **machine.labels}, kind, offering)
    provisioner = cluster.provisioners.get(machine.provisioner)
    return Node(
        machine.name,
        FrozenMap({**labels, keys.HOSTNAME: machine.name}),
        offerings.as_measured(kind, provisioner.status).allocatable if provisioner else kind.allocatable,
        kind.capacity,
        machine.template.taints,
    )


def labels_of(cluster: Cluster, host: str, *, as_sold: bool = False) -> Mapping[str, str]:
    """A host's labels, with those that we have yet to add. `as_sold` leaves out what it gained later."""
    node, machine = cluster.nodes.get(host), cluster.machine_of(host)
    if machine is None or (node and not as_sold and machine.status.phase not in STARTING):
        return node.labels if node else EMPTY
    expected = expected_node(cluster, machine)
    return {**(expected.labels if expected else {}), **(node.labels if node and not as_sold else {})}


def absent_daemons(cluster: Cluster, node: Node) -> list[Daemon]:
    """The daemons that belong on a started node and have no pod there yet."""
    pods = cluster.pods_on(node.name)
    present = {(pod.namespace, pod.owner.name) for pod in pods if pod.owner and pod.tied_to_node}
    return [
        daemon
        for daemon in cluster.daemons
        if (daemon.namespace, daemon.name) not in present
        and daemon.spec.admits(node.labels, node.taints, node.name)
    ]


def bare_room(cluster: Cluster, node: Node) -> Resources:
    """What a node has beside its daemon and static pods alone."""
    others = (pod.spec.requests for pod in cluster.pods_on(node.name) if not pod.tied_to_node)
    return free_room(cluster, node, absent_daemons(cluster, node)) + Resources.total(others)


def free_room(cluster: Cluster, node: Node, coming: Iterable[Pod | Daemon]) -> Resources:
    """What a node has left beside its bound pods and those that are `coming`."""
    bound = (
        pod for pod in cluster.pods_on(node.name) if not (pod.tied_to_node and cluster.is_expendable(pod))
    )
    takers = *bound, *coming
    return node.allocatable - Resources.total(taker.spec.requests for taker in takers)


def takes_any(cluster: Cluster, node: Node, specs: Iterable[PodSpec]) -> bool:
    """Whether a node admits one of these pods, and has room for it."""
    room = free_room(cluster, node, ())
    return any(
        spec.admits(node.labels, node.taints, node.name) and not spec.requests.beyond(room) for spec in specs
    )


def unforeseen(cluster: Cluster, machine: Machine, node: Node) -> Resources:
    """What static pods take of a node, and the daemons that its labels at purchase did not foretell."""
    inputs = machine, node, cluster.daemons, _listed_type(cluster, machine)
    return cluster.pods_on(node.name).kept_while(
        "unforeseen", inputs, partial(_unforeseen, cluster, machine, node)
    )


def _unforeseen(cluster: Cluster, machine: Machine, node: Node) -> Resources:
    started, expected = (
        once_started(node, machine),
        expected_node(cluster, machine) if cluster.daemons else None,
    )
    static = [
        pod.spec.requests for pod in cluster.pods_on(node.name) if pod.owner and pod.owner.kind == "Node"
    ]
    late = [
        daemon.spec.requests
        for daemon in (cluster.daemons if expected else ())
        if expected
        and not daemon.spec.admits(expected.labels, expected.taints, expected.name)
        and daemon.spec.admits(started.labels, started.taints, started.name)
    ]
    return Resources.total([*static, *late]).lasting()


def _is_new(cluster: Cluster, machine: Machine) -> bool:
    return cluster.now < (machine.status.registered_at or 0) + SETTLED_SECONDS


def _less_overhead_to_come(cluster: Cluster, machine: Machine, node: Node) -> Node:
    """A new Node without the room that others of its type have gone on to lose, as to a late daemon."""
    owner, status = cluster.provisioners.get(machine.provisioner), machine.status
    known = owner and status.launched and owner.status.measured.get(status.launched.instance_type)
    if not (known and known.overhead) or not _is_new(cluster, machine):
        return node
    present = unforeseen(cluster, machine, cluster.nodes[node.name])
    return replace(node, allocatable=node.allocatable - (known.overhead.at_least(present) - present))
