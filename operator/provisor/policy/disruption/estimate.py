"""Guess what removing some nodes would save, so that the solver is asked only about the promising ones.

It leaves out selectors and topology, so it errs towards hope, and never decides a move.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from provisor.model.plan import Problem
from provisor.model.pods import PodSpec
from provisor.model.values import Value
from provisor.policy.disruption.fleet import Member
from provisor.policy.disruption.offers import offers
from provisor.policy.disruption.room import Floats, Room

_TINY = 1e-9
_UNAFFORDABLE = 1e12


class Guess(Value, frozen=True):
    likely: float  # the saving per hour with whole machines
    hoped: float  # and if machines could be cut to size
    homeless: int  # pods that the other nodes have no room for


class Estimator:
    def __init__(self, problem: Problem, members: Sequence[Member]) -> None:
        self._room = room = Room(problem.hosts, (pod for each in members for pod in each.pods))
        shapes: dict[object, int] = {}
        specs: list[PodSpec] = []
        by_identity: dict[int, int] = {}
        self._counts: dict[Member, Counter[int]] = {}
        for member in members:
            for spec in (pod.spec for pod in member.pods if id(pod.spec) not in by_identity):
                free = problem.priority_cutoff is not None and spec.priority < problem.priority_cutoff
                shape = by_identity[id(spec)] = shapes.setdefault(
                    free or (spec.requests, spec.tolerations), len(specs)
                )
                if shape == len(specs):
                    specs.append(PodSpec() if free else spec)
            self._counts[member] = Counter([by_identity[id(pod.spec)] for pod in member.pods])
        self._needs = room.matrix([each.requests for each in specs])
        self._slots = np.array([room.slots(each) for each in specs], np.float32).reshape(len(specs), -1)
        self._all_slots = self._slots.sum(axis=1, dtype=float)
        self._all_free = room.free.sum(axis=0)
        market = [offers(pool, problem.daemons, room.names) for pool in problem.pools]
        rows = np.concatenate([np.zeros((0, len(room.names) + 1)), *market])
        overheads = [pool.provisioner.machine_overhead for pool in problem.pools]
        self._prices = rows[:, 0] + np.repeat(overheads, [len(each) for each in market])
        self._sizes = np.maximum(rows[:, 1:], _TINY)
        shares = (self._needs[:, None, :] / self._sizes).max(axis=2, initial=0)  # (shapes, types)
        costs = np.where(shares <= 1, self._prices, _UNAFFORDABLE)
        self._alone: Floats = costs.min(axis=1, initial=_UNAFFORDABLE) * self._needs.any(axis=1)
        self._shared: Floats = np.where(shares <= 1, costs * shares, costs).min(axis=1, initial=_UNAFFORDABLE)

    def waste(self, member: Member) -> float:
        """What it costs above its pods' share of the machines that suit them best."""
        return member.cost - sum(self._shared[shape] * count for shape, count in self._counts[member].items())

    def guess(self, members: Sequence[Member]) -> Guess:
        counted = self._counts[members[0]]
        if len(members) > 1:
            counted = Counter()
            for member in members:
                counted.update(self._counts[member])
        shapes, counts = np.fromiter(counted, int), np.fromiter(counted.values(), float)
        own = [self._room.index[each.name] for each in members if each.name in self._room.index]
        elsewhere = self._all_slots[shapes] - self._slots[shapes[:, None], own].sum(axis=1)
        left, needs = np.maximum(counts - elsewhere, 0), self._needs[shapes]
        rest = np.maximum(left @ needs, counts @ needs - self._all_free + self._room.free[own].sum(axis=0))
        cost, homeless = sum(each.cost for each in members), int(left.sum())
        if not rest.any():
            return Guess(cost, cost, 0)
        machines = (rest / self._sizes).max(axis=1)
        holds = (needs[left > 0].max(axis=0, initial=0) <= self._sizes).all(axis=1)
        whole = (np.ceil(machines - _TINY) * self._prices)[holds].min(initial=_UNAFFORDABLE)
        cut = (machines * self._prices).min(initial=_UNAFFORDABLE)
        if np.array_equal(rest, left @ needs):
            whole = min(whole, left @ self._alone[shapes])
            # Unlike pods, such as with and without a GPU, are cheaper apart than their sum suggests.
            cut = min(cut, left @ self._shared[shapes])
        dearest = self._alone[shapes][left > 0].max(initial=0)
        # Two pods either share a machine or do not, so there is no third way to hope for.
        return Guess(
            cost - whole, cost - (whole if 0 < counts.sum() == homeless <= 2 else max(cut, dearest)), homeless
        )
