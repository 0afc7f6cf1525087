"""Limits as columns: one for each resource that any limit names, then nodes, then cost."""

from collections.abc import Iterator

import numpy as np

from provisor.model.plan import Problem
from provisor.model.resources import MICROS, Limits, micros, show
from provisor.solver.arrays import amounts, to_bits
from provisor.solver.kernels.tables import PLENTY, Ints
from provisor.solver.node_filters import Filter, Shapes

NODES, COST = "nodes", "costPerHour"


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
            self.usage[:, column] = (
                1 if name == NODES else market.price if name == COST else market.amount("capacity", name)
            )
        self.within = shapes.all  # the shapes that no limit rules out from the start
        for _, passing in self.filters(self.room, self.usage):
            self.within &= passing

    def filters(self, room: Ints, usage: Ints) -> Iterator[Filter]:
        for column, name in enumerate(self.names):
            for row, left in enumerate(room[:, column].tolist()):
                if self.room[row, column] < PLENTY:
                    over = to_bits(usage[:, column] > left)
                    whose = "the cluster's"
                    if row < len(self._market.pool_terms):
                        whose, over = "its", over & self._market.of_pool[row]
                    amount = f"{left / MICROS:g}" if name == COST else show(name, left)
                    yield f"{whose} limit on {name} ({amount} left)", ~over
