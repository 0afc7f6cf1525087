"""Make room for a gang that nothing can be bought for: by ending idle Machines, or else by evicting.

Nothing is evicted here. The choice is stored on the group, and `stopping` carries it out from there.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

from provisor.model.groups import GroupPhase, Preemption, Victim
from provisor.model.pods import Pod
from provisor.model.reasons import Code
from provisor.model.resources import NOTHING, PODS, Resources, is_extended
from provisor.model.values import FrozenMap
from provisor.policy.gangs import uniform
from provisor.policy.gangs.demand import Admitted, Question
from provisor.policy.gangs.feasibility import may_sell_more
from provisor.policy.gangs.group import GroupState
from provisor.policy.gangs.members import is_gated, requests_of
from provisor.policy.gangs.trial import Fit, Trial, Vacated
from provisor.policy.gangs.victims import Candidate, Claim, Holdings
from provisor.policy.state import Changes, Nominations, hosts

_BLOCKED = (Code.NO_ROOM, Code.QUEUE_FULL, Code.OVERCOMMITTED, Code.USER_LIMIT, Code.YIELDING)
# What one decision tries: unlike gangs, topology domains for each, and sets of victims for each.
_MOST_GANGS, _MOST_DOMAINS, _MOST_SETS = 8, 6, 200
_AGAIN_SECONDS = 10.0


class Room(NamedTuple):
    preemptions: dict[str, Preemption]  # by the key of the group that claims
    in_the_way: frozenset[str]  # idle Machines


def make_room(nominations: Nominations, changes: Changes, question: Question, admitted: Admitted) -> Room:
    """Choose victims for at most one group, so that the next choice sees this one stored."""
    search = _Search(nominations, changes, question, admitted)
    if question.cluster.settings.paused or question.cluster.snapshot.dry_run:
        return Room({}, frozenset())
    return Room(search.first_preemption(), search.idle_machines())


class _Search:
    def __init__(
        self, nominations: Nominations, changes: Changes, question: Question, admitted: Admitted
    ) -> None:
        self._nominations, self._changes, self._admitted = nominations, changes, admitted
        self._cluster, self._groups, self._quotas = question.cluster, question.groups, question.quotas

    @cached_property
    def _vacated(self) -> Vacated:
        stored = (state.preemption for state in self._groups.states.values())
        spoken_for = {name for preemption in stored if preemption for name in preemption.machines}
        return Vacated(self._cluster, self._nominations, spoken_for)

    def _unplaced(self, pods: Iterable[Pod]) -> list[Pod]:
        return [pod for pod in pods if pod not in self._nominations]

    def _trial(self, state: GroupState, pods: Sequence[Pod]) -> Trial:
        rules = list(uniform.rules(self._cluster, state.group, pods, state.placed_on))
        return Trial(self._vacated, self._quotas, pods, state.gang(pods), rules)

    # Idle Machines.

    def idle_machines(self) -> frozenset[str]:
        """Those that hold a limit against the first gang which would fit without them."""
        recovering = [state for state in self._groups.states.values() if state.missing and state.waiting]
        if not (recovering or self._admitted.findings.no_room) or all(self._vacated.removable.values()):
            return frozenset()
        for trial in islice(_unlike(self._without_room(recovering)), _MOST_GANGS):
            if fit := trial.fit(frozenset()):
                # One that only waits for what is ending leaves the idle ones to itself.
                return frozenset(trial.with_fewest_machines(frozenset(), fit).machines)
        return frozenset()

    def _without_room(self, recovering: Iterable[GroupState]) -> Iterator[Trial]:
        for state in recovering:
            if pods := self._unplaced(state.waiting[: state.lost]):
                yield self._trial(state, pods)
        for key in self._admitted.findings.no_room:
            if request := self._groups.requests.get(key):
                pods = self._unplaced(request.stand_ins)
                rules = list(uniform.rules(self._cluster, request.group, pods))
                yield Trial(self._vacated, self._quotas, pods, request.gang(pods), rules)
            elif not (state := self._groups.states[key]).preemption and self._was(state, Code.NO_ROOM):
                yield self._trial(state, self._unplaced(state.min_pods))

    def _was(self, state: GroupState, *codes: Code) -> bool:
        admission = self._admitted.admissions.get(state.key)
        return bool(admission and admission.obstacle and admission.obstacle.code in codes)

    # Victims.

    def first_preemption(self) -> dict[str, Preemption]:
        queues, seen, tried = self._groups.queues.queues, set(), 0
        holdings: Holdings | None = None
        if may_sell_more(self._cluster) or self._cluster.cannot_read("Machine"):
            return {}  # It cannot be shown that nothing can be bought.
        for key in self._admitted.admissions:
            state = self._groups.states[key]
            if state.released or state.obstacle or state.observed or state.preemption:
                continue
            if not (queues[state.group.queue].preemption.is_on and self._was(state, *_BLOCKED)):
                continue
            if (after := state.group.status.preempt_after) and self._cluster.now < after:
                self._changes.solve_by(after)
                continue
            # Only a gate and a nomination keep the freed room from the scheduler's other pods.
            if not (pods := self._unplaced(state.min_pods)) or not all(map(is_gated, pods)):
                continue
            group = state.group
            like = (
                group.queue,
                group.namespace,
                state.priority,
                group.topology_key,
                group.uniform,
                state.domain,
            )
            if (kind := (*like, *(pod.spec for pod in pods))) in seen:
                continue
            seen.add(kind)
            holdings = holdings or Holdings(self._cluster, self._groups, self._nominations.hosts)
            size = NOTHING if state.is_under_way else requests_of(pods)
            lacks = self._lacks(holdings, state, pods)
            claim = Claim(holdings, state, size, lacks, self._cluster.now, partial(self._may_take, pods))
            if candidates := claim.candidates():
                preemption = self._choose(self._trial(state, pods), claim, candidates, group.topology_key)
                if preemption and self._may_lose_less(state, preemption):
                    return {}
                if preemption:
                    self._changes.solve_now()
                    return {key: preemption}
                tried += 1
            self._changes.solve_by(claim.matures_at)
            if tried == _MOST_GANGS:
                break
        return {}

    def _may_take(self, pods: Sequence[Pod], size: Resources) -> bool:
        kept = self._admitted.kept
        return not (
            kept.owed
            and kept.objection(self._groups.capacity.eligible({pod.spec for pod in pods}, NOTHING), size)
        )

    def _may_lose_less(self, claimant: GroupState, preemption: Preemption) -> bool:
        """Whether to wait for a better victim: a gang that is starting, or one that is giving up pods."""
        known, states = self._groups.known, self._groups.states.values()
        queues = {known[each.group].queue for each in preemption.victims if each.whole}
        unsettled = (
            state
            for state in states
            if (state.taken and not state.taken.victim.whole)
            or (state.is_under_way and state.phase is GroupPhase.INQUEUE)
        )
        until = (claimant.group.status.changed_at or 0) + self._cluster.timeouts.starvation
        waits = self._cluster.now < until and any(
            each.group.queue in queues
            and (each.group.queue != claimant.group.queue or each.priority < claimant.priority)
            for each in unsettled
        )
        if waits:
            self._changes.solve_by(min(until, self._cluster.now + _AGAIN_SECONDS))
        return waits

    def _lacks(self, holdings: Holdings, state: GroupState, pods: Sequence[Pod]) -> list[str]:
        """The resources that a group is short of. If there is enough in sum, its devices or else all."""
        capacity, size = self._groups.capacity, requests_of(pods)
        eligible = capacity.eligible({pod.spec for pod in pods}, NOTHING)
        total, used, asked = capacity.total(eligible), capacity.used(eligible), [n for n in size if n != PODS]
        refusal = holdings.usages[state.group.queue].over_cap(size)
        short = [name for name in asked if used[name] + size[name] > total.get(name, 0)]
        return [*short, *(refusal.short if refusal else ())] or list(filter(is_extended, asked)) or asked

    def _choose(
        self, trial: Trial, claim: Claim, candidates: Sequence[Candidate], topology_key: str
    ) -> Preemption | None:
        if _fits(trial, claim, ()):
            return None  # It waits only for what is ending or idle, or for its turn.
        orders = self._orders(trial, candidates, topology_key)
        found = [victims for order in orders if (victims := _fewest(trial, claim, claim.in_turn(order)))]
        if not found:
            return None
        victims = min(found, key=_loss)
        fit = _fits(trial, claim, victims)
        assert fit is not None
        plan, machines = trial.with_fewest_machines(_uids(victims), fit)
        new = {machine.name for machine in plan.machines}
        taken = (each for each in plan.placements if each.node not in new)
        nodes = {each.pod.uid: each.node for each in taken if hosts.is_open(self._cluster, each.node)}
        going = self._vacated.going if new else ()
        return Preemption(self._cluster.now, _by_group(victims), FrozenMap(nodes), (*machines, *going))

    def _orders(
        self, trial: Trial, candidates: Sequence[Candidate], topology_key: str
    ) -> Iterator[Sequence[Candidate]]:
        """Least loss first; on nodes that it can use; node by node, for a large pod; domain by domain."""
        yield candidates
        # A queue's excess must not be spent on nodes that the gang cannot use.
        specs = {pod.spec for pod in trial.pods}
        nodes_of = (
            hosts.usable_node(self._cluster, name) for name in {p.node for c in candidates for p in c.pods}
        )
        usable = {
            n.name for n in nodes_of if n and any(spec.admits(n.labels, n.taints, n.name) for spec in specs)
        }
        candidates = sorted(candidates, key=lambda each: not any(pod.node in usable for pod in each.pods))
        yield candidates
        on_node = defaultdict(list)
        for each in candidates:
            for node in {pod.node for pod in each.pods} & usable:
                on_node[node].append(each)
        largest = NOTHING
        for requests in {pod.spec.requests for pod in trial.pods}:
            largest = largest.at_least(requests)
        needed = {node: self._to_free(node, own, largest) for node, own in on_node.items()}
        nodes = sorted(
            needed, key=lambda node: (not needed[node], _loss(needed[node] or on_node[node]), node)
        )
        yield [each for node in nodes for each in needed[node] or on_node[node]] + list(candidates)
        domains = defaultdict(list)
        for node in nodes if topology_key else ():
            domains[hosts.labels_of(self._cluster, node).get(topology_key)].append(node)
        for names in list(domains.values())[:_MOST_DOMAINS] if len(domains) > 1 else ():
            yield [each for table in (needed, on_node) for node in names for each in table[node]]

    def _to_free(self, name: str, candidates: Sequence[Candidate], size: Resources) -> list[Candidate]:
        """The first of a node's candidates that make this much room on it. Empty if all of them do not."""
        if (node := hosts.usable_node(self._cluster, name)) is None:
            return []
        room, gone = hosts.free_room(self._cluster, node, ()), set[Pod]()
        for count, each in enumerate(candidates, 1):
            gone.update(pod for pod in each.pods if pod.node == name)
            if not size.beyond(room + requests_of(gone)):
                return list(candidates[:count])
        return []


