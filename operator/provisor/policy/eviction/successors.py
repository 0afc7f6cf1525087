"""Evict pods, and follow each until its successor has a node."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from provisor.model.actions import EvictPod
from provisor.model.disruption import Eviction
from provisor.model.machines import Phase
from provisor.model.pods import Pod
from provisor.policy.state import Changes, Cluster, Nominations

_SUCCESSOR_SECONDS = 2.0  # for a controller to create one
_CLOCK_SKEW = 10.0


class Followed(NamedTuple):
    open: dict[Eviction, list[Pod]]  # those still under way, with the successors that have no node yet
    failed: list[tuple[Eviction, str]]  # those that ended badly, and how


def evict(changes: Changes, pods: Sequence[Pod], reserved: Mapping[str, str]) -> list[Eviction]:
    """Evict pods. `reserved` gives, by uid, the Machine that keeps room for the successor, if one does."""
    now = changes.cluster.now
    for pod in pods:
        changes.act(EvictPod(pod))
    changes.wake_by(now + _SUCCESSOR_SECONDS)
    return [Eviction(pod, now, reserved[pod.uid]) for pod in pods]


def follow(
    cluster: Cluster, nominations: Nominations, changes: Changes, evictions: Sequence[Eviction]
) -> Followed:
    """Hand each successor the room that was kept for it, and say which evictions are over."""
    followed, unbound = Followed({}, []), defaultdict(list)
    for pod in cluster.unbound if evictions else ():
        if not pod.gates and not pod.group:
            unbound[_lineage(pod)].append(pod)
    for eviction in evictions:
        alike, old = unbound[_lineage(eviction.pod)], cluster.pods.get(eviction.pod.uid)
        successors = [pod for pod in alike if pod.created >= eviction.at - _CLOCK_SKEW]
        _hand_over(cluster, nominations, eviction, successors)
        refused = old is not None and old.deleted is None
        if changes.wait_until(eviction.at + _SUCCESSOR_SECONDS):
            followed.open[eviction] = successors
        elif not refused and (successors or _is_unborn(cluster, eviction.pod)):
            if changes.wait_until(deadline(cluster, eviction)):
                followed.open[eviction] = successors
            elif stuck := _without_prospect(cluster, nominations, eviction, successors):
                followed.failed.append((eviction, f"the scheduler did not place pod {stuck[0].key} in time"))
                changes.solve_now()
    return followed


def _lineage(pod: Pod) -> object:
    """What a pod has in common with its successor."""
    return pod.namespace, pod.owner, pod.name if pod.stateful else pod.spec.requests


def deadline(cluster: Cluster, eviction: Eviction) -> float:
    """When the successor must have a node. A StatefulSet creates it only once the evicted pod is gone."""
    pod = eviction.pod
    return eviction.at + cluster.timeouts.reservation + (pod.grace_period if pod.stateful else 0)


def _hand_over(cluster: Cluster, nominations: Nominations, eviction: Eviction, successors: list[Pod]) -> None:
    """Pass the nomination on to a successor, so that a tight plan is not packed again by guesswork."""
    machine, old = cluster.machines.get(eviction.home), cluster.pods.get(eviction.pod.uid)
    successor = next((pod for pod in successors if pod not in nominations), None)
    if (
        successor
        and machine
        and machine.status.phase == Phase.RESERVED
        and machine.deleted is None
        and (old is None or old.deleted is not None)
        and any(entry.uid == eviction.pod.uid for entry in machine.pods)
    ):
        nominations.transfer(eviction.pod.uid, successor, machine)


def _is_unborn(cluster: Cluster, old: Pod) -> bool:
    return old.stateful and not any(
        pod.name == old.name and pod.namespace == old.namespace and pod.uid != old.uid
        for pod in cluster.snapshot.pods
    )


def _without_prospect(
    cluster: Cluster, nominations: Nominations, eviction: Eviction, successors: list[Pod]
) -> list[Pod]:
    """The successors that no other Machine is being started for."""
    coming = {
        cluster.host_name(machine)
        for machine in cluster.machines.values()
        if machine.status.phase != Phase.READY and machine.name != eviction.home
    }
    return [pod for pod in successors if nominations.hosts.get(pod.uid) not in coming]
