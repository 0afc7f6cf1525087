"""Keep some pods off offers that look cheaper than they are for them, wherever they have others.

A reserved machine with accelerators is free, but is better kept for work that uses them. A spot pool's risk
is priced for one replica, and a gang loses the work of all its machines with each of them.
"""

import numpy as np

from provisor.model import keys
from provisor.model.pods import Pod
from provisor.model.spot import slowdown
from provisor.solver.arrays import to_bits, unpacked
from provisor.solver.groups import Groups
from provisor.solver.kernels.tables import NONE, Bools, Floats, Ints
from provisor.solver.node_filters import Shapes, devices


def avoid(shapes: Shapes, groups: Groups, free: Ints) -> list[int]:
    """Narrow the groups' masks. Returns the groups that this concerns."""
    market, free = shapes.market, free[: shapes.offers]
    risky = bool((groups.gang != NONE).any()) and bool(market.rate.any())
    if not (risky or market.reserved_devices.any()):
        return []
    masks, narrowed = list(groups.masks), []
    # An offer is made up for only by one in its zone, so that a spread has the domains that it had.
    sides = market.index.ranked(keys.ZONE)[0] * (market.weight.max() + 1) + market.weight
    gang_costs: dict[int, Floats] = {}
    for group, gang in enumerate(groups.gang.tolist()):
        pod, mask = groups.pods[groups.start[group]], masks[groups.mask[group]]
        if _spreads_over_more(pod):
            continue
        able = unpacked([mask], shapes.size)[0, : shapes.offers] & (free >= groups.need[group]).all(axis=1)
        avoided = np.zeros(shapes.offers, bool)
        if not devices(pod.spec):
            others = able & ~market.reserved_devices
            avoided = market.reserved_devices & np.isin(sides, sides[others])
        if risky and gang != NONE:
            if gang not in gang_costs:
                gang_costs[gang] = _gang_costs(shapes, groups, gang, free)
            plentiful = able & ~avoided & (market.stock[0] == NONE)
            avoided |= (market.rate > 0) & _beaten(gang_costs[gang], plentiful, sides)
        if (avoided & able).any():
            groups.mask[group] = groups.masks[mask & ~to_bits(avoided)]
            narrowed.append(group)
    return narrowed


def _spreads_over_more(pod: Pod) -> bool:
    return any(each.hard and each.key not in (keys.ZONE, keys.HOSTNAME) for each in pod.spec.spreads)


def _gang_costs(shapes: Shapes, groups: Groups, gang: int, free: Ints) -> Floats:
    """By offer, about what the whole gang would cost on it alone, with the risk of that many machines."""
    market, members = shapes.market, groups.gang == gang
    need, count = groups.need[members], groups.count[members]
    machines = np.ceil(count @ need.astype(float) / np.maximum(free, 1e-9)).max(axis=1, initial=1)
    most = np.array([(free[:, each > 0] // each[each > 0]).min(axis=1, initial=1 << 30) for each in need])
    machines = np.maximum(machines, np.ceil(count[:, None] / np.maximum(most, 1)).max(axis=0))
    costs = market.cost.astype(float)
    for offer in np.flatnonzero(market.rate).tolist():
        rate = market.rate[offer]
        costs[offer] += market.price[offer] * (slowdown(rate, machines[offer]) - slowdown(rate))
    return np.asarray(costs * machines)


def _beaten(costs: Floats, rivals: Bools, sides: Ints) -> Bools:
    least = np.full(sides.max(initial=0) + 1, np.inf)
    np.minimum.at(least, sides[rivals], costs[rivals])
    return np.asarray(costs > least[sides])
