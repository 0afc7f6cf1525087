"""A proven lower bound on the cost of any plan that places the same pods."""

import math

from msgspec.structs import replace

from provisor.model.plan import Plan, Problem
from provisor.model.resources import MICROS
from provisor.solver.encode import Encoding


def lower_bound(problem: Problem, plan: Plan) -> float:
    """Each resource that the hosts cannot supply costs at least its lowest price per unit."""
    if not plan.machines:
        return 0.0
    encoding = Encoding(replace(problem, pods=tuple(each.pod for each in plan.placements), gangs=()))
    t, sizing, price = encoding.tables, encoding.sizing, encoding.shapes.market.price
    best = 0.0
    for column, name in enumerate(sizing.names):
        asked = sum(each.pod.spec.requests[name] for each in plan.placements)
        free = sizing.free[:, column].astype(float)
        sold = free[: t.offers] > 0
        if sold.any():
            best = max(best, (asked - free[t.offers :].sum()) * (price[sold] / free[: t.offers][sold]).min())
    return math.floor(best) / MICROS
