"""Narrow the offers to those worth buying for this demand. Like demands get the same shelf, so it is kept."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from provisor.model import keys
from provisor.solver.arrays import Numbering, classes, flattened, ints, starts, to_bits, unpacked
from provisor.solver.kernels.choices import unbeaten
from provisor.solver.kernels.tables import NONE, Bools, Ints
from provisor.solver.market import Market
from provisor.solver.ties import View


class Frozen(NamedTuple):
    """An array as a key."""

    data: bytes
    shape: tuple[int, ...]

    @staticmethod
    def of(array: Ints) -> "Frozen":
        return Frozen(array.tobytes(), array.shape)

    def thawed(self) -> Ints:
        return np.frombuffer(self.data, np.int64).reshape(self.shape).copy()


class Question(NamedTuple):
    """All that decides a shelf. Its sets hold offers only."""

    market: Market
    free: Frozen
    usage: Frozen
    crew: Frozen
    masks: frozenset[int]  # where pods may go
    likes: frozenset[int]
    views: frozenset[View]


class Shelf:
    """The fields are those of `Tables` with the same names."""

    def __init__(self, question: Question) -> None:
        market = self._market = question.market
        self.own_free, self.own_usage = question.free.thawed(), question.usage.thawed()
        self.free, self.usage, self._crew = self.own_free, self.own_usage, question.crew.thawed()
        self.cell = classes([market.variant, self._crew, *map(self._domains, question.views)], market.size)
        self._masks = unpacked(sorted(question.masks), market.size)
        self._wanted = np.asarray(self._masks.any(axis=0))
        kept = self._unbeaten(np.vstack([self._masks, unpacked(sorted(question.likes), market.size)]))
        escorts: list[list[int]] = []
        self.lonely = 0  # offers that cannot be listed with enough others
        self.escorted = any(rule.min_values > 1 for seller in market.sellers for rule in seller.requirements)
        if self.escorted:
            escorts = self._escort(kept)
            self.escort_start, self.escorts = flattened(escorts)
        else:
            self.escort_start, self.escorts = np.zeros(market.size + 1, np.int64), ints([])
        self._arrange(np.sort(kept), escorts)

    def _domains(self, view: View) -> Ints:
        inside = unpacked([view.shapes], self._market.size)[0]
        return np.where(
            inside, 0 if view.key == keys.HOSTNAME else self._market.index.ranked(view.key)[0], NONE
        )

    def _unbeaten(self, sets: Bools) -> Ints:
        wanted = np.flatnonzero(self._wanted)
        order = wanted[np.argsort(self.cell[wanted], kind="stable")]
        merits = np.ascontiguousarray(np.hstack([self.own_free, -self.own_usage, sets.T]))
        kept = np.empty_like(order)
        return kept[: unbeaten(order, self.cell, merits, self._market.stock[0] != NONE, kept)]

    def _arrange(self, kept: Ints, escorts: list[list[int]]) -> None:
        """Aisles are numbered by their cheapest offer, which nothing but names and prices decides."""
        numbers, cells = Numbering[object](), self.cell[kept].tolist()
        if escorts:
            cells = [(self.cell[offer], frozenset(self.cell[escorts[offer]].tolist())) for offer in kept]
        aisle = ints([numbers[cell] for cell in cells])
        self.aisles = kept[np.argsort(aisle, kind="stable")]
        self.aisle_start = starts(np.bincount(aisle).tolist())
        self.aisle, self.position = np.full((2, self._market.size), NONE)
        self.aisle[kept], self.position[self.aisles] = aisle, np.arange(len(kept))

    def _escort(self, kept: Ints) -> list[list[int]]:
        """Give each offer others that cover its pool's minValues, and shrink it to what they all hold."""
        escorts: list[list[int]] = [[] for _ in range(self._market.size)]
        self.free, self.usage = self.own_free.copy(), self.own_usage.copy()
        for offer in kept.tolist():
            found = self._escorts_of(offer)
            if found is None:
                self.lonely |= 1 << offer
            elif found:
                escorts[offer] = found
                self.free[offer] = self.own_free[[offer, *found]].min(axis=0)
                self.usage[offer] = self.own_usage[[offer, *found]].max(axis=0)
        return escorts

    def _escorts_of(self, offer: int) -> list[int] | None:
        market = self._market
        rules = [rule for rule in market.sellers[market.pool[offer]].requirements if rule.min_values > 1]
        if not rules:
            return []
        same_cell = self.cell == self.cell[offer]
        # A cheaper escort would come first in the list, and only the planned offer's stock is counted.
        able = self._wanted & (market.variant == market.variant[offer]) & (self._crew == self._crew[offer])
        able &= ((market.stock[0] == NONE) | (market.cost > market.cost[offer])) & (
            same_cell | (self._crew == 0)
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
        """A set of shapes, less the offers that cannot be escorted within it."""
        if not self.escorted:
            return shapes
        inside = unpacked([shapes & self._market.index.all], self._market.size)[0]
        outside = np.concatenate([[0], np.cumsum(~inside[self.escorts])])
        return shapes & ~self.lonely & ~to_bits(np.diff(outside[self.escort_start]) > 0)


shelf_for = lru_cache(maxsize=64)(Shelf)
