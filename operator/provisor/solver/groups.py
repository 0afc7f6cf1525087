"""Merge pods that no rule tells apart, and decide in which order the groups are served."""

from collections import defaultdict
from itertools import accumulate

import numpy as np

from provisor.model import keys
from provisor.model.plan import Problem
from provisor.model.pods import Pod
from provisor.model.resources import is_extended
from provisor.solver.arrays import Numbering, classes, ints, representatives
from provisor.solver.kernels.tables import (
    AFFINITY_GROUP,
    ATTRACT,
    FENCED_GANG,
    GANG,
    LOOSE,
    NEVER,
    NONE,
    PLENTY,
    SPREAD,
    UNIT,
    Floats,
    Ints,
)
from provisor.solver.limits import LimitTable
from provisor.solver.node_filters import Shapes
from provisor.solver.pod_classes import PodClasses
from provisor.solver.sizing import Sizing
from provisor.solver.spare import PRIORITY as SPARE_PRIORITY
from provisor.solver.topology import PodRules, Topology

_FOLLOWS_CLOSELY, _FOLLOWS, _SPREADS_OVER_NODES, _OTHER, _ONLY_COUNTED = range(5)


def below_cutoff(problem: Problem, pod: Pod) -> bool:
    return (
        problem.priority_cutoff is not None and SPARE_PRIORITY < pod.spec.priority < problem.priority_cutoff
    )


