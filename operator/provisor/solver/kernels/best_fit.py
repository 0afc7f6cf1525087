"""Find the best place for one pod: on a host, on a machine as it is or grown, or on a new machine."""

from provisor.solver.kernels.jit import inner
from provisor.solver.kernels.rules import broken_by_opening, broken_rule, has_rules, liking, needs_peers
from provisor.solver.kernels.state import affordable, domain_of, has, has_room, need_on, put
from provisor.solver.kernels.tables import (
    ANY_MACHINE,
    LOCAL,
    NEVER,
    NONE,
    REPEL,
    SHARE,
    SPREAD,
    State,
    Tables,
)

ON_HOSTS, AT_A_PRICE = range(2)  # how far a search may go
_RECENT = 12  # machines that are tried before a new one; the packer does better afterwards
_USUAL_ZONES = 3
# Growing machines is paid for in offers looked at, so that pods beyond a limit cannot take for ever.
_EFFORT_PER_ATTEMPT, _EFFORT_PER_SUCCESS = 50, 2000


@inner
def place_one(t: Tables, s: State, group: int, reach: int) -> bool:
    """Place one pod of the group at its best option, if it has any."""
    now = s.now
    now.site, now.blocked, now.capped = NONE, NONE, NONE
    now.effort += _EFFORT_PER_ATTEMPT
    _try_hosts(t, s, group)
    if reach != ON_HOSTS and (now.site == NONE or (t.pay and now.liking < 0)):
        _try_machines(t, s, group)
    if now.site == NONE:
        s.blocked[group], s.capped[group] = now.blocked, now.capped
        return False
    s.blocked[group] = s.capped[group] = NONE
    now.effort += _EFFORT_PER_SUCCESS
    put(t, s, group, now.site, now.offer)
    return True


@inner
def _consider(t: Tables, s: State, site: int, shape: int, liked: int, rate: float) -> None:
    """Keep the better of this option and the best so far. Of equals, the earlier stays."""
    now = s.now
    weight = NEVER if site < t.hosts else t.weight[shape]
    if now.site == NONE:
        better = True
    elif t.pay and liked != now.liking:
        better = liked > now.liking
    elif weight != now.weight:
        better = weight > now.weight
    else:
        better = rate < now.rate or (rate == now.rate and liked > now.liking)
    if better:
        now.site, now.offer, now.weight, now.liking, now.rate = site, shape, weight, liked, rate


@inner
def _fenced_in(t: Tables, s: State, site: int, shape: int) -> bool:
    if s.now.fence_domain_set == NONE:
        return True
    if s.now.fence == ANY_MACHINE:
        return site >= t.hosts
    return bool(domain_of(t, s.now.fence_domain_set, shape, site) == s.now.fence)


@inner
def _admits(t: Tables, s: State, group: int, shape: int) -> bool:
    partner = s.now.partner
    return has(t.allowed, t.mask[group], shape) and (
        partner == NONE or has(t.allowed, t.mask[partner], shape)
    )


@inner
def _set_need(t: Tables, s: State, group: int, site: int) -> None:
    need_on(t, s, group, site)
    if s.now.partner != NONE:
        for r in range(len(s.need)):
            s.need[r] += t.need[s.now.partner, r]


@inner
def _try_hosts(t: Tables, s: State, group: int) -> None:
    now = s.now
    first, end = now.host_cursor, t.hosts
    if now.fence_domain_set != NONE and t.domain_set_key[now.fence_domain_set] == LOCAL:
        first, end = (now.fence, now.fence + 1) if 0 <= now.fence < t.hosts else (0, 0)
    may_share = has_rules(t, group)
    _set_need(t, s, group, now.sites)
    for host in range(first, end):
        shape, shut = t.offers + host, True
        if _admits(t, s, group, shape) and _fenced_in(t, s, host, shape):
            if may_share:
                _set_need(t, s, group, host)
            if has_room(t, s, host, shape):
                broken = broken_rule(t, s, group, host)
                shut = broken != NONE and t.rules[broken]["kind"] == REPEL
                if broken != NONE:
                    now.blocked = broken
                else:
                    _consider(t, s, host, shape, liking(t, s, group, host, shape), 0.0)
                    if now.liking == 0:
                        return
        if shut and host == now.host_cursor:
            now.host_cursor += 1


