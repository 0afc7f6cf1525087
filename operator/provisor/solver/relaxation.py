"""An easier problem than the real one: pods may be cut, machines bought in parts, and most rules are gone."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from provisor.model import keys
from provisor.model.resources import MICROS
from provisor.solver.arrays import classes, distinct, ints, representatives, row_classes
from provisor.solver.encode import Encoding
from provisor.solver.kernels.choices import unbeaten
from provisor.solver.kernels.tables import LOCAL, NONE, PLENTY, REPEL, SPREAD, Bools, Floats, Ints

_MOST_CLIQUES = 16
_MOST_SLOT_SIZES = 6  # of each resource


class SideLimits(NamedTuple):
    """Limits on all machines together. One of `offer` takes `amount` of the `room` in `row`."""

    row: Ints
    offer: Ints
    amount: Floats
    room: Floats
    payable: Ints  # the rows that may be exceeded, at a price of 1 for each unit


def _side_limits(stock: Ints, supply: Ints, covered: Floats, prepaid: float, nodes: int) -> SideLimits:
    """One for each offering that can run out, one for what savings plans cover, and one for the nodes."""
    scarce, on_demand = np.flatnonzero(stock != NONE), np.flatnonzero(covered)
    supplies, row = np.unique(stock[scarce], return_inverse=True)
    counted, room = np.arange(len(stock) * (nodes < PLENTY)), supply[supplies].tolist()
    rows = [row, np.full(len(on_demand), len(room))]
    room += [prepaid] * bool(len(on_demand))
    rows.append(np.full(len(counted), len(room)))
    room += [nodes] * bool(len(counted))
    return SideLimits(
        np.concatenate(rows),
        np.concatenate([scarce, on_demand, counted]),
        np.concatenate([np.ones(len(scarce)), covered[on_demand], np.ones(len(counted))]),
        np.array(room, float),
        np.full(bool(len(on_demand)) * 1, len(supplies)),
    )


class Slots(NamedTuple):
    """Resources counted in whole slots of some size, with pods and machines both rounded down.

    A pod cannot be cut, so 15.9 CPUs are only three slots of 4. S kinds of slot.
    """

    need: Ints  # (G, S)
    free: Ints  # (U, S)
    host_free: Floats  # (S,)
    commonest: Bools  # (S,) of its resource

    def only(self, kinds: Bools) -> "Slots":
        return Slots(self.need[:, kinds], self.free[:, kinds], self.host_free[kinds], self.commonest[kinds])


def _slots(need: Ints, count: Floats, free: Ints, hosts: Ints) -> Slots:
    """Their sizes are the requests that make up the most of each resource."""
    columns, sizes = list[int](), list[int]()
    for column, asked in enumerate(need.T):
        amounts, kind = np.unique(asked, return_inverse=True)
        common = amounts[np.argsort(-np.bincount(kind, count * asked), kind="stable")[:_MOST_SLOT_SIZES]]
        sizes += common[common > 1].tolist()
        columns += [column] * (len(sizes) - len(columns))
    pods, offers, on_hosts = (each[:, columns] // ints(sizes) for each in (need, free, hosts))
    return Slots(pods, offers, on_hosts.sum(axis=0, dtype=float), np.diff(columns, prepend=NONE) != 0)


class Relaxation:
    """G kinds of pod, U offers and R resources. All hosts together are one more offer, which costs nothing.

    need     (G, R)
    count    (G,)
    mask     (G,)    equal where the same nodes admit the pods
    able     (G, U)  whether the offer admits and holds one
    free     (U, R)
    price    (U,)    what counts of it: nothing if `prepaid` covers it, and then `side` charges the excess
    listed   (U,)    the list price
    cliques  (G, Q)  pods of which one machine holds at most `caps`
    hosted   (G,)    how many of the kind the hosts could hold if they were the only ones
    """

    def __init__(self, encoding: Encoding, prepaid: float = 0.0) -> None:
        t, exact = encoding.tables, encoding.sizing.exact
        self._encoding = encoding
        need = encoding.unshared_need()[:, :exact]
        masks, mask = np.unique(t.mask, return_inverse=True)
        sets = np.unpackbits(t.masks[masks], axis=1, count=t.offers + t.hosts, bitorder="little").view(bool)
        covered = encoding.shapes.market.sold_as(keys.ON_DEMAND) & (prepaid > 0)
        offers = self._offers(sets[:, : t.offers], t.own_free[:, :exact], covered)
        cliques, self.caps = self._cliques(sets, mask)
        kind = classes([mask, row_classes(need), *cliques.T], len(mask))
        sample = representatives(kind)
        self.need, self.mask, self.cliques = need[sample], mask[sample], cliques[sample]
        self.count = np.bincount(kind, t.pods).astype(float)
        self.free, self.able = t.own_free[offers, :exact], sets[:, offers][self.mask]
        for column in range(exact):
            self.able &= self.need[:, column, None] <= self.free[:, column]
        self.listed = encoding.shapes.market.price[offers].astype(float)
        self.price = self.listed * ~covered[offers]
        self.side = _side_limits(
            t.stock[offers],
            t.supply,
            (self.listed - self.price) / MICROS,
            prepaid,
            encoding.limit_table.most_nodes,
        )
        self.hosted, useful = self._hosts(sets[:, t.offers :], t.free[t.offers :, :exact])
        self.host_free = useful.sum(axis=0, dtype=float)
        self.slots = _slots(self.need, self.count, self.free, useful)

    def _offers(self, sets: Bools, free: Ints, covered: Bools) -> Ints:
        """Zones and pools no longer tell offers apart, so fewer are worth buying."""
        t, market = self._encoding.tables, self._encoding.shapes.market
        # The solver's own choice of offers was made by costs, which need not be in the order of the bill.
        offers = (
            np.flatnonzero(sets.any(axis=0)) if covered.any() or market.rate.any() else np.sort(t.buckets)
        )
        offers = offers[np.lexsort((market.price[offers], covered[offers]))]
        merits, kept = np.ascontiguousarray(np.hstack([free, sets.T])), np.empty_like(offers)
        return kept[: unbeaten(offers, covered.astype(np.int64), merits, t.stock != NONE, kept)]

    def _hosts(self, sets: Bools, free: Ints) -> tuple[Floats, Ints]:
        hosted, useful = np.zeros(len(self.need)), np.zeros(len(free), bool)
        for kind in range(len(self.need) if len(free) else 0):
            held = how_many(self.need[kind], free) * sets[self.mask[kind]]
            hosted[kind] = held.sum(dtype=float)
            useful |= held > 0
        return hosted, free[useful]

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
        for daemon_set in distinct(t.daemon_set).tolist():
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
                        sets[distinct(mask[members]), : t.offers],
                    )
                    reached = offers.all(axis=0) & (t.own_free >= largest_pod).all(axis=1)
                    domains = max(1, len(distinct(domain[reached])))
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
