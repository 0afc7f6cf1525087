"""Honour soft rules: give machines other bins, within a budget, and let pods change places."""

from provisor.solver.kernels.jit import inner, kernel
from provisor.solver.kernels.layout import may_join, may_resize, move, resize
from provisor.solver.kernels.packing_arrays import Layout, LayoutMap, Packer, PackingProblem
from provisor.solver.kernels.patterns import charge, draw
from provisor.solver.kernels.rules import liking
from provisor.solver.kernels.state import count_in
from provisor.solver.kernels.tables import NONE, State, Tables

_PASSES = 3
_SAMPLE = 48


@kernel
def honour_preferences(
    t: Tables,
    s: State,
    c: PackingProblem,
    w: Packer,
    y: Layout,
    e: LayoutMap,
    budget: int,
) -> None:
    """Change the layout. `s` holds the same plan, and is left fit for nothing but its pod counters."""
    for turn in range(_PASSES):
        for machine in range(len(e.site)):
            if y.first[machine] != NONE and c.cost[y.bin[machine]]:
                # Nothing is paid for until what is free has been tried.
                budget -= _choose_bin(t, s, c, w, y, e, machine, budget if turn else 0)
        for pod in range(len(y.machine_of)):
            _count(t, s, y, e, pod, -1)
            if _liking(t, s, e, pod, y.machine_of[pod]) < 0:
                _trade(t, s, c, w, y, e, pod)
            _count(t, s, y, e, pod, 1)


@inner
def _count(t: Tables, s: State, y: Layout, e: LayoutMap, pod: int, by: int) -> None:
    count_in(t, s, t.rule_set[e.group[pod]], e.site[y.machine_of[pod]], by)


@inner
def _liking(t: Tables, s: State, e: LayoutMap, pod: int, machine: int) -> int:
    return liking(t, s, e.group[pod], e.site[machine], s.shape[e.site[machine]])


@inner
def _count_all(t: Tables, s: State, y: Layout, e: LayoutMap, machine: int, by: int) -> None:
    pod = y.first[machine]
    while pod != NONE:
        _count(t, s, y, e, pod, by)
        pod = y.next[pod]


@inner
def _choose_bin(
    t: Tables, s: State, c: PackingProblem, w: Packer, y: Layout, e: LayoutMap, machine: int, budget: int
) -> int:
    """Returns how much more the machine now costs."""
    old = best = first = y.bin[machine]
    while first and c.cost[first - 1] == c.cost[old]:
        first -= 1
    _count_all(t, s, y, e, machine, -1)
    charge(c, w, old, -1)
    most = _liking_of_all(t, s, y, e, machine)
    for bin in range(first, len(c.cost)):
        if most == 0 or c.cost[bin] > c.cost[old] + budget:
            break
        holds = True
        for r in range(len(y.weight)):
            holds &= c.free[old, r] - y.slack[machine, r] <= c.free[bin, r]
        if holds and may_resize(c, w, y, machine, bin):
            s.shape[e.site[machine]] = e.shape[bin]
            liked = _liking_of_all(t, s, y, e, machine)
            if liked > most:
                best, most = bin, liked
    charge(c, w, old, 1)
    resize(c, w, y, machine, best)
    s.shape[e.site[machine]] = e.shape[best]
    _count_all(t, s, y, e, machine, 1)
    return int(c.cost[best] - c.cost[old])


@inner
def _liking_of_all(t: Tables, s: State, y: Layout, e: LayoutMap, machine: int) -> int:
    total, pod = 0, y.first[machine]
    while pod != NONE:
        total += _liking(t, s, e, pod, machine)
        pod = y.next[pod]
    return total


@inner
def _trade(t: Tables, s: State, c: PackingProblem, w: Packer, y: Layout, e: LayoutMap, pod: int) -> None:
    """Move a pod that is not counted to a machine that it likes better, alone or in exchange for another."""
    source, item = y.machine_of[pod], y.item[pod]
    here = _liking(t, s, e, pod, source)
    for attempt in range(_SAMPLE):
        # Neighbours in the numbering are of about the same size, which is what a full machine can take.
        near = pod + draw(w, 2 * _SAMPLE * attempt + 1) - _SAMPLE * attempt
        other = near % len(y.machine_of)
        target, alone, swapped = y.machine_of[other], True, True
        for r in range(len(y.weight)):
            net = c.need[item, r] - c.need[y.item[other], r]
            alone &= c.need[item, r] <= y.slack[target, r]
            swapped &= -y.slack[source, r] <= net <= y.slack[target, r]
        if target == source or not (alone or swapped) or not c.admits[c.fits[item], y.bin[target]]:
            continue
        if alone and _liking(t, s, e, pod, target) > here and may_join(c, y, pod, target, NONE):
            move(c, y, pod, target)
            return
        if swapped and c.admits[c.fits[y.item[other]], y.bin[source]]:
            _count(t, s, y, e, other, -1)
            gain = _liking(t, s, e, pod, target) - _liking(t, s, e, pod, source)
            gain += _liking(t, s, e, other, source) - _liking(t, s, e, other, target)
            done = gain > 0 and may_join(c, y, pod, target, other) and may_join(c, y, other, source, pod)
            if done:
                move(c, y, pod, target)
                move(c, y, other, source)
            _count(t, s, y, e, other, 1)
            if done:
                return
