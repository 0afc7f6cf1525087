"""Limits as columns: one for each resource that any limit names, then nodes, then cost."""

from collections.abc import Iterator, Sequence

import numpy as np

from provisor.model import keys
from provisor.model.plan import Pool, Problem
from provisor.model.resources import CPU, MICROS, NODES, Limits, micros, show
from provisor.solver.arrays import amounts, to_bits
from provisor.solver.kernels.tables import PLENTY, Ints
from provisor.solver.node_filters import Filter, Shapes

COST = "costPerHour"
# Made-up resources, by which the solver limits itself. The second is in millionths.
SPOT_CPU, ON_DEMAND_COST = "spot cpu", "on-demand cost"


def _caps(limits: Limits) -> dict[str, int]:
    caps = dict(limits.resources)
    if limits.nodes is not None:
        caps[NODES] = limits.nodes
    if limits.cost is not None:
        caps[COST] = micros(min(limits.cost, PLENTY / MICROS))
    return caps


class LimitTable:
    def __init__(self, problem: Problem, shapes: Shapes) -> None:
        self._market = market = shapes.market
        caps = [*(_caps(pool.room) for pool in shapes.pools), _caps(problem.room)]
        self.names = sorted(set().union(*caps))
        self.room = amounts([[each.get(name, PLENTY) for name in self.names] for each in caps])
        self.usage = np.empty((market.size, len(self.names)), np.int64)
        for column, name in enumerate(self.names):
            self.usage[:, column] = self._usage(name)
        self.supply = self._supply(shapes.pools)
        self.within = shapes.all  # the shapes that no limit rules out from the start
        for _, passing in self.filters(self.room, self.usage):
            self.within &= passing

    @property
    def most_nodes(self) -> int:
        """How many machines all pools together may add."""
        if NODES not in self.names:
            return PLENTY
        *pools, cluster = self.room[:, self.names.index(NODES)].tolist()
        return int(min(sum(pools), cluster))

    def _usage(self, name: str) -> Ints | int:
        market = self._market
        if name == SPOT_CPU:
            return market.amount("capacity", CPU) * market.sold_as(keys.SPOT)
        if name == ON_DEMAND_COST:
            return market.price * market.sold_as(keys.ON_DEMAND)
        return 1 if name == NODES else market.price if name == COST else market.amount("capacity", name)

    def _supply(self, pools: Sequence[Pool]) -> Ints:
        """The market's, with no more of a spot offer than its Provisioner may add to that spot pool."""
        market, (stock, supply) = self._market, self._market.stock
        for at, pool in enumerate(pools):
            if pool.spot_pool_cpu is None:
                continue
            offers = np.flatnonzero((market.pool == at) & market.sold_as(keys.SPOT))
            most = np.maximum(1, pool.spot_pool_cpu // np.maximum(1, market.amount("capacity", CPU)[offers]))
            if had := {each[:2]: count for each, count in pool.spot_use.pools}:
                most -= [had.get(market.choice(offer).place[:2], 0) for offer in offers.tolist()]
            supply = supply.copy()
            np.minimum.at(supply, stock[offers], np.maximum(most, 0))
        return supply

    def filters(self, room: Ints, usage: Ints) -> Iterator[Filter]:
        for column, name in enumerate(self.names):
            for row, left in enumerate(room[:, column].tolist()):
                if self.room[row, column] < PLENTY:
                    over = to_bits(usage[:, column] > left)
                    whose = "the cluster's"
                    if row < len(self._market.pool_terms):
                        whose, over = "its", over & self._market.of_pool[row]
                    amount = (
                        f"{left / MICROS:g}"
                        if name == COST
                        else show(CPU if name == SPOT_CPU else name, left)
                    )
                    yield f"{whose} limit on {name} ({amount} left)", ~over
