"""Drive the kernels: place the pods, pack them more cheaply, and let what that frees serve those left out."""

from collections.abc import Iterator
from copy import copy
from functools import partial
from math import sqrt

import numpy as np

from provisor.model.plan import Problem
from provisor.model.resources import NODES
from provisor.solver.encode import Encoding
from provisor.solver.kernels.place import place
from provisor.solver.kernels.tables import AFFINITY_GROUP, NONE, PLENTY, Ints, State
from provisor.solver.packing import has_soft_rules, repacked
from provisor.solver.spread_order import placement_by_levels
from provisor.solver.state import Targets, first_placement, replayed

_ROUNDS_UNDER_LIMITS = 4
_NEAR = 4  # A plan is near a limit if it has this many machines for each that is left.
_LEAST_SURCHARGE, _MOST_SURCHARGE, _HALVINGS = 1 / 256, 4.0, 4  # in average machines


def best_state(problem: Problem) -> tuple[Encoding, State]:
    encoding, state = found = _best_state(problem, avoiding=True)
    if not state.left[encoding.avoiding].any():
        return found
    # An offer that is better avoided is still better than none.
    return min(found, _best_state(problem, avoiding=False), key=lambda each: each[1].left.sum())


def _best_state(problem: Problem, *, avoiding: bool) -> tuple[Encoding, State]:
    encoding = Encoding(problem, avoiding=avoiding)
    best = _searched(encoding, avoiding=avoiding)
    if NODES not in encoding.limit_table.names or not _is_held_back_by_nodes(*best):
        return best
    priced = min(_with_a_price_on_machines(encoding, best[1]), key=partial(_score, encoding), default=None)
    if priced is None:
        return best
    return min(
        best, (encoding, _improved(encoding, priced, len(priced.left))), key=lambda each: _score(*each)
    )


def _is_held_back_by_nodes(encoding: Encoding, state: State) -> bool:
    """Whether a plan of several machines comes near a limit on nodes. It is then packed around that."""
    column, machines = encoding.limit_table.names.index(NODES), state.now["sites"] - encoding.tables.hosts
    return bool(machines > 1 and (_NEAR * state.room[:, column] <= machines).any())


def _with_a_price_on_machines(encoding: Encoding, limited: State) -> Iterator[State]:
    """Plans that keep the limits on nodes without knowing them, because each machine costs extra.

    The least surcharge that is enough gives up the least, and is looked for by halving.
    """
    t, free = encoding.tables, copy(encoding)
    free.tables = t._replace(room=t.room.copy())
    free.tables.room[:, encoding.limit_table.names.index(NODES)] = PLENTY
    average = limited.now["cost"] / (limited.now["sites"] - t.hosts)

    def attempt(share: float) -> State | None:
        trial = state_with_costs(free, t.cost + round(share * average))
        log, shapes = trial.log[: trial.now["steps"]], trial.shape[t.hosts : trial.now["sites"]]
        state, _ = replayed(encoding, Targets(log["group"].copy(), log["site"].copy(), shapes.copy()))
        state.now["spent"] = trial.now["spent"]
        for field in ("blocked", "capped", "settled"):
            getattr(state, field)[:] = getattr(trial, field)
        return state if state.now["steps"] == len(log) else None

    if state := attempt(0):
        yield state
    elif state := attempt(_MOST_SURCHARGE):
        yield state
        too_little, enough = _LEAST_SURCHARGE, _MOST_SURCHARGE
        for _ in range(_HALVINGS):
            if state := attempt(share := sqrt(too_little * enough)):
                yield state
            too_little, enough = (too_little, share) if state else (share, enough)


def _searched(encoding: Encoding, *, avoiding: bool) -> tuple[Encoding, State]:
    start = encoding, _placed(encoding)
    if not (start[1].capped != NONE).any():
        return encoding, _improved(*start, len(start[1].left))
    # Under a limit, more pods may be served with the small ones first, or on fewer and larger machines.
    starts, other = [start], Encoding(encoding.problem, small_first=True, avoiding=avoiding)
    starts.append((other, _placed(other)))
    if NODES in encoding.limit_table.names:
        starts += [(each, _placed(each, growth_first=True)) for each in (encoding, other)]
    encoding, state = min(starts, key=lambda each: _score(*each))
    return encoding, _within_limits(encoding, state)


def state_with_costs(encoding: Encoding, costs: Ints) -> State:
    """The best state if the offers had these costs, which must keep their order. Its cost is the real one."""
    altered, t = copy(encoding), encoding.tables
    altered.tables = t._replace(cost=costs)
    state = _within_limits(altered, _placed(altered))
    state.now["cost"] = t.cost[state.shape[t.hosts : state.now["sites"]]].sum()
    return state


def _placed(encoding: Encoding, growth_first: bool = False) -> State:
    """Place pods group by group, or level by level if a spread then lets more of them in."""
    state = first_placement(encoding, growth_first)
    levelled = placement_by_levels(encoding, state)
    return levelled if levelled and _score(encoding, levelled)[0] < _score(encoding, state)[0] else state


def _within_limits(encoding: Encoding, best: State) -> State:
    for _ in range(_ROUNDS_UNDER_LIMITS):
        capped = np.flatnonzero((best.capped != NONE) & (best.left > 0))
        if not len(capped):
            break
        # Those after the first to meet a limit step back, or they would keep the room that it needs.
        ends = encoding.tables.units["end"]
        end = ends[np.searchsorted(ends, capped[0], "right")]
        before, best = best, _improved(encoding, best, end)
        if best is before and end == ends[-1]:
            return best
        if best is before:
            break
    return _improved(encoding, best, len(best.left))


def _improved(encoding: Encoding, state: State, end: int) -> State:
    """Repack the groups before `end` and place the rest anew, if that is better."""
    t, log = encoding.tables, state.log[: state.now["steps"]]
    if end < len(state.left):
        log = log[log["group"] < end]
    if len(log) < 2 - has_soft_rules(t) or not (log["site"] >= t.hosts).any():
        return state
    trial = repacked(encoding, state, log)
    left = np.add.reduceat(trial.left, t.units["first"])
    started = left < np.add.reduceat(t.pods, t.units["first"])
    if (started & (left > 0) & (t.units["kind"] > AFFINITY_GROUP)).any():
        return state
    trial.settled[started] = state.settled[started]
    if trial.left.any():
        place(t, trial)
    # Of two equal plans, only the trial has been rearranged for its soft rules.
    rivals = (trial, state) if has_soft_rules(t) and not t.pay else (state, trial)
    return min(rivals, key=lambda each: _score(encoding, each))


def _score(encoding: Encoding, state: State) -> tuple[list[int], int, int]:
    """Less is better: pods left out, unit by unit, then cost, then machines."""
    left = np.add.reduceat(state.left, encoding.tables.units["first"])
    return left.tolist(), state.now["cost"] - state.now["spent"], state.now["sites"]