@inner
def _try_machines(t: Tables, s: State, group: int) -> None:
    now = s.now
    recent, together = max(t.hosts, now.sites - _RECENT), _together(t, s, group)
    for site in range(recent, now.sites):
        _try_machine(t, s, group, site, 0)
    if (now.site == NONE or now.rate > 0 or now.liking < 0) and now.effort > 0:
        for site in range(now.sites - 1, recent - 1, -1):
            _try_machine(t, s, group, site, together)
    opened = False
    for bucket in range(len(t.bucket_start) - 1):
        opened |= _try_opening(t, s, group, bucket, together)
    if opened or (now.site != NONE and now.capped == NONE):
        return
    if now.capped == NONE and now.blocked == NONE and not has_rules(t, group):
        return  # no offer holds the pod
    # Nothing can be opened, so older machines are searched in turn. A limit may send very many pods here.
    site, found = now.machine_cursor, now.site
    thorough = now.effort > 0 or now.capped == NONE
    end = now.sites if thorough else recent
    for _ in range(end - t.hosts if thorough else min(end - t.hosts, _RECENT)):
        site = site if t.hosts <= site < end else t.hosts
        now.effort -= thorough
        _try_machine(t, s, group, site, 0)
        if now.site == found and thorough:
            _try_machine(t, s, group, site, together)
        if now.site != found:
            break
        site += 1
    now.machine_cursor = site


@inner
def _together(t: Tables, s: State, group: int) -> int:
    """About how many of the group's remaining pods could share a machine."""
    most = int(s.left[group]) if s.now.partner == NONE else 1
    for q in range(t.rule_start[t.rule_set[group]], t.rule_start[t.rule_set[group] + 1]):
        rule = t.rules[q]
        if (rule["kind"] == REPEL or rule["kind"] == SHARE) and rule["own"]:
            most = 1
        elif rule["kind"] == SPREAD and rule["own"]:
            local = t.domain_set_key[t.counter_domain_set[rule["counter"]]] == LOCAL
            most = min(most, rule["amount"] + (0 if local else s.left[group] // _USUAL_ZONES))
    return most


@inner
def _try_machine(t: Tables, s: State, group: int, site: int, together: int) -> None:
    """Consider a machine as it is if `together` is 0, and otherwise grown for up to that many pods."""
    offer = s.shape[site]
    _set_need(t, s, group, site)
    if (has_room(t, s, site, offer) and _admits(t, s, group, offer)) == (together > 0):
        return
    if not _fenced_in(t, s, site, offer) or not needs_peers(t, group, offer):
        return
    if broken_rule(t, s, group, site) != NONE:
        return
    if together:
        _try_offers(t, s, group, site, t.bucket[offer], together)
    else:
        _consider(t, s, site, offer, liking(t, s, group, site, offer), 0.0)


@inner
def _try_opening(t: Tables, s: State, group: int, bucket: int, together: int) -> bool:
    """Consider the new machines of one bucket. Returns whether one is now the best option."""
    now, site, sample = s.now, s.now.sites, t.buckets[t.bucket_start[bucket]]
    if now.site != NONE and now.liking == 0:
        settled = now.rate == 0 or (now.growth_first and now.site != site)
        if now.weight > t.weight[sample] or (now.weight == t.weight[sample] and settled):
            return False
    if not _fenced_in(t, s, site, sample) or not needs_peers(t, group, sample):
        return False
    broken = broken_by_opening(t, s, group, sample)
    if broken != NONE:
        if now.blocked == NONE or now.blocked == NEVER:
            now.blocked = broken
        return False
    _set_need(t, s, group, site)
    _try_offers(t, s, group, site, bucket, together)
    return bool(now.site == site) and bool(now.capped == NONE or t.weight[now.capped] <= now.weight)


@inner
def _try_offers(t: Tables, s: State, group: int, site: int, bucket: int, together: int) -> None:
    """Consider each offer of a bucket for a site, by its added cost per pod that it makes room for."""
    now = s.now
    before = NONE if site == now.sites else s.shape[site]
    paid, first = 0, t.bucket_start[bucket]
    if before != NONE:
        paid, first = t.cost[before], t.position[before]
        while first > t.bucket_start[bucket] and t.cost[t.buckets[first - 1]] == paid:
            first -= 1
    for at in range(first, t.bucket_start[bucket + 1]):
        offer = t.buckets[at]
        more = t.cost[offer] - paid
        rival = now.site != NONE and now.weight >= t.weight[offer] and (now.liking == 0 or not t.pay)
        if rival and more > now.rate * together * (1 + 1e-6):
            return
        now.effort -= before != NONE
        if not (has_room(t, s, site, offer) and _admits(t, s, group, offer)):
            continue
        if before != NONE and not admits_all(t, s, site, offer):
            continue
        if not affordable(t, s, offer, before):
            if before == NONE and now.capped == NONE:
                now.capped = offer
            continue
        held = together
        for r in range(len(s.need)):
            if held * float(s.need[r]) > t.free[offer, r] - s.load[site, r]:
                held = (t.free[offer, r] - s.load[site, r]) // s.need[r]
        # Of two equal rates the larger machine wins, so that there are fewer.
        rate = more / held * (1 - 1e-12 * held)
        _consider(t, s, site, offer, liking(t, s, group, site, offer), rate)


@inner
def admits_all(t: Tables, s: State, site: int, offer: int) -> bool:
    """Whether every pod on a machine may run on the offer."""
    step = s.last_mask[site]
    while step != NONE and has(t.allowed, t.mask[s.log[step]["group"]], offer):
        step = s.log[step]["mask_before"]
    return bool(step == NONE)
