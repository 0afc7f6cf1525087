"""Judge the evictions of moves by their successors, and give a move up when one finds no node."""

from collections.abc import Iterable
from math import inf

from msgspec.structs import replace

from provisor.model.disruption import Cause
from provisor.model.outcomes import Tried
from provisor.model.pods import Pod
from provisor.model.values import FrozenMap
from provisor.policy.disruption import marking
from provisor.policy.disruption.candidates import RECENT_SECONDS, candidates
from provisor.policy.disruption.simulation import Simulator
from provisor.policy.eviction import successors
from provisor.policy.eviction.successors import Followed
from provisor.policy.machines import outcomes
from provisor.policy.state import Changes, Cluster, Nominations


def follow_evictions(cluster: Cluster, nominations: Nominations, changes: Changes) -> list[Followed]:
    """Returns where each eviction stands. This must run before pods are bought for."""
    evictions, stranded = successors.follow(cluster, nominations, changes), dict[Pod, Followed]()
    for followed in evictions:
        source, eviction, record = followed.source, followed.eviction, followed.source.status.disruption
        for_saving = record is not None and record.cause == Cause.UNDERUTILIZED
        if followed.failure:
            changes.note_setback(
                source.name, Tried.EVICTION, eviction.workload, followed.failure, eviction.replicas
            )
            _abandon_move(cluster, changes, followed, followed.failure)
        elif for_saving and (pod := _bought_for(cluster, nominations, followed)):
            why = f"a machine had to be bought for the successor {pod.key}"
            changes.note_setback(source.name, Tried.EVICTION, eviction.workload, why)
        elif followed.succeeded and not followed.failure and record and record.leaving:
            outcomes.note_good_eviction(changes, eviction.workload)
        if for_saving and not followed.over and source.deleted is None:
            stranded |= {
                pod: followed for pod in followed.successors if pod.unschedulable and pod not in nominations
            }
    if stranded and cluster.snapshot.window_closed:
        _take_back(cluster, nominations, changes, stranded)
    return evictions


def moved(cluster: Cluster, evictions: Iterable[Followed]) -> FrozenMap[float]:
    """The pods that have lately taken an evicted one's place, and since when."""
    known = cluster.snapshot.memo.moved
    fresh = {pod.uid: cluster.now for followed in evictions for pod in followed.starting}
    if fresh.keys() <= known.keys() and next(iter(known.values()), inf) + RECENT_SECONDS > cluster.now:
        return known
    recent = {uid: at for uid, at in known.items() if at + RECENT_SECONDS > cluster.now}
    return FrozenMap(recent | {uid: at for uid, at in fresh.items() if uid not in recent})


def _bought_for(cluster: Cluster, nominations: Nominations, followed: Followed) -> Pod | None:
    """A successor that waits for a Machine which the move did not reckon with."""
    for pod in followed.successors:
        machine = cluster.machine_of(nominations.hosts.get(pod.uid, ""))
        if machine and not machine.replaces and machine.created >= int(followed.eviction.at):
            return pod
    return None


def _abandon_move(
    cluster: Cluster, changes: Changes, followed: Followed, why: str, *, whole: bool = True
) -> None:
    machine = cluster.machines[followed.source.name]
    if (record := machine.status.disruption) and record.leaving:
        for source in candidates(cluster):
            in_move = source.move == (record.led_by or machine.provisioner, record.cause)
            if in_move and (whole or source.machine.name == machine.name):
                marking.abandon(changes, source, why, warning=True)


def _take_back(
    cluster: Cluster, nominations: Nominations, changes: Changes, stranded: dict[Pod, Followed]
) -> None:
    """Send successors that have no room back to the old node, since buying for them would not pay."""
    simulator = Simulator(
        cluster, nominations.hosts, spared=set(map(cluster.host_name, cluster.machines.values()))
    )
    for left in simulator.solve(replace(simulator.problem(list(stranded), ()), pools=())).unplaced:
        pod, followed = left.pod, stranded[left.pod]
        if cluster.shape_of(pod) == followed.eviction.shape:
            # The other nodes go on, for as long as their part of the move still pays.
            why = f"other pods took the room that was meant for pod {pod.key}"
            _abandon_move(cluster, changes, followed, why, whole=False)
        else:
            why = f"pod {pod.key} asks for more, or other, than the pod that it succeeds"
            changes.note_setback(followed.source.name, Tried.EVICTION, followed.eviction.workload, why)
            _abandon_move(cluster, changes, followed, why)
        nominations.hold([pod], followed.source.status.node)
        changes.solve_by(followed.eviction.deadline)
