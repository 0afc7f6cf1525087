"""Place pods one at a time under every rule. This settles who is served, in which domain and order."""

from provisor.solver.kernels.best_fit import AT_A_PRICE, ON_HOSTS, place_one
from provisor.solver.kernels.jit import inner, kernel
from provisor.solver.kernels.rules import broken_by_opening, broken_rule, has_rules, needs_peers
from provisor.solver.kernels.state import (
    affordable,
    has,
    has_room,
    need_on,
    put,
    start_hosts,
    undo,
)
from provisor.solver.kernels.tables import (
    AFFINITY_GROUP,
    ANY_MACHINE,
    ATTRACT,
    FENCED_GANG,
    LOCAL,
    LOOSE,
    NEVER,
    NONE,
    Ints,
    State,
    Tables,
)

_LEADERS_TRIED = 4


@kernel
def place(t: Tables, s: State) -> None:
    """Place what is left of each unit in turn, for as long as one unit lets another in."""
    again = False
    while True:
        steps = s.now.steps
        for u in range(len(t.units)):
            unit = t.units[u]
            if _pods_left(s, unit["first"], unit["end"]) == 0 or (again and not _any_waits(t, u)):
                continue
            if unit["kind"] == LOOSE or (unit["kind"] == AFFINITY_GROUP and _pods_placed(t, s, u)):
                _place_groups(t, s, unit["first"], unit["end"], again, False)
            else:
                _place_whole(t, s, u)
        if s.now.steps == steps:
            return
        again = True


@kernel
def place_by_levels(t: Tables, s: State, groups: Ints, counters: Ints, attempts: int) -> None:
    """Fill the domains of some spreads evenly: none gets its nth pod until all were offered one fewer.

    groups    in the order in which they choose at each level
    counters  those of the spreads
    attempts  how many may fail before the rest is left to `place`
    """
    now, level = s.now, 1
    while True:
        for counter in counters:
            s.level[counter] = level
        if level == NEVER:
            return
        now.next_level = NEVER
        for group in groups:
            now.host_cursor = 0
            while s.left[group] and place_one(t, s, group, AT_A_PRICE):
                pass
            attempts -= s.left[group] > 0
        level = now.next_level if attempts > 0 else NEVER


@kernel
def replay(t: Tables, s: State, groups: Ints, targets: Ints, offers: Ints, sites: Ints) -> None:
    """Fill an empty state with the placements of another plan, leaving out any that breaks a rule.

    groups  (steps,)     whose pod is placed
    nodes   (steps,)     a host, or H + an index into `offers`
    offers  (machines,)
    sites   (machines,)  all NONE; set to the site that each machine becomes
    """
    start_hosts(t, s)
    for at in range(len(groups)):
        group, machine = groups[at], targets[at] - t.hosts
        site = targets[at] if machine < 0 else sites[machine]
        shape = t.offers + site if machine < 0 else offers[machine]
        if site == NONE:
            site = s.now.sites
            valid = affordable(t, s, shape, NONE) and broken_by_opening(t, s, group, shape) == NONE
        else:
            valid = broken_rule(t, s, group, site) == NONE
        need_on(t, s, group, site)
        valid &= has(t.allowed, t.mask[group], shape) and has_room(t, s, site, shape)
        if valid and (machine < 0 or needs_peers(t, group, shape)):
            put(t, s, group, site, shape)
            if machine >= 0:
                sites[machine] = site


@inner
def _pods_left(s: State, first: int, end: int) -> int:
    left = 0
    for group in range(first, end):
        left += s.left[group]
    return left


@inner
def _pods_placed(t: Tables, s: State, u: int) -> int:
    placed = 0
    for group in range(t.units[u]["first"], t.units[u]["end"]):
        placed += t.pods[group] - s.left[group]
    return placed


@inner
def _any_waits(t: Tables, u: int) -> bool:
    found = False
    for group in range(t.units[u]["first"], t.units[u]["end"]):
        found |= has_rules(t, group)
    return found


@inner
def _place_groups(t: Tables, s: State, first: int, end: int, again: bool, whole: bool) -> None:
    """Fill the hosts, then buy, then retry those that wait for others. With `whole`, give up early."""
    # Hosts come first for everybody, because a machine in a new zone tightens the spreads on them.
    for group in range(first, end if t.hosts and not (again or t.pay) else first):
        _place_group(t, s, group, ON_HOSTS, first, end)
    # Followers are retried before the others come, who would take the room beside their leaders.
    start = stop = first
    while stop < end and _followed(t, stop) != NONE:
        stop += 1
    while True:
        steps = s.now.steps
        for group in range(start, stop):
            if s.left[group] and (not again or has_rules(t, group)):
                _place_group(t, s, group, AT_A_PRICE, first, end)
                if whole and s.left[group] and not has_rules(t, group):
                    return
        if stop == end and s.now.steps == steps and start == first:
            return
        if stop == end:
            start, again = first, True
        elif s.now.steps == steps:
            start, stop = stop, end


