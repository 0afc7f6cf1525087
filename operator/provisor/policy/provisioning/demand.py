"""The pods that may be bought for, source by source, and why the others wait."""

from collections.abc import Callable, Iterable, Mapping
from math import inf
from types import MappingProxyType
from typing import NamedTuple

from provisor.model.outcomes import Tried
from provisor.model.plan import Gang, Uniform
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.policy.machines.drain import needs_room_at
from provisor.policy.state import Changes, Cluster
from provisor.policy.state.backoffs import Backoffs, reason_of
from provisor.policy.state.nominations import Nominations, comes_back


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
    more_at: float = inf  # when time alone adds to `pods`
    uniform: tuple[Uniform, ...] = ()


def of_pods(cluster: Cluster, pods: Iterable[Pod], backoffs: Backoffs) -> Demand:
    """Sort unbound pods that have no nomination into those to solve for and those that wait."""
    wanted, waits = [], {}
    for pod in pods:
        plain = pod.unschedulable and not (pod.gates or pod.nominated or backoffs.in_force)
        if plain or (wait := why_waits(cluster, pod, backoffs)) is None:
            wanted.append(pod)
        else:
            waits[pod] = wait
    return Demand(tuple(wanted), waits=waits)


def pending_pods(cluster: Cluster, nominations: Nominations, backoffs: Backoffs) -> Demand:
    """Pods outside any group that the scheduler cannot place, and that no plan keeps room for."""
    hosts = nominations.hosts
    single = [
        pod for pod in cluster.unbound if not (pod.group or pod.provisioning_request or pod.uid in hosts)
    ]
    return of_pods(cluster, single, backoffs)


def displaced_pods(cluster: Cluster, nominations: Nominations, backoffs: Backoffs) -> Demand:
    """Pods of Machines that are going. Their successors' room is bought while they are evicted."""
    return displaced(cluster, nominations.hosts, backoffs, lambda pod: not pod.group)


def displaced(
    cluster: Cluster, nominated: Mapping[str, str], backoffs: Backoffs, wanted: Callable[[Pod], bool]
) -> Demand:
    found, times = [], [inf]
    for machine in cluster.stored_unsettled:
        if machine.deleted is None or (node := cluster.node_of(machine)) is None:
            continue
        pods = [
            pod
            for pod in cluster.pods_on(node.name)
            if comes_back(pod) and wanted(pod) and pod.uid not in nominated
        ]
        pinned = needs_room_at(cluster, machine, pods) if pods else {}
        for pod in pods:
            held = (backoffs.holding(tried, [pod]) for tried in (Tried.PURCHASE, Tried.REPLACEMENT))
            when = max([pinned.get(pod.uid, 0), *(backoff.until for backoff in held if backoff)])
            if cluster.now >= when:
                found.append(pod)
            else:
                times.append(when)
    return Demand(tuple(found), more_at=min(times))


def why_waits(cluster: Cluster, pod: Pod, backoffs: Backoffs) -> Wait | None:
    """What keeps an unbound pod from the solver, if anything does."""
    if pod.gates:
        return Wait(Reason(Code.GATED, f"held by the scheduling gate {', '.join(pod.gates)}"))
    if not pod.unschedulable and pod.counted and pod.problem:
        # The scheduler never calls such a pod unschedulable, and may say nothing of it at all.
        return Wait(Reason(Code.BLOCKED, pod.problem), warning=True)
    if not pod.unschedulable:
        return Wait(Reason(Code.NOT_TRIED, f"{pod.scheduler} has not tried to place it yet"))
    if wait := preemption_wait(cluster, pod):
        return wait
    return backoff_wait(backoffs, [pod])


def backoff_wait(backoffs: Backoffs, pods: Iterable[Pod]) -> Wait | None:
    """The wait of pods that machines were bought for in vain."""
    backoff = backoffs.holding(Tried.PURCHASE, pods)
    return Wait(reason_of(backoff), backoff.until, warning=True) if backoff else None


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
        # A pod that is blocked before the scheduler has tried it opens no batch window.
        if wait.warning and (changes.cluster.snapshot.window_closed or wait.reason.code == Code.BLOCKED):
            changes.notify(pod, wait.reason, warning=True)
    return {pod.uid: wait.reason for pod, wait in waits.items() if not wait.host}
