"""Whom a group may evict, and in which order.

There are two rules, and together they cannot cycle. A group that stays within its queue's share takes from
queues that are above theirs. A group takes from those of lower priority in its own queue. Nothing is taken
between borrowers.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from math import inf
from typing import NamedTuple

from provisor.model.groups import GroupPhase
from provisor.model.pods import Pod
from provisor.model.resources import CPU, MEMORY, PODS, Resources, is_extended
from provisor.policy.admission.queues import QueueUsage
from provisor.policy.eviction.pod_budgets import PodBudgets
from provisor.policy.gangs.gather import Groups
from provisor.policy.gangs.group import GroupState
from provisor.policy.gangs.members import requests_of
from provisor.policy.gangs.stopping import objection
from provisor.policy.state import Cluster


class Candidate(NamedTuple):
    """One pod above a gang's minimum, or a whole gang."""

    state: GroupState
    pods: tuple[Pod, ...]
    whole: bool
    started: float
    work: float  # lost with it: its share of its nodes' price, times the time that it has run

    @property
    def rank(self) -> tuple[bool, int, float, float, float, str]:
        state = self.state
        return self.whole, state.priority, self.work, -self.started, -state.group.created, state.key


class Holdings:
    """What each queue really holds or is about to: groups that only wait for room count for nothing."""

    def __init__(self, cluster: Cluster, groups: Groups, nominated: Collection[str]) -> None:
        """`nominated` includes the pods that this very decision has found room for."""
        self._cluster, self._groups = cluster, groups
        self.budgets = PodBudgets(cluster.snapshot.budgets)
        _, self.usages = groups.usages(cluster.now)
        for state in groups.states.values():
            if (usage := self.usages.get(state.group.queue)) and state.stopped_at is None:
                going = state.taken.victim.pods if state.taken else ()
                pods = [pod for pod in state.bound if pod.uid not in going]
                counted = {pod.uid for pod in state.coming()} if state.is_under_way else set()
                coming = requests_of(
                    pod for pod in state.waiting if pod.uid in counted or pod.uid in nominated
                )
                # A lost member's place stays its queue's.
                usage.charge(state.group.namespace, requests_of(pods) + coming.at_least(state.missing))

    @cached_property
    def candidates(self) -> list[Candidate]:
        """All that could be evicted, those that lose the least first."""
        groups = self._groups
        steady = (
            GroupState(self._cluster, groups.queues, groups.known[key], pods, None)
            for key, pods in groups.steady.pods.items()
        )
        running = (
            state
            for state in (*groups.states.values(), *steady)
            if state.phase is GroupPhase.RUNNING and state.bound and state.group.queue in self.usages
            if not (state.observed or state.taken or state.nominated)
            if all(pod.preemptible and not pod.provisioning_request for pod in state.bound)
        )
        found = (each for state in running for each in self._candidates_of(state))
        return sorted(found, key=lambda each: each.rank)

    def _candidates_of(self, state: GroupState) -> Iterator[Candidate]:
        def candidate(pods: Sequence[Pod], whole: bool) -> Candidate:
            starts = [pod.bound_at or state.group.status.changed_at or self._cluster.now for pod in pods]
            work = sum(
                self._price(pod) * (self._cluster.now - at) for pod, at in zip(pods, starts, strict=True)
            )
            return Candidate(state, tuple(pods), whole, min(starts), work)

        surplus = state.surplus()
        for pods, whole in (*(([pod], False) for pod in surplus), (state.bound, True)):
            if not objection(self._cluster, self.budgets, pods):
                yield candidate(pods, whole)

    def _price(self, pod: Pod) -> float:
        """A node that we did not buy counts as 1 for each hour."""
        node, machine = self._cluster.nodes.get(pod.node), self._cluster.machine_of(pod.node)
        shares = (
            asked / size
            for name, asked in pod.spec.requests.items()
            if (name in (CPU, MEMORY) or is_extended(name)) and node and (size := node.allocatable[name])
        )
        return ((machine and machine.price) or 1.0) * max(shares, default=0.0)


