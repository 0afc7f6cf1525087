"""Time one search for consolidation on a large cluster, against one solve for as many pods."""

import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from provisor import solver
from provisor.model import keys
from provisor.model.catalog import Catalog
from provisor.model.cluster import Node
from provisor.model.disruption import DisruptionPolicy, Share
from provisor.model.machines import Machine, MachineStatus, Phase
from provisor.model.plan import Problem
from provisor.model.pods import Owner, Pod
from provisor.model.reasons import Code
from provisor.model.snapshot import Snapshot
from provisor.model.values import FrozenMap, Value
from provisor.policy.decide import decide
from provisor.policy.state import Cluster, hosts

_NOW = 86_400.0


class ConsolidationTiming(Value, frozen=True, rename="camel"):
    """Times are medians of CPU seconds."""

    nodes: int
    pods: int
    solve_seconds: float
    search_seconds: (
        float  # a whole decision, from a snapshot with no hints to the move, with every guard and reason
    )
    settled_seconds: float  # the same once nothing is left to try
    nodes_leaving: int


def consolidation(problem: Problem, *, nodes: int = 2000, repeats: int = 3) -> ConsolidationTiming:
    """The cluster is the problem's plan, with pods spilled onto more machines until there are `nodes`."""
    solver.warm()
    snapshot = loose_cluster(problem, nodes)

    # The solver keeps its sums of hosts that it has seen, by value, and a first search would not have them.
    copies = [
        replace(snapshot, nodes=tuple(replace(node, version=f"copy-{run}") for node in snapshot.nodes))
        for run in range(repeats)
    ]
    leaving = sum(reason.code == Code.DISRUPTING for reason in decide(snapshot).stays.values())
    content = DisruptionPolicy(min_saving=Share(1e9))  # more than any move saves
    settled = replace(
        snapshot, provisioners=tuple(replace(e, disruption=content) for e in snapshot.provisioners)
    )
    settled = replace(settled, memo=decide(settled).memo)
    return ConsolidationTiming(
        len(snapshot.nodes),
        len(snapshot.pods),
        _timed(lambda: solver.solve(problem), repeats),
        _timed(lambda: decide(copies.pop()), repeats),
        _timed(lambda: decide(settled), repeats),
        leaving,
    )


def _timed(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return statistics.median(times)


def loose_cluster(problem: Problem, size: int) -> Snapshot:
    plan, draw = solver.solve(problem), random.Random(1)
    planned = defaultdict(list)
    for placement in plan.placements:
        planned[placement.node].append(placement.pod)
    loads = [(each, planned[each.name]) for each in plan.machines]
    # Half of a machine's pods on a second one like it keeps every rule, and leaves something to save.
    while len(loads) < size and (full := [at for at, (_, pods) in enumerate(loads) if len(pods) > 1]):
        for at in draw.sample(full, min(len(full), size - len(loads))):
            new, pods = loads[at]
            loads[at] = new, pods[::2]
            loads.append((new, pods[1::2]))
    owners = {pool.provisioner.name: pool.provisioner for pool in problem.pools}
    catalogs = FrozenMap({pool.provisioner.name: Catalog("bench", pool.types) for pool in problem.pools})
    empty = Snapshot(_NOW, provisioners=tuple(owners.values()), catalogs=catalogs, daemons=problem.daemons)
    cluster, machines, nodes = Cluster(empty), [], list[Node]()
    bound: list[Pod] = []
    for index, (new, pods) in enumerate(loads):
        name = f"node-{index}"
        status = MachineStatus(
            Phase.READY, launched=new.choices[0], provider_id=name, node=name, ready_at=0.0
        )
        template = owners[new.provisioner].template
        machine = Machine(
            name, new.provisioner, new.choices, labels=new.labels, template=template, status=status
        )
        if node := hosts.expected_node(cluster, machine):
            machines.append(machine)
            nodes.append(replace(node, provider_id=name, uid=name, finalizers=(keys.FINALIZER,)))
            owner = Owner("ReplicaSet", "bench")
            bound += [
                replace(pod, node=name, phase="Running", ready=True, owner=pod.owner or owner) for pod in pods
            ]
    return replace(empty, pods=tuple(bound), nodes=tuple(nodes), machines=tuple(machines))