@inner
def _followed(t: Tables, group: int) -> int:
    """The counter that the group's affinity reads, a local one if it has both kinds, or NONE."""
    found = NONE
    for q in range(t.rule_start[t.rule_set[group]], t.rule_start[t.rule_set[group] + 1]):
        if t.rules[q]["kind"] == ATTRACT and (
            found == NONE or t.domain_set_key[t.counter_domain_set[found]] != LOCAL
        ):
            found = t.rules[q]["counter"]
    return found


@inner
def _place_group(t: Tables, s: State, group: int, reach: int, first: int, end: int) -> None:
    now, follows = s.now, _followed(t, group)
    closely = follows != NONE and t.domain_set_key[t.counter_domain_set[follows]] == LOCAL
    now.host_cursor = 0
    while s.left[group]:
        # A leader is fetched for each follower, or they would all be tied to the first.
        placed = place_one(t, s, group, ON_HOSTS if closely else reach)
        if not placed and follows != NONE:
            placed = _fetch_leader(t, s, group, follows, reach, first, end)
        if not placed and not (closely and place_one(t, s, group, reach)):
            return
        if not has_rules(t, group):
            site = s.log[now.steps - 1]["site"]
            while s.left[group] and has_room(t, s, site, s.shape[site]):
                put(t, s, group, site, s.shape[site])


@inner
def _fetch_leader(t: Tables, s: State, group: int, counter: int, reach: int, first: int, end: int) -> bool:
    """Place a pod of the same unit that the group follows, where one of the group can join it."""
    now, steps, tried = s.now, s.now.steps, 0
    blocked = s.blocked[group]
    for at in range(t.leader_start[counter], t.leader_start[counter + 1]):
        leader = t.leaders[at]
        if leader != group and first <= leader < end and s.left[leader] and tried < _LEADERS_TRIED:
            tried += 1
            now.partner, now.host_cursor = group, 0
            led = place_one(t, s, leader, reach)
            now.partner, now.host_cursor = NONE, 0
            if led and place_one(t, s, group, reach):
                return True
            undo(t, s, steps)
    s.blocked[group] = blocked
    return False


@inner
def _place_whole(t: Tables, s: State, u: int) -> None:
    """Place a gang or an affinity group in its best domain. A gang is placed whole or not at all."""
    unit, now, steps = t.units[u], s.now, s.now.steps
    first, end, domain_set = unit["first"], unit["end"], unit["domain_set"]
    now.fence_domain_set, now.fence = domain_set, unit["domain"]
    if domain_set != NONE and unit["domain"] == NONE:
        now.fence = _best_domain(t, s, u)
    if domain_set != NONE and now.fence != NONE:
        _place_groups(t, s, first, end, False, unit["kind"] != AFFINITY_GROUP)
    s.settled[u], now.fence_domain_set = now.fence, NONE
    if _pods_left(s, first, end) and unit["kind"] != FENCED_GANG:
        s.settled[u] = NONE
        if unit["kind"] != AFFINITY_GROUP:
            undo(t, s, steps)
        _place_groups(t, s, first, end, False, unit["kind"] != AFFINITY_GROUP)
    if _pods_left(s, first, end) and unit["kind"] != AFFINITY_GROUP:
        s.settled[u] = NONE
        undo(t, s, steps)


@inner
def _best_domain(t: Tables, s: State, u: int) -> int:
    """Try the unit in each domain: fewest pods left out, then cost, then fewest pods on accelerators."""
    unit, now, steps = t.units[u], s.now, s.now.steps
    key, cost = t.domain_set_key[unit["domain_set"]], now.cost
    best, best_score = NONE, (NEVER, NEVER, NEVER)
    for domain in range(t.hosts + 1 if key == LOCAL else t.domains[key]):
        now.fence = domain
        if key == LOCAL and domain == t.hosts:
            now.fence = ANY_MACHINE if unit["kind"] == AFFINITY_GROUP else now.sites
        _place_groups(t, s, unit["first"], unit["end"], False, unit["kind"] != AFFINITY_GROUP)
        crowding = 0
        for step in range(steps, now.steps):
            crowding += t.plain_hosts <= s.log[step]["site"] < t.hosts
        score = (_pods_left(s, unit["first"], unit["end"]), now.cost - cost, crowding)
        undo(t, s, steps)
        if score < best_score:
            best, best_score = now.fence, score
        if score == (0, 0, 0):
            break
    return best
