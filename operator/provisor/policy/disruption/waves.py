"""Choose the pods to evict together: each is sure of a node, wherever the scheduler puts the others."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from provisor.model.machines import Phase
from provisor.model.outcomes import workload_of
from provisor.model.plan import Host, Plan
from provisor.model.pods import Pod, PodSpec
from provisor.model.resources import CPU, MEMORY
from provisor.policy.disruption.candidates import Candidate
from provisor.policy.disruption.simulation import Proposal, Simulator
from provisor.policy.disruption.spare_room import SpareRoom
from provisor.policy.eviction import closing, successors
from provisor.policy.eviction.pod_budgets import PodBudgets
from provisor.policy.provisioning.ordering import has_topology_rules
from provisor.policy.provisioning.purchase import buy
from provisor.policy.state import Changes, Cluster, Nominations

_LARGEST_WAVE = 500


def evictable(candidate: Candidate) -> list[Pod]:
    """The pods that waves evict. One that could come straight back is left to the final drain."""
    return [pod for pod in candidate.pods if not closing.can_return(pod)]


def in_order(candidates: Sequence[Candidate]) -> list[Pod]:
    """The pods to evict: node by node, and the largest first, while the gaps that they need are whole."""

    def largest_first(candidate: Candidate) -> list[Pod]:
        room = candidate.node.allocatable
        shares = {
            pod.uid: sum(pod.spec.requests[each] / (room[each] or 1) for each in (CPU, MEMORY))
            for pod in candidate.pods
        }
        return sorted(
            evictable(candidate), key=lambda pod: (-len(pod.spec.requests), -shares[pod.uid], pod.name)
        )

    return [pod for candidate in candidates for pod in largest_first(candidate)]


def reservable(cluster: Cluster, plan: Plan) -> Plan:
    """The part of a plan that Machines can keep room for."""
    new = {each.name for each in plan.machines}
    kept = (each for each in plan.placements if each.node in new or _reserving(cluster, each.node))
    return replace(plan, placements=tuple(kept))


def _reserving(cluster: Cluster, host: str) -> str:
    """The name of a host's Machine if that is Reserved, and so can keep room for a pod."""
    machine = cluster.machine_of(host)
    return machine.name if machine and machine.status.phase == Phase.RESERVED else ""


def allowed(cluster: Cluster, budgets: PodBudgets, pods: Sequence[Pod]) -> list[Pod]:
    """Those of the pods that may go together: within their budgets, and a quarter of each workload at most.

    So a workload whose new pods are refused loses one wave, and no more.
    """
    taken, wave, unsettled = Counter[str](), [], successors.unsettled_workloads(cluster)
    for pod in pods:
        workload = workload_of(pod)
        taken[workload] += 1
        if taken[workload] <= successors.wave_size(cluster, workload) and workload not in unsettled:
            wave.append(pod)
    return budgets.allowed(wave)


def announce(
    nominations: Nominations,
    changes: Changes,
    simulator: Simulator,
    budgets: PodBudgets,
    turn: Sequence[Candidate],
    proposal: Proposal,
) -> bool:
    """Store the next wave of the nodes whose turn it is. Returns whether there can be one."""
    cluster, sources, plan = changes.cluster, proposal.sources, proposal.plan
    targets = {pod.uid: nominations.hosts.get(pod.uid, "") for source in sources for pod in source.pods}
    targets |= {placed.pod.uid: placed.node for placed in plan.placements}
    ordered = in_order(turn)
    # Nothing keeps room on an open node, so the pods that need it go before others can take it.
    exposed = {pod.uid for pod in ordered if targets[pod.uid] and not _reserving(cluster, targets[pod.uid])}
    ordered = allowed(cluster, budgets, sorted(ordered, key=lambda pod: pod.uid not in exposed))
    wave = _safe(simulator, ordered[:_LARGEST_WAVE], exposed, {source.name for source in sources})
    if any(map(has_topology_rules, wave)):
        plan = _placed_alone(simulator, nominations, wave, sources)
        placed = {placement.pod.uid: placement.node for placement in plan.placements}
        moved = [pod for pod in wave if placed.get(pod.uid, targets[pod.uid]) != targets[pod.uid]]
        nominations.release([*wave, *_siblings(moved, sources)])
        targets |= placed
        lost = {left.pod.uid for left in plan.unplaced}
        wave = [pod for pod in wave if pod.uid not in lost]
    buy(nominations, changes, reservable(cluster, plan))
    successors.announce(changes, wave, {pod.uid: _reserving(cluster, targets[pod.uid]) for pod in wave})
    return bool(wave)


def _safe(simulator: Simulator, pods: list[Pod], exposed: set[str], sources: set[str]) -> list[Pod]:
    """The longest run of pods in which no exposed one can lose its last gap to the others."""
    if not any(pod.uid in exposed for pod in pods):
        return pods
    room = SpareRoom(simulator.base.hosts, {pod.spec for pod in pods})
    takers = [
        each.node.name not in sources and not _reserving(simulator.cluster, each.node.name)
        for each in room.hosts
    ]
    needs = room.matrix([pod.spec.requests for pod in pods])
    specs: dict[PodSpec, int] = {}
    for at, pod in enumerate(pods):
        if pod.uid in exposed:
            specs.setdefault(pod.spec, at)
    size = len(pods)
    for spec, first in specs.items():
        if first >= size:
            break
        admits = [
            ok and spec.selects(host.node.labels, host.node.name)
            for ok, host in zip(takers, room.hosts, strict=True)
        ]
        gaps, asked = room.slots([spec])[0, admits].sum(), needs[first] > 0
        # The most gaps of this size that each pod can spoil, itself included.
        spoiled = np.ceil(needs[:, asked] / needs[first, asked]).max(axis=1, initial=0).cumsum()
        size = min(size, max(first, int(np.searchsorted(spoiled, gaps, side="right"))))
    return pods[: max(1, size)]


def _siblings(pods: Sequence[Pod], sources: Sequence[Candidate]) -> list[Pod]:
    families = {(pod.namespace, pod.owner, pod.spec) for pod in pods}
    return [
        pod for source in sources for pod in source.pods if (pod.namespace, pod.owner, pod.spec) in families
    ]


def _placed_alone(
    simulator: Simulator, nominations: Nominations, wave: list[Pod], sources: Sequence[Candidate]
) -> Plan:
    """Place one wave by itself, since a spread counts the pods that have not moved where they still are."""
    going = {pod.uid for pod in wave}
    problem = simulator.problem(wave, {source.name for source in sources})
    waiting = {
        pod.uid: pod
        for source in sources
        for pod in source.pods
        if pod in nominations and pod.uid not in going
    }
    swappable = {pod.uid for pod in _siblings(wave, sources)}

    def as_it_is(host: Host) -> Host:
        here = [pod for pod in waiting.values() if pod.node == host.node.name]
        if not here and not any(pod.uid in waiting for pod in host.pods):
            return host
        kept = [pod for pod in host.pods if pod.uid not in waiting]
        held = (pod for pod in host.pods if pod.uid in waiting and pod.uid not in swappable)
        rooms = (
            Pod(pod.namespace, pod.name, PodSpec(pod.spec.requests), uid=f"room-{pod.uid}") for pod in held
        )
        return replace(host, pods=(*kept, *here, *rooms))

    hosts = tuple(map(as_it_is, problem.hosts)) if waiting else problem.hosts
    return simulator.solve(replace(problem, pools=(), hosts=hosts))