class Groups:
    """The arrays are those of `Tables` with the same names; `pods` holds each group's pods in turn."""

    def __init__(
        self,
        problem: Problem,
        shapes: Shapes,
        limit_table: LimitTable,
        pod_classes: PodClasses,
        sizing: Sizing,
        small_first: bool,
    ) -> None:
        self._problem, self._shapes, self._limit_table, self._sizing = problem, shapes, limit_table, sizing
        self.masks = Numbering[int]()
        self.topology = Topology(problem, shapes, sizing, pod_classes, self.masks)
        extras, kinds = Numbering[tuple[int, ...]](), Numbering[tuple[int, ...]]()
        kind_of = []
        for index, profile in enumerate(pod_classes.profiles):
            extra, shares = sizing.beyond_requests(profile.pod)
            mask = self.masks[self._mask(profile.pod)]
            rule_set = self.topology.of_profile(index, profile, shares)
            kind_of.append(kinds[extras[extra], mask, rule_set, profile.pod.spec.priority, profile.gang])
        kind, size = ints(kind_of)[pod_classes.profile_of], ints(pod_classes.sizes)
        group_of = classes([kind, size], len(kind))
        first = representatives(group_of)
        kind, table = kind[first], ints(list(kinds))
        added = ints([each or [0] * len(sizing.titles) for each in extras])
        need = sizing.need[size[first]] + added[table[kind, 0]]
        units, unit_of, urgency = self._units(list(kinds))
        bulk = self._bulk(need) if small_first else -self._bulk(need)
        # The choosiest claims are let in first, so an order that a spread needs had better agree with that.
        claims = (pod_classes.replicas[each][0].counted for each in first.tolist())
        choice = ints([each.choice if each and each.claims else PLENTY for each in claims])
        ranks = (*self._scarcity(need), choice, self._is_on_sale(need), urgency[kind], unit_of[kind])
        order = np.lexsort((first, bulk, *ranks))
        self.need, kind = need[order], kind[order]
        self.mask, self.rule_set, self.priority, self.gang = np.ascontiguousarray(table[kind, 1:].T)
        group_of = np.argsort(order)[group_of]
        self.pods = [
            pod
            for alike_pods in np.argsort(group_of, kind="stable").tolist()
            for pod in pod_classes.replicas[alike_pods]
        ]
        self.count = np.bincount(group_of, list(map(len, pod_classes.replicas))).astype(np.int64)
        self.start = np.cumsum(self.count) - self.count
        ends = [0, *accumulate(np.bincount(unit_of[kind]).tolist())]
        rows = [
            (kind, ends[u], ends[u + 1], domain_set, domain)
            for u, (kind, domain_set, domain) in enumerate(units)
        ]
        self.units = np.array(rows, UNIT)

    def _mask(self, pod: Pod) -> int:
        if pod.problem or pod.spec.unmodelled:
            return 0
        mask = self._limit_table.within & ~self._sizing.overfull_for(pod)
        for _, passing in self._shapes.filters(pod.spec, pod.volumes):
            mask &= passing
        return mask & ~self._shapes.all_offers if below_cutoff(self._problem, pod) else mask

    def _bulk(self, need: Ints) -> Floats:
        """Each group's largest request, as a share of what all shapes have."""
        total = self._sizing.free.sum(axis=0, dtype=float)
        return np.asarray((need / (total + 1)).max(axis=1, initial=0))

    def _is_on_sale(self, need: Ints) -> Ints:
        """A group that asks for more than any offering has goes first, since only hosts can hold it."""
        most = self._sizing.free[: self._shapes.offers].max(axis=0, initial=0)
        return np.asarray((need <= most).all(axis=1), np.int64)

    def _scarcity(self, need: Ints) -> list[Ints]:
        """Devices go first and largest first, or plain pods would take the room beside them."""
        return [-need[:, column] for column, name in enumerate(self._sizing.names) if is_extended(name)]

    def _units(self, kinds: list[tuple[int, ...]]) -> tuple[list[tuple[int, int, int]], Ints, Ints]:
        """The units in order, as kind, domain set and domain; and by kind of pod, its unit and urgency."""
        topology, gangs = self.topology, self._problem.gangs
        rule_sets, domain_set_of = list(topology.rule_sets), [each.domain_set for each in topology.counters]
        local = [each.key == keys.HOSTNAME for each in topology.domain_sets]
        traits = [_traits(pod_rules, domain_set_of, local) for pod_rules in rule_sets]
        top: dict[int, int] = defaultdict(lambda: -NEVER)
        for _, _, _, priority, gang in kinds:
            top[gang] = max(top[gang], priority)
        # Gangs keep their given order, so each ranks with the most urgent that comes after it.
        backwards = sorted(top, reverse=True)
        rank = dict(zip(backwards, accumulate((top[gang] for gang in backwards), max), strict=True))
        names, founded = [], {}
        for _, _, rule_set, priority, gang in kinds:
            affinity_group = traits[rule_set][1]
            if gang != NONE:
                names.append((-rank[gang], 0, gang))
            else:
                names.append((-priority, 2, 0) if affinity_group == NONE else (-priority, 1, affinity_group))
            if affinity_group != NONE:
                founded[names[-1]] = domain_set_of[affinity_group]
        units, numbers = [], {name: number for number, name in enumerate(sorted(set(names)))}
        for name in numbers:
            whole = gangs[name[2]] if name[1] == 0 else None
            if whole and (key := whole.topology_key):
                kind = FENCED_GANG if whole.topology_required else GANG
                units.append((kind, topology.domain_set(key), self._domain(key, whole.topology_value)))
            else:
                units.append(((GANG, AFFINITY_GROUP, LOOSE)[name[1]], founded.get(name, NONE), NONE))
        widest = max(each.bit_count() for each in self.masks)
        narrow = [2 * each.bit_count() <= widest for each in self.masks]
        urgency = [2 * traits[rule_set][0] + (not narrow[mask]) for _, mask, rule_set, _, _ in kinds]
        return units, ints([numbers[name] for name in names]), ints(urgency)

    def _domain(self, key: str, value: str) -> int:
        """The number of a domain: NONE if none is named, and NEVER if no node can have it."""
        if not value:
            return NONE
        if key == keys.HOSTNAME:
            values = [node.labels.get(key, "") for node in self._shapes.host_table.nodes]
        else:
            values = self._shapes.ranked(key)[1]
        return values.index(value) if value in values else NEVER


def _traits(pod_rules: PodRules, domain_set_of: list[int], local: list[bool]) -> tuple[int, int]:
    """How early a pod must go for its rules to be met, and the counter of the affinity group it may start."""
    # Those that others count go last, where they upset nobody and are free to move.
    urgency, affinity_group = _ONLY_COUNTED if pod_rules.adds and not pod_rules.rules else _OTHER, NONE
    for rule in pod_rules.rules:
        if rule.kind == ATTRACT:
            closely = local[domain_set_of[rule.counter]]
            urgency = min(urgency, _FOLLOWS_CLOSELY if closely else _FOLLOWS)
            if rule.own and (closely or affinity_group == NONE):
                affinity_group = rule.counter
        elif rule.kind == SPREAD and local[domain_set_of[rule.counter]]:
            urgency = min(urgency, _SPREADS_OVER_NODES)
    return urgency, affinity_group
