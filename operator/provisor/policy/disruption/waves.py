"""Choose the pods to evict together: each is sure of a node, wherever the scheduler puts the others."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from provisor.model.actions import EvictPod
from provisor.model.disruption import Eviction
from provisor.model.labels import untolerated
from provisor.model.machines import Phase
from provisor.model.plan import Host, Plan
from provisor.model.pods import Pod, PodSpec
from provisor.model.resources import CPU, MEMORY, Resources
from provisor.policy import marks
from provisor.policy.cycle import Cycle
from provisor.policy.disruption.fleet import Member, remember
from provisor.policy.disruption.guards import Guards
from provisor.policy.disruption.room import Room
from provisor.policy.disruption.successors import SUCCESSOR_SECONDS
from provisor.policy.disruption.trials import Trials
from provisor.policy.ordering import has_topology_rules
from provisor.policy.purchase import buy

_LARGEST_WAVE = 500


def evictable(member: Member) -> list[Pod]:
    """A pod that tolerates our taint could come straight back, so it is left to the final drain."""
    return [pod for pod in member.pods if untolerated((marks.DISRUPTED_TAINT,), pod.spec.tolerations)]


def in_order(members: Sequence[Member]) -> list[Pod]:
    """Node by node, and the largest first, while the gaps that it needs are still whole."""

    def largest_first(member: Member) -> list[Pod]:
        room = member.node.allocatable
        shares = {
            pod.uid: sum(pod.spec.requests[each] / (room[each] or 1) for each in (CPU, MEMORY))
            for pod in member.pods
        }
        return sorted(
            evictable(member), key=lambda pod: (-len(pod.spec.requests), -shares[pod.uid], pod.name)
        )

    return [pod for member in members for pod in largest_first(member)]


def within_budgets(guards: Guards, pods: Sequence[Pod]) -> list[Pod]:
    spent: Counter[object] = Counter()
    allowed = []
    for pod in pods:
        budgets = guards.budgets_of(pod)
        if all(spent[each] < each.allowed for each in budgets):
            spent.update(budgets)
            allowed.append(pod)
    return allowed


def purchases(cycle: Cycle, plan: Plan) -> Plan:
    """The part of a plan that Machines can keep room for."""
    new = {each.name for each in plan.machines}
    kept = (each for each in plan.placements if each.node in new or _reserving(cycle, each.node))
    return replace(plan, placements=tuple(kept))


def _reserving(cycle: Cycle, host: str) -> str:
    machine = cycle.machine_of(host)
    return machine.name if machine and machine.status.phase == Phase.RESERVED else ""


def evict(
    trials: Trials, guards: Guards, turn: Sequence[Member], sources: Sequence[Member], plan: Plan
) -> bool:
    """Evict the next wave from the nodes whose turn it is. False if there can be none."""
    cycle = trials.cycle
    homes = {pod.uid: cycle.held.get(pod.uid, "") for each in sources for pod in each.pods}
    homes |= {each.pod.uid: each.node for each in plan.placements}
    ordered = in_order(turn)
    # Nothing keeps room on an open node, so the pods that need it go before others can take it.
    exposed = {pod.uid for pod in ordered if homes[pod.uid] and not _reserving(cycle, homes[pod.uid])}
    ordered = within_budgets(guards, sorted(ordered, key=lambda pod: pod.uid not in exposed))
    wave = _safe(trials, ordered[:_LARGEST_WAVE], exposed, {each.name for each in sources})
    if any(map(has_topology_rules, wave)):
        plan = _placed_alone(trials, wave, sources)
        placed = {each.pod.uid: each.node for each in plan.placements}
        moved = [pod for pod in wave if placed.get(pod.uid, homes[pod.uid]) != homes[pod.uid]]
        _unbook(cycle, [*wave, *_siblings(moved, sources)])
        homes |= placed
        lost = {each.pod.uid for each in plan.unplaced}
        wave = [pod for pod in wave if pod.uid not in lost]
    buy(cycle, purchases(cycle, plan))
    for pod in wave:
        cycle.act(EvictPod(pod))
    evictions = (Eviction(pod, cycle.now, _reserving(cycle, homes[pod.uid])) for pod in wave)
    remember(cycle, evictions=(*cycle.memo.evictions, *evictions))
    cycle.wake_by(cycle.now + SUCCESSOR_SECONDS)
    return bool(wave)


def _safe(trials: Trials, pods: list[Pod], exposed: set[str], sources: set[str]) -> list[Pod]:
    """The longest run of pods in which no exposed one can lose its last gap to the others."""
    if not any(pod.uid in exposed for pod in pods):
        return pods
    room = Room(trials.base.hosts, {pod.spec for pod in pods})
    takers = [
        each.node.name not in sources and not _reserving(trials.cycle, each.node.name) for each in room.hosts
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


def _siblings(pods: Sequence[Pod], sources: Sequence[Member]) -> list[Pod]:
    families = {(pod.namespace, pod.owner, pod.spec) for pod in pods}
    return [pod for each in sources for pod in each.pods if (pod.namespace, pod.owner, pod.spec) in families]


def _placed_alone(trials: Trials, wave: list[Pod], sources: Sequence[Member]) -> Plan:
    """The plan moved all pods at once. A spread counts those that have not moved where they still are."""
    cycle, going = trials.cycle, {pod.uid for pod in wave}
    problem = trials.problem(wave, {each.name for each in sources})
    waiting = {
        pod.uid: pod
        for each in sources
        for pod in each.pods
        if pod.uid in cycle.held and pod.uid not in going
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
    return trials.solve(replace(problem, pools=(), hosts=hosts))


def _unbook(cycle: Cycle, pods: Sequence[Pod]) -> None:
    requests = {pod.uid: pod.spec.requests for pod in pods}
    for host in {cycle.held.pop(uid) for uid in requests if uid in cycle.held}:
        if machine := cycle.machine_of(host):
            freed = Resources.total(requests[each.uid] for each in machine.pods if each.uid in requests)
            kept = tuple(each for each in machine.pods if each.uid not in requests)
            cycle.edit_machine(machine.name, pods=kept, requests=(machine.requests - freed).at_least({}))
