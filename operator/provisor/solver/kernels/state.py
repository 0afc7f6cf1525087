"""Keep the state of a plan: what is on each site, what it counts toward, and what it uses up."""

from provisor.solver.kernels.jit import inner
from provisor.solver.kernels.tables import LOCAL, NEVER, NONE, SHARE, SPREAD, Bytes, State, Tables


@inner
def has(masks: Bytes, mask: int, shape: int) -> bool:
    return bool(masks[mask, shape >> 3] >> (shape & 7) & 1)


@inner
def domain_of(t: Tables, domain_set: int, shape: int, site: int) -> int:
    if not has(t.masks, t.domain_set_mask[domain_set], shape):
        return NONE
    return (
        site if t.domain_set_key[domain_set] == LOCAL else int(t.domain[t.domain_set_key[domain_set], shape])
    )


@inner
def _first_slot(s: State, key: int) -> int:
    return ((key >> 24) * 40503 + (key & 0xFFFFFF) * 2654435761) & (len(s.counts) - 1)


@inner
def _slot(s: State, key: int) -> int:
    slot = _first_slot(s, key)
    while s.counts[slot, 0] != key and s.counts[slot, 0] != 0:
        slot = (slot + 1) & (len(s.counts) - 1)
    return slot


@inner
def _vacate(s: State, gap: int) -> None:
    """Empty a slot, and move up the entries that could no longer be found beyond it."""
    last = len(s.counts) - 1
    slot = (gap + 1) & last
    while s.counts[slot, 0]:
        if (slot - _first_slot(s, s.counts[slot, 0])) & last >= (slot - gap) & last:
            s.counts[gap, 0], s.counts[gap, 1], gap = (
                s.counts[slot, 0],
                s.counts[slot, 1],
                slot,
            )
        slot = (slot + 1) & last
    s.counts[gap, 0] = s.counts[gap, 1] = 0


@inner
def pod_counter(s: State, counter: int, domain: int) -> int:
    return 0 if domain == NONE else int(s.counts[_slot(s, ((counter + 1) << 24) + domain), 1])


@inner
def bump(t: Tables, s: State, counter: int, site: int, by: int) -> None:
    domain = domain_of(t, t.counter_domain_set[counter], s.shape[site], site)
    if domain != NONE:
        key = ((counter + 1) << 24) + domain
        slot = _slot(s, key)
        s.totals[counter] += by
        s.counts[slot, 0], s.counts[slot, 1] = key, s.counts[slot, 1] + by
        if s.counts[slot, 1] == 0:
            _vacate(s, slot)


@inner
def count_in(t: Tables, s: State, rule_set: int, site: int, by: int) -> None:
    for at in range(t.add_start[rule_set], t.add_start[rule_set + 1]):
        bump(t, s, t.adds[at], site, by)


@inner
def need_on(t: Tables, s: State, group: int, site: int) -> None:
    """Set `s.need` to what one more pod would take of a site, less what it shares with those there."""
    for r in range(len(s.need)):
        s.need[r] = t.need[group, r]
    for q in range(t.rule_start[t.rule_set[group]], t.rule_start[t.rule_set[group] + 1]):
        rule = t.rules[q]
        if rule["kind"] == SHARE and pod_counter(s, rule["counter"], site):
            s.need[rule["detail"]] -= rule["amount"]


@inner
def has_room(t: Tables, s: State, site: int, shape: int) -> bool:
    """Whether the site, as this shape, holds its load and `s.need`."""
    fits = True
    for r in range(len(s.need)):
        fits &= s.load[site, r] + s.need[r] <= t.free[shape, r]
    return fits


@inner
def affordable(t: Tables, s: State, offer: int, instead_of: int) -> bool:
    """Whether stock and limits allow the offer, in place of another of its pool or of NONE."""
    if t.stock[offer] != NONE and s.supply[t.stock[offer]] <= 0:
        return False
    for k in range(s.room.shape[1]):
        more = t.usage[offer, k] - (0 if instead_of == NONE else t.usage[instead_of, k])
        if more > s.room[t.pool[offer], k] or more > s.room[len(s.room) - 1, k]:
            return False
    return True


@inner
def charge_offer(t: Tables, s: State, offer: int, times: int) -> None:
    s.now.cost += times * t.cost[offer]
    if t.stock[offer] != NONE:
        s.supply[t.stock[offer]] -= times
    for k in range(s.room.shape[1]):
        s.room[t.pool[offer], k] -= times * t.usage[offer, k]
        s.room[len(s.room) - 1, k] -= times * t.usage[offer, k]


