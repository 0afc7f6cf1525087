"""Spread a finished plan: machines over zones, and each workload's replicas over nodes and zones.

A pod changes its place only where every rule would see it as before, so no rule is judged again.
"""

from typing import NamedTuple

from provisor.solver.kernels.choices import is_harmless
from provisor.solver.kernels.jit import inner, kernel
from provisor.solver.kernels.state import affordable, charge_offer, domain_of, has
from provisor.solver.kernels.tables import LIKE_SHAPES, NONE, Bools, Floats, Ints, IntTable, State, Tables

EXCHANGED = 16  # the most pods that make way for one
_PASSES = 3
_LOOKED_AT = 48  # pods of one site, for one exchange
_ZONE_WEIGHT = 0.5  # of sharing a zone, against sharing a node
_SIZE_WEIGHT = 0.05  # of a zone's share of all CPU, against the replicas that it has
_GAIN = 1e-12


class Spreading(NamedTuple):
    """W workloads, Z zones of which the last is none, and the steps of the log."""

    workload: Ints  # (steps,) or NONE
    fixed: Bools  # (steps,) a gang's pod, which keeps its node and that its zone
    weight: Floats  # (W,) what two of its replicas in one place count for
    on_site: Ints  # replicas, by workload * sites + site, modulo its length
    in_zone: IntTable  # (W, Z)
    zone_size: Floats  # (Z,)
    zone_of: Ints  # (X,) by shape
    size_of: Floats  # (X,) as a share of all sites
    twin: Ints  # (N,) a ring through the offers that differ only in their zone
    zone: Ints  # (sites,)
    first: Ints  # (sites,) all NONE; a ring through the steps on each
    next: Ints  # (steps,)
    previous: Ints  # (steps,)
    made_way: Ints  # (EXCHANGED,) scratch


@kernel
def spread_plan(t: Tables, s: State, p: Spreading, order: Ints, budget: int, tries: int) -> int:
    """Change the state's shapes for at most `budget` more, and its log's sites. Returns how many pods moved.

    order  the machines' sites, largest first
    tries  sites that are tried for each crowded replica
    """
    for step in range(s.now.steps):
        _link(p, step, s.log[step]["site"])
        _count(p, step, s.log[step]["site"], 1)
    moved = 0
    for turn in range(_PASSES):
        for site in order:
            budget -= _choose_zone(t, s, p, site, budget)
        for step in range(s.now.steps if len(p.weight) else 0):
            moved += _relieve(t, s, p, step, turn, tries)
    return moved


@inner
def _link(p: Spreading, step: int, site: int) -> None:
    if p.first[site] == NONE:
        p.first[site] = p.next[step] = p.previous[step] = step
    else:
        p.next[step], p.previous[step] = p.first[site], p.previous[p.first[site]]
        p.next[p.previous[step]] = p.previous[p.next[step]] = step


@inner
def _unlink(p: Spreading, step: int, site: int) -> None:
    p.next[p.previous[step]], p.previous[p.next[step]] = p.next[step], p.previous[step]
    if p.first[site] == step:
        p.first[site] = NONE if p.next[step] == step else p.next[step]


@inner
def _cell(p: Spreading, workload: int, site: int) -> int:
    return (workload * len(p.zone) + site) % len(p.on_site)


@inner
def _count(p: Spreading, step: int, site: int, by: int) -> None:
    if p.workload[step] != NONE:
        p.on_site[_cell(p, p.workload[step], site)] += by
        p.in_zone[p.workload[step], p.zone[site]] += by


@inner
def _alike(t: Tables, group: int, one: int, site: int, other: int, other_site: int) -> bool:
    """Whether a pod may run on the `other` shape, and every rule that concerns it would read the same."""
    rule_set, alike = t.rule_set[group], has(t.allowed, t.mask[group], other)
    for at in range(t.add_start[rule_set], t.add_start[rule_set + 1]):
        domain_set = t.counter_domain_set[t.adds[at]]
        alike &= domain_of(t, domain_set, one, site) == domain_of(t, domain_set, other, other_site)
    for at in range(t.rule_start[rule_set], t.rule_start[rule_set + 1]):
        counter = t.rules[at]["counter"]
        if t.rules[at]["kind"] == LIKE_SHAPES:
            alike &= has(t.masks, counter, other) or not has(t.masks, counter, one)
        else:
            domain_set = t.counter_domain_set[counter]
            alike &= domain_of(t, domain_set, one, site) == domain_of(t, domain_set, other, other_site)
    return alike


@inner
def _choose_zone(t: Tables, s: State, p: Spreading, site: int, budget: int) -> int:
    """Put a machine in the zone that its replicas, and then all machines, crowd least. Returns the cost."""
    planned = best = s.shape[site]
    offer = p.twin[planned]
    if offer == planned:
        return 0
    _count_site(p, site, planned, -1)
    # An offer that is listed with peers stays, and then the wanted zone is only listed first.
    has_peers = t.peer_start[planned] < t.peer_start[planned + 1]
    least, zone = _crowding(p, site, p.zone[site]), p.zone[site]
    while offer != planned:
        more = t.cost[offer] - t.cost[planned]
        if (more == 0 if has_peers else more <= budget) and _may_become(t, s, p, site, offer):
            crowding = _crowding(p, site, p.zone_of[offer])
            if crowding < least - _GAIN or (crowding <= least + _GAIN and t.cost[offer] < t.cost[best]):
                best, least, zone = offer, crowding, p.zone_of[offer]
        offer = p.twin[offer]
    p.zone[site] = zone
    if best != planned and not has_peers:
        charge_offer(t, s, planned, -1)
        charge_offer(t, s, best, 1)
        s.shape[site] = best
    _count_site(p, site, planned, 1)
    return int(t.cost[best] - t.cost[planned])


