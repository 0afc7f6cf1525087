"""What a cluster costs, and what it could cost with its pods packed afresh. It need not be one of ours."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from msgspec.structs import replace

from provisor import solver
from provisor.analysis.risks import Risk, risks_after
from provisor.model import keys
from provisor.model.billing import Spend, committed
from provisor.model.catalog import Choice
from provisor.model.cluster import Node
from provisor.model.instances import CloudView
from provisor.model.labels import NodeTerm, Requirement
from provisor.model.offerings import place_of, price_of
from provisor.model.plan import NewMachine, Placement, Plan, Problem
from provisor.model.pods import Daemon, Owner, Pod, PodSpec
from provisor.model.reasons import Code, Reason
from provisor.model.resources import MICROS, micros
from provisor.model.snapshot import Snapshot
from provisor.model.values import Value
from provisor.policy.disruption.guards import Guards, not_for_saving
from provisor.policy.state import Changes, Cluster, Nominations, hosts
from provisor.policy.state.pod_index import Pods

_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_NOT_SPOT = Requirement(keys.CAPACITY_TYPE, "NotIn", (keys.SPOT,))
_COMPARED = 32


class PricedNode(Value, frozen=True):
    name: str
    instance_type: str
    zone: str
    capacity_type: str
    price: float | None  # None if the catalog does not list it
    reason: Reason | None = None  # why it is kept


class PodMove(Value, frozen=True):
    pod: Pod
    source: str
    target: str  # a node that is kept, or a new machine


class Repack(Value, frozen=True):
    """Sums are per hour, over the nodes that have a price. With savings plans they are bills."""

    cost_now: float
    cost_after: float
    lower_bound: float  # for any packing that leaves the guarded nodes alone
    packing: float  # saved with the instance types and the use of spot as they are
    types: float  # saved on top of that with any type that the Provisioners allow
    spot: float  # and on top of that with spot wherever it is allowed
    removed: tuple[PricedNode, ...] = ()
    kept: tuple[PricedNode, ...] = ()
    machines: tuple[NewMachine, ...] = ()
    moves: tuple[PodMove, ...] = ()
    notes: tuple[str, ...] = ()
    prepaid: float = 0.0  # the commitments, which are part of each sum
    could_also_save: tuple[tuple[str, float], ...] = ()  # by what it would take; only with no Provisioner
    zones: tuple[tuple[str, int, int], ...] = ()  # each with its nodes now and afterwards
    risks: tuple[Risk, ...] = ()  # of the cluster afterwards


def repack(snapshot: Snapshot) -> Repack:
    inferred = _daemons_of_pods(snapshot)
    changes = Changes(replace(snapshot, dry_run=True, daemons=(*snapshot.daemons, *inferred)))
    cluster = changes.cluster
    guards = Guards(cluster, Nominations(changes))
    nodes = {name: priced_node(cluster, node) for name, node in sorted(cluster.nodes.items())}
    for name, node in nodes.items():
        nodes[name] = replace(node, reason=guards.gangs.get(name) or _obstacle(cluster, guards, node))
    problem, freest = solve_freely(cluster, nodes)
    loose = {name: node for name, node in nodes.items() if node.reason is None}
    plans = snapshot.settings.savings_plans
    fixed = micros(spend_of(node for node in nodes.values() if node.reason).bill(plans))
    # Each stage may do what the one before did, so it never costs more.
    best, costs = None, [micros(spend_of(nodes.values()).bill(plans)) - fixed]
    off_spot = _off_spot(problem, loose)
    for plan in (solver.solve(_same_types(off_spot, loose)), solver.solve(off_spot), freest):
        cost = micros(plan.spend.beyond(problem.covered))
        better = not plan.unplaced and cost < costs[-1]
        best = _renamed(plan, set(nodes)) if better else best
        costs.append(cost if better else costs[-1])
    bound = min(costs[-1], micros(solver.bill_bound(problem, freest)))
    sums = fixed + costs[0], fixed + costs[-1], fixed + bound, *(costs[at] - costs[at + 1] for at in range(3))
    now, after, least, packing, types, spot = (each / MICROS for each in sums)
    twins = _twins(cluster, best, loose) if best else {}
    staying = set(twins.values()) if best else set(loose)
    prepaid = f"Each sum is a bill, of which {committed(plans):g} per hour is prepaid by savings plans."
    worthwhile = Reason(Code.WORTHWHILE, "the cheapest packing that was found has a use for it")
    machines = tuple(each for each in best.machines if each.name not in twins) if best else ()
    moves = _moves(cluster, best, twins) if best else ()
    zones_now = Counter(node.zone for node in nodes.values())
    zones_after = Counter(node.zone for node in nodes.values() if node.reason or node.name in staying)
    zones_after.update(each.choices[0].zone for each in machines)
    return Repack(
        now,
        after,
        least,
        packing,
        types,
        spot,
        tuple(node for name, node in loose.items() if name not in staying),
        tuple(
            replace(n, reason=n.reason or worthwhile) for n in nodes.values() if n.reason or n.name in staying
        ),
        machines,
        moves,
        (*_notes(cluster, list(nodes.values()), problem, len(inferred)), *[prepaid] * bool(plans)),
        committed(plans),
        zones=tuple((zone, zones_now[zone], zones_after[zone]) for zone in sorted(zones_now | zones_after)),
        risks=tuple(risks_after(snapshot, machines, [Placement(each.pod, each.target) for each in moves])),
    )


def _daemons_of_pods(snapshot: Snapshot) -> list[Daemon]:
    """The DaemonSets that a dump shows only by their pods. New machines need room for them too."""
    known = {(each.namespace, each.name) for each in snapshot.daemons}
    found = {
        (pod.namespace, pod.owner.name): pod
        for pod in snapshot.pods
        if pod.owner and pod.owner.kind == "DaemonSet" and (pod.namespace, pod.owner.name) not in known
    }
    # The controller has overwritten each pod's node affinity with the name of its node.
    return [Daemon(*key, replace(pod.spec, node_terms=()), pod.labels) for key, pod in sorted(found.items())]


def spend_of(nodes: Iterable[PricedNode]) -> Spend:
    return Spend.of(
        Choice(node.instance_type, node.zone, node.capacity_type, node.price or 0) for node in nodes
    )


def priced_node(cluster: Cluster, node: Node) -> PricedNode:
    place, machine = place_of(node.labels), cluster.machine_of(node.name)
    paid = machine.price if machine and machine.price else None
    return PricedNode(node.name, *place, price_of(cluster.snapshot.catalogs.values(), place, paid))


def _obstacle(cluster: Cluster, guards: Guards, priced: PricedNode) -> Reason | None:
    node = cluster.nodes[priced.name]
    if priced.price is None:
        what = (
            f"{priced.capacity_type} {priced.instance_type}"
            if priced.instance_type
            else "node without a type label"
        )
        return Reason(Code.UNPRICED, f"the catalog has no price for a {what}")
    if priced.capacity_type == keys.RESERVED_CAPACITY and not priced.price:
        return Reason(Code.NO_SAVING, "it is reserved, and so paid for already")
    if _CONTROL_PLANE in node.labels:
        return Reason(Code.CONTROL_PLANE, "it is part of the control plane")
    if node.do_not_disrupt:
        return Reason(Code.DO_NOT_DISRUPT, "the Node is marked do-not-disrupt")
    if node.name in cluster.unreadable_nodes:
        return Reason(Code.UNREADABLE, "one of its pods cannot be read")
    # Whoever acts on this report can recreate a pod by hand, so one with no controller is only noted.
    anyone, pods = Owner("", ""), cluster.pods_on(node.name)
    owned = [pod if pod.owner else replace(pod, owner=anyone) for pod in pods]
    return guards.objection(Pods(owned)) or not_for_saving(pods)


def solve_freely(cluster: Cluster, nodes: dict[str, PricedNode]) -> tuple[Problem, Plan]:
    """Pack the pods of all unguarded nodes. A node whose pod nothing can hold is kept, with that reason."""
    snapshot = cluster.snapshot
    while True:
        loose = {name for name, node in nodes.items() if node.reason is None}
        rest = replace(
            snapshot,
            nodes=tuple(node for node in snapshot.nodes if node.name not in loose),
            machines=tuple(
                each
                for each in snapshot.machines
                if (node := cluster.node_of(each)) and node.name not in loose
            ),
            cloud=CloudView(),
        )
        pods = [
            p
            for name in sorted(loose)
            for p in cluster.pods_on(name)
            if p.deleted is None and not p.tied_to_node
        ]
        problem = replace(hosts.problem(Cluster(rest), pods=pods), priority_cutoff=None)
        plan = solver.solve(problem)
        if not plan.unplaced:
            return problem, plan
        for left in plan.unplaced:
            reason = Reason(Code.NO_ROOM, f"pod {left.pod.key} would have nowhere to go: {left.reason}")
            nodes[left.pod.node] = replace(nodes[left.pod.node], reason=reason)


def _renamed(plan: Plan, taken: set[str]) -> Plan:
    """The solver did not see the nodes that go, and may have reused their names."""
    names = {}
    for machine in (each for each in plan.machines if each.name in taken):
        names[machine.name] = next(
            name for n in range(len(taken) + 1) if (name := f"{machine.name}-new{n or ''}") not in taken
        )
    return replace(
        plan,
        machines=tuple(replace(each, name=names.get(each.name, each.name)) for each in plan.machines),
        placements=tuple(replace(each, node=names.get(each.node, each.node)) for each in plan.placements),
    )


def _off_spot(problem: Problem, loose: Mapping[str, PricedNode]) -> Problem:
    """Only the pods that run on spot now may do so."""

    @cache
    def barred(spec: PodSpec) -> PodSpec:
        terms = spec.node_terms or (NodeTerm(),)
        return replace(
            spec, node_terms=tuple(replace(each, labels=(*each.labels, _NOT_SPOT)) for each in terms)
        )

    pods = (
        pod if loose[pod.node].capacity_type == keys.SPOT else replace(pod, spec=barred(pod.spec))
        for pod in problem.pods
    )
    return replace(problem, pods=tuple(pods))


def _same_types(problem: Problem, loose: Mapping[str, PricedNode]) -> Problem:
    used = {node.instance_type for node in loose.values()}
    pools = (
        replace(pool, types=tuple(kind for kind in pool.types if kind.name in used)) for pool in problem.pools
    )
    return replace(problem, pools=tuple(pools))


def _family(pod: Pod) -> object:
    """Pods that can trade places without the scheduler noticing."""
    return pod.namespace, pod.spec, pod.labels, pod.volumes


def _twins(cluster: Cluster, plan: Plan, loose: Mapping[str, PricedNode]) -> dict[str, str]:
    """Planned machines that the cluster has already, and the node that stands for each."""
    alike: dict[object, list[str]] = defaultdict(list)
    for node in loose.values():
        alike[node.instance_type, node.zone, node.capacity_type].append(node.name)
    planned = defaultdict(list)
    for placement in plan.placements:
        planned[placement.node].append(cluster.pods[placement.pod.uid])
    present = {name: Counter(map(_family, cluster.pods_on(name))) for name in loose}
    twins = {}
    for machine in plan.machines:
        pods, wanted = planned[machine.name], Counter(map(_family, planned[machine.name]))
        options = [
            ((each.instance_type, each.zone, each.capacity_type), name)
            for each in machine.choices
            if each.price == machine.choices[0].price
            for name in alike[each.instance_type, each.zone, each.capacity_type][:_COMPARED]
        ]
        for place, name in sorted(options, key=lambda each: -(present[each[1]] & wanted).total()):
            if _holds(cluster.nodes[name], machine, pods):
                alike[place].remove(name)
                twins[machine.name] = name
                break
    return twins


def _holds(node: Node, machine: NewMachine, pods: Sequence[Pod]) -> bool:
    return (
        node.ready
        and not node.unschedulable
        and not machine.requests.beyond(node.allocatable)
        and all(pod.spec.admits(node.labels, node.taints, node.name) for pod in pods)
    )


def _moves(cluster: Cluster, plan: Plan, twins: Mapping[str, str]) -> tuple[PodMove, ...]:
    places: dict[object, Counter[str]] = defaultdict(Counter)
    pods = [cluster.pods[each.pod.uid] for each in plan.placements]
    for pod, placement in zip(pods, plan.placements, strict=True):
        places[_family(pod)][twins.get(placement.node, placement.node)] += 1
    moving = []
    for pod in pods:
        if places[_family(pod)][pod.node]:
            places[_family(pod)][pod.node] -= 1
        else:
            moving.append(pod)
    targets = {family: counts.elements() for family, counts in places.items()}
    return tuple(PodMove(pod, pod.node, next(targets[_family(pod)])) for pod in moving)


def _notes(cluster: Cluster, nodes: Sequence[PricedNode], problem: Problem, inferred: int) -> tuple[str, ...]:
    counts = {
        "DaemonSets known only by their pods, and counted on every machine that those would pass": inferred,
        "nodes left out of the sums, since the catalog has no price for them": sum(
            n.price is None for n in nodes
        ),
        "pods left out, since they have no node": len(cluster.unbound),
        "pods with no controller, which must be created again by hand if they move": sum(
            pod.owner is None for pod in problem.pods
        ),
    }
    return tuple(f"{what[0].upper()}{what[1:]}: {count}." for what, count in counts.items() if count)
