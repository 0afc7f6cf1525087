"""Evict pods, and follow each until its successor runs.

An eviction is stored on the node's Machine before it is made, so it is followed across any restart.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from provisor.model.actions import EvictPod
from provisor.model.disruption import Eviction
from provisor.model.machines import Machine, Phase
from provisor.model.outcomes import workload_of
from provisor.model.pods import Pod
from provisor.model.values import EMPTY
from provisor.policy.state import Changes, Cluster, Nominations

_VALID_SECONDS = 15.0  # after which a stored eviction that was not made is dropped, and chosen afresh
_CLOCK_SKEW = 10.0


class Followed(NamedTuple):
    """Where one eviction stands."""

    source: Machine
    eviction: Eviction
    successors: list[Pod]  # those that have no node yet
    over: bool
    failure: str = ""  # how it ended, if badly
    succeeded: bool = False  # it was made, and the successor is Ready


def wave_size(cluster: Cluster, workload: str) -> int:
    """How many of a workload's pods may be evicted before any of their successors has been seen."""
    return max(1, cluster.members[workload] // 4)


def unsettled_workloads(cluster: Cluster) -> set[str]:
    """The workloads that lack pods, or have an eviction under way."""
    evictions = (eviction for machine in cluster.machines.values() for eviction in machine.status.evictions)
    return {*cluster.short_workloads, *(eviction.workload for eviction in evictions)}


def announce(changes: Changes, pods: Iterable[Pod], reserved: Mapping[str, str] = EMPTY) -> None:
    """Store evictions on their Machines. `reserved` names, by uid, where a successor's room is kept."""
    cluster, by_machine = changes.cluster, defaultdict(list)
    for pod in pods:
        if source := cluster.machine_of(pod.node):
            workload = workload_of(pod)
            # Only a ReplicaSet is sure to create the successor before the evicted pod has ended.
            ending = 0 if pod.owner and pod.owner.kind == "ReplicaSet" else pod.grace_period
            by_machine[source.name].append(
                Eviction(
                    uid=pod.uid,
                    name=pod.name,
                    workload=workload,
                    shape=cluster.shape_of(pod),
                    at=cluster.now,
                    deadline=cluster.now + cluster.timeouts.reservation + ending,
                    reserved=reserved.get(pod.uid, ""),
                    replicas=0 if workload in cluster.snapshot.replicas else cluster.members[workload],
                )
            )
    for name, evictions in by_machine.items():
        changes.edit_status(name, evictions=(*cluster.machines[name].status.evictions, *evictions))


def evict_announced(cluster: Cluster, changes: Changes, source: Machine, since: float) -> None:
    """Make the evictions that a Machine has stored since then, once the successors' room is stored."""
    for eviction in cluster.stored(source).status.evictions:
        pod, target = cluster.pods.get(eviction.uid), cluster.stored_machines.get(eviction.reserved)
        if (
            pod is None
            or pod.deleted is not None
            or not since <= eviction.at <= cluster.now < _valid_until(eviction)
        ):
            continue
        if not eviction.reserved or (target and any(entry.uid == pod.uid for entry in target.pods)):
            changes.act(EvictPod(pod))


def _valid_until(eviction: Eviction) -> float:
    return min(eviction.at + _VALID_SECONDS, eviction.deadline)


def follow(cluster: Cluster, nominations: Nominations, changes: Changes) -> list[Followed]:
    """Hand each successor the room that was kept for it, and drop the evictions that are over."""
    sources = [machine for machine in cluster.snapshot.machines if machine.status.evictions]
    if not sources:
        return []
    earliest = min(eviction.at for source in sources for eviction in source.status.evictions) - _CLOCK_SKEW
    starting = defaultdict(list)
    for pod in cluster.snapshot.pods:
        if pod.created >= earliest and not (pod.ready or pod.finished or pod.gates) and pod.deleted is None:
            starting[workload_of(pod)].append(pod)
    followed = []
    for source in sources:
        own = [
            _follow(cluster, nominations, changes, source, eviction, starting[eviction.workload])
            for eviction in source.status.evictions
        ]
        changes.edit_status(source.name, evictions=tuple(each.eviction for each in own if not each.over))
        followed += own
    return followed


def _follow(
    cluster: Cluster,
    nominations: Nominations,
    changes: Changes,
    source: Machine,
    eviction: Eviction,
    new: Sequence[Pod],
) -> Followed:
    if (old := cluster.pods.get(eviction.uid)) and old.deleted is None:
        # Not made yet, or refused. The drain of a deleted Machine makes it in its own time.
        until = _valid_until(eviction) if source.deleted is None else eviction.deadline
        return Followed(source, eviction, [], over=not changes.wait_until(until))
    new = [
        pod
        for pod in new
        if pod.created >= eviction.at - _CLOCK_SKEW and (not pod.stateful or pod.name == eviction.name)
    ]
    unbound = [pod for pod in new if not pod.node]
    _hand_over(cluster, nominations, eviction, unbound)
    wanted = cluster.snapshot.replicas.get(eviction.workload, eviction.replicas)
    missing = cluster.members[eviction.workload] < wanted
    # A successor that came back to a node which is being deleted will have a successor of its own.
    back = source.deleted is not None and any(
        workload_of(pod) == eviction.workload for pod in cluster.pods_on(source.status.node)
    )
    if (missing or new or back) and changes.wait_until(eviction.deadline):
        return Followed(source, eviction, unbound, over=False)
    failure = ""
    if stuck := _without_prospect(cluster, nominations, eviction, unbound):
        failure = f"the scheduler did not place pod {stuck[0].key} in time"
        changes.solve_now()
    elif missing:
        failure = (
            f"no successor was created for pod {eviction.name}; see the events of {eviction.workload}, "
            "since a quota or an admission policy may refuse its pods"
        )
    return Followed(source, eviction, unbound, True, failure, succeeded=not (missing or new or back))


def _hand_over(cluster: Cluster, nominations: Nominations, eviction: Eviction, successors: list[Pod]) -> None:
    """Pass the nomination on to a like successor, so that a tight plan is not packed again by guesswork."""
    machine = cluster.machines.get(eviction.reserved)
    alike = (pod for pod in successors if pod not in nominations and cluster.shape_of(pod) == eviction.shape)
    if (
        machine
        and machine.status.phase == Phase.RESERVED
        and machine.deleted is None
        and any(entry.uid == eviction.uid for entry in machine.pods)
        and (successor := next(alike, None))
    ):
        nominations.transfer(eviction.uid, successor, machine)


def _without_prospect(
    cluster: Cluster, nominations: Nominations, eviction: Eviction, successors: list[Pod]
) -> list[Pod]:
    """The successors that no other Machine is being started for."""

    def is_awaited(pod: Pod) -> bool:
        machine = cluster.machine_of(nominations.hosts.get(pod.uid, ""))
        return bool(machine and machine.status.phase != Phase.READY and machine.name != eviction.reserved)

    return [pod for pod in successors if not (pod.selected_node or is_awaited(pod))]
