"""The arrays that kernels read and write.

A *shape* is what a node may be: one of N offers, cheapest first, or one of H hosts after them (X in all).
A *site* is a node of the plan: the hosts, then the machines in the order in which they were opened.
A *group* is pods that are alike. A *domain set* maps shapes to the domains of one topology key. A *counter*
counts some kind of pod in each domain of one. A *rule set* is the counters that a pod adds to,
with the rules by which it reads them. A list per row is stored flat, and `*_start` gives each row's start.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
Records = Any  # a structured array, or one record of it
# Kernels are compiled from their annotations, which note the dtype of records, and dimensions other than one.
IntTable = Annotated[Ints, 2]
FloatTable = Annotated[Floats, 2]
BoolTable = Annotated[Bools, 2]
Bytes = Annotated[NDArray[np.uint8], 2]

NONE = -1
NEVER = 1 << 62
PLENTY = 1 << 55  # amounts are cut off here, so that sums of a few cannot overflow
LOCAL = -1  # the key of a domain set in which every site is a domain of its own
ANY_MACHINE = -2  # a fence that keeps pods off the hosts

# Kinds of rule. `amount` is the skew of a spread, and the size of a share.
REPEL, SPREAD, ATTRACT, SHARE, LIKE_SHAPES, LIKE_NEAR, LIKE_APART = range(7)
RULE = np.dtype(
    [
        ("kind", np.int64),
        ("counter", np.int64),  # for LIKE_SHAPES, a mask
        ("amount", np.int64),
        ("own", np.int64),  # 1 if the pod matches its own selector
        ("detail", np.int64),  # a spread's minDomains, a share's resource, a liking's weight
    ]
)

# Kinds of unit. An affinity group is pods that must stay near the first of them, whose place decides for all.
LOOSE, AFFINITY_GROUP, GANG, FENCED_GANG = range(4)
UNIT = np.dtype([(name, np.int64) for name in ("kind", "first", "end", "domain_set", "domain")])

STEP = np.dtype([(name, np.int64) for name in ("group", "site", "offer_before", "mask_before")])
# `spent` is the part of `cost` that went on soft rules.
_COUNTS = ("steps", "sites", "cost", "spent", "effort", "buyable_for", "blocked", "capped")
_SEARCH = (
    "fence_domain_set",
    "fence",
    "partner",
    "host_cursor",
    "machine_cursor",
    "growth_first",
    "next_level",
)
_BEST = ("site", "offer", "weight", "liking")
NOW = np.dtype((np.record, [*((name, np.int64) for name in _COUNTS + _SEARCH + _BEST), ("rate", np.float64)]))


class Tables(NamedTuple):
    """A problem. R resources, L kinds of limit, P pools, K masks, V domain sets, C counters, G groups."""

    offers: int
    hosts: int
    plain_hosts: int  # the hosts from here on have accelerators
    pay: bool  # likings come before price
    free: IntTable  # (X, R) room for pods; for an offer, the least among it and its peers
    own_free: IntTable  # (N, R)
    cost: Ints  # (N,) millionths per hour, with the Provisioner's overhead
    weight: Ints  # (N,)
    pool: Ints  # (N,)
    variant: Ints  # (N,) offers of one pool with the same chosen labels
    usage: IntTable  # (N, L) counted against limits; the most among it and its peers
    own_usage: IntTable  # (N, L)
    room: IntTable  # (P + 1, L) the last row is the cluster's
    stock: Ints  # (N,) index into `supply`, or NONE
    supply: Ints
    daemon_set: Ints  # (X,) the rule set of the daemons that will come
    cell: Ints  # (N,) offers of one variant that no counter can tell apart
    bucket_start: Ints  # a bucket is the offers of a cell that no other beats, cheapest first
    buckets: Ints
    bucket: Ints  # (N,) or NONE
    position: Ints  # (N,) in `buckets`
    peer_start: Ints  # the choices that must be listed with an offer, for minValues
    peers: Ints
    masks: Bytes  # (K, X bits) sets of shapes
    allowed: Bytes  # (K, X bits) the same, less the offers with a peer outside the set
    domain: IntTable  # (keys, X) or NONE
    domains: Ints  # (keys,) how many
    domain_set_key: Ints  # (V,)
    domain_set_mask: Ints  # (V,)
    counter_domain_set: Ints  # (C,)
    seeds: IntTable  # (any, 3) counter, host, pods that are already there
    leader_start: Ints  # by counter: the groups that add to it, if an affinity reads it
    leaders: Ints
    add_start: Ints  # by rule set
    adds: Ints
    rule_start: Ints
    rules: Annotated[Records, RULE]
    pin_start: Ints  # the domain sets in which a pod's domain matters to somebody
    pins: Ints
    need: IntTable  # (G, R) of one pod that shares nothing
    mask: Ints  # (G,)
    rule_set: Ints  # (G,)
    pods: Ints  # (G,) how many
    units: Annotated[Records, UNIT]


class State(NamedTuple):
    """A plan in the making, as a log of placements that can be undone from its end."""

    now: Annotated[Records, NOW, 0]
    log: Annotated[Records, STEP]  # one STEP per placed pod, in an order in which they can bind
    left: Ints  # (G,) pods without a place
    shape: Ints  # (sites,)
    load: IntTable  # (sites, R)
    last_mask: Ints  # (sites,) the last step that brought a new mask, or NONE; `mask_before` links them
    room: IntTable
    supply: Ints
    counts: IntTable  # (power of two, 2) a hash table from counter and domain to count
    totals: Ints  # (C,) over all domains
    level: Ints  # (C,) the most that a spread's pods may count in one domain for now, or NEVER
    born: IntTable  # (V, domains) the step at which a node first lay in the domain, or NEVER
    relied: Ints  # (V,) the first step whose spread would have failed with one more, empty, domain
    sealed: Ints  # (V,) likewise on a machine, which may find any other machine there before it
    buyable: BoolTable  # (keys, domains) for the group `now.buyable_for`
    need: Ints  # (R,) scratch
    witness: Ints  # (C,) where an emptier domain was last found
    blocked: Ints  # (G,) the rule that last refused the group, or NONE
    capped: Ints  # (G,) an offer that only a limit kept from the group, or NONE
    settled: Ints  # (units,) the domain that a gang is kept within, or NONE
