"""Choose the pods to evict together: each is sure of a node, wherever the scheduler puts the others."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.disruption import Cause
from provisor.model.labels import NodeTerm, Requirement, Selector
from provisor.model.machines import Phase
from provisor.model.outcomes import workload_of
from provisor.model.plan import Host, Plan
from provisor.model.pods import Pod, PodSpec, Volume
from provisor.model.resources import CPU, MEMORY
from provisor.policy.disruption import gaps
from provisor.policy.disruption.budgets import allowance
from provisor.policy.disruption.candidates import Candidate
from provisor.policy.disruption.simulation import Proposal, Simulator
from provisor.policy.eviction import closing, replicas, successors
from provisor.policy.eviction.pod_budgets import PodBudgets
from provisor.policy.provisioning.ordering import choosiest, has_topology_rules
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


def allowed(cluster: Cluster, budgets: PodBudgets, pods: Sequence[Pod], cause: Cause) -> list[Pod]:
    """Those of the pods that may go together: within their budgets, and a quarter of each workload at most.

    So a workload whose new pods are refused loses one wave, and no more.
    """
    taken, wave, unsettled = Counter[str](), [], successors.unsettled_workloads(cluster)
    for pod in pods:
        workload = workload_of(pod)
        if workload not in unsettled and taken[workload] < _most(cluster, budgets, pod, cause):
            taken[workload] += 1
            wave.append(pod)
    # A successor that starts first earns the eviction that the budget would refuse now.
    first = {pod.uid for pod in wave if replicas.starts_first(cluster, budgets, pod)}
    passed = first.union(pod.uid for pod in budgets.allowed(pod for pod in wave if pod.uid not in first))
    return _within_rates(cluster, [pod for pod in wave if pod.uid in passed], cause)


def _most(cluster: Cluster, budgets: PodBudgets, pod: Pod, cause: Cause) -> int:
    """How many pods of its workload a wave may have, with this one."""
    workload, for_saving = workload_of(pod), cause == Cause.UNDERUTILIZED
    most = successors.wave_size(cluster, workload)
    if not replicas.serves(cluster, pod):
        return most
    most = successors.spare_replicas(cluster, workload) if for_saving else most
    if replicas.is_last(cluster, pod):
        return min(most, int(not for_saving or replicas.starts_first(cluster, budgets, pod)))
    return min(most, replicas.ready_count(cluster, workload) - 1)


def _within_rates(cluster: Cluster, pods: list[Pod], cause: Cause) -> list[Pod]:
    left: dict[str, float] = {}
    kept = []
    for pod in pods:
        if machine := cluster.machine_of(pod.node):
            if (name := machine.provisioner) not in left:
                left[name] = allowance(cluster, cluster.provisioners[name], cause).evictions
            left[name] -= 1
            kept += [pod] * (left[name] >= 0)
    return kept


def announce(
    nominations: Nominations,
    changes: Changes,
    simulator: Simulator,
    budgets: PodBudgets,
    turn: Sequence[Candidate],
    proposal: Proposal,
    cause: Cause,
) -> bool:
    """Store the next wave of the nodes whose turn it is. Returns whether there can be one."""
    cluster, sources, plan = changes.cluster, proposal.sources, proposal.plan
    targets = {pod.uid: nominations.hosts.get(pod.uid, "") for source in sources for pod in source.pods}
    targets |= {placed.pod.uid: placed.node for placed in plan.placements}
    ordered = choosiest(in_order(turn))
    # Nothing keeps room on an open node, so the pods that need it go before others can take it.
    exposed = {pod.uid for pod in ordered if targets[pod.uid] and not _reserving(cluster, targets[pod.uid])}
    ordered = allowed(cluster, budgets, sorted(ordered, key=lambda pod: pod.uid not in exposed), cause)
    if 0 < len(first := [pod for pod in ordered if pod.uid in exposed]) < len(exposed):
        ordered = first
    wave = _anchored(ordered[:_LARGEST_WAVE])
    if planned := {pod.uid: targets[pod.uid] for pod in wave if pod.uid in exposed}:
        wave = gaps.sure_of_room(wave, planned, _open_hosts(simulator, sources))
    if ruled := [_pinned(pod, targets[pod.uid]) for pod in wave if has_topology_rules(pod)]:
        going = {each.pod.uid for each in _placed_together(simulator, nominations, ruled, sources).placements}
        going |= {pod.uid for pod in wave if not has_topology_rules(pod)}
        if not going:
            # No pod can go where it was planned to until another has gone, so some must go elsewhere.
            plan = _placed_together(simulator, nominations, wave, sources)
            moved = [each.pod for each in plan.placements]
            nominations.release(_siblings(moved, sources))
            targets |= {each.pod.uid: each.node for each in plan.placements}
            going = {pod.uid for pod in moved}
        wave = [pod for pod in wave if pod.uid in going]
    buy(nominations, changes, reservable(cluster, plan))
    reserved = {pod.uid: _reserving(cluster, targets[pod.uid]) for pod in wave}
    successors.announce(
        changes, wave, reserved, [p for p in wave if replicas.starts_first(cluster, budgets, p)]
    )
    return bool(wave)


def _anchored(pods: list[Pod]) -> list[Pod]:
    """Without the partners of an earlier pod's affinity over zones, which hold its successor where it was.

    If they all went together, the first successor could land anywhere, and strand one that has a volume.
    """
    wave: list[Pod] = []
    selectors: set[Selector] = set()
    for pod in pods:
        own = {term.selector for term in pod.spec.affinity if term.selector and term.key != keys.HOSTNAME}
        follows = any(selector.matches(other.labels) for selector in own for other in wave)
        if not (follows or any(selector.matches(pod.labels) for selector in selectors)):
            wave.append(pod)
            selectors |= own
    return wave


def _open_hosts(simulator: Simulator, sources: Sequence[Candidate]) -> list[Host]:
    leaving = {source.name for source in sources}
    staying = (host for host in simulator.base.hosts if host.node.name not in leaving)
    return [host for host in staying if not _reserving(simulator.cluster, host.node.name)]


def _pinned(pod: Pod, host: str) -> Pod:
    """A pod that fits only this host. A node affinity would also change the domains of its spreads."""
    only = NodeTerm(fields=(Requirement("metadata.name", "In", (host,)),))
    return replace(pod, volumes=(*pod.volumes, Volume(f"room-{pod.uid}", terms=(only,)))) if host else pod


def _siblings(pods: Sequence[Pod], sources: Sequence[Candidate]) -> list[Pod]:
    families = {(pod.namespace, pod.owner, pod.spec) for pod in pods}
    return [
        pod for source in sources for pod in source.pods if (pod.namespace, pod.owner, pod.spec) in families
    ]


def _placed_together(
    simulator: Simulator, nominations: Nominations, pods: list[Pod], sources: Sequence[Candidate]
) -> Plan:
    """A plan for those of the pods that have a place. One that has none stays, and counts where it is."""
    while (plan := _placed_alone(simulator, nominations, pods, sources)).unplaced:
        pods = [each.pod for each in plan.placements] or pods[: len(pods) // 2]
    return plan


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
