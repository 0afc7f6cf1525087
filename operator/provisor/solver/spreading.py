"""Spend `preferenceTolerance` on availability: smaller machines, more zones, and replicas apart."""

from collections import Counter
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from provisor.model import keys
from provisor.model.pods import Pod
from provisor.model.resources import CPU, NODES
from provisor.solver.arrays import Numbering, ints
from provisor.solver.encode import Encoding
from provisor.solver.hosts import Replicas, replicas_key
from provisor.solver.kernels.spread import EXCHANGED, Spreading, spread_plan
from provisor.solver.kernels.tables import NONE, Ints, State
from provisor.solver.search import state_with_costs
from provisor.solver.state import Targets, replayed

_LARGEST_SHARE = 1 / 8  # of all nodes' CPU, above which a machine is worth splitting
_SMALLER = 0.7  # of its price: what the machines that a split one becomes may cost
_MOST_SPLITS = 3
_MOST_CELLS = 4_194_301  # a prime
_TRIES, _MORE_TRIES = 8, 200_000  # for each replica, and for all of them


class Spread(NamedTuple):
    state: State
    pods: Ints  # by step, an index into the groups' pods
    zones: list[str | None]  # by machine, the zone to list first


def spread(encoding: Encoding, state: State) -> Spread:
    least = state.now["cost"] - state.now["spent"]
    most = least + encoding.tolerated(state.shape[encoding.tables.hosts : state.now["sites"]])
    owned = any(map(attrgetter("owner"), encoding.groups.pods))
    if owned and state.now["sites"] > encoding.tables.hosts and NODES not in encoding.limit_table.names:
        state = _split(encoding, state, most)
    return _arranged(encoding, state, max(0, most - state.now["cost"]), owned)


def _served(encoding: Encoding, state: State) -> Ints:
    """Each step's pod. The nth placement of a group is its nth pod's, and the oldest are served."""
    groups, log = encoding.groups, state.log[: state.now["steps"]]
    for group in np.flatnonzero((state.left > 0) & (state.left < groups.count)).tolist():
        alike = slice(groups.start[group], groups.start[group] + groups.count[group])
        groups.pods[alike] = sorted(groups.pods[alike], key=attrgetter("created"))
    by_group = np.argsort(log["group"], kind="stable")
    pods = np.empty(len(log), np.int64)
    pods[by_group] = np.arange(len(log)) + (np.cumsum(state.left) - state.left)[log["group"][by_group]]
    return pods


def _sizes(encoding: Encoding) -> Ints:
    """Each shape's CPU."""
    shapes = encoding.shapes
    return np.concatenate([shapes.market.amount("allocatable", CPU), shapes.host_table.open_cpu])


def _split(encoding: Encoding, state: State, most: int) -> State:
    """Solve again for smaller machines, while one would be a large part of the cluster and that is cheap."""
    t, sizes = encoding.tables, _sizes(encoding)
    for _ in range(_MOST_SPLITS):
        log, shapes = state.log[: state.now["steps"]], state.shape[: state.now["sites"]]
        singles = log["site"][(encoding.groups.gang[log["group"]] == NONE) & (log["site"] >= t.hosts)]
        shared = np.flatnonzero(np.bincount(singles) > 1)
        if not len(shared):
            break
        dearest = shapes[shared[np.argmax(t.cost[shapes[shared]])]]
        alone = len(shapes) == t.hosts + 1 and _has_whole_workload(encoding, state)
        if not alone and sizes[dearest] <= _LARGEST_SHARE * sizes[shapes].sum():
            break
        # A surcharge, and no ban, since some pods may need the larger machines.
        trial = state_with_costs(encoding, np.where(t.cost > _SMALLER * t.cost[dearest], 2 * t.cost, t.cost))
        weights = [np.sort(t.weight[each.shape[t.hosts : each.now["sites"]]])[:1] for each in (state, trial)]
        worse = (trial.left > state.left).any() or trial.now["cost"] > most or (weights[1] < weights[0]).any()
        if worse or trial.now["sites"] <= state.now["sites"]:
            break
        state = trial
    return state


