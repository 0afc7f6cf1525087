"""State a placement as a packing problem whose every solution keeps the rules between pods.

Each pod keeps its turn in the order, and its domain wherever a counter would notice. What remains concerns
one node: caps on its counters, and pods that must stay with the one that they followed.
"""

from collections import defaultdict

import numpy as np

from provisor.solver.arrays import Numbering, classes, distinct, ints, representatives, row_classes, starts
from provisor.solver.encode import Encoding
from provisor.solver.kernels.packing_arrays import LINK, PackingProblem
from provisor.solver.kernels.tables import (
    ATTRACT,
    LIKE_APART,
    LIKE_NEAR,
    LIKE_SHAPES,
    LOCAL,
    NEVER,
    NONE,
    PLENTY,
    REPEL,
    SHARE,
    SPREAD,
    Bools,
    Bytes,
    Floats,
    Ints,
    Records,
    State,
)
from provisor.solver.topology import PORT, SHARED

Link = tuple[int, int, int, int, int]  # one row of `packing.LINK`
_MOST_HOSTS = 64
_LEADERS_COMPARED = 4
_MOST_COMPARED = 256  # sets of bins; beyond it each is priced by its own demand alone


class Items:
    """`steps` are the placements that may move, `item` says what each is, and `bins` are shapes."""

    def __init__(self, encoding: Encoding, state: State, log: Records) -> None:
        self._encoding, self._state, self._t = encoding, state, encoding.tables
        t, self._log = encoding.tables, log
        self._local = (t.domain_set_key[t.counter_domain_set] == LOCAL).tolist()
        self._roaming, self._read_until = self._roaming_rule_set(), self._last_readers()
        self.steps, hosts, host_free = self._movable()
        self.bins = np.concatenate([t.offers + hosts, self._offers()])
        self._hosts = len(hosts)
        free = np.vstack([host_free, t.free[self.bins[len(hosts) :]]])
        self.group, self.site = log["group"][self.steps], log["site"][self.steps]
        rule_set = t.rule_set[self.group]
        self._links = Numbering[tuple[Link, ...]]()
        links, need = self._links_of(rule_set), encoding.unshared_need()[self.group]
        self._rows = Numbering[bytes]()
        fits = self._fits(rule_set, need, free)
        size = row_classes(t.need)[self.group]
        # A pod that is tied to an earlier one is no item of its own, and goes wherever its `root` does.
        self.root = self._roots(rule_set)
        self._merge(need, size, fits, links)
        self.heads = np.flatnonzero(self.root == np.arange(len(self.root)))
        self.item = classes([size[self.heads], fits[self.heads], links[self.heads]], len(self.heads))
        sample = self.heads[representatives(self.item)]
        admits = np.frombuffer(bytearray().join(self._rows), bool).reshape(-1, len(self.bins))
        tables = list(self._links)
        listed = [tables[each] for each in links[sample].tolist()]
        self.room, draw_start, draws = self._draws()
        self.packing = PackingProblem(
            need=need[sample],
            fits=fits[sample],
            link_start=starts(map(len, listed)),
            links=np.array([link for each in listed for link in each], LINK),
            admits=admits,
            set_start=starts(admits.sum(axis=1).tolist()),
            sets=np.nonzero(admits)[1].copy(),
            demand=_demand(admits, fits[self.heads], need[self.heads]),
            free=free,
            cost=np.concatenate([np.zeros(len(hosts), np.int64), t.cost[self.bins[len(hosts) :]]]),
            draw_start=draw_start,
            draws=draws,
        )

    def _roaming_rule_set(self) -> Bools:
        """Whose pods may move to and from hosts, which is not so for any that a selector counts or steers."""
        plain = [each.role in (PORT, SHARED) for each in self._encoding.groups.topology.counters]
        return np.array(
            [
                pod_rules.fence == NONE
                and all(plain[counter] for counter in pod_rules.adds)
                and all(rule.kind in (REPEL, SHARE) and plain[rule.counter] for rule in pod_rules.rules)
                for pod_rules in self._encoding.rule_sets
            ]
        )

    def _movable(self) -> tuple[Ints, Ints, Ints]:
        """The steps, and the roomiest hosts with the room that the other steps leave on them."""
        t, group, site = self._t, self._log["group"], self._log["site"]
        roams, bought = self._roaming[t.rule_set[group]], site >= t.hosts
        if not (t.hosts and (roams & bought).any()):
            return np.flatnonzero(bought), ints([]), t.free[:0]
        free = t.free[t.offers :].copy()
        np.subtract.at(free, site[~roams & ~bought], t.need[group[~roams & ~bought]])
        need = t.need[group[roams & bought]]
        masks = np.bitwise_or.reduce(t.masks[distinct(t.mask[group[roams & bought]])])
        useful = np.unpackbits(masks, bitorder="little")[t.offers : t.offers + t.hosts].view(bool)
        hosts = np.flatnonzero(useful & (free >= need.min(axis=0)).all(axis=1))
        roominess = (free[hosts] / (need.mean(axis=0) + 1e-9) + PLENTY * ~need.any(axis=0)).min(
            axis=1, initial=PLENTY
        )
        hosts = np.sort(hosts[np.argsort(-roominess, kind="stable")[:_MOST_HOSTS]])
        return np.flatnonzero(bought | (roams & np.isin(site, hosts))), hosts, free[hosts]

    def _offers(self) -> Ints:
        """The pruned offers, less any that would add a domain to a spread that can bear no more."""
        t, offers = self._t, np.sort(self._t.buckets)
        for domain_set in np.flatnonzero(
            (self._state.relied != NEVER) & (t.domain_set_key != LOCAL)
        ).tolist():
            domain = self._domains(domain_set, offers)
            offers = offers[(domain == NONE) | (self._state.born[domain_set, domain] != NEVER)]
        return offers

    def _inside(self, masks: Bytes, mask: int, shapes: Ints) -> Bools:
        return np.asarray(masks[mask][shapes >> 3] >> (shapes & 7) & 1, bool)

    def _domains(self, domain_set: int, shapes: Ints) -> Ints:
        t = self._t
        domain = (
            0 if t.domain_set_key[domain_set] == LOCAL else t.domain[t.domain_set_key[domain_set]][shapes]
        )
        return np.where(self._inside(t.masks, t.domain_set_mask[domain_set], shapes), domain, NONE)

    def _fits(self, rule_set: Ints, need: Ints, free: Ints) -> Ints:
        """For each step, the set of bins that it may move to."""
        t, rule_sets = self._t, self._encoding.rule_sets
        shape, mask = self._state.shape[self.site], t.mask[self.group]
        pins, start, domain_set_of = t.pins.tolist(), t.pin_start.tolist(), t.counter_domain_set.tolist()
        kinds, early, late = Numbering[tuple[bool, bool, tuple[int, ...], tuple[int, ...]]](), [], []
        for index, (pod_rules, roams) in enumerate(zip(rule_sets, self._roaming.tolist(), strict=True)):
            domain_sets = tuple(pins[start[index] : start[index + 1]])
            own = {
                pod_rules.fence,
                *(domain_set_of[rule.counter] for rule in pod_rules.rules if rule.kind != LIKE_SHAPES),
            }
            likes = (
                tuple(rule.counter for rule in pod_rules.rules if rule.kind == LIKE_SHAPES) if t.pay else ()
            )
            early.append(kinds[roams, bool(pod_rules.rules), domain_sets, likes])
            late.append(
                kinds[roams, bool(pod_rules.rules), tuple(filter(own.__contains__, domain_sets)), likes]
            )
        kind = np.where(self._is_read(rule_set, False), ints(early)[rule_set], ints(late)[rule_set])
        place = np.concatenate([t.bucket, np.full(t.hosts, NONE)])[shape]
        alike = classes([mask, kind, shape if t.pay else place, *(need > 0).T], len(mask))
        offers, first_offer, rows = self.bins[self._hosts :], self._hosts, []
        domains: dict[int, Ints] = {}
        details = list(kinds)
        for step in representatives(alike).tolist():
            roams, has_rules, domain_sets, likes = details[kind[step]]
            row = self._inside(t.allowed, mask[step], self.bins) & (free[:, need[step] > 0] > 0).all(axis=1)
            row[:first_offer] &= roams
            on_offers = row[first_offer:]
            if shape[step] >= t.offers:
                on_offers &= t.weight[offers] == t.weight[offers][on_offers].max(initial=-NEVER)
            else:
                on_offers &= t.weight[offers] == t.weight[shape[step]]
                if has_rules:
                    on_offers &= t.daemon_set[offers] == t.daemon_set[shape[step]]
                here = np.searchsorted(offers, shape[step])
                for domain_set in domain_sets:
                    if domain_set not in domains:
                        domains[domain_set] = self._certain_domains(domain_set, offers)
                    on_offers &= domains[domain_set] == domains[domain_set][here]
                for liked in likes:
                    inside = self._inside(t.masks, liked, offers)
                    on_offers &= inside | ~inside[here]
            rows.append(self._rows[row.tobytes()])
        return ints(rows)[alike]

    def _certain_domains(self, domain_set: int, offers: Ints) -> Ints:
        """Each offer's domain, or NEVER where a peer lies in another."""
        t, domains = self._t, self._domains(domain_set, offers)
        if len(t.peers):
            owner = np.repeat(np.arange(t.offers), np.diff(t.peer_start))
            domains[
                np.isin(offers, owner[self._domains(domain_set, owner) != self._domains(domain_set, t.peers)])
            ] = NEVER
        return domains

    def _last_readers(self) -> dict[int, int]:
        """For each counter, the last step that a change in it could upset."""
        t, last = self._t, np.full(len(self._encoding.rule_sets), NONE)
        last[t.rule_set[self._log["group"]]] = np.arange(len(self._log))
        found: dict[int, int] = {}
        for pod_rules, step in zip(self._encoding.rule_sets, last.tolist(), strict=True):
            for rule in pod_rules.rules if step != NONE else ():
                if rule.kind in (SPREAD, ATTRACT):
                    found[rule.counter] = max(step, found.get(rule.counter, NONE))
                elif rule.kind in (REPEL, SHARE) or (t.pay and rule.kind != LIKE_SHAPES):
                    found[rule.counter] = NEVER
        return found

    def _is_read(self, rule_set: Ints, local: bool) -> Bools:
        """For each step, whether a later one reads a counter that it adds to, local or else wide."""
        until = [
            max(
                (self._read_until.get(each, NONE) for each in pod_rules.adds if self._local[each] == local),
                default=NONE,
            )
            for pod_rules in self._encoding.rule_sets
        ]
        return self.steps <= ints(until)[rule_set]

    def _links_of(self, rule_set: Ints) -> Ints:
        rule_sets, local = self._encoding.rule_sets, self._local
        capping = (REPEL, SPREAD, SHARE, LIKE_APART) if self._t.pay else (REPEL, SPREAD, SHARE)
        caps = [
            [rule for rule in pod_rules.rules if rule.kind in capping and local[rule.counter]]
            for pod_rules in rule_sets
        ]
        capped = {rule.counter for rules in caps for rule in rules}
        late, early = [], []
        for pod_rules, rules in zip(rule_sets, caps, strict=True):
            reads = [
                (rule.counter, 0, NEVER, rule.detail, rule.amount)
                if rule.kind == SHARE
                else (rule.counter, 0, rule.own if rule.kind == REPEL else rule.amount, NONE, 0)
                for rule in rules
            ]
            adds = [(counter, 1, NEVER, NONE, 0) for counter in pod_rules.adds if counter in capped]
            late.append(self._links[_joined(reads)])
            early.append(self._links[_joined(reads + adds)] if adds else late[-1])
        return np.where(self._is_read(rule_set, True), ints(early)[rule_set], ints(late)[rule_set])

    def _roots(self, rule_set: Ints) -> Ints:
        t, rule_sets, local = self._t, self._encoding.rule_sets, self._local
        root = np.arange(len(rule_set))
        following = (ATTRACT, LIKE_NEAR) if t.pay else (ATTRACT,)
        reads = [
            [rule.counter for rule in pod_rules.rules if rule.kind in following and local[rule.counter]]
            for pod_rules in rule_sets
        ]
        followed = set[int]().union(*reads)
        adds = [list(followed.intersection(pod_rules.adds)) for pod_rules in rule_sets]
        for index, pod_rules in enumerate(rule_sets):
            if pod_rules.fence != NONE and t.domain_set_key[pod_rules.fence] == LOCAL:
                reads[index].append(NONE)
                adds[index].append(NONE)
        involved = np.flatnonzero(
            np.array([bool(one or other) for one, other in zip(reads, adds, strict=True)])[rule_set]
        )
        leaders: dict[tuple[int, int], list[int]] = defaultdict(list)
        size: dict[int, int] = {}
        parent: dict[int, int] = {}

        def find(step: int) -> int:
            while parent[step] != step:
                step = parent[step]
            return step

        for step, pod_rules_index, site in zip(
            involved.tolist(), rule_set[involved].tolist(), self.site[involved].tolist(), strict=True
        ):
            parent[step], size[step] = step, 1
            for counter in reads[pod_rules_index]:
                if near := leaders.get((site, counter)):
                    own, other = find(step), min(map(find, near[-_LEADERS_COMPARED:]), key=size.__getitem__)
                    parent[own], size[other] = other, size[other] + size[own]
            for counter in adds[pod_rules_index]:
                leaders[site, counter].append(step)
        root[involved] = [find(step) for step in parent]
        return root

    def _merge(self, need: Ints, size: Ints, fits: Ints, links: Ints) -> None:
        """Give each root the needs and the rules of all that are tied to it."""
        tied = np.flatnonzero(self.root != np.arange(len(self.root)))
        if not len(tied):
            return
        np.add.at(need, self.root[tied], need[tied])
        size[self.root[tied]] = size.max() + 1 + self.root[tied]
        rows, tables = list(self._rows), list(self._links)
        for root, row, link in zip(
            self.root[tied].tolist(), fits[tied].tolist(), links[tied].tolist(), strict=True
        ):
            if row != fits[root]:
                both = np.frombuffer(rows[row], bool) & np.frombuffer(rows[fits[root]], bool)
                fits[root] = self._rows[both.tobytes()]
                rows += [both.tobytes()] * (len(self._rows) - len(rows))
            if tables[link]:
                joined = _joined([*tables[link], *tables[links[root]]])
                links[root] = self._links[joined]
                tables += [joined] * (len(self._links) - len(tables))

    def _draws(self) -> tuple[Ints, Ints, Ints]:
        """The room in each limit, supply and host, and how much of which each bin takes."""
        t, offers = self._t, self.bins[self._hosts :]
        room = np.concatenate([t.room.ravel(), t.supply, np.ones(self._hosts, np.int64)])
        if not len(room):
            return room, np.zeros(len(self.bins) + 1, np.int64), np.zeros((0, 2), np.int64)
        bins, kinds = np.arange(self._hosts, len(self.bins)), t.room.shape[1]
        one = np.ones(len(self.bins), np.int64)
        parts = [
            (np.arange(self._hosts), np.arange(len(room) - self._hosts, len(room)), one[: self._hosts]),
            (bins, t.room.size + t.stock[offers], (t.stock[offers] != NONE).astype(np.int64)),
        ]
        for k in range(kinds):
            parts.append((bins, t.pool[offers] * kinds + k, t.usage[offers, k]))
            parts.append((bins, one[self._hosts :] * (t.room.size - kinds + k), t.usage[offers, k]))
        table = np.hstack([np.array(part) for part in parts]).T
        table = table[table[:, 2] > 0]
        table = table[room[table[:, 1]] < PLENTY]
        table = table[np.argsort(table[:, 0], kind="stable")]
        return room, np.searchsorted(table[:, 0], np.arange(len(self.bins) + 1)), table[:, 1:].copy()


def _joined(links: list[Link]) -> tuple[Link, ...]:
    """One link for each counter."""
    found: dict[int, Link] = {}
    for link in links:
        counter, adds, cap, column, amount = found.get(link[0], (link[0], 0, NEVER, NONE, 0))
        found[counter] = (
            counter,
            adds + link[1],
            min(cap, link[2]),
            max(column, link[3]),
            max(amount, link[4]),
        )
    return tuple(sorted(found.values()))


def _demand(admits: Bools, fits: Ints, need: Ints) -> Floats:
    own = np.zeros((len(admits), need.shape[1]))
    for column in range(need.shape[1]):
        own[:, column] = np.bincount(fits, need[:, column], len(admits))
    if len(admits) > _MOST_COMPARED:
        return own
    sets = np.packbits(admits, axis=1)
    within = np.asarray(~(sets[None] & ~sets[:, None]).any(axis=2))
    return np.asarray((within[:, :, None] * own[None]).sum(axis=1))
