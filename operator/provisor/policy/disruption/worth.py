"""The one rule for whether a consolidation is worth making, and which of several is best."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.billing import Spend
from provisor.model.catalog import Choice
from provisor.model.machines import Machine
from provisor.model.plan import NewMachine, Plan
from provisor.model.reasons import Code, Reason
from provisor.model.resources import micros
from provisor.model.spot import is_spot
from provisor.model.template import node_labels
from provisor.policy.disruption import crowding, spot_share
from provisor.policy.disruption.candidates import Candidate, cost_of, kind_of
from provisor.policy.disruption.simulation import LASTING_SECONDS, Proposal, served_by_hosts
from provisor.policy.state import Cluster, bill, offerings

T = TypeVar("T")
Sources = Sequence[Candidate]

NO_SAVING = Reason(
    Code.NO_SAVING, "its pods do not all fit on other nodes, and nothing cheaper holds the rest"
)
WASTE_MAY_PASS = Reason(
    Code.WASTE_MAY_PASS,
    "no move saves enough to be worth its evictions yet (evictionPrice)",
)
_UNDO_SECONDS = 3600.0
_BUSY_FACTOR = 24
_OVERLAP_SECONDS = 900.0  # of the old nodes' price: for running beside the new ones, and for the work lost


def least_saving(sources: Sources) -> float:
    cost = sum(source.cost for source in sources)
    return max(each.of(cost) for each in {source.provisioner.disruption.min_saving for source in sources})


def pays(sources: Sources, saving: float) -> bool:
    """Whether a saving per hour is enough to start removing these nodes."""
    return micros(saving) >= max(1, micros(least_saving(sources)))


def due_at(sources: Sources, saving: float, quiet_since: float) -> float:
    """When a move that saves this much per hour becomes worth its evictions and its overlap.

    A saving is expected to last an hour. One that takes longer to pay back is waited out: until what has
    been wasted would have paid for it, if no pod of the Provisioners has come or gone since `quiet_since`,
    and otherwise for many times as long, since the pods that come next may well use the room.
    """
    cost = sum(source.cost for source in sources)
    fees = sum(source.provisioner.disruption.eviction_price * source.evictions for source in sources)
    payback_seconds = (3600 * fees + _OVERLAP_SECONDS * cost) / saving
    if not fees or payback_seconds <= LASTING_SECONDS:
        return 0.0
    steady_since = sum(source.steady_since * source.cost for source in sources) / cost
    return min(quiet_since + payback_seconds, steady_since + _BUSY_FACTOR * payback_seconds)


def preferred(options: Sequence[T], measure: Callable[[T], tuple[float, float]]) -> T:
    """The largest saving among those with at least half the best saving per eviction.

    The best ratio alone would always take one node at a time, and evict some pods again and again.
    """
    measured = [(measure(option), option) for option in options]
    best = max(saving / evictions for (saving, evictions), _ in measured)
    good = [pair for pair in measured if pair[0][0] / pair[0][1] >= min(best, best / 2)]
    return max(good, key=lambda pair: (micros(pair[0][0]), -pair[0][1]))[1]


def weigh(
    cluster: Cluster, proposal: Proposal, idle: Sequence[Machine] = (), *, under_way: bool = False
) -> Proposal:
    """Price a proposal, and refuse it unless it pays. `idle` are the replacements not yet in use."""
    if proposal.refusal:
        return proposal
    sources, plan = proposal.sources, proposal.plan
    saving = _saving(cluster, sources, plan, idle)
    if capped := spot_share.refusal(cluster, sources, plan):
        return Proposal(sources, plan, saving, capped, [each for each in sources if is_spot(each.launched)])
    if under_way and not plan.machines and saving > 0:
        return Proposal(sources, plan, saving)  # The least saving is for starting a move, or buying for it.
    if twins := _twins(sources, plan):
        refusal = Reason(Code.NO_SAVING, "its pods would need another machine just like it")
        return Proposal(sources, plan, saving, refusal, [source for source in sources if source not in twins])
    if not pays(sources, saving):
        return Proposal(sources, plan, saving, _too_little(sources, saving), served_by_hosts(sources, plan))
    if not under_way and (crowded := crowding.refusal(cluster, sources, plan, saving)):
        return Proposal(sources, plan, saving, crowded)
    if _undoes(cluster, sources, plan):
        return Proposal(
            sources,
            plan,
            saving,
            Reason(Code.WOULD_UNDO, "moving its pods would reverse the move that bought it"),
        )
    leeway = (saving - least_saving(sources)) / (plan.cost or 1)
    plan = replace(
        plan, machines=tuple(_narrowed(cluster, machine, sources, leeway) for machine in plan.machines)
    )
    if all(_meets_min_values(cluster, machine) for machine in plan.machines):
        return Proposal(sources, plan, saving)
    return Proposal(
        sources,
        plan,
        saving,
        Reason(Code.NO_SAVING, "too few offerings are cheaper than it to satisfy minValues"),
    )


def _saving(cluster: Cluster, sources: Sources, plan: Plan, idle: Sequence[Machine]) -> float:
    """The bill before, less the bill after, with overheads and risks."""
    unused = [(machine.provisioner, bill.choice_of(cluster, machine)) for machine in idle]
    bought = [*unused, *((new.provisioner, new.choices[0]) for new in plan.machines)]
    saving = sum(source.cost for source in sources) - sum(cost_of(cluster, *each) for each in bought)
    if any(choice.capacity_type == keys.RESERVED_CAPACITY for _, choice in bought):
        saving -= sum(source.forgone for source in sources)  # It frees one reserved machine to take another.
    if not cluster.settings.savings_plans:
        return saving
    old, new = Spend.of(source.choice for source in sources), Spend.of(choice for _, choice in bought)
    before = bill.spend(cluster) - Spend.of(choice for _, choice in unused)
    return saving - bill.prepaid_part(cluster, before, old - new)


def describe(proposal: Proposal) -> str:
    count = len(proposal.sources)
    bought = [machine.choices[0].instance_type for machine in proposal.plan.machines]
    nodes = "it" if count == 1 else f"it and {count - 1} other node{'s' * (count > 2)}"
    new = ", ".join(bought) if len(bought) <= 3 else f"{len(bought)} new machines"
    change = f"replacing {nodes} with {new}" if bought else f"moving the pods of {nodes} to spare room"
    return f"{change} saves {proposal.saving:.4g} per hour"


def _meets_min_values(cluster: Cluster, machine: NewMachine) -> bool:
    provisioner = cluster.provisioners[machine.provisioner]
    rules = [rule for rule in provisioner.requirements if rule.min_values > 1]
    own = {**provisioner.template.labels, **machine.labels}
    nodes = [
        node_labels(provisioner.name, own, kind, offering)
        for choice in (machine.choices if rules else ())
        if (kind := offerings.listed_type(cluster, provisioner.name, choice.instance_type))
        and (offering := kind.offering(choice.zone, choice.capacity_type))
    ]
    return all(len({labels.get(rule.key) for labels in nodes}) >= rule.min_values for rule in rules)


def _too_little(sources: Sources, saving: float) -> Reason:
    if micros(saving) <= 0:
        return NO_SAVING
    least = sources[0].provisioner.disruption.min_saving
    return Reason(
        Code.SAVING_TOO_SMALL, f"moving its pods would save {saving:.4g} per hour, and minSaving is {least}"
    )


def _is_twin(source: Candidate, choice: Choice) -> bool:
    """Whether an offering is a node's own kind of machine, at no worthwhile discount."""
    saving = source.cost - cost_of(source.cluster, source.provisioner.name, choice)
    return kind_of(choice) == kind_of(source.launched) and not pays([source], saving)