@inner
def _count_site(p: Spreading, site: int, shape: int, by: int) -> None:
    p.zone_size[p.zone[site]] += by * p.size_of[shape]
    step = p.first[site]
    while len(p.weight):
        _count(p, step, site, by)
        step = p.next[step]
        if step == p.first[site]:
            break


@inner
def _crowding(p: Spreading, site: int, zone: int) -> float:
    total, step = _SIZE_WEIGHT * p.zone_size[zone], p.first[site]
    while len(p.weight):
        if p.workload[step] != NONE:
            total += p.weight[p.workload[step]] * p.in_zone[p.workload[step], zone]
        step = p.next[step]
        if step == p.first[site]:
            break
    return float(total)


@inner
def _may_become(t: Tables, s: State, p: Spreading, site: int, offer: int) -> bool:
    planned, step, judged = s.shape[site], p.first[site], NONE
    allowed = affordable(t, s, offer, planned) and is_harmless(t, s, p.made_way[:0], planned, offer)
    while allowed:
        group = s.log[step]["group"]
        if group != judged:
            allowed, judged = not p.fixed[step] and _alike(t, group, planned, site, offer, site), group
        step = p.next[step]
        if step == p.first[site]:
            break
    return allowed


@inner
def _change(p: Spreading, step: int, source: int, target: int) -> float:
    """How much more crowded a pod's workload would be with it on the target."""
    workload = p.workload[step]
    if workload == NONE:
        return 0.0
    change = 1.0 + p.on_site[_cell(p, workload, target)] - p.on_site[_cell(p, workload, source)]
    if p.zone[source] != p.zone[target]:
        change += _ZONE_WEIGHT * (
            1 + p.in_zone[workload, p.zone[target]] - p.in_zone[workload, p.zone[source]]
        )
    return float(change * p.weight[workload])


@inner
def _move(t: Tables, s: State, p: Spreading, step: int, target: int) -> None:
    source, group = s.log[step]["site"], s.log[step]["group"]
    _count(p, step, source, -1)
    _unlink(p, step, source)
    for r in range(len(s.need)):
        s.load[source, r] -= t.need[group, r]
        s.load[target, r] += t.need[group, r]
    s.log[step]["site"] = target
    _link(p, step, target)
    _count(p, step, target, 1)


@inner
def _may_move(t: Tables, s: State, p: Spreading, step: int, target: int) -> bool:
    source = s.log[step]["site"]
    one, other = s.shape[source], s.shape[target]
    if source < t.hosts:
        alike = target < t.plain_hosts or source >= t.plain_hosts  # Accelerators are kept for their users.
    else:
        alike = t.weight[one] == t.weight[other]
    return alike and not p.fixed[step] and _alike(t, s.log[step]["group"], one, source, other, target)


@inner
def _relieve(t: Tables, s: State, p: Spreading, step: int, turn: int, tries: int) -> int:
    """Move a replica to where it has fewer siblings: from a host to a host, or between machines."""
    workload, source = p.workload[step], s.log[step]["site"]
    if workload == NONE or p.in_zone[workload, p.zone[source]] < 2:
        return 0
    first, count = (0, t.hosts) if source < t.hosts else (t.hosts, s.now.sites - t.hosts)
    start = (step * 7919 + turn * 104_729) % count
    for at in range(min(count, tries)):
        target = first + (start + at * max(1, count // tries)) % count
        gains = target != source and _change(p, step, source, target) < -_GAIN
        if gains and _may_move(t, s, p, step, target):
            for singly in (True, False):
                if _exchange(t, s, p, step, target, singly):
                    return 1
    return 0


@inner
def _overflows(t: Tables, s: State, site: int) -> bool:
    over = False
    for r in range(len(s.need)):
        over |= s.load[site, r] > t.free[s.shape[site], r]
    return over


@inner
def _exchange(t: Tables, s: State, p: Spreading, step: int, target: int, singly: bool) -> bool:
    """Move a pod, and as many of the target's the other way as it takes. It is undone unless that gains."""
    source = s.log[step]["site"]
    change, count = _change(p, step, source, target), 0
    _move(t, s, p, step, target)
    other = p.first[target]
    for _ in range(_LOOKED_AT):
        if other == step or count == EXCHANGED or not _overflows(t, s, target):
            break
        following, worse = p.next[other], _change(p, other, target, source)
        if (
            change + worse < -_GAIN
            and _helps(t, s, other, source, singly)
            and _may_move(t, s, p, other, source)
        ):
            _move(t, s, p, other, source)
            p.made_way[count], count, change = other, count + 1, change + worse
        other = following
    p.first[target] = other  # The next exchange looks at other pods.
    if not _overflows(t, s, target) and (source < t.hosts or p.first[source] != NONE):
        return True
    for at in range(count):
        _move(t, s, p, p.made_way[at], target)
    _move(t, s, p, step, source)
    return False


@inner
def _helps(t: Tables, s: State, step: int, target: int, wholly: bool) -> bool:
    """Whether a pod fits the target, and its leaving ends some of its own site's overflow, or all."""
    source, group, fits, some, whole = s.log[step]["site"], s.log[step]["group"], True, False, True
    for r in range(len(s.need)):
        over = s.load[source, r] - t.free[s.shape[source], r]
        fits &= s.load[target, r] + t.need[group, r] <= t.free[s.shape[target], r]
        some |= over > 0 and t.need[group, r] > 0
        whole &= t.need[group, r] >= over
    return fits and (whole if wholly else some)
