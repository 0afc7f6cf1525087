"""Evict pods, and follow each until its successor runs.

An eviction is stored on the node's Machine before it is made, so it is followed across any restart.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import inf
from typing import NamedTuple

from provisor.model.actions import DetachPod, EvictPod
from provisor.model.disruption import Eviction
from provisor.model.machines import Machine, Phase
from provisor.model.outcomes import workload_of
from provisor.model.pods import Pod
from provisor.model.values import EMPTY
from provisor.policy.eviction import rates, replicas
from provisor.policy.state import Changes, Cluster, Nominations

_VALID_SECONDS = 15.0  # after which a stored eviction that was not made is dropped, and chosen afresh
_CLOCK_SKEW = 10.0
_RETRY_SECONDS = 5.0


class Followed(NamedTuple):
    """Where one eviction stands."""

    source: Machine
    eviction: Eviction
    successors: list[Pod]  # those that have no node yet
    over: bool
    failure: str = ""  # how it ended, if badly
    succeeded: bool = False  # it was made, and the successor is Ready
    starting: Sequence[Pod] = ()  # the pods that may be its successor, with a node or without


def wave_size(cluster: Cluster, workload: str) -> int:
    """How many of a workload's pods may be evicted before any of their successors has been seen."""
    return max(1, cluster.replicas_of(workload).attached // 4)


def spare_replicas(cluster: Cluster, workload: str) -> int:
    """How many of a workload's Ready pods a saving may take now: a wave, less those that are down already."""
    down = sum(bool(pod.node) and not pod.ready for pod in cluster.replicas_of(workload))
    return wave_size(cluster, workload) - down


def unsettled_workloads(cluster: Cluster) -> set[str]:
    """The workloads that lack pods, or have an eviction under way."""
    evictions = (eviction for machine in cluster.unsettled() for eviction in machine.status.evictions)
    return {*cluster.short_workloads, *(eviction.workload for eviction in evictions)}


def announce(
    changes: Changes, pods: Iterable[Pod], reserved: Mapping[str, str] = EMPTY, first: Collection[Pod] = ()
) -> None:
    """Store evictions on their Machines. `reserved` names, by uid, where a successor's room is kept.

    The successors of the pods in `first` start before those are evicted.
    """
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
                    ready=replicas.ready_count(cluster, workload) if replicas.serves(cluster, pod) else 0,
                    start_first=pod in first,
                )
            )
    for name, evictions in by_machine.items():
        changes.edit_status(name, evictions=(*cluster.machines[name].status.evictions, *evictions))


def evict_announced(cluster: Cluster, changes: Changes, source: Machine, since: float) -> None:
    """Make the evictions that a Machine has stored since then, once the successors' room is stored."""
    followed = {eviction.uid for eviction in cluster.machines[source.name].status.evictions}
    for eviction in cluster.stored(source).status.evictions:
        pod, target = cluster.pods.get(eviction.uid), cluster.stored_machines.get(eviction.reserved)
        if pod is None or pod.deleted is not None or pod.uid not in followed:
            continue
        if pod.detached:
            if not replicas.is_last(cluster, pod):
                changes.act(EvictPod(pod))
                changes.wake_by(cluster.now + _RETRY_SECONDS)
            continue
        due = since <= eviction.at <= cluster.now < _valid_until(eviction)
        has_room = not eviction.reserved or (target and any(entry.uid == pod.uid for entry in target.pods))
        if not (due and has_room and rates.is_counted(cluster, source, eviction)):
            continue
        if eviction.start_first:
            changes.act(DetachPod(pod))
        elif not _has_lost_replicas(cluster, eviction, pod):
            changes.act(EvictPod(pod))


def _has_lost_replicas(cluster: Cluster, eviction: Eviction, pod: Pod) -> bool:
    """Whether a wave that was safe when it was stored would now take all that is left of a workload."""
    if eviction.ready == 1 or not replicas.serves(cluster, pod):
        return False
    going = {each.uid for machine in cluster.stored_unsettled for each in machine.status.evictions}
    going.update(
        p.uid
        for m in cluster.stored_unsettled
        if m.deleted is not None
        for p in cluster.pods_on(m.status.node)
    )
    others = (each for each in cluster.replicas_of(eviction.workload) if each.uid not in going)
    # A controller that wants fewer pods than it has may be about to delete the very one that was to stay.
    surplus = cluster.members[eviction.workload] - cluster.snapshot.replicas.get(eviction.workload, inf)
    return sum(each.ready for each in others) <= max(0, surplus)


def _valid_until(eviction: Eviction) -> float:
    return min(eviction.at + _VALID_SECONDS, eviction.deadline)


def follow(cluster: Cluster, nominations: Nominations, changes: Changes) -> list[Followed]:
    """Hand each successor the room that was kept for it, and drop the evictions that are over."""
    sources = [machine for machine in cluster.stored_unsettled if machine.status.evictions]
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
    old = cluster.pods.get(eviction.uid)
    lives = old is not None and old.deleted is None
    if old and lives and not old.detached:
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
    unready = cluster.replicas_of(eviction.workload).ready < min(eviction.ready, wanted)
    if (missing or new or back or unready or lives) and changes.wait_until(eviction.deadline):
        return Followed(source, eviction, unbound, over=False, starting=new)
    failure = ""
    if stuck := _without_prospect(cluster, nominations, eviction, unbound):
        failure = f"the scheduler did not place pod {stuck[0].key} in time"
        changes.solve_now()
    elif missing:
        failure = (
            f"no successor was created for pod {eviction.name}; see the events of {eviction.workload}, "
            "since a quota or an admission policy may refuse its pods"
        )
    elif (unready or lives) and changes.wait_until(eviction.deadline + cluster.timeouts.drain):
        return Followed(source, eviction, unbound, over=False, starting=new)
    elif unready:
        failure = f"the successor of pod {eviction.name} did not become Ready in time"
    elif lives:
        failure = f"pod {eviction.name} could not be evicted, though its successor is Ready"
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
