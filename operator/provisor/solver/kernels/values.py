"""Estimate what each item adds to the bill. A bin is a good buy when its items are worth its price."""

from provisor.solver.kernels.jit import inner
from provisor.solver.kernels.packing_arrays import Packer, PackingProblem
from provisor.solver.kernels.patterns import worth
from provisor.solver.kernels.tables import NONE, PLENTY, Floats

_PIVOTS = 40
_TINY = 1e-9
_STRAIN = 1.4
_BIAS = 0.35  # toward large items, so that small ones are left for the gaps


@inner
def first_values(c: PackingProblem, w: Packer, prices: Floats) -> None:
    """Value items at the dual prices of their resources, as if pods could be cut to fit.

    prices  (K, R)  all 0; scratch
    """
    # Prices jump where two resources are nearly as scarce, so they are averaged over more of each in turn.
    for row in range(len(c.admits)):
        for r in range(c.need.shape[1]):
            c.demand[row, r] *= _STRAIN
            _add_dual_prices(c, w, row, prices[row])
            c.demand[row, r] /= _STRAIN
    for item in range(len(c.need)):
        value = 1.0
        for r in range(c.need.shape[1]):
            value += prices[c.fits[item], r] * c.need[item, r] / c.need.shape[1]
        w.value[item], w.appeal[item] = value, value ** (1 + _BIAS)


@inner
def _add_dual_prices(c: PackingProblem, w: Packer, row: int, prices: Floats) -> None:
    """Cover one set's demand with fractions of its bins at the least cost, by the dual simplex method."""
    table, members, resources = w.tableau, c.sets[c.set_start[row] : c.set_start[row + 1]], c.need.shape[1]
    bins, last = len(members), len(members) + resources
    for column in range(last + 1):
        usable = column < bins and c.cost[members[column]] > 0
        table[resources, column] = c.cost[members[column]] if usable else 0
        for r in range(resources):
            table[r, column] = -1 if column == last and c.demand[row, r] > 0 else int(column == bins + r)
            if usable and c.demand[row, r] > 0:
                table[r, column] = -min(c.free[members[column], r] / c.demand[row, r], 1e6)
    for r in range(resources):
        # A resource in surplus has no dual price, yet its users must be worth something.
        floor = float(PLENTY)
        for column in range(bins):
            if table[r, column] < 0:
                floor = min(floor, 0.02 * c.cost[members[column]] / c.free[members[column], r])
        if floor == PLENTY:
            floor, table[r, last] = 1 / (c.demand[row, r] + 1), 0
        prices[r] += floor
    for _ in range(_PIVOTS):
        short, entering, least = 0, NONE, 0.0
        for r in range(resources):
            short = r if table[r, last] < table[short, last] else short
        for column in range(last if table[short, last] < -_TINY else 0):
            if table[short, column] < -_TINY:
                ratio = table[resources, column] / -table[short, column]
                if entering == NONE or ratio < least:
                    entering, least = column, ratio
        if entering == NONE:
            break
        pivot = table[short, entering]
        for column in range(last + 1):
            table[short, column] /= pivot
        for r in range(resources + 1):
            factor = table[r, entering] * (r != short)
            for column in range(last + 1):
                table[r, column] -= factor * table[short, column]
    for r in range(resources):
        prices[r] += max(0.0, table[resources, bins + r]) / (c.demand[row, r] + 1)


@inner
def correct_values(c: PackingProblem, w: Packer, first: int, end: int, pace: float) -> None:
    """Move each value toward the item's share of the price of the patterns that it is in."""
    for item in range(len(w.value)):
        w.sums[0, item] = w.sums[1, item] = 0
    for index in range(first, end):
        pattern = w.patterns[index]
        rate = c.cost[pattern["bin"]] / worth(w, index)
        at = pattern["head"] if rate > 0 else NONE
        while at != NONE:
            pods = pattern["times"] * w.entries[at]["count"]
            w.sums[0, w.entries[at]["item"]] += pods
            w.sums[1, w.entries[at]["item"]] += pods * rate
            at = w.entries[at]["next"]
    for item in range(len(w.value)):
        if w.sums[0, item]:
            w.value[item] *= 1 + pace * (w.sums[1, item] / w.sums[0, item] - 1)
            w.appeal[item] = w.value[item] ** (1 + _BIAS)
    w.now.work += 10 * len(w.value) + 2 * w.now.used_entries
