"""Estimate what removing some nodes would save, so that the solver is asked only about the promising ones.

It leaves out selectors and topology, so it errs towards hope, and never decides a move.
"""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from provisor.model.billing import Spend
from provisor.model.labels import Toleration
from provisor.model.plan import Problem
from provisor.model.pods import PodSpec
from provisor.model.resources import NOTHING, Resources
from provisor.model.values import Value
from provisor.policy.disruption.candidates import Candidate
from provisor.policy.disruption.cheapest_types import cheapest_types
from provisor.policy.disruption.spare_room import Floats, SpareRoom
from provisor.policy.state import Cluster, bill
from provisor.policy.state.pod_index import Pods
from provisor.solver.arrays import Numbering

_TINY = 1e-9
_UNAFFORDABLE = 1e12


class Estimate(Value, frozen=True):
    likely: float  # the saving per hour with whole machines
    hoped: float  # and if machines could be cut to size
    homeless: int  # pods that the other nodes have no room for


class Estimator:
    """Estimates savings from requests and tolerations alone. Pods that are alike in both are one shape."""

    def __init__(self, cluster: Cluster, problem: Problem, candidates: Sequence[Candidate]) -> None:
        self._cluster = cluster
        specs, self._shapes = _shapes(candidates, problem.priority_cutoff)
        self._room = room = SpareRoom(problem.hosts, specs)
        self._needs = room.matrix([each.requests for each in specs])  # (shapes, resources)
        self._slots = room.slots(specs)  # (shapes, hosts)
        market = [
            cheapest_types(
                pool, cluster.snapshot.catalogs[pool.provisioner.name], problem.daemons, room.names
            )
            for pool in problem.pools
        ]
        rows = np.concatenate([np.zeros((0, len(room.names) + 1)), *market])
        overheads = [pool.provisioner.machine_overhead for pool in problem.pools]
        self._prices = rows[:, 0] + np.repeat(overheads, [len(each) for each in market])
        self._sizes = np.maximum(rows[:, 1:], _TINY)  # (types, resources)
        shares = self._machines_for(self._needs)
        costs = np.where(shares <= 1, self._prices, _UNAFFORDABLE)
        self._alone: Floats = _least(costs) * self._needs.any(axis=1)
        self._shared: Floats = _least(costs * np.minimum(shares, 1))
        self._shares: list[float] = self._shared.tolist()

    def _machines_for(self, amounts: Floats) -> Floats:
        """How many machines of each type, in fractions, each row of resources takes."""
        taken = np.zeros((len(amounts), len(self._sizes)))
        for amount, size in zip(amounts.T, self._sizes.T, strict=True):
            np.maximum(taken, amount[:, None] / size, out=taken)
        return taken

    def waste(self, candidate: Candidate) -> float:
        """What a node costs above its pods' share of the machines that suit them best."""
        return candidate.cost - sum([self._shares[shape] * count for shape, count in self._shapes[candidate]])

    def estimate(self, sets: Sequence[Sequence[Candidate]]) -> list[Estimate]:
        room, needs, kinds = self._room, self._needs, len(self._needs)
        cells = [
            (row * kinds + shape, count)
            for row, candidates in enumerate(sets)
            for each in candidates
            for shape, count in self._shapes[each]
        ]
        cell, pods = np.array(cells, int).reshape(-1, 2).T
        counts = np.bincount(cell, pods, len(sets) * kinds).reshape(len(sets), kinds)
        others = np.ones((len(sets), len(room.hosts)), np.float32)
        for row, candidates in enumerate(sets):
            others[row, [room.index[each.name] for each in candidates if each.name in room.index]] = 0
        left = np.maximum(counts - np.einsum("sh,kh->sk", others, self._slots), 0)
        homeless, wanted = left.sum(axis=1), left @ needs
        rest = np.maximum(wanted, counts @ needs - others @ room.free)
        machines = self._machines_for(rest)
        holds = self._machines_for(((left > 0)[:, :, None] * needs).max(axis=1, initial=0)) <= 1
        whole = _least(np.where(holds, np.ceil(machines - _TINY) * self._prices, _UNAFFORDABLE))
        cut = _least(machines * self._prices)
        # Unlike pods, such as with and without a GPU, are cheaper apart than their sum suggests.
        known = (rest == wanted).all(axis=1)
        whole = np.where(known, np.minimum(whole, left @ self._alone), whole)
        cut = np.where(known, np.minimum(cut, left @ self._shared), cut)
        cut = np.maximum(cut, ((left > 0) * self._alone).max(axis=1, initial=0))
        # Two pods either share a machine or do not, so there is no third way to hope for.
        cut = np.where((homeless == counts.sum(axis=1)) & (homeless <= 2), whole, cut)
        costs, buys = (
            np.array([sum(each.cost for each in candidates) for candidates in sets]),
            rest.any(axis=1),
        )
        prepaid, unused = self._coverage(sets)
        figures = (
            (costs - prepaid - np.maximum(0, whole * buys - unused)).tolist(),
            (costs - prepaid - np.maximum(0, cut * buys - unused)).tolist(),
            homeless.astype(int).tolist(),
        )
        return [Estimate(*each) for each in zip(*figures, strict=True)]

    def _coverage(self, sets: Sequence[Sequence[Candidate]]) -> tuple[Floats, Floats]:
        """By set: how much of its price savings plans pay anyway, and what they would cover without it."""
        cluster = self._cluster
        if not cluster.settings.savings_plans:
            return np.zeros(len(sets)), np.zeros(len(sets))
        now = bill.spend(cluster)
        parts = (Spend.of(each.choice for each in candidates) for candidates in sets)
        prepaid = np.array([bill.prepaid_part(cluster, now, part) for part in parts])
        return prepaid, prepaid + bill.unused(cluster)


def _least(costs: Floats) -> Floats:
    least: Floats = costs.min(axis=1, initial=_UNAFFORDABLE)
    return least


def _shapes(
    candidates: Sequence[Candidate], cutoff: int | None
) -> tuple[list[PodSpec], dict[Candidate, list[tuple[int, int]]]]:
    """The shapes, and how many pods of which each candidate has."""
    shapes = Numbering[PodSpec]()
    found = {}
    for each in candidates:
        counts = each.pods.kept_while("shapes", cutoff, partial(_plain, each.pods, cutoff))
        found[each] = [(shapes[spec], count) for spec, count in counts]
    return list(shapes), found


def _plain(pods: Pods, cutoff: int | None) -> list[tuple[PodSpec, int]]:
    counts = Counter[PodSpec]()
    for spec, count in Counter([pod.spec for pod in pods]).items():
        expendable = cutoff is not None and spec.priority < cutoff
        counts[_requesting(NOTHING, ()) if expendable else _requesting(spec.requests, spec.tolerations)] += (
            count
        )
    return list(counts.items())


@lru_cache(maxsize=4096)
def _requesting(requests: Resources, tolerations: tuple[Toleration, ...]) -> PodSpec:
    """One object for equal ones, which is then found without a look at its fields."""
    return PodSpec(requests, tolerations=tolerations)
