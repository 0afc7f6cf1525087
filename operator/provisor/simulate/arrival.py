"""Time the decisions that one new pod takes, on a cluster in which nothing else has changed."""

import statistics
import time

from msgspec.structs import replace

from provisor import solver
from provisor.model import keys
from provisor.model.actions import UpdateMachine, UpdateNode, UpdateProvisioner
from provisor.model.disruption import DisruptionPolicy, Share
from provisor.model.instances import CloudView, Instance
from provisor.model.plan import Problem
from provisor.model.pods import Owner, Pod, PodSpec
from provisor.model.resources import CPU, MEMORY, PODS, Resources
from provisor.model.snapshot import Snapshot
from provisor.model.values import FrozenMap, Value
from provisor.policy.decide import decide
from provisor.simulate.benchmark import loose_cluster

_MOST_ROUNDS = 20


class ArrivalTiming(Value, frozen=True, rename="camel"):
    """Times are medians of CPU milliseconds."""

    pods: int
    nodes: int
    pending_milliseconds: float  # the decision that sees a pod with no room, and the one that buys for it
    bound_milliseconds: float  # the decision that sees a pod come to a node
    afresh_milliseconds: float  # one that buys, with nothing kept from earlier decisions


def arrival(problem: Problem, arrivals: int) -> ArrivalTiming:
    """The cluster is the problem's plan, and each arrival meets it anew."""
    solver.warm()
    snapshot, pending, bound = settled(loose_cluster(problem, 0)), list[float](), list[float]()
    for index in range(arrivals):
        decide(snapshot)
        seen = replace(snapshot, pods=(*snapshot.pods, _pod(index, 7000)))
        began = time.process_time()
        closed = replace(seen, memo=decide(seen).memo, now=seen.now + 1, window_closed=True)
        decision = decide(closed)
        pending.append(time.process_time() - began)
    for index in range(arrivals):
        decide(snapshot)
        pod = replace(
            _pod(index, 1), node=snapshot.nodes[index % len(snapshot.nodes)].name, unschedulable=False
        )
        seen = replace(snapshot, pods=(*snapshot.pods, pod))
        began = time.process_time()
        decide(seen)
        bound.append(time.process_time() - began)
    # Nothing that has been kept is found for nodes of another version, or after pods in another order.
    decide(replace(closed, pods=closed.pods[::-1], window_closed=False))
    nodes = tuple(replace(node, version="afresh") for node in closed.nodes)
    began = time.process_time()
    afresh = decide(replace(closed, nodes=nodes, memo=Snapshot().memo))
    seconds = time.process_time() - began
    if decision.errors or not decision.plan.placements or decision.plan != afresh.plan:
        raise AssertionError(f"the pod has no place, or another than when decided afresh: {decision.errors}")
    times = statistics.median(pending), statistics.median(bound), seconds
    return ArrivalTiming(len(snapshot.pods), len(snapshot.nodes), *(1000 * each for each in times))


def _pod(index: int, millicores: int) -> Pod:
    spec = PodSpec(Resources({CPU: millicores + index, MEMORY: millicores << 21, PODS: 1}))
    labels, owner = FrozenMap(app="new"), Owner("ReplicaSet", "new")
    return Pod("default", "new", spec, labels, f"new-{index}", owner=owner, unschedulable=True)


def settled(snapshot: Snapshot) -> Snapshot:
    """With its instances listed, no move that saves enough, and every write made that decisions ask for."""
    content, machines, instances = DisruptionPolicy(min_saving=Share(1e9)), [], {}
    for machine, node in zip(snapshot.machines, snapshot.nodes, strict=True):
        name = machine.name
        status = replace(
            machine.status,
            instance_id=name,
            capacity=node.capacity,
            allocatable=node.allocatable,
            registered_at=1.0,
        )
        machines.append(replace(machine, status=status, finalizers=(keys.FINALIZER,)))
        instances[name] = Instance(name, name, machine.provisioner, *machine.choices[0].place, name, 0.0)
    snapshot = replace(
        snapshot,
        machines=tuple(machines),
        provisioners=tuple(replace(each, disruption=content) for each in snapshot.provisioners),
        cloud=CloudView(FrozenMap(instances), snapshot.now),
        window_closed=False,
    )
    for _ in range(_MOST_ROUNDS):
        decision = decide(snapshot)
        edits = {
            each.before: each.after
            for each in decision.actions
            if isinstance(each, UpdateMachine | UpdateNode)
        }
        statuses = {
            each.provisioner: each.status for each in decision.actions if isinstance(each, UpdateProvisioner)
        }
        if not (edits or statuses) and decision.memo == snapshot.memo:
            return snapshot
        snapshot = replace(
            snapshot,
            now=snapshot.now + 60,
            memo=decision.memo,
            machines=tuple(edits.get(each, each) for each in snapshot.machines),
            nodes=tuple(edits.get(each, each) for each in snapshot.nodes),
            provisioners=tuple(
                replace(each, status=statuses.get(each, each.status)) for each in snapshot.provisioners
            ),
        )
    raise AssertionError("the cluster does not come to rest")
