"""The pods that may be bought for, source by source, and why the others wait."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from provisor.model.plan import Gang
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.model.values import FrozenMap
from provisor.policy.machines.drain import deadline_of
from provisor.policy.state import Changes, Cluster
from provisor.policy.state.nominations import Nominations, comes_back

MOST_RESERVATIONS = 4
Unused = Mapping[str, frozenset[str]]


class Wait(NamedTuple):
    """Why an unbound pod is kept from the solver."""

    reason: Reason
    until: float | None = None  # when to solve again
    warning: bool = False
    host: str = ""  # where the scheduler is making room for it


class Demand(NamedTuple):
    """What one source asks of the solver. Pods that no gang names are placed singly."""

    pods: tuple[Pod, ...] = ()
    gangs: tuple[Gang, ...] = ()
    waits: Mapping[Pod, Wait] = MappingProxyType({})


def count_unused(cluster: Cluster) -> FrozenMap[frozenset[str]]:
    """By pod uid, the Machines that came and went while it waited."""
    known = cluster.snapshot.memo.unused
    gone = [each for each in cluster.snapshot.machines if each.deleted is not None and each.status.ready_at]
    if not gone and not known:
        return known
    waiting = {pod.uid for pod in cluster.unbound}
    unused = {uid: names for uid, names in known.items() if uid in waiting}
    for machine in gone:
        for uid in waiting.intersection(each.uid for each in machine.pods):
            unused[uid] = unused.get(uid, frozenset()) | {machine.name}
    return FrozenMap(unused)


def of_pods(cluster: Cluster, pods: Iterable[Pod], unused: Unused) -> Demand:
    """Sort unbound pods that have no nomination into those to solve for and those that wait."""
    wanted, waits = [], {}
    for pod in pods:
        plain = pod.unschedulable and not (pod.gates or pod.nominated or pod.reserved_for or unused)
        if plain or (wait := why_waits(cluster, pod, unused)) is None:
            wanted.append(pod)
        else:
            waits[pod] = wait
    return Demand(tuple(wanted), waits=waits)


def pending_pods(cluster: Cluster, nominations: Nominations, unused: Unused) -> Demand:
    """Pods outside any group that the scheduler cannot place, and that no plan keeps room for."""
    hosts = nominations.hosts
    single = [
        pod for pod in cluster.unbound if not (pod.group or pod.provisioning_request or pod.uid in hosts)
    ]
    return of_pods(cluster, single, unused)


def displaced_pods(cluster: Cluster, nominations: Nominations) -> Demand:
    """Pods of Machines that are going. Their successors' room is bought while they are evicted."""
    displaced = []
    for machine in cluster.snapshot.machines:
        if machine.deleted is not None and (node := cluster.node_of(machine)):
            forced = deadline_of(cluster, machine) is not None
            displaced += [
                pod
                for pod in cluster.pods_on(node.name)
                if comes_back(pod)
                and not pod.group
                and pod not in nominations
                and (forced or not pod.do_not_disrupt)
            ]
    return Demand(tuple(displaced))


def why_waits(cluster: Cluster, pod: Pod, unused: Unused) -> Wait | None:
    """What keeps an unbound pod from the solver, if anything does."""
    if pod.gates:
        return Wait(Reason(Code.GATED, f"held by the scheduling gate {', '.join(pod.gates)}"))
    if not pod.unschedulable:
        return Wait(Reason(Code.NOT_TRIED, f"{pod.scheduler} has not tried to place it yet"))
    if wait := preemption_wait(cluster, pod):
        return wait
    if (tries := len({*pod.reserved_for, *unused.get(pod.uid, ())})) >= MOST_RESERVATIONS:
        message = (
            f"{tries} machines were reserved for it and the scheduler used none, so no more "
            "are bought; see its FailedScheduling events, then recreate the pod"
        )
        return Wait(Reason(Code.GAVE_UP, message), warning=True)
    return None


def preemption_wait(cluster: Cluster, pod: Pod) -> Wait | None:
    """The wait of a pod for its preemption victims to end. It is bounded, since a victim may hang."""
    if pod.gates or not pod.unschedulable or pod.nominated not in cluster.nodes:
        return None
    since = pod.unschedulable_since or pod.created
    victims = [other.deleted for other in cluster.pods_on(pod.nominated) if other.deleted is not None]
    end = max([since, *victims]) + cluster.timeouts.nomination
    if since and cluster.now >= end:
        return None
    reason = Reason(Code.NOMINATED, f"room is kept for it on Node {pod.nominated}")
    return Wait(reason, end if cluster.now < end else None, host=pod.nominated)


def keep_waiting(nominations: Nominations, changes: Changes, waits: Mapping[Pod, Wait]) -> dict[str, Reason]:
    """Hold the room, set the timers and post the events that waits call for. Returns the reasons by uid."""
    for pod, wait in waits.items():
        if wait.host:
            nominations.hold([pod], wait.host)
        if wait.until is not None:
            changes.solve_by(wait.until)
        if wait.warning and changes.cluster.snapshot.window_closed:
            changes.notify(pod, wait.reason, warning=True)
    return {pod.uid: wait.reason for pod, wait in waits.items() if not wait.host}
