"""Look for the set of nodes whose removal saves the most for the evictions that it takes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from math import inf

from provisor.model.disruption import Cause
from provisor.model.memo import Attempt
from provisor.model.reasons import Code, Reason
from provisor.model.resources import micros
from provisor.policy.disruption import worth
from provisor.policy.disruption.budgets import Allowances
from provisor.policy.disruption.candidates import Candidate
from provisor.policy.disruption.estimate import Estimate, Estimator
from provisor.policy.disruption.simulation import Proposal, Simulator
from provisor.policy.disruption.worth import Sources, pays
from provisor.policy.provisioning.ordering import has_topology_rules
from provisor.policy.state import spare
from provisor.policy.state.pod_index import Pods

SEARCH_SECONDS = 10.0  # the least time between two searches
SMALL_MOVE = 16  # a merge may close this many nodes whatever the budget; they still drain within it
_LARGEST_MOVE = 100
_SINGLES, _PAIRED, _FAMILIES = 64, 4, 64
_REFINEMENTS = 3
_RETRY_SECONDS = 900.0
UNTRIED = Reason(Code.SEARCHING, "it has not been weighed against the other nodes yet")
_EMPTY_FIRST = Reason(Code.AWAITING_MOVE, "its pods would land on an empty node, which has to go first")
_OUTRANKED = Reason(Code.NO_SAVING, "the nodes that waste more than it does could not be removed at a saving")


@dataclass
class SearchResult:
    """What one bounded search found. What it did not get to is left for the next, which skips `attempts`."""

    best: Proposal | None = None
    reasons: dict[str, Reason] = field(default_factory=dict)  # by node: why it stays
    attempts: dict[str, Attempt] = field(default_factory=dict)
    retry_at: float = inf  # when another search of the same cluster may find more


@dataclass(eq=False)
class _Option:
    """A set of nodes that the estimate holds promising."""

    sources: Sources
    estimate: Estimate
    key: str
    local: bool  # the rest of the cluster has no bearing on it


def search(
    simulator: Simulator,
    candidates: Sources,
    allowed: Allowances,
    earlier: Mapping[str, Attempt],
    revision: int,
    changed_at: Mapping[str, float],
) -> SearchResult:
    """Find the best move. `revision` tells this cluster from those of the `earlier` attempts.

    `changed_at` says for each Provisioner when a pod last came to any of its nodes, or left one.
    """
    cluster, result = simulator.cluster, SearchResult()
    estimator = Estimator(cluster, simulator.base, candidates)

    def measure(option: _Option | Proposal) -> tuple[float, float]:
        evictions = sum(source.evictions for source in option.sources)
        if isinstance(option, Proposal):
            return option.saving, evictions
        likely, hoped = option.estimate.likely, option.estimate.hoped
        return likely if pays(option.sources, likely) else hoped, evictions

    def quiet(sources: Sources) -> float:
        return max(changed_at[source.provisioner.name] for source in sources)

    def note(option: _Option, attempt: Attempt) -> None:
        result.attempts[option.key] = attempt
        result.retry_at = min(result.retry_at, _again_at(attempt, revision))
        if len(option.sources) == 1 or attempt.until < inf:
            result.reasons |= {source.name: attempt.reason for source in option.sources}

    ranked = sorted(candidates, key=lambda candidate: -estimator.waste(candidate) / candidate.evictions)
    promising, result.reasons = _options(estimator, ranked, allowed)
    options, found = list[_Option](), list[Proposal]()
    for option in promising:
        # Until the most that it may save would pay, the solver need not be asked.
        waiting = Attempt(
            cluster.now,
            revision,
            worth.WASTE_MAY_PASS,
            worth.due_at(option.sources, option.estimate.hoped, quiet(option.sources)),
        )
        attempt = waiting if cluster.now < waiting.until else earlier.get(option.key)
        if attempt is None or cluster.now >= _again_at(attempt, revision):
            options.append(option)
        else:
            note(option, attempt)
    # Each solve reads the whole cluster, so a large one gets fewer of them.
    most_solves = 3 if len(cluster.snapshot.pods) > 5_000 else 12
    while options and simulator.solves < most_solves:
        likely = [option for option in options if pays(option.sources, option.estimate.likely)]
        rivals: list[_Option | Proposal] = [*found, *(likely if likely or found else options)]
        if isinstance(chosen := worth.preferred(rivals, measure), Proposal):
            break
        options.remove(chosen)
        if (proposal := _simulate(simulator, estimator, chosen.sources)).refusal:
            note(chosen, Attempt(cluster.now, None if chosen.local else revision, proposal.refusal))
        elif cluster.now < (due := worth.due_at(proposal.sources, proposal.saving, quiet(proposal.sources))):
            note(chosen, Attempt(cluster.now, revision, worth.WASTE_MAY_PASS, due))
        elif simulator.would_stray(proposal.plan):
            note(chosen, Attempt(cluster.now, revision, _EMPTY_FIRST, cluster.now + SEARCH_SECONDS))
        else:
            found.append(proposal)
    result.reasons |= {option.sources[0].name: UNTRIED for option in options if len(option.sources) == 1}
    result.best = worth.preferred(found, measure) if found else None
    result.retry_at = min(result.retry_at, cluster.now + SEARCH_SECONDS if options else inf)
    return result


def _again_at(attempt: Attempt, revision: int) -> float:
    """When a set is worth another solve: once it is due, or a while after the rest of the cluster changed."""
    return min(attempt.until, inf if attempt.revision in (None, revision) else attempt.at + _RETRY_SECONDS)


def _simulate(simulator: Simulator, estimator: Estimator, sources: Sources) -> Proposal:
    """A proposal for these nodes or, failing that, for some of them; or else the first refusal."""
    first = proposal = worth.weigh(simulator.cluster, simulator.reschedule(sources))
    for _ in range(_REFINEMENTS):
        rest = proposal.instead
        if (
            proposal.refusal
            and 0 < len(rest) < len(proposal.sources)
            and pays(rest, estimator.estimate([rest])[0].hoped)
        ):
            proposal = worth.weigh(simulator.cluster, simulator.reschedule(rest))
    if proposal.refusal:
        return first
    return worth.weigh(simulator.cluster, worse) if (worse := simulator.as_scheduled(proposal)) else proposal


def _options(
    estimator: Estimator, ranked: Sources, allowed: Allowances
) -> tuple[list[_Option], dict[str, Reason]]:
    """The sets that may pay, and why each node stays if none of them does."""
    by_provisioner, options, reasons = defaultdict(list), [], dict[str, Reason]()
    for candidate in ranked:
        by_provisioner[candidate.provisioner.name].append(candidate)
    for own in by_provisioner.values():
        reasons |= {
            each.name: worth.NO_SAVING if at < _SINGLES else _OUTRANKED for at, each in enumerate(own)
        }
    for own in (*by_provisioner.values(), *_equal_weights(ranked)):
        owners = {each.provisioner.name for each in own}
        free = sum(allowed[name, Cause.UNDERUTILIZED].free for name in owners)
        sets = [
            sources
            for sources in dict.fromkeys(map(tuple, _sets(own, min(_LARGEST_MOVE, max(SMALL_MOVE, free)))))
            if len({each.provisioner.name for each in sources}) >= min(2, len(owners))
            and _within_rates(sources, allowed)
        ]
        for sources, estimate in zip(sets, estimator.estimate(sets) if sets else (), strict=True):
            if pays(sources, estimate.hoped):
                options.append(_option(sources, estimate))
            elif len(sources) == 1 and micros(estimate.likely) > 0:
                least = sources[0].provisioner.disruption.min_saving
                message = f"a move would save at most {estimate.hoped:.4g} per hour; minSaving is {least}"
                reasons[sources[0].name] = Reason(Code.SAVING_TOO_SMALL, message)
    return options, reasons


def _equal_weights(ranked: Sources) -> list[list[Candidate]]:
    """The nodes of several Provisioners that have the same weight and taints, and so may be merged."""
    alike = defaultdict(list)
    for candidate in ranked:
        alike[candidate.provisioner.weight, frozenset(candidate.provisioner.template.taints)].append(
            candidate
        )
    return [nodes for nodes in alike.values() if len({each.provisioner.name for each in nodes}) > 1]


def _within_rates(sources: Sources, allowed: Allowances) -> bool:
    """Whether a merge could make all its evictions without a wait. A single node has been screened."""
    pods = Counter[str]()
    for source in sources:
        pods[source.provisioner.name] += len(source.pods)
    return len(sources) == 1 or all(
        pods[name] <= allowed[name, Cause.UNDERUTILIZED].evictions for name in pods
    )


def _option(sources: Sources, estimate: Estimate) -> _Option:
    now = sources[0].cluster.now
    states = sorted(
        (each.name, each.activity and each.activity.digest, worth.undo_ends(each) > now) for each in sources
    )
    asked = any(spare.is_asked(source.provisioner) or source.provisioner.spot for source in sources)
    local = (
        not (asked or sources[0].cluster.settings.savings_plans)
        and estimate.homeless == sum(len(source.pods) for source in sources)
        and not any(has_topology_rules(pod) for source in sources for pod in source.pods)
    )
    return _Option(sources, estimate, repr((states, estimate.homeless, micros(estimate.likely))), local)


def _selected_labels(candidate: Candidate) -> frozenset[tuple[str, str | None]]:
    """A node's values of the labels that its pods choose nodes by. Nodes that differ in them seldom merge."""
    return frozenset((key, candidate.node.labels.get(key)) for key in candidate.pods.kept(_selected_keys))


def _selected_keys(pods: Pods) -> set[str]:
    specs = {id(pod.spec): pod.spec for pod in pods}.values()
    chosen = {key for spec in specs for key in spec.node_selector}
    return chosen.union(rule.key for spec in specs for term in spec.node_terms for rule in term.labels)


def _sets(ranked: list[Candidate], width: int) -> Iterator[Sequence[Candidate]]:
    """Sets of these nodes, which come with the most waste per eviction first."""
    yield from ([candidate] for candidate in ranked[:_SINGLES])
    yield from combinations(ranked[:_PAIRED], 2)
    zones, families = defaultdict(list), defaultdict(list)
    for candidate in ranked:
        zones[candidate.launched.zone].append(candidate)
        families[_selected_labels(candidate)].append(candidate)
    alike = [family for family in families.values() if len(family) > 1][:_FAMILIES]
    for members in (ranked, *zones.values(), *alike):
        size = min(width, len(members))
        while size > 1:
            yield members[:size]
            size = (size + 1) // 2 if size > 2 else 0
    yield from (ranked[start : start + width] for start in range(width, len(ranked), width))
