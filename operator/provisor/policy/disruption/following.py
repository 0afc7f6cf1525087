"""Follow the pods that moves have evicted, and give a move up when a successor finds no node."""

from msgspec.structs import replace

from provisor.model.disruption import Cause, Eviction
from provisor.model.pods import Pod
from provisor.policy.disruption import marking
from provisor.policy.disruption.candidates import candidates
from provisor.policy.disruption.simulation import Simulator
from provisor.policy.eviction import successors
from provisor.policy.state import Changes, Cluster, Nominations


def follow_evictions(cluster: Cluster, nominations: Nominations, changes: Changes) -> tuple[Eviction, ...]:
    """Returns the evictions that are still under way. This must run before pods are bought for."""
    followed = successors.follow(cluster, nominations, changes, cluster.snapshot.memo.evictions)
    for eviction, why in followed.failed:
        _abandon_move(cluster, changes, eviction, why)
    stranded: dict[Pod, Eviction] = {}
    for eviction, pods in followed.open.items():
        source = cluster.machine_of(eviction.pod.node)
        record = source.status.disruption if source and source.deleted is None else None
        if record and record.cause == Cause.UNDERUTILIZED:
            stranded |= {pod: eviction for pod in pods if pod.unschedulable and pod not in nominations}
    if stranded and cluster.snapshot.window_closed:
        _take_back(cluster, nominations, changes, stranded)
    return tuple(followed.open)


def _abandon_move(cluster: Cluster, changes: Changes, eviction: Eviction, why: str) -> None:
    machine = cluster.machine_of(eviction.pod.node)
    if machine and (record := machine.status.disruption) and record.leaving:
        for source in candidates(cluster):
            if source.move == (machine.provisioner, record.cause):
                marking.abandon(changes, source, why)


def _take_back(
    cluster: Cluster, nominations: Nominations, changes: Changes, stranded: dict[Pod, Eviction]
) -> None:
    """Send successors that have lost their room back to the old node, since buying for them would not pay."""
    simulator = Simulator(
        cluster, nominations.hosts, spared=set(map(cluster.host_name, cluster.machines.values()))
    )
    for left in simulator.solve(replace(simulator.problem(list(stranded), ()), pools=())).unplaced:
        eviction = stranded[left.pod]
        _abandon_move(
            cluster, changes, eviction, f"other pods took the room that was meant for pod {left.pod.key}"
        )
        nominations.hold([left.pod], eviction.pod.node)
        changes.solve_by(successors.deadline(cluster, eviction))
