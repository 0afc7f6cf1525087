"""Ask the solver what would become of some nodes' pods without those nodes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from provisor import solver
from provisor.model.disruption import Cause
from provisor.model.machines import Machine, Phase
from provisor.model.plan import Host, Plan, Problem, Spare
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.model.resources import Resources
from provisor.policy.disruption import landing, reserved_devices
from provisor.policy.disruption.candidates import Candidate
from provisor.policy.disruption.drift import outdated
from provisor.policy.eviction import replicas
from provisor.policy.eviction.pod_budgets import PodBudgets
from provisor.policy.provisioning.ordering import has_topology_rules
from provisor.policy.state import Cluster, bill, hosts, limits, spare, spot, taints

LASTING_SECONDS = 3600.0  # how long a saving is expected to last
KEEPS_HEADROOM = Reason(
    Code.KEEPS_HEADROOM, "it is needed for the headroom or the minimum of its Provisioner"
)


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
    return {candidate.name for candidate in candidates if _goes_soon(candidate)}


def _goes_soon(candidate: Candidate) -> bool:
    wait = candidate.provisioner.disruption.consolidate_after
    if (
        candidate.pods
        or wait is None
        or candidate.node.do_not_disrupt
        or spare.is_asked(candidate.provisioner)
    ):
        return False
    return candidate.cluster.now < candidate.changed_at + wait + candidate.cluster.timeouts.drain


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
        *,
        for_saving: bool = False,
    ) -> None:
        self.cluster = cluster
        self.solves = 0
        self._nominated, self._closed, self._spared = nominated, closed, spared
        self._for_saving = for_saving

    @cached_property
    def base(self) -> Problem:
        """The cluster with no demand."""
        cluster = self.cluster
        unsettled = {
            cluster.host_name(each) for each in cluster.machines.values() if each.status.phase != Phase.READY
        }
        closed = unsettled.union(self._closed).difference(self._spared)
        return hosts.problem(
            cluster, self._nominated, closed=closed, lasting=LASTING_SECONDS * self._for_saving
        )

    def problem(self, pods: Sequence[Pod], sources: Collection[str]) -> Problem:
        """Ask where `pods` can go while the nodes named in `sources` drain."""
        lifted = {pod.uid for pod in pods}
        lighter = self._outweighed(sources)
        shut = (
            {name for name, machine in self._machines.items() if machine.provisioner in lighter}
            if lighter
            else set()
        )
        if self._for_saving and not any(map(reserved_devices.asks_for_one, pods)):
            shut |= self._reserved_devices
        touched = {*sources, *shut, *map(self._nominated.get, lifted)}
        # While a successor starts first, the old pod still counts for its spreads and affinities.
        lingering = [
            replace(pod, uid=f"old-{pod.uid}")
            for pod in pods
            if pod.node
            and has_topology_rules(pod)
            and replicas.starts_first(self.cluster, self._budgets, pod)
        ]

        def without(host: Host) -> Host:
            host = replace(host, pods=tuple(pod for pod in host.pods if pod.uid not in lifted))
            if host.node.name not in sources:
                return replace(host, closed=True) if host.node.name in shut else host
            host = replace(host, pods=(*host.pods, *(pod for pod in lingering if pod.node == host.node.name)))
            # It stays a spread domain while it drains, unless the pods' spread honours taints.
            return replace(host, node=taints.tainted(host.node, taints.DISRUPTED_TAINT), closed=True)

        changed = tuple(without(host) if host.node.name in touched else host for host in self.base.hosts)
        pools = tuple(
            replace(pool, spot_use=spot.use(self.cluster, pool.provisioner.name, sources))
            for pool in self.base.pools
            if pool.provisioner.name not in lighter
        )
        covered = bill.unused(self.cluster, sources)
        return replace(self.base, pods=tuple(pods), hosts=changed, pools=pools, covered=covered)

    @cached_property
    def _budgets(self) -> PodBudgets:
        return PodBudgets(self.cluster.snapshot.budgets)

    @cached_property
    def _machines(self) -> dict[str, Machine]:
        """By host."""
        return {self.cluster.host_name(machine): machine for machine in self.cluster.machines.values()}

    @cached_property
    def _reserved_devices(self) -> set[str]:
        return {name for name, machine in self._machines.items() if reserved_devices.has_them(machine)}

    def _outweighed(self, sources: Collection[str]) -> set[str]:
        """The Provisioners that a saving takes no pod to, as their weight is below that of the sources."""
        owners = self.cluster.provisioners
        if not self._for_saving or len({owner.weight for owner in owners.values()}) < 2:
            return set()
        weight = max(owners[self._machines[name].provisioner].weight for name in sources)
        return {name for name, owner in owners.items() if owner.weight < weight}

    def solve(self, problem: Problem) -> Plan:
        if not (problem.pods or problem.spare):
            return Plan()
        self.solves += 1
        plan, cutoff = solver.solve(problem), problem.priority_cutoff
        # A pod below the cut-off buys no machine, so it keeps none either.
        needed = (left for left in plan.unplaced if cutoff is None or left.pod.spec.priority >= cutoff)
        return replace(plan, unplaced=tuple(needed))

    def _without(self, sources: Sequence[Candidate], pods: Sequence[Pod] | None = None) -> Problem:
        pods = [pod for source in sources for pod in source.pods] if pods is None else pods
        names = {source.name for source in sources}
        lighter = self._outweighed(names)  # They are out of the question, so their room stays as it is.
        kept = self.spare([each.name for each in sources if not each.makes_room])
        kept = tuple(each for each in kept if each.provisioner not in lighter)
        return replace(self.problem(pods, names), spare=kept)

    def reschedule(self, sources: Sequence[Candidate], pods: Sequence[Pod] | None = None) -> Proposal:
        """Find room at any price for the sources' pods, or for those of them that are given."""
        plan = self.solve(self._without(sources, pods))
        if self._for_saving and not plan.unplaced and self._loses_spare_room(plan):
            return Proposal(sources, plan, 0.0, KEEPS_HEADROOM)
        if not plan.unplaced:
            return Proposal(sources, plan)
        first, stuck = plan.unplaced[0], {left.pod.node for left in plan.unplaced}
        code = Code.LIMIT_REACHED if first.reason.code == Code.LIMIT_REACHED else Code.NO_ROOM
        refusal = Reason(code, f"pod {first.pod.key} would have nowhere to go: {first.reason}")
        return Proposal(
            sources, plan, 0.0, refusal, [source for source in sources if source.name not in stuck]
        )

    def _loses_spare_room(self, plan: Plan) -> bool:
        return any(short.beyond(self._short.get(name, {})) for name, short in plan.short.items())

    def as_scheduled(self, proposal: Proposal) -> Proposal | None:
        """A saving as it turns out once the scheduler has chosen nodes, if that costs it headroom."""
        sources, plan = proposal.sources, proposal.plan
        if not (plan.placements and any(each.headroom for each in self.cluster.provisioners.values())):
            return None
        landed, remaining = landing.land(self._without(sources), plan)
        if (rest := self.solve(remaining)).unplaced:
            return None
        rest = replace(rest, placements=(*landed, *rest.placements))
        if self._loses_spare_room(rest):
            return Proposal(sources, rest, 0.0, KEEPS_HEADROOM)
        return Proposal(sources, rest) if rest.cost > plan.cost else None

    def would_stray(self, plan: Plan) -> bool:
        """Whether a pod that the plan buys for would fit a `closed` host, which the scheduler finds open."""
        new = {machine.name for machine in plan.machines}
        specs = {placed.pod.spec for placed in plan.placements if placed.node in new}
        nodes = filter(None, (hosts.usable_node(self.cluster, name) for name in self._closed if specs))
        return any(hosts.takes_any(self.cluster, node, specs) for node in nodes)

    def spare(self, without: Collection[str] = ()) -> tuple[Spare, ...]:
        """The headroom and minimums that must be kept when these nodes have gone."""
        asked = spare.wanted(self.cluster, self.base, without=without)
        return tuple(each for each in asked if each.provisioner not in self.cluster.snapshot.memo.yielding)

    @cached_property
    def _short(self) -> Mapping[str, Resources]:
        """What is lacking of them whether or not anything moves."""
        return solver.solve(replace(self.base, spare=self.spare())).short

    def fits_once_gone(self, source: Candidate) -> bool:
        """Whether a node's pods would have room if it no longer counted against the limits."""
        pools, room = limits.pools(self.cluster, without=source.machine)
        return not self.solve(
            replace(self.problem(source.pods, {source.name}), pools=pools, room=room)
        ).unplaced