@inner
def mark_domains(t: Tables, s: State, shape: int, before: int, after: int) -> None:
    """Change the birth of the domains that a shape lies in, where it is `before`."""
    for domain_set in range(len(t.domain_set_key)):
        if t.domain_set_key[domain_set] != LOCAL:
            domain = domain_of(t, domain_set, shape, 0)
            if domain != NONE and s.born[domain_set, domain] == before:
                s.born[domain_set, domain] = after


@inner
def _mark_machine(t: Tables, s: State, offer: int, before: int, after: int) -> None:
    mark_domains(t, s, offer, before, after)
    for at in range(t.peer_start[offer], t.peer_start[offer + 1]):
        mark_domains(t, s, t.peers[at], before, after)


@inner
def put(t: Tables, s: State, group: int, site: int, shape: int) -> None:
    """Place a pod. The next unused site opens a machine, and another shape resizes one."""
    step, now = s.log[s.now.steps], s.now
    step["group"], step["site"], step["offer_before"] = group, site, s.shape[site]
    if site == now.sites:
        step["offer_before"], s.shape[site], s.last_mask[site] = NONE, shape, NONE
        now.sites += 1
        charge_offer(t, s, shape, 1)
        _mark_machine(t, s, shape, NEVER, now.steps)
        count_in(t, s, t.daemon_set[shape], site, 1)
    elif shape != s.shape[site]:
        charge_offer(t, s, s.shape[site], -1)
        charge_offer(t, s, shape, 1)
        s.shape[site] = shape
    step["mask_before"] = known = s.last_mask[site]
    while known != NONE and t.mask[s.log[known]["group"]] != t.mask[group]:
        known = s.log[known]["mask_before"]
    if known == NONE:
        s.last_mask[site] = now.steps
    _rely(t, s, group, site)
    need_on(t, s, group, site)
    for r in range(len(s.need)):
        s.load[site, r] += s.need[r]
    count_in(t, s, t.rule_set[group], site, 1)
    s.left[group] -= 1
    now.steps += 1


@inner
def _rely(t: Tables, s: State, group: int, site: int) -> None:
    for q in range(t.rule_start[t.rule_set[group]], t.rule_start[t.rule_set[group] + 1]):
        rule = t.rules[q]
        if rule["kind"] == SPREAD:
            domain_set = t.counter_domain_set[rule["counter"]]
            here = pod_counter(s, rule["counter"], domain_of(t, domain_set, s.shape[site], site))
            if here + rule["own"] > rule["amount"]:
                s.relied[domain_set] = min(s.relied[domain_set], s.now.steps)
                if site >= t.hosts:
                    s.sealed[domain_set] = min(s.sealed[domain_set], s.now.steps)


@inner
def undo(t: Tables, s: State, steps: int) -> None:
    """Take back the last placements, until `steps` are left."""
    now = s.now
    while now.steps > steps:
        now.steps -= 1
        step = s.log[now.steps]
        group, site, shape = step["group"], step["site"], s.shape[step["site"]]
        s.left[group] += 1
        count_in(t, s, t.rule_set[group], site, -1)
        need_on(t, s, group, site)
        for r in range(len(s.need)):
            s.load[site, r] -= s.need[r]
        s.last_mask[site] = step["mask_before"]
        if step["offer_before"] == NONE:
            count_in(t, s, t.daemon_set[shape], site, -1)
            _mark_machine(t, s, shape, now.steps, NEVER)
            charge_offer(t, s, shape, -1)
            now.sites -= 1
        elif step["offer_before"] != shape:
            charge_offer(t, s, shape, -1)
            charge_offer(t, s, step["offer_before"], 1)
            s.shape[site] = step["offer_before"]
    for domain_set in range(len(s.relied)):
        s.relied[domain_set] = s.relied[domain_set] if s.relied[domain_set] < steps else NEVER
        s.sealed[domain_set] = s.sealed[domain_set] if s.sealed[domain_set] < steps else NEVER


@inner
def start_hosts(t: Tables, s: State) -> None:
    """Enter the hosts, their pods and their coming daemons in an empty state."""
    for host in range(t.hosts):
        s.shape[host], s.last_mask[host] = t.offers + host, NONE
        mark_domains(t, s, t.offers + host, NEVER, -1)
        count_in(t, s, t.daemon_set[t.offers + host], host, 1)
    for at in range(len(t.seeds)):
        bump(t, s, t.seeds[at, 0], t.seeds[at, 1], t.seeds[at, 2])
    s.now.sites = t.hosts
