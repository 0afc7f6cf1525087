"""Create the state of a plan: empty, or with the placements of another."""

from typing import NamedTuple

import numpy as np

from provisor.solver.arrays import ints
from provisor.solver.encode import Encoding
from provisor.solver.kernels.place import place, replay
from provisor.solver.kernels.tables import LOCAL, NEVER, NONE, NOW, STEP, Ints, State, Tables

_EFFORT = 2_000_000  # offers looked at, before old machines are no longer grown


class Targets(NamedTuple):
    """Placements, as `replay` takes them."""

    groups: Ints
    targets: Ints
    offers: Ints


def first_placement(encoding: Encoding, growth_first: bool = False) -> State:
    """With `growth_first` a machine is opened only when no recent one can grow."""
    state = initial_state(encoding, growth_first)
    place(encoding.tables, state)
    return state


def initial_state(encoding: Encoding, growth_first: bool) -> State:
    """The hosts as they are, with no pod placed."""
    state, _ = replayed(encoding, Targets(ints([]), ints([]), ints([])))
    state.now["growth_first"] = growth_first
    return state


def replayed(encoding: Encoding, targets: Targets) -> tuple[State, Ints]:
    """The state, and the site that each machine has become."""
    state, sites = _empty(encoding.tables, len(encoding.groups.pods)), np.full(len(targets.offers), NONE)
    replay(encoding.tables, state, *targets, sites)
    return state, sites


def _empty(t: Tables, pods: int) -> State:
    sites, domain_sets, counters = t.hosts + pods + 1, len(t.domain_set_key), len(t.counter_domain_set)
    domains = max(t.domains.tolist(), default=0)
    now = np.zeros(1, NOW)[0]
    now["buyable_for"] = now["fence_domain_set"] = now["partner"] = NONE
    now["effort"] = _EFFORT
    return State(
        now=now,
        log=np.empty(pods, STEP),
        left=t.pods.copy(),
        shape=np.empty(sites, np.int64),
        load=np.zeros((sites, t.need.shape[1]), np.int64),
        last_mask=np.empty(sites, np.int64),
        room=t.room.copy(),
        supply=t.supply.copy(),
        counts=np.zeros((_slots(t), 2), np.int64),
        totals=np.zeros(counters, np.int64),
        level=np.full(counters, NEVER),
        born=np.full((domain_sets, domains), NEVER),
        relied=np.full(domain_sets, NEVER),
        sealed=np.full(domain_sets, NEVER),
        buyable=np.zeros((len(t.domains), domains), bool),
        need=np.zeros(t.need.shape[1], np.int64),
        witness=np.zeros(counters, np.int64),
        blocked=np.full(len(t.pods), NONE),
        capped=np.full(len(t.pods), NONE),
        settled=np.full(len(t.units), NONE),
    )


def _slots(t: Tables) -> int:
    """A size for the table of pod counters that no plan can fill by more than two thirds."""
    if not len(t.counter_domain_set):
        return 1
    key = t.domain_set_key[t.counter_domain_set]
    local = np.concatenate([[0], np.cumsum(key[t.adds] == LOCAL)])
    per_pod = np.diff(local[t.add_start])
    sites = t.hosts + int(t.pods.sum()) + 1
    entries = per_pod[t.rule_set] @ t.pods + per_pod[t.daemon_set].max(initial=0) * sites + len(t.seeds)
    return 1 << int(3 * (entries + t.domains[key[key != LOCAL]].sum()) // 2 + 1).bit_length()