def _twins(sources: Sources, plan: Plan) -> list[Candidate]:
    """For each new machine, the fullest source that could stay in its stead, in its zone if possible."""
    twins: list[Candidate] = []
    for machine in plan.machines:
        first = machine.choices[0]
        alike = [
            source
            for source in sources
            if source.launched.instance_type == first.instance_type
            and source.provisioner.name == machine.provisioner
            and source not in twins
            and _is_twin(source, first)
        ]
        zones = {choice.zone for choice in machine.choices if kind_of(choice) == kind_of(first)}
        if alike:
            twins.append(max(alike, key=lambda source: (source.launched.zone in zones, len(source.pods))))
    return twins


def _undoes(cluster: Cluster, sources: Sources, plan: Plan) -> bool:
    """Whether a plan buys back what the oldest source replaced, as when prices or the load swing."""
    bought = tuple(sorted(kind_of(machine.choices[0]) for machine in plan.machines))
    # A load that has come back runs on nodes that were bought after the replacement, so those change nothing.
    oldest = min(sources, key=lambda source: source.machine.created)
    return bool(oldest.record and oldest.record.replaced == bought and cluster.now < undo_ends(oldest))


def undo_ends(candidate: Candidate) -> float:
    """When the move that bought a node may be reversed; 0 if no move bought it."""
    bought = candidate.record and candidate.record.replaced
    return spot_share.cured_until(candidate.machine) or (
        candidate.machine.created + _UNDO_SECONDS if bought else 0
    )


def _narrowed(cluster: Cluster, machine: NewMachine, sources: Sources, leeway: float) -> NewMachine:
    """Keep the offerings with which the move still pays, whichever of them the cloud picks."""
    first, *others = machine.choices
    if cluster.settings.savings_plans:
        others = [choice for choice in others if choice.capacity_type == first.capacity_type]
    cost = partial(cost_of, cluster, machine.provisioner)
    dearest = micros(cost(first)) + max(1, micros(first.price * leeway))
    cheap = (choice for choice in others if micros(cost(choice)) < dearest)
    kept = (choice for choice in cheap if not any(_is_twin(source, choice) for source in sources))
    return replace(machine, choices=(first, *kept))
