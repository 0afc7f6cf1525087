"""Compare offers: which are never worth buying, and which a machine can fall back on."""

from provisor.solver.kernels.jit import inner, kernel
from provisor.solver.kernels.rules import pinned_alike
from provisor.solver.kernels.state import domain_of, has
from provisor.solver.kernels.tables import LOCAL, NEVER, NONE, Bools, Ints, IntTable, State, Tables

_DEAREST = 4  # times the planned cost; beyond it, solving again is better than falling back
_DEAREST_FURTHER = 2


@kernel
def unbeaten(order: Ints, cell: Ints, merits: IntTable, scarce: Bools, kept: Ints) -> int:
    """Keep each offer unless an earlier one of its cell is as good in every way and never runs out.

    order    (n,)    offers by cell, then cheapest first
    merits   (N, M)  more is better
    kept     (n,)    filled from the start; returns how far
    """
    total = first = 0
    for offer in order:
        if total and cell[kept[total - 1]] != cell[offer]:
            first = total
        beaten = False
        for at in range(total - 1, first - 1, -1):
            m = 0
            while m < merits.shape[1] and merits[kept[at], m] >= merits[offer, m]:
                m += 1
            if m == merits.shape[1] and not scarce[kept[at]]:
                beaten = True
                break
        if not beaten:
            kept[total] = offer
            total += 1
    return total


@kernel
def list_choices(
    t: Tables,
    s: State,
    start: Ints,
    groups: Ints,
    most: int,
    wanted: Ints,
    choices: IntTable,
    work: IntTable,
) -> None:
    """List for each machine its offer, its peers, and the next cheapest offers that are as valid.

    start, groups  by machine, the groups on it; one of each mask and rule set is enough
    most, wanted   how many to list; by machine, how many if the further ones are not much dearer
    choices        (machines, width)  all NONE; filled in
    work           (3, N + L)         all NONE; scratch
    `s.room` is reduced by the most that the cloud's picks can add.
    """
    for machine in range(len(choices)):
        site = t.hosts + machine
        planned, listed = s.shape[site], 1
        if machine and s.room.shape[1] == 0 and _as_before(s, site, start, groups, machine):
            for at in range(choices.shape[1]):
                choices[machine, at] = choices[machine - 1, at]
            continue
        choices[machine, 0] = planned
        for at in range(t.peer_start[planned], t.peer_start[planned + 1]):
            choices[machine, listed] = t.peers[at]
            listed += 1
        for k in range(s.room.shape[1]):
            work[2, k] = t.usage[planned, k]
        first, required = planned, listed
        while first and t.cost[first - 1] == t.cost[planned]:
            first -= 1
        for offer in range(first, t.offers):
            dearest = (_DEAREST if listed < most else _DEAREST_FURTHER) * t.cost[planned]
            if listed >= wanted[machine] or t.cost[offer] > dearest > 0:
                break
            valid = t.variant[offer] == t.variant[planned] and _holds(t, s, site, offer)
            if not valid:
                continue
            for at in range(required):
                valid &= choices[machine, at] != offer
            for at in range(start[machine], start[machine + 1]):
                valid = valid and has(t.masks, t.mask[groups[at]], offer)
            cell = t.cell[offer]
            if valid and work[0, cell] != machine:
                work[0, cell] = machine
                work[1, cell] = is_harmless(t, s, groups[start[machine] : start[machine + 1]], planned, offer)
            if valid and work[1, cell] and _reserve(t, s, offer, work[2]):
                choices[machine, listed] = offer
                listed += 1


@inner
def _as_before(s: State, site: int, start: Ints, groups: Ints, machine: int) -> bool:
    size = start[machine + 1] - start[machine]
    same = s.shape[site] == s.shape[site - 1] and size == start[machine] - start[machine - 1]
    for r in range(s.load.shape[1]):
        same &= s.load[site, r] == s.load[site - 1, r]
    for at in range(start[machine], start[machine + 1]):
        same = same and groups[at] == groups[at - size]
    return bool(same)


@inner
def _holds(t: Tables, s: State, site: int, offer: int) -> bool:
    holds = True
    for r in range(s.load.shape[1]):
        holds &= s.load[site, r] <= t.own_free[offer, r]
    return holds


@inner
def is_harmless(t: Tables, s: State, groups: Ints, planned: int, offer: int) -> bool:
    """Whether every counter would read the same, and no spread would meet a domain that it did not expect."""
    harmless = t.daemon_set[offer] == t.daemon_set[planned] and pinned_alike(
        t, t.daemon_set[planned], planned, offer
    )
    for group in groups:
        harmless = harmless and pinned_alike(t, t.rule_set[group], planned, offer)
    for domain_set in range(len(s.relied)):
        if s.relied[domain_set] != NEVER:
            domain = domain_of(t, domain_set, offer, 0)
            if domain != NONE and domain != domain_of(t, domain_set, planned, 0):
                harmless &= (
                    t.domain_set_key[domain_set] != LOCAL
                    and s.born[domain_set, domain] < s.relied[domain_set]
                )
    return bool(harmless)


@inner
def _reserve(t: Tables, s: State, offer: int, worst: Ints) -> bool:
    """Raise a machine's worst case to cover the offer, if the limits have room for that."""
    pool, cluster = t.pool[offer], len(s.room) - 1
    for k in range(s.room.shape[1]):
        if t.own_usage[offer, k] - worst[k] > min(s.room[pool, k], s.room[cluster, k]):
            return False
    for k in range(s.room.shape[1]):
        more = max(0, t.own_usage[offer, k] - worst[k])
        worst[k] += more
        s.room[pool, k] -= more
        s.room[cluster, k] -= more
    return True
