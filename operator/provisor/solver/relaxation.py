"""An easier problem than the real one: pods may be cut, machines bought in parts, and most rules are gone."""

from collections import defaultdict

import numpy as np

from provisor.solver.arrays import classes, representatives, row_classes
from provisor.solver.encode import Encoding
from provisor.solver.kernels.choices import unbeaten
from provisor.solver.kernels.tables import LOCAL, NONE, PLENTY, REPEL, SPREAD, Bools, Floats, Ints

_MOST_CLIQUES = 16


class Relaxation:
    """G kinds of pod, U offers and R resources. All hosts together are one more offer, which costs nothing.

    need     (G, R)
    count    (G,)
    mask     (G,)    equal where the same nodes admit the pods
    able     (G, U)  whether the offer admits and holds one
    free     (U, R)
    price    (U,)
    cliques  (G, Q)  pods of which one machine holds at most `caps`
    hosted   (G,)    how many of the kind the hosts could hold if they were the only ones
    """

    def __init__(self, encoding: Encoding) -> None:
        t, exact = encoding.tables, encoding.sizing.exact
        self._encoding = encoding
        need = encoding.unshared_need()[:, :exact]
        masks, mask = np.unique(t.mask, return_inverse=True)
        sets = np.unpackbits(t.masks[masks], axis=1, count=t.offers + t.hosts, bitorder="little").view(bool)
        offers = self._offers(sets[:, : t.offers], t.own_free[:, :exact])
        cliques, self.caps = self._cliques(sets, mask)
        kind = classes([mask, row_classes(need), *cliques.T], len(mask))
        sample = representatives(kind)
        self.need, self.mask, self.cliques = need[sample], mask[sample], cliques[sample]
        self.count = np.bincount(kind, t.pods)
        self.free, self.able = t.own_free[offers, :exact], sets[:, offers][self.mask]
        for column in range(exact):
            self.able &= self.need[:, column, None] <= self.free[:, column]
        self.price = encoding.shapes.market.price[offers].astype(float)
        self.hosted, self.host_free = self._hosts(sets[:, t.offers :], t.free[t.offers :, :exact])

    def _offers(self, sets: Bools, free: Ints) -> Ints:
        """Zones and pools no longer tell offers apart, so fewer are worth buying."""
        offers = np.sort(self._encoding.tables.buckets)
        offers = offers[np.argsort(self._encoding.shapes.market.price[offers], kind="stable")]
        merits, kept = np.ascontiguousarray(np.hstack([free, sets.T])), np.empty_like(offers)
        return kept[
            : unbeaten(offers, np.zeros(len(free), np.int64), merits, np.zeros(len(free), bool), kept)
        ]

    def _hosts(self, sets: Bools, free: Ints) -> tuple[Floats, Floats]:
        hosted, useful = np.zeros(len(self.need)), np.zeros(len(free), bool)
        for kind in range(len(self.need) if len(free) else 0):
            held = how_many(self.need[kind], free) * sets[self.mask[kind]]
            hosted[kind] = held.sum(dtype=float)
            useful |= held > 0
        return hosted, free[useful].sum(axis=0, dtype=float)

    def _cliques(self, sets: Bools, mask: Ints) -> tuple[Bools, Floats]:
        """The sets of groups that force the most machines, with the cap of each."""
        t, rule_sets = self._encoding.tables, self._encoding.rule_sets
        pods = np.bincount(t.rule_set, t.pods, len(rule_sets)).tolist()
        totals = np.bincount(t.seeds[:, 0], t.seeds[:, 2], len(t.counter_domain_set)).astype(float)
        readers: dict[tuple[int, int, int], list[int]] = defaultdict(list)
        for index, pod_rules in enumerate(rule_sets):
            totals[list(pod_rules.adds)] += pods[index]
            for rule in pod_rules.rules:
                if rule.kind in (REPEL, SPREAD) and rule.counter in pod_rules.adds:
                    readers[rule.counter, rule.kind, rule.amount].append(index)
        for daemon_set in np.unique(t.daemon_set).tolist():
            totals[list(rule_sets[daemon_set].adds)] = np.inf
        largest = sorted(readers, key=lambda key: -sum(pods[each] for each in readers[key]) / key[2])
        found: dict[bytes, tuple[float, Bools, float]] = {}
        for counter, kind, skew in largest[: 4 * _MOST_CLIQUES]:
            members, cap = np.isin(t.rule_set, readers[counter, kind, skew]), float(skew)
            if (key := t.domain_set_key[t.counter_domain_set[counter]]) != LOCAL:
                domain = t.domain[key, : t.offers]
                if kind == SPREAD:
                    largest_pod, offers = (
                        t.need[members].max(axis=0),
                        sets[np.unique(mask[members]), : t.offers],
                    )
                    reached = offers.all(axis=0) & (t.own_free >= largest_pod).all(axis=1)
                    domains = max(1, len(np.unique(domain[reached])))
                    # The fullest domain has at most `skew` more than each of the others.
                    cap = float(np.floor((totals[counter] + (domains - 1) * skew) / domains))
                elif (domain == NONE).any():
                    continue
            machines = t.pods[members].sum() / cap
            if machines > found.get(members.tobytes(), (1.0,))[0]:
                found[members.tobytes()] = machines, members, cap
        best = sorted(found.values(), key=lambda each: -each[0])[:_MOST_CLIQUES]
        columns = np.array([members for _, members, _ in best], bool).reshape(len(best), len(t.rule_set))
        return columns.T, np.array([cap for _, _, cap in best])


def how_many(need: Ints, free: Ints) -> Ints:
    """How many of one pod each node holds."""
    return np.asarray((free[:, need > 0] // need[need > 0]).min(axis=1, initial=PLENTY))
