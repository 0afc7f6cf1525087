"""Put loose items into new patterns: for the hardest item left, the bin whose filling is the best buy."""

from provisor.solver.kernels.fill import empty, fill
from provisor.solver.kernels.jit import inner
from provisor.solver.kernels.packing_arrays import SHORTLIST, Packer, PackingProblem
from provisor.solver.kernels.patterns import add_entry, add_pattern, chance, copies_allowed, draw
from provisor.solver.kernels.tables import NEVER, NONE

_SAMPLE = 64  # the length of a shortlist when there are too many items to list them all
_LOOKED_AT = 2048
_OPTIMISM = 0.9  # the share of their worth at which the loose items are hoped to be packed
_SHARE = 1.4  # how much more than its even share a bin may cost, where their number is forced


@inner
def loosen(c: PackingProblem, w: Packer, item: int, count: int) -> None:
    """Add to the items that wait for a pattern, or take from them."""
    if w.left[item] == 0:
        w.alive[w.now.alive] = item
        w.now.alive += 1
    w.left[item] += count
    w.now.worth += count * w.value[item]
    for k in range(c.link_start[item], c.link_start[item + 1]):
        if c.links[k]["cap"] != NEVER:
            w.loners[c.links[k]["counter"]] += count * c.links[k]["adds"]


@inner
def rebuild(c: PackingProblem, w: Packer, ceiling: int) -> int:
    """Pack the loose items and return the cost, or NEVER on giving up. None is left loose either way."""
    now, cost = w.now, 0
    waiting = now.alive
    for at in range(waiting):
        other, item = draw(w, at + 1), w.alive[at]
        w.alive[at], w.alive[other], w.queue[at] = w.alive[other], item, item
        w.keys[item] = w.value[item] * (1 + 4 * now.noise * chance(w)) * _bins_needed(c, w, item) ** 3
    _sort(w, waiting)
    for at in range(waiting):
        item = w.queue[at]
        while w.left[item] and cost != NEVER:
            spent = (
                _pack_around(c, w, item, ceiling - cost) if cost + _OPTIMISM * now.worth <= ceiling else NEVER
            )
            cost = NEVER if spent == NEVER else cost + spent
        if w.left[item]:
            loosen(c, w, item, -w.left[item])
    now.alive, now.worth = 0, 0.0
    return cost


@inner
def _sort(w: Packer, size: int) -> None:
    """Shell's sort of the queue, largest key first. Numba's own sorts allocate."""
    gap = 1
    while gap < size // 3:
        gap = 3 * gap + 1
    while gap:
        for at in range(gap, size):
            item, to = w.queue[at], at
            while to >= gap and w.keys[w.queue[to - gap]] < w.keys[item]:
                w.queue[to] = w.queue[to - gap]
                to -= gap
            w.queue[to] = item
        gap //= 3
        w.now.work += 2 * size


@inner
def _bins_needed(c: PackingProblem, w: Packer, item: int) -> float:
    """How many bins the loose items need that may not be together with this one."""
    needed = 1.0
    for k in range(c.link_start[item], c.link_start[item + 1]):
        if c.links[k]["adds"] and c.links[k]["cap"] != NEVER:
            needed = max(needed, w.loners[c.links[k]["counter"]] / c.links[k]["cap"])
    return needed


