"""Ask the solver what would become of some nodes' pods without those nodes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from provisor import solver
from provisor.model.disruption import Cause
from provisor.model.machines import Phase
from provisor.model.plan import Host, Plan, Problem
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.policy.disruption.candidates import Candidate
from provisor.policy.disruption.drift import outdated
from provisor.policy.state import Cluster, hosts, limits, taints


class Proposal(NamedTuple):
    """A move as the solver worked it out."""

    sources: Sequence[Candidate]
    plan: Plan
    saving: float = 0.0  # per hour
    refusal: Reason | None = None
    instead: Sequence[Candidate] = ()  # some of the sources, which may do better alone


def poor_hosts(candidates: Iterable[Candidate], cause: Cause) -> set[str]:
    """Nodes that a move must not count on: outdated ones, or for a saving, empty ones that go anyway."""
    if cause != Cause.UNDERUTILIZED:
        return {candidate.name for candidate in candidates if outdated(candidate)}
    return {
        candidate.name
        for candidate in candidates
        if not candidate.pods
        and candidate.provisioner.disruption.consolidate_after is not None
        and not candidate.node.do_not_disrupt
    }


def served_by_hosts(sources: Sequence[Candidate], plan: Plan) -> list[Candidate]:
    """The sources whose pods all have a place without a purchase."""
    new = {machine.name for machine in plan.machines}
    needy = {placed.pod.node for placed in plan.placements if placed.node in new}
    needy |= {left.pod.node for left in plan.unplaced}
    return [source for source in sources if source.name not in needy]


class Simulator:
    """`closed` hosts take no pod, on top of those that are starting or going. `spared` ones do regardless."""

    def __init__(
        self,
        cluster: Cluster,
        nominated: Mapping[str, str],
        closed: Collection[str] = (),
        spared: Collection[str] = (),
    ) -> None:
        self.cluster = cluster
        self.solves = 0
        self._nominated, self._closed, self._spared = nominated, closed, spared

    @cached_property
    def base(self) -> Problem:
        """The cluster with no demand."""
        cluster = self.cluster
        unsettled = {
            cluster.host_name(each) for each in cluster.machines.values() if each.status.phase != Phase.READY
        }
        return hosts.problem(
            cluster, self._nominated, closed=unsettled.union(self._closed).difference(self._spared)
        )

    def problem(self, pods: Sequence[Pod], sources: Collection[str]) -> Problem:
        """Ask where `pods` can go while the nodes named in `sources` drain."""
        lifted = {pod.uid for pod in pods}
        touched = {*sources, *map(self._nominated.get, lifted)}

        def without(host: Host) -> Host:
            host = replace(host, pods=tuple(pod for pod in host.pods if pod.uid not in lifted))
            if host.node.name not in sources:
                return host
            # It stays a spread domain while it drains, unless the pods' spread honours taints.
            return replace(host, node=taints.tainted(host.node, taints.DISRUPTED_TAINT), closed=True)

        changed = tuple(without(host) if host.node.name in touched else host for host in self.base.hosts)
        return replace(self.base, pods=tuple(pods), hosts=changed)

    def solve(self, problem: Problem) -> Plan:
        if not problem.pods:
            return Plan()
        self.solves += 1
        plan, cutoff = solver.solve(problem), problem.priority_cutoff
        # A pod below the cut-off buys no machine, so it keeps none either.
        needed = (left for left in plan.unplaced if cutoff is None or left.pod.spec.priority >= cutoff)
        return replace(plan, unplaced=tuple(needed))

    def reschedule(self, sources: Sequence[Candidate], pods: Sequence[Pod] | None = None) -> Proposal:
        """Find room at any price for the sources' pods, or for those of them that are given."""
        pods = [pod for source in sources for pod in source.pods] if pods is None else pods
        plan = self.solve(self.problem(pods, {source.name for source in sources}))
        if not plan.unplaced:
            return Proposal(sources, plan)
        first, stuck = plan.unplaced[0], {left.pod.node for left in plan.unplaced}
        code = Code.LIMIT_REACHED if first.reason.code == Code.LIMIT_REACHED else Code.NO_ROOM
        refusal = Reason(code, f"pod {first.pod.key} would have nowhere to go: {first.reason}")
        return Proposal(
            sources, plan, 0.0, refusal, [source for source in sources if source.name not in stuck]
        )

    def fits_once_gone(self, source: Candidate) -> bool:
        """Whether a node's pods would have room if it no longer counted against the limits."""
        pools, room = limits.pools(self.cluster, without=source.machine)
        return not self.solve(
            replace(self.problem(source.pods, {source.name}), pools=pools, room=room)
        ).unplaced