def _unlike(trials: Iterable[Trial]) -> Iterator[Trial]:
    seen = set()
    for trial in trials:
        if trial.pods and (kind := tuple(pod.spec for pod in trial.pods)) not in seen:
            seen.add(kind)
            yield trial


def _uids(victims: Iterable[Candidate]) -> frozenset[str]:
    return frozenset(pod.uid for each in victims for pod in each.pods)


def _fits(trial: Trial, claim: Claim, victims: Sequence[Candidate]) -> Fit | None:
    return trial.fit(_uids(victims)) if claim.within_caps(victims) else None


def _loss(victims: Sequence[Candidate]) -> tuple[bool, int, float, int]:
    gangs = [each.state.priority for each in victims if each.whole]
    return bool(gangs), max(gangs, default=0), sum(each.work for each in victims), len(victims)


def _fewest(trial: Trial, claim: Claim, order: list[Candidate]) -> list[Candidate]:
    """The shortest start of an order that makes the gang fit, less each victim that can then be spared."""
    if not order or not _fits(trial, claim, order):
        return []
    most = 1
    while most < len(order) and not _fits(trial, claim, order[:most]):
        most *= 2
    counts = range(most // 2 + 1, min(most, len(order)))
    count = counts.start + bisect_left(counts, True, key=lambda n: bool(_fits(trial, claim, order[:n])))
    victims = order[:count]
    # Most are spared at once: those on nodes that the plan has no use for.
    if fit := _fits(trial, claim, victims):
        used = {placement.node for placement in fit.plan.placements}
        fewer = [each for each in victims if any(pod.node in used for pod in each.pods)]
        victims = fewer if fewer and _fits(trial, claim, fewer) else victims
    for spared in reversed(victims):
        fewer = [each for each in victims if each is not spared]
        if fewer and trial.asked < _MOST_SETS and _fits(trial, claim, fewer):
            victims = fewer
    ended = {each.state for each in victims if each.whole}
    return [each for each in victims if each.whole or each.state not in ended]


def _by_group(victims: Iterable[Candidate]) -> tuple[Victim, ...]:
    pods: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for each in victims:
        # By name, so that the order of evictions does not depend on that of the watch.
        pods[each.state.key, each.whole] += (pod.uid for pod in sorted(each.pods, key=lambda pod: pod.name))
    return tuple(Victim(key, tuple(uids), whole) for (key, whole), uids in pods.items())
