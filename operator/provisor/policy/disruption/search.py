"""Look for the set of nodes whose removal saves the most for the evictions that it takes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TypeVar

from provisor.model.disruption import Attempt
from provisor.model.pods import Pod
from provisor.model.reasons import Reason
from provisor.model.resources import micros
from provisor.policy.disruption.estimate import Estimator, Guess
from provisor.policy.disruption.fleet import Member
from provisor.policy.disruption.trials import Trials, Verdict, least_saving, undo_ends
from provisor.policy.ordering import has_topology_rules

T = TypeVar("T")
Sources = Sequence[Member]

SMALL_MOVE = 16  # a merge may close this many nodes whatever the budget; they still drain within it
_LARGEST_MOVE = 100
_SINGLES, _PAIRED, _FAMILIES = 64, 4, 64
_REFINEMENTS = 3
_RETRY_SECONDS = 900.0
_HOPELESS = Reason("NoSaving", "its pods do not all fit on other nodes, and nothing cheaper holds the rest")
UNTRIED = Reason("Searching", "it has not been weighed against the other nodes yet")
_OUTRANKED = Reason("NoSaving", "the nodes that waste more than it does could not be removed at a saving")


@dataclass(eq=False)
class _Idea:
    sources: Sources
    guess: Guess
    evictions: float
    key: str
    local: bool  # the rest of the cluster has no bearing on it


def eviction_cost(pod: Pod) -> float:
    """1 for an ordinary pod; more for a high priority or pod-deletion-cost, and less for a low one."""
    return min(10.0, max(0.1, 1 + pod.deletion_cost / 2**27 + pod.spec.priority / 2**25))


def preferred(options: Sequence[T], measure: Callable[[T], tuple[float, float]]) -> T:
    """The largest saving among those with at least half the best saving per eviction.

    The best ratio alone would always take one node at a time, and evict some pods again and again.
    """
    measured = [(measure(each), each) for each in options]
    best = max(saving / evictions for (saving, evictions), _ in measured)
    good = [pair for pair in measured if pair[0][0] / pair[0][1] >= min(best, best / 2)]
    return max(good, key=lambda pair: (micros(pair[0][0]), -pair[0][1]))[1]


class Search:
    """One bounded look. What it has not got to is left for the next, which skips `attempts`."""

    def __init__(self, trials: Trials, candidates: Sources, widths: Mapping[str, int], cluster: int) -> None:
        self.verdicts: dict[str, Reason] = {}
        self.attempts: dict[str, Attempt] = {}
        self.unfinished = False
        self.retry_at: float | None = None
        self._trials, self._cycle, self._cluster = trials, trials.cycle, cluster
        self._candidates, self._widths = candidates, widths
        self._costs = {each: sum(map(eviction_cost, each.pods)) for each in candidates}
        self._estimator = Estimator(trials.base, candidates)
        pools = [
            (each.provisioner.requirements, each.provisioner.disruption, each.types, each.room)
            for each in trials.base.pools
        ]
        self._market = hash((*pools, trials.base.room, trials.base.daemons))

    def run(self) -> Verdict | None:
        ideas = [each for each in self._ideas() if not self._failed_before(each)]
        found: list[Verdict] = []
        # Each solve reads the whole cluster, so a large one gets fewer of them.
        most_solves = 3 if len(self._cycle.snapshot.pods) > 5_000 else 12
        while ideas and self._trials.solves < most_solves:
            likely = [each for each in ideas if _pays(each.sources, each.guess.likely)]
            rivals: list[_Idea | Verdict] = [*found, *(likely if likely or found else ideas)]
            idea = preferred(rivals, self._measure)
            if isinstance(idea, Verdict):
                break
            ideas.remove(idea)
            if verdict := self._try(idea):
                found.append(verdict)
        self.unfinished = bool(ideas)
        for idea in ideas:
            if len(idea.sources) == 1:
                self.verdicts[idea.sources[0].name] = UNTRIED
        return preferred(found, self._measure) if found else None

    def _measure(self, option: _Idea | Verdict) -> tuple[float, float]:
        if isinstance(option, Verdict):
            return option.saving, sum(self._costs[each] for each in option.sources)
        guess = option.guess
        return guess.likely if _pays(option.sources, guess.likely) else guess.hoped, option.evictions

    def _try(self, idea: _Idea) -> Verdict | None:
        first = verdict = self._trials.weigh(idea.sources)
        for _ in range(_REFINEMENTS):
            rest = verdict.instead
            if verdict.refusal and rest and _pays(rest, self._estimator.guess([rest])[0].hoped):
                verdict = self._trials.weigh(rest)
        if verdict.refusal is None:
            return verdict
        cluster = None if idea.local else self._cluster
        self._note(idea, Attempt(self._cycle.now, cluster, first.refusal or verdict.refusal))
        return None

    def _failed_before(self, idea: _Idea) -> bool:
        attempt = self._cycle.memo.attempts.get(idea.key)
        if attempt is None:
            return False
        if attempt.cluster not in (None, self._cluster):
            again = attempt.at + _RETRY_SECONDS
            if self._cycle.now >= again:
                return False
            self.retry_at = min(again, self.retry_at or again)
        self._note(idea, attempt)
        return True

    def _note(self, idea: _Idea, attempt: Attempt) -> None:
        self.attempts[idea.key] = attempt
        if len(idea.sources) == 1:
            self.verdicts[idea.sources[0].name] = attempt.reason

    def _ideas(self) -> Iterator[_Idea]:
        pools: dict[str, list[Member]] = defaultdict(list)
        for member in sorted(
            self._candidates, key=lambda each: -self._estimator.waste(each) / self._costs[each]
        ):
            pools[member.provisioner.name].append(member)
        for name, ranked in pools.items():
            self.verdicts |= {each.name: _OUTRANKED for each in ranked[_SINGLES:]}
            self.verdicts |= {each.name: _HOPELESS for each in ranked[:_SINGLES]}
            width = min(_LARGEST_MOVE, max(SMALL_MOVE, self._widths[name]))
            sets = list(dict.fromkeys(map(tuple, _sets(ranked, width))))
            for sources, guess in zip(sets, self._estimator.guess(sets), strict=True):
                if guess.hoped > 0 and _pays(sources, guess.hoped):
                    yield self._idea(sources, guess)
                elif len(sources) == 1 and micros(guess.likely) > 0:
                    least = sources[0].provisioner.disruption.min_saving
                    message = f"a move would save at most {guess.hoped:.4g} per hour; minSaving is {least}"
                    self.verdicts[sources[0].name] = Reason("SavingTooSmall", message)

    def _idea(self, sources: Sources, guess: Guess) -> _Idea:
        now, activity = self._cycle.now, self._cycle.memo.activity
        states = frozenset(
            (each.name, activity[each.machine.name].pods, (undo_ends(each) or 0) > now) for each in sources
        )
        local = guess.homeless == sum(len(each.pods) for each in sources) and not any(
            has_topology_rules(pod) for each in sources for pod in each.pods
        )
        key = str(hash((states, guess.homeless, micros(guess.likely), self._market)))
        return _Idea(sources, guess, sum(self._costs[each] for each in sources), key, local)


def _pays(sources: Sources, saving: float) -> bool:
    return micros(saving) >= max(1, micros(least_saving(sources)))


def _selected_labels(member: Member) -> frozenset[tuple[str, str | None]]:
    """Its values of the labels that its pods choose nodes by. Nodes that differ in them seldom merge."""
    specs = {id(pod.spec): pod.spec for pod in member.pods}.values()
    chosen = {key for spec in specs for key in spec.node_selector}
    chosen |= {rule.key for spec in specs for term in spec.node_terms for rule in term.labels}
    return frozenset((key, member.node.labels.get(key)) for key in chosen)


def _sets(ranked: list[Member], width: int) -> Iterator[Sources]:
    """Sets of one Provisioner's nodes, which come with the most waste per eviction first."""
    yield from ([each] for each in ranked[:_SINGLES])
    yield from combinations(ranked[:_PAIRED], 2)
    zones, families = defaultdict(list), defaultdict(list)
    for member in ranked:
        zones[member.launched.zone].append(member)
        families[_selected_labels(member)].append(member)
    alike = [each for each in families.values() if len(each) > 1][:_FAMILIES]
    for members in (ranked, *zones.values(), *alike):
        size = min(width, len(members))
        while size > 1:
            yield members[:size]
            size = (size + 1) // 2 if size > 2 else 0
    yield from (ranked[start : start + width] for start in range(width, len(ranked), width))
