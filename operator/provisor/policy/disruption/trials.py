"""Ask the solver what would become of some nodes' pods without those nodes, and whether that pays."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from provisor import solver
from provisor.model.catalog import Choice
from provisor.model.machines import Phase
from provisor.model.plan import Host, NewMachine, Plan, Problem
from provisor.model.pods import Pod
from provisor.model.reasons import Reason
from provisor.model.resources import UNLIMITED, Usage, micros
from provisor.model.template import node_labels
from provisor.policy import capacity, marks, supply
from provisor.policy.cycle import Cycle
from provisor.policy.disruption.fleet import Member, kind_of

_UNDO_SECONDS = 3600.0


@dataclass
class Verdict:
    sources: Sequence[Member]
    plan: Plan
    saving: float = 0.0  # per hour
    refusal: Reason | None = None
    instead: list[Member] = field(default_factory=list)  # some of the sources, which may do better alone


class Trials:
    """`shut` nodes take no pod, on top of those that are starting or going. `spared` ones do regardless."""

    def __init__(self, cycle: Cycle, shut: Collection[str] = (), spared: Collection[str] = ()) -> None:
        self.cycle = cycle
        self.solves = 0
        self._shut, self._spared = shut, spared

    @cached_property
    def base(self) -> Problem:
        cycle = self.cycle
        unsettled = {
            cycle.host_name(each) for each in cycle.machines.values() if each.status.phase != Phase.READY
        }
        return capacity.problem(cycle, (), closed=unsettled.union(self._shut).difference(self._spared))

    def problem(self, pods: Sequence[Pod], sources: Collection[str]) -> Problem:
        lifted = {pod.uid for pod in pods}
        touched = {*sources, *(self.cycle.held.get(uid) for uid in lifted)}

        def without(host: Host) -> Host:
            host = replace(host, pods=tuple(pod for pod in host.pods if pod.uid not in lifted))
            if host.node.name not in sources:
                return host
            # It stays a spread domain while it drains, unless the pods' spread honours taints.
            return replace(host, node=marks.tainted(host.node, marks.DISRUPTED_TAINT), closed=True)

        hosts = tuple(without(each) if each.node.name in touched else each for each in self.base.hosts)
        return replace(self.base, pods=tuple(pods), hosts=hosts)

    def solve(self, problem: Problem) -> Plan:
        if not problem.pods:
            return Plan()
        self.solves += 1
        plan = solver.solve(problem)
        # A pod below the cut-off buys no machine, so it keeps none either.
        cutoff = problem.priority_cutoff
        needed = (each for each in plan.unplaced if cutoff is None or each.pod.spec.priority >= cutoff)
        return replace(plan, unplaced=tuple(needed))

    def rehouse(self, sources: Sequence[Member], pods: Sequence[Pod] | None = None) -> Verdict:
        """Find the pods a home at any price."""
        pods = [pod for each in sources for pod in each.pods] if pods is None else pods
        plan = self.solve(self.problem(pods, {each.name for each in sources}))
        if not plan.unplaced:
            return Verdict(sources, plan)
        first, stuck = plan.unplaced[0], {each.pod.node for each in plan.unplaced}
        code = "LimitReached" if first.reason.code == "LimitReached" else "NoRoom"
        refusal = Reason(code, f"pod {first.pod.key} would have nowhere to go: {first.reason}")
        return Verdict(sources, plan, 0.0, refusal, [each for each in sources if each.name not in stuck])

    def fits_once_gone(self, source: Member) -> bool:
        """Whether its pods would have a home if it no longer counted against the limits."""
        cycle, owner = self.cycle, source.provisioner
        used = supply.usage(cycle)
        own = Usage(supply.capacity_of(cycle, source.machine) * -1, -1, -source.machine.price)
        problem = self.problem(source.pods, {source.name})
        pools = tuple(
            replace(pool, room=owner.limits.less(used[owner.name] + own))
            if pool.provisioner.name == owner.name
            else pool
            for pool in problem.pools
        )
        limits = cycle.settings.limits
        room = UNLIMITED if limits == UNLIMITED else limits.less(sum(used.values(), own))
        return not self.solve(replace(problem, pools=pools, room=room)).unplaced

    def weigh(
        self, sources: Sequence[Member], pods: Sequence[Pod] | None = None, idle: float = 0.0
    ) -> Verdict:
        """Find the pods a home that costs enough less. `idle` is the cost of replacements not yet in use."""
        verdict = self.rehouse(sources, pods)
        if verdict.refusal:
            return verdict
        plan, before = verdict.plan, sum(each.cost for each in sources)
        overheads = sum(self.cycle.provisioners[each.provisioner].machine_overhead for each in plan.machines)
        verdict.saving = before - idle - plan.cost - overheads
        slack = verdict.saving - least_saving(sources)
        if twins := _twins(sources, plan):
            verdict.refusal = Reason("NoSaving", "its pods would need another machine just like it")
            verdict.instead = [each for each in sources if each not in twins]
        elif micros(verdict.saving) <= 0 or micros(slack) < 0:
            verdict.refusal = _too_little(sources, verdict.saving)
            verdict.instead = served_by_hosts(sources, plan)
        elif _undoes(sources, plan):
            verdict.refusal = Reason("WouldUndo", "moving its pods would reverse the move that bought it")
        else:
            machines = tuple(_narrowed(each, sources, slack / (plan.cost or 1)) for each in plan.machines)
            verdict.plan = replace(plan, machines=machines)
            if not all(map(self._is_varied, machines)):
                verdict.refusal = Reason(
                    "NoSaving", "too few offerings are cheaper than it to satisfy minValues"
                )
        return verdict

    def _is_varied(self, machine: NewMachine) -> bool:
        provisioner = self.cycle.provisioners[machine.provisioner]
        rules = [each for each in provisioner.requirements if each.min_values > 1]
        own = {**provisioner.template.labels, **machine.labels}
        labels = [
            node_labels(provisioner.name, own, kind, offering)
            for choice in (machine.choices if rules else ())
            if (kind := supply.listed_type(self.cycle, provisioner.name, choice.instance_type))
            and (offering := supply.offering_of(kind, choice.zone, choice.capacity_type))
        ]
        return all(len({each.get(rule.key) for each in labels}) >= rule.min_values for rule in rules)


def least_saving(sources: Sequence[Member]) -> float:
    return sources[0].provisioner.disruption.min_saving.of(sum(each.cost for each in sources))


def served_by_hosts(sources: Sequence[Member], plan: Plan) -> list[Member]:
    """The sources whose pods all have a place without a purchase."""
    new = {each.name for each in plan.machines}
    needy = {each.pod.node for each in plan.placements if each.node in new}
    needy |= {each.pod.node for each in plan.unplaced}
    return [each for each in sources if each.name not in needy]


def _too_little(sources: Sequence[Member], saving: float) -> Reason:
    if micros(saving) <= 0:
        return Reason(
            "NoSaving", "its pods do not all fit on other nodes, and nothing cheaper holds the rest"
        )
    least = sources[0].provisioner.disruption.min_saving
    return Reason(
        "SavingTooSmall", f"moving its pods would save {saving:.4g} per hour, and minSaving is {least}"
    )


def _is_twin(source: Member, choice: Choice) -> bool:
    cheaper_by = source.price - choice.price
    return kind_of(choice) == kind_of(source.launched) and micros(cheaper_by) < max(
        1, micros(least_saving([source]))
    )


def _twins(sources: Sequence[Member], plan: Plan) -> list[Member]:
    """For each new machine, the fullest source that could stay in its stead, in its zone if possible."""
    twins: list[Member] = []
    for machine in plan.machines:
        first = machine.choices[0]
        alike = [
            each
            for each in sources
            if each.launched.instance_type == first.instance_type
            and each.provisioner.name == machine.provisioner
            and each not in twins
            and _is_twin(each, first)
        ]
        zones = {each.zone for each in machine.choices if kind_of(each) == kind_of(first)}
        if alike:
            twins.append(max(alike, key=lambda each: (each.launched.zone in zones, len(each.pods))))
    return twins


def _undoes(sources: Sequence[Member], plan: Plan) -> bool:
    """Prices or a load that swing could otherwise trade the same machines back and forth.

    A load that has come back runs on nodes that were bought after the replacement, so those change nothing.
    """
    bought = tuple(sorted(kind_of(each.choices[0]) for each in plan.machines))
    oldest = min(sources, key=lambda each: each.machine.created)
    return bool(
        bought
        and oldest.record
        and oldest.record.replaced == bought
        and oldest.cycle.now < oldest.machine.created + _UNDO_SECONDS
    )


def undo_ends(member: Member) -> float | None:
    return member.machine.created + _UNDO_SECONDS if member.record and member.record.replaced else None


def _narrowed(machine: NewMachine, sources: Sequence[Member], leeway: float) -> NewMachine:
    """Keep the offerings with which the move still pays, whichever of them the cloud picks."""
    first, *others = machine.choices
    kept = (
        each
        for each in others
        if micros(each.price) < max(micros(first.price * (1 + leeway)), micros(first.price) + 1)
        and not any(_is_twin(source, each) for source in sources)
    )
    return replace(machine, choices=(first, *kept))
