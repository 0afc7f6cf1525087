"""Narrow the offers to those worth buying for this demand. Like demands share the result."""

from typing import NamedTuple
from weakref import proxy
from zlib import crc32

import numpy as np

from provisor.model import keys
from provisor.solver.arrays import Numbering, classes, flattened, ints, starts, to_bits, unpacked
from provisor.solver.kernels.choices import unbeaten
from provisor.solver.kernels.tables import NONE, Bools, Ints
from provisor.solver.market import Market
from provisor.solver.topology import Domains


class Frozen:
    """An array as a key. It is not copied, and must not be changed."""

    def __init__(self, array: Ints) -> None:
        self.array = np.ascontiguousarray(array)
        self._hash = crc32(self.array.data) if array.size else 0

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frozen) and np.array_equal(self.array, other.array)


class PruningKey(NamedTuple):
    """All that decides which offers are kept. Its sets hold offers only."""

    free: Frozen
    usage: Frozen
    daemon_set: Frozen
    masks: frozenset[int]  # where pods may go
    likes: frozenset[int]
    domain_sets: frozenset[Domains]


class PrunedOffers:
    """The fields are those of `Tables` with the same names."""

    def __init__(self, market: Market, key: PruningKey) -> None:
        self._market: Market = proxy(market)  # It owns this, and must be free to go without a collection.
        self.own_free, self.own_usage = key.free.array, key.usage.array
        self.free, self.usage, self._daemon_set = self.own_free, self.own_usage, key.daemon_set.array
        self.cell = classes(
            [market.variant, self._daemon_set, *map(self._domains, key.domain_sets)], market.size
        )
        self._masks = unpacked(sorted(key.masks), market.size)
        self._wanted = np.asarray(self._masks.any(axis=0))
        kept = self._unbeaten(np.vstack([self._masks, unpacked(sorted(key.likes), market.size)]))
        peers: list[list[int]] = []
        self.lacks_peers = 0  # offers that cannot be listed with enough others
        self.needs_peers = any(
            rule.min_values > 1 for terms in market.pool_terms for rule in terms.requirements
        )
        if self.needs_peers:
            peers = self._add_peers(kept)
            self.peer_start, self.peers = flattened(peers)
        else:
            self.peer_start, self.peers = np.zeros(market.size + 1, np.int64), ints([])
        self._arrange(np.sort(kept), peers)

    def _domains(self, domain_set: Domains) -> Ints:
        inside = unpacked([domain_set.shapes], self._market.size)[0]
        return np.where(
            inside,
            0 if domain_set.key == keys.HOSTNAME else self._market.index.ranked(domain_set.key)[0],
            NONE,
        )

    def _unbeaten(self, sets: Bools) -> Ints:
        wanted = np.flatnonzero(self._wanted)
        # Numbers of 16 bits or fewer are sorted in linear time.
        cells = self.cell[wanted].astype(np.min_scalar_type(self.cell.max(initial=0)))
        order = wanted[np.argsort(cells, kind="stable")]
        merits = np.ascontiguousarray(np.hstack([self.own_free, -self.own_usage, sets.T]))
        kept = np.empty_like(order)
        return kept[: unbeaten(order, self.cell, merits, self._market.stock[0] != NONE, kept)]

    def _arrange(self, kept: Ints, peers: list[list[int]]) -> None:
        """Buckets are numbered by their cheapest offer, which nothing but names and prices decides."""
        numbers, cells = Numbering[object](), self.cell[kept].tolist()
        if peers:
            cells = [(self.cell[offer], frozenset(self.cell[peers[offer]].tolist())) for offer in kept]
        bucket = ints([numbers[cell] for cell in cells])
        self.buckets = kept[np.argsort(bucket, kind="stable")]
        self.bucket_start = starts(np.bincount(bucket).tolist())
        self.bucket, self.position = np.full((2, self._market.size), NONE)
        self.bucket[kept], self.position[self.buckets] = bucket, np.arange(len(kept))

    def _add_peers(self, kept: Ints) -> list[list[int]]:
        """Give each offer others that cover its pool's minValues, and shrink it to what they all hold."""
        peers: list[list[int]] = [[] for _ in range(self._market.size)]
        self.free, self.usage = self.own_free.copy(), self.own_usage.copy()
        for offer in kept.tolist():
            found = self._peers_of(offer)
            if found is None:
                self.lacks_peers |= 1 << offer
            elif found:
                peers[offer] = found
                self.free[offer] = self.own_free[[offer, *found]].min(axis=0)
                self.usage[offer] = self.own_usage[[offer, *found]].max(axis=0)
        return peers

    def _peers_of(self, offer: int) -> list[int] | None:
        market = self._market
        rules = [rule for rule in market.pool_terms[market.pool[offer]].requirements if rule.min_values > 1]
        if not rules:
            return []
        same_cell = self.cell == self.cell[offer]
        # A cheaper peer would come first in the list, and only the planned offer's stock is counted.
        able = (
            self._wanted
            & (market.variant == market.variant[offer])
            & (self._daemon_set == self._daemon_set[offer])
        )
        able &= ((market.stock[0] == NONE) | (market.cost > market.cost[offer])) & (
            same_cell | (self._daemon_set == 0)
        )
        others = np.flatnonzero(able)
        lost = (~self._masks[self._masks[:, offer]][:, others]).sum(axis=0)
        kept = np.minimum(self.own_free[others] + 1, self.own_free[offer] + 1) / (self.own_free[offer] + 1)
        others = others[np.lexsort((-kept.prod(axis=1), lost, ~same_cell[others]))]
        chosen = [offer]
        for rule in rules:
            values = market.index.ranked(rule.key)[0]
            covered = set(values[chosen].tolist()) | {NONE}
            for other, value in zip(others.tolist(), values[others].tolist(), strict=True):
                if len(covered) > rule.min_values:
                    break
                if value not in covered:
                    covered.add(value)
                    chosen.append(other)
            if len(covered) <= rule.min_values:
                return None
        return chosen[1:]

    def allowed(self, shapes: int) -> int:
        """A set of shapes, less the offers that cannot have their peers within it."""
        if not self.needs_peers:
            return shapes
        inside = unpacked([shapes & self._market.index.all], self._market.size)[0]
        outside = np.concatenate([[0], np.cumsum(~inside[self.peers])])
        return shapes & ~self.lacks_peers & ~to_bits(np.diff(outside[self.peer_start]) > 0)


def prune(market: Market, key: PruningKey) -> PrunedOffers:
    """The result is kept by the market, and goes with it."""
    pruned: PrunedOffers = market.pruned.get(key, market.size, lambda: PrunedOffers(market, key))
    return pruned