@inner
def _pack_around(c: PackingProblem, w: Packer, first: int, ceiling: int) -> int:
    """Add the best pattern with this item in it, as often as it can be used. Returns the cost, or NEVER."""
    now = w.now
    able, tries = _choose_bins(c, w, first, ceiling)
    _shortlist(c, w, first, tries)
    best, best_score, size = NONE, 0.0, 0
    for index in range(tries):
        bin = w.tried[index]
        value = fill(c, w, bin)
        if value:
            bin = _cheapest_for_filling(c, w, bin, able)
            # Appetite favours large bins, and all the more one that leaves no remainder.
            score = value / (c.cost[bin] + 1e-3) * (1 + (now.appetite + 1e-5) * value / now.worth)
            # Thrift favours a filling of which the limits allow enough for all that is left.
            if now.thrift and c.cost[bin]:
                score *= min(1.0, value * copies_allowed(c, w, bin) / (now.thrift * now.worth))
            if score > best_score:
                best, best_score, size = bin, score, 0
                for at in w.filled[: now.filled]:
                    w.best[size, 0], w.best[size, 1] = w.listed[at], w.held[at]
                    size += w.held[at] > 0
        empty(c, w)
    if best == NONE:
        return NEVER
    w.favourites[draw(w, len(w.favourites))] = best
    times = copies_allowed(c, w, best)
    for at in range(size):
        times = min(times, w.left[w.best[at, 0]] // w.best[at, 1])
    add_pattern(c, w, best, times)
    for at in range(size):
        add_entry(w, w.best[at, 0], w.best[at, 1])
        loosen(c, w, w.best[at, 0], -times * w.best[at, 1])
    return int(times * c.cost[best])


@inner
def _choose_bins(c: PackingProblem, w: Packer, item: int, ceiling: int) -> tuple[int, int]:
    """List the bins that hold the item in `able`, and some of them in `tried`. Returns both lengths."""
    able, row = 0, c.fits[item]
    # Items that must be apart need so many bins anyway that the others are best shared out among those.
    dearest = _SHARE * w.now.worth / _bins_needed(c, w, item)
    for bin in c.sets[c.set_start[row] : c.set_start[row + 1]]:
        if c.cost[bin] > ceiling or (able >= 4 and c.cost[bin] > dearest):
            break
        holds = True
        for r in range(len(w.space)):
            holds &= c.need[item, r] <= c.free[bin, r]
        w.able[able] = bin
        able += holds and copies_allowed(c, w, bin) > 0
        w.now.work += 1
    tries = min(able, w.now.tries)
    for index in range(tries):
        bin = w.able[index if tries == able or index == 0 else draw(w, able)]
        if tries < able and index % 2:
            favourite = w.favourites[draw(w, len(w.favourites))]
            bin = _nearest(c, w, favourite, able)
        w.tried[index] = bin
        for earlier in range(index if tries < able else 0):
            if w.tried[earlier] == bin:
                w.tried[index] = w.able[draw(w, able)]
    return able, tries


@inner
def _nearest(c: PackingProblem, w: Packer, bin: int, able: int) -> int:
    """The able bin that is most like this one: itself, or often the same type in another zone."""
    low, high = 0, able - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if w.able[middle] < bin else (low, middle)
    if low and c.cost[bin] - c.cost[w.able[low - 1]] < c.cost[w.able[low]] - c.cost[bin]:
        low -= 1
    return int(w.able[low])


@inner
def _shortlist(c: PackingProblem, w: Packer, first: int, tries: int) -> None:
    """List the first item, then a sample of the loose ones that any of the tried bins admits."""
    now = w.now
    wanted, at = SHORTLIST if now.alive < SHORTLIST else _SAMPLE, draw(w, now.alive)
    price = c.cost[w.tried[tries // 2]] + 1.0 if tries else 1.0
    now.listed, item, looked = 0, first, 0
    while True:
        admitted = False
        for index in range(tries):
            admitted = admitted or c.admits[c.fits[item], w.tried[index]]
        if admitted and w.keys[item] != -now.patterns:
            w.keys[item] = -now.patterns  # so that it is not listed twice
            crowding = min(1.0, (_bins_needed(c, w, item) - 1) * price / now.worth)
            w.listed[now.listed] = item
            w.listed_appeal[now.listed] = w.appeal[item] * (1 + now.noise * chance(w) + crowding)
            for r in range(len(w.space)):
                w.listed_need[now.listed, r] = c.need[item, r]
            now.listed += 1
        at = at if at < now.alive else 0
        while w.left[w.alive[at]] == 0:
            now.alive -= 1
            w.alive[at] = w.alive[now.alive]
            at = at if at < now.alive else 0
        if now.listed == wanted or looked >= min(now.alive, _LOOKED_AT):
            break
        item = w.alive[at]
        at, looked = at + 1, looked + 1
    now.work += 8 * looked


@inner
def _cheapest_for_filling(c: PackingProblem, w: Packer, bin: int, able: int) -> int:
    """The cheapest able bin that holds what was just put into this one."""
    for r in range(len(w.space)):
        w.load[r] = c.free[bin, r] - w.space[r]
    for other in w.able[:able]:
        if c.cost[other] >= c.cost[bin]:
            break
        holds = True
        for r in range(len(w.space)):
            holds &= w.load[r] <= c.free[other, r]
        for at in w.filled[: w.now.filled * holds]:
            holds &= c.admits[c.fits[w.listed[at]], other]
        w.now.work += 1
        if holds:
            return int(other)
    return bin
