"""Judge one more pod on a site by the rules that read counters, given everything placed before it."""

from provisor.solver.kernels.jit import inner
from provisor.solver.kernels.state import count_in, domain_of, has, pod_counter
from provisor.solver.kernels.tables import (
    ATTRACT,
    LIKE_APART,
    LIKE_NEAR,
    LIKE_SHAPES,
    LOCAL,
    NEVER,
    NONE,
    REPEL,
    SPREAD,
    State,
    Tables,
)


@inner
def has_rules(t: Tables, group: int) -> bool:
    """Without any, no other pod's arrival can make a place for this one."""
    return bool(t.rule_start[t.rule_set[group]] < t.rule_start[t.rule_set[group] + 1])


@inner
def broken_rule(t: Tables, s: State, group: int, site: int) -> int:
    """The first rule that refuses the pod there, or NONE."""
    lacks_peers, founder = NONE, True
    for q in range(t.rule_start[t.rule_set[group]], t.rule_start[t.rule_set[group] + 1]):
        rule = t.rules[q]
        if rule["kind"] > ATTRACT:
            break
        domain = domain_of(t, t.counter_domain_set[rule["counter"]], s.shape[site], site)
        here = pod_counter(s, rule["counter"], domain)
        if rule["kind"] == REPEL:
            if here:
                return q
        elif domain == NONE:
            return q
        elif rule["kind"] == SPREAD:
            if here + rule["own"] > s.level[rule["counter"]]:
                s.now.next_level = min(s.now.next_level, here + rule["own"])
                return q
            floor = here + rule["own"] - rule["amount"]
            if floor > 0 and not _others_reach(t, s, group, q, site, domain, floor):
                return q
        else:
            founder &= rule["own"] == 1 and s.totals[rule["counter"]] == 0
            lacks_peers = lacks_peers if here else q
    return NONE if founder else lacks_peers


@inner
def _others_reach(t: Tables, s: State, group: int, q: int, site: int, own: int, floor: int) -> bool:
    """Whether a spread has enough domains, and all but `own` count at least `floor` pods."""
    counter, buying = t.rules[q]["counter"], site >= t.hosts
    domain_set = t.counter_domain_set[counter]
    key = t.domain_set_key[domain_set]
    if buying and key == LOCAL:
        return False
    if buying and s.now.buyable_for != group:
        _find_buyable(t, s, group)
    total, found = s.now.sites if key == LOCAL else t.domains[key], 1
    other = s.witness[counter]
    for _ in range(total):
        other = other if other < total else 0
        if key == LOCAL:
            exists = has(t.masks, t.domain_set_mask[domain_set], s.shape[other])
        else:
            exists = s.born[domain_set, other] != NEVER or (buying and s.buyable[key, other])
        if exists and other != own:
            if pod_counter(s, counter, other) < floor:
                s.witness[counter] = other
                return False
            found += 1
        other += 1
    return bool(found >= t.rules[q]["detail"])


@inner
def _find_buyable(t: Tables, s: State, group: int) -> None:
    """Mark the domains in which a machine could be bought for one pod of the group."""
    s.now.buyable_for = group
    for key in range(len(t.domains)):
        for domain in range(t.domains[key]):
            s.buyable[key, domain] = False
    for bucket in range(len(t.bucket_start) - 1):
        for at in range(t.bucket_start[bucket + 1] - 1, t.bucket_start[bucket] - 1, -1):
            offer = t.buckets[at]
            holds = has(t.masks, t.mask[group], offer)
            for r in range(len(s.need)):
                holds &= t.need[group, r] <= t.own_free[offer, r]
            if holds:
                for key in range(len(t.domains)):
                    if t.domain[key, offer] != NONE:
                        s.buyable[key, t.domain[key, offer]] = True
                break


@inner
def pinned_alike(t: Tables, rule_set: int, one: int, other: int) -> bool:
    """Whether two offers lie in the same domains, wherever that matters for this rule set."""
    alike = True
    for at in range(t.pin_start[rule_set], t.pin_start[rule_set + 1]):
        alike &= domain_of(t, t.pins[at], one, 0) == domain_of(t, t.pins[at], other, 0)
    return alike


@inner
def needs_peers(t: Tables, group: int, offer: int) -> bool:
    """Whether the pod's domains are certain, whichever of the offer's peers the cloud picks."""
    certain = True
    for at in range(t.peer_start[offer], t.peer_start[offer + 1]):
        certain &= pinned_alike(t, t.rule_set[group], offer, t.peers[at])
    return certain


@inner
def broken_by_opening(t: Tables, s: State, group: int, offer: int) -> int:
    """As `broken_rule` for a new machine; NEVER if its mere existence would undo an earlier spread."""
    for domain_set in range(len(s.sealed)):
        if s.sealed[domain_set] != NEVER:
            for at in range(t.peer_start[offer] - 1, t.peer_start[offer + 1]):
                domain = domain_of(t, domain_set, offer if at < t.peer_start[offer] else t.peers[at], 0)
                if domain != NONE and s.born[domain_set, domain] == NEVER:
                    return NEVER
    site = s.now.sites
    s.shape[site] = offer
    count_in(t, s, t.daemon_set[offer], site, 1)
    broken = broken_rule(t, s, group, site)
    count_in(t, s, t.daemon_set[offer], site, -1)
    return broken


@inner
def liking(t: Tables, s: State, group: int, site: int, shape: int) -> int:
    """Minus the weight of the soft rules that the pod would miss there; 0 is the best."""
    missed = 0
    for q in range(t.rule_start[t.rule_set[group]], t.rule_start[t.rule_set[group] + 1]):
        rule = t.rules[q]
        if rule["kind"] == LIKE_SHAPES:
            missed += 0 if has(t.masks, rule["counter"], shape) else rule["detail"]
        elif rule["kind"] == LIKE_NEAR or rule["kind"] == LIKE_APART:
            here = pod_counter(
                s, rule["counter"], domain_of(t, t.counter_domain_set[rule["counter"]], shape, site)
            )
            if rule["kind"] == LIKE_APART:
                missed += here // rule["amount"] * rule["detail"]
            elif here == 0 and s.totals[rule["counter"]] > 0:
                missed += rule["detail"]
    return -missed
