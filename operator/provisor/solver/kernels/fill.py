"""Fill one bin from a shortlist with the items that are worth the most together."""

from provisor.solver.kernels.jit import inner
from provisor.solver.kernels.packing_arrays import USUAL_RESOURCES, Packer, PackingProblem
from provisor.solver.kernels.tables import NEVER, NONE

_BITE = 0.2  # of the room left, before the best item is looked for again
_SWAPPED = 4  # how many of the last items to come may be exchanged


@inner
def fill(c: PackingProblem, w: Packer, bin: int) -> float:
    """Fill the bin, starting with one of the first listed item, and return the worth. `empty` must follow."""
    now, resources = w.now, len(w.space)
    for r in range(resources):
        w.space[r] = c.free[bin, r]
    _add(c, w, 0, 1)
    total, candidates = float(w.value[w.listed[0]]), 0
    for r in range(resources):
        if w.space[r] < 0:
            return 0.0
    for at in range(now.listed):
        w.open[candidates] = at
        candidates += c.admits[c.fits[w.listed[at]], bin] and w.held[at] < w.left[w.listed[at]]
    now.work += now.listed + 20
    while candidates:
        for r in range(resources):
            w.inverse[r] = 1 / (w.space[r] + 1e-3)
        now.work += candidates + 10
        candidates, best, best_share = _best_item(w, candidates)
        if best == NONE:
            break
        at = w.open[best]
        most = _room_for(c, w, at)
        count = min(most, int(_BITE / best_share) + 1)
        if count:
            _add(c, w, at, count)
            total += count * w.value[w.listed[at]]
        if count == most:
            candidates -= 1
            w.open[best] = w.open[candidates]
    return total + _swap_up(c, w, bin)


@inner
def _best_item(w: Packer, candidates: int) -> tuple[int, int, float]:
    """Drop the open items that no longer fit. Returns how many are left, the best, and its share of the room.

    The best is the one that would give the most, were the rest of the bin filled with its like. Half of all
    packing time is spent here, so the usual resources are written out and nothing branches on an item.
    """
    need, resources = w.listed_need, len(w.space)
    first, second, third = w.inverse[0], w.inverse[1], w.inverse[2]
    kept, best, best_worth, best_share = 0, NONE, 0.0, 1.0
    for index in range(candidates):
        at = w.open[kept] = w.open[index]
        share = max(max(need[at, 0] * first, need[at, 1] * second), max(need[at, 2] * third, 1e-12))
        for r in range(USUAL_RESOURCES, resources):
            share = max(share, need[at, r] * w.inverse[r])
        fits = share <= 1
        worth = w.listed_appeal[at] / share * fits
        if worth > best_worth:
            best, best_worth, best_share = kept, worth, share
        kept += fits
    return kept, best, best_share


@inner
def _room_for(c: PackingProblem, w: Packer, at: int) -> int:
    """How many more of a listed item the bin can take."""
    item = w.listed[at]
    most = int(w.left[item] - w.held[at])
    for k in range(c.link_start[item], c.link_start[item + 1]):
        link = c.links[k]
        slack = min(link["cap"], w.cap[link["counter"]]) - w.pod_counter[link["counter"]]
        if slack < link["adds"]:
            return 0
        if link["adds"]:
            most = min(most, slack // link["adds"])
    for r in range(len(w.space)):
        space = w.space[r]
        for k in range(c.link_start[item], c.link_start[item + 1]):
            if c.links[k]["column"] == r and w.pod_counter[c.links[k]["counter"]] == 0:
                space -= c.links[k]["amount"]
        if space < c.need[item, r]:
            return 0
        if most * w.listed_need[at, r] >= space > 0:
            most = min(most, space // c.need[item, r])
    return most


@inner
def _add(c: PackingProblem, w: Packer, at: int, count: int) -> None:
    item, known = w.listed[at], w.held[at] > 0 or count < 0
    for index in range(0 if known else w.now.filled):
        known |= w.filled[index] == at
    if not known:
        w.filled[w.now.filled] = at
        w.now.filled += 1
    w.held[at] += count
    for r in range(len(w.space)):
        w.space[r] -= count * c.need[item, r]
    for k in range(c.link_start[item], c.link_start[item + 1]):
        link = c.links[k]
        if link["column"] != NONE and w.pod_counter[link["counter"]] == 0:
            w.space[link["column"]] -= link["amount"]
        w.pod_counter[link["counter"]] += count * link["adds"]
        w.cap[link["counter"]] = min(w.cap[link["counter"]], link["cap"])


@inner
def _swap_up(c: PackingProblem, w: Packer, bin: int) -> float:
    """Exchange some of the last items, one for one, for dearer ones that use up the gap. Returns the gain."""
    gained, end = 0.0, w.now.filled
    for index in range(end - 1, max(-1, end - 1 - _SWAPPED), -1):
        out = w.filled[index]
        item = w.listed[out]
        if w.held[out] == (out == 0) or c.link_start[item] < c.link_start[item + 1]:
            continue
        _add(c, w, out, -1)
        best, best_value = out, w.value[item]
        w.now.work += w.now.listed
        for at in range(w.now.listed):
            other = w.listed[at]
            better = w.value[other] > best_value
            for r in range(len(w.space)):
                better &= w.listed_need[at, r] <= w.space[r]
            if better and c.admits[c.fits[other], bin] and _room_for(c, w, at):
                best, best_value = at, w.value[other]
        _add(c, w, best, 1)
        gained += best_value - w.value[item]
    return gained


@inner
def empty(c: PackingProblem, w: Packer) -> None:
    for index in range(w.now.filled):
        at = w.filled[index]
        w.held[at], item = 0, w.listed[at]
        for k in range(c.link_start[item], c.link_start[item + 1]):
            w.pod_counter[c.links[k]["counter"]], w.cap[c.links[k]["counter"]] = 0, NEVER
    w.now.filled = 0