class Claim:
    """What the rules allow one group."""

    def __init__(
        self,
        holdings: Holdings,
        state: GroupState,
        size: Resources,
        lacks: Collection[str],
        now: float,
        may_take: Callable[[Resources], bool],
    ) -> None:
        """`size` is what it asks for beyond what its queue is charged with already.

        `may_take` says whether it may have this much of the room that is free, which others may be owed.
        """
        self._may_take = may_take
        self._holdings, self._state, self._size, self._lacks, self._now = holdings, state, size, lacks, now
        self._usage = holdings.usages[state.group.queue]
        self._policy, asked = self._usage.queue.preemption, requests_of(state.min_pods)
        self._within = {
            each: all(each.used[name] + size[name] <= each.due(name) for name in asked if name != PODS)
            for each in self._usage.path
        }
        self._by_priority = (
            self._policy.within_queue and state.group.preempts and all(pod.preempts for pod in state.min_pods)
        )
        self.matures_at = inf  # when a group that is too young may be taken

    def candidates(self) -> list[Candidate]:
        if not (self._by_priority or (self._policy.reclaim and self._within[self._usage])):
            return []
        found = []
        for each in (each for each in self._holdings.candidates if self._allows(each)):
            theirs = self._holdings.usages[each.state.group.queue].queue.preemption
            if self._now >= (matures_at := each.started + max(self._policy.min_runtime, theirs.min_runtime)):
                found.append(each)
            else:
                self.matures_at = min(self.matures_at, matures_at)
        return found

    def _allows(self, victim: Candidate) -> bool:
        theirs = self._holdings.usages[victim.state.group.queue]
        if theirs is self._usage:
            return self._by_priority and victim.state.priority < self._state.priority
        # Each side is judged at every level below the queue that both lie in.
        ours = [each for each in self._usage.path if each not in theirs.path]
        if not (
            self._policy.reclaim and theirs.queue.reclaimable and ours and all(map(self._within.get, ours))
        ):
            return False
        above = [each for each in theirs.path if each not in self._within]
        return any(
            all(each.used[name] > each.due(name) for each in above)
            # A parent's own groups have no share beside its children's, but lose nothing while it has room.
            and (
                above
                or theirs.used[name] + self._size[name] > min(theirs.due(name), theirs.cap.get(name, inf))
            )
            for name in self._lacks
            if any(pod.spec.requests[name] for pod in victim.pods)
        )

    def in_turn(self, order: Iterable[Candidate]) -> list[Candidate]:
        """Those that may go one after another: a queue is taken from only while it is above its share."""
        taken, gone = list[Candidate](), dict[Pod, QueueUsage]()
        for each in order:
            more = [pod for pod in each.pods if pod not in gone]
            if more and self._allows(each) and self._budgets_allow([*gone, *more]):
                taken.append(each)
                freed = dict.fromkeys(more, self._holdings.usages[each.state.group.queue])
                _charge(freed, -1)
                gone |= freed
        _charge(gone, 1)
        return taken

    def _budgets_allow(self, pods: Sequence[Pod]) -> bool:
        budgets = self._holdings.budgets
        return not budgets.selects(pods[-1]) or len(budgets.allowed(pods)) == len(pods)

    def within_caps(self, victims: Iterable[Candidate]) -> bool:
        """Whether it would be admitted with these gone."""
        usages, usage = self._holdings.usages, self._usage
        gone = {pod: usages[each.state.group.queue] for each in victims for pod in each.pods}
        _charge(gone, -1)
        refusal = usage.over_cap(self._size) or usage.over_user_limit(self._state.group.namespace, self._size)
        _charge(gone, 1)
        return refusal is None and self._may_take(self._size.beyond(requests_of(gone)))


def _charge(pods: Mapping[Pod, QueueUsage], sign: int) -> None:
    for pod, usage in pods.items():
        usage.charge(pod.namespace, pod.spec.requests, sign)