def _has_whole_workload(encoding: Encoding, state: State) -> bool:
    """Whether the one new machine has several replicas of a workload that runs nowhere else."""
    log, pods = state.log[: state.now["steps"]], encoding.groups.pods
    keys_ = [replicas_key(pods[index]) for index in _served(encoding, state).tolist()]
    bought = Counter(
        key for key, site in zip(keys_, log["site"].tolist(), strict=True) if site >= encoding.tables.hosts
    )
    whole = {key for key, count in Counter(keys_).items() if key and bought[key] == count > 1}
    return any(not encoding.shapes.host_table.replicas(key) for key in whole)


def _arranged(encoding: Encoding, state: State, budget: int, owned: bool) -> Spread:
    t, pods, sites = encoding.tables, _served(encoding, state), int(state.now["sites"])
    zone_of, names = encoding.shapes.ranked(keys.ZONE)
    spreading = _spreading(
        encoding,
        state,
        [encoding.groups.pods[at] for at in pods.tolist()] if owned else [],
        zone_of % (len(names) + 1),
        len(names) + 1,
    )
    before = state.log[: len(pods)].copy(), state.load[:sites].copy()
    order = t.hosts + np.argsort(-spreading.size_of[state.shape[t.hosts : sites]], kind="stable")
    zones = spreading.zone[t.hosts :]
    if spread_plan(t, state, spreading, order, budget, _TRIES + _MORE_TRIES // (len(pods) + 4000)):
        log = state.log[: len(pods)]
        targets = Targets(log["group"].copy(), log["site"].copy(), state.shape[t.hosts : sites].copy())
        # A machine that is now opened earlier may bring a zone into being too soon for some spread.
        again, became = replayed(encoding, targets)
        if again.now["steps"] == len(pods):
            for field in ("blocked", "capped", "settled"):
                getattr(again, field)[:] = getattr(state, field)
            state, zones = again, zones[np.argsort(became)]
        else:
            state.log[: len(pods)], state.load[:sites] = before
    return Spread(state, pods, [[*names, None][zone] for zone in zones.tolist()])


def _spreading(encoding: Encoding, state: State, pods: list[Pod], zone_of: Ints, zones: int) -> Spreading:
    steps, shapes = int(state.now["steps"]), state.shape[: state.now["sites"]]
    numbers, workload = Numbering[Replicas](), np.full(steps, NONE)
    workload[: len(pods)] = [NONE if key is None else numbers[key] for key in map(replicas_key, pods)]
    running = ints(
        [
            (number, host, count)
            for key, number in numbers.items()
            for host, count in encoding.shapes.host_table.replicas(key)
        ]
    ).reshape(-1, 3)
    on_site = np.zeros(min(_MOST_CELLS, len(numbers) * len(shapes) + 1), np.int64)
    in_zone, zone = np.zeros((len(numbers), zones), np.int64), zone_of[shapes]
    np.add.at(on_site, (running[:, 0] * len(shapes) + running[:, 1]) % len(on_site), running[:, 2])
    np.add.at(in_zone, (running[:, 0], zone[running[:, 1]]), running[:, 2])
    counts = in_zone.sum(axis=1) + np.bincount(workload[workload != NONE], minlength=len(numbers))
    sizes = _sizes(encoding)
    size_of = sizes / max(1, sizes[shapes].sum())
    return Spreading(
        workload=workload,
        fixed=encoding.groups.gang[state.log["group"][:steps]] != NONE,
        weight=1.0 / counts**2,  # A workload with few replicas has the most to lose.
        on_site=on_site,
        in_zone=in_zone,
        zone_size=np.bincount(zone, size_of[shapes], zones).astype(float),
        zone_of=zone_of,
        size_of=size_of,
        twin=encoding.shapes.market.twins,
        zone=zone,
        first=np.full(len(shapes), NONE),
        next=np.empty(steps, np.int64),
        previous=np.empty(steps, np.int64),
        made_way=np.empty(EXCHANGED, np.int64),
    )
