"""Lower the cost of a packing by taking patterns apart and building better ones from their items."""

from provisor.solver.kernels.jit import inner, kernel
from provisor.solver.kernels.packing_arrays import BINS_TRIED, Packer, PackingProblem
from provisor.solver.kernels.patterns import (
    add_entry,
    add_pattern,
    chance,
    charge,
    draw,
    drop_pattern,
    same_pattern,
    worth,
)
from provisor.solver.kernels.rebuild import loosen, rebuild
from provisor.solver.kernels.tables import NEVER, NONE, FloatTable, Ints, IntTable
from provisor.solver.kernels.values import correct_values, first_values

_ROUNDS = 8  # the most times that everything is rebuilt, each with better values
_ROUNDS_HOPED = 4
_FIRST_TRIES, _LATER_TRIES = 16, 6  # bins per pattern
_FIRST_PACE, _LATER_PACE = 0.7, 0.3
_IDLE_PER_PATTERN = 30
_PARTNERS, _COPIES = 4, 6  # the most in one exchange
_WORTHWHILE = 1 / 2000  # of the cost, for each `work` spent
_MOST_WORK = 4  # times `work`


@kernel
def pack(c: PackingProblem, w: Packer, start: IntTable, prices: FloatTable, chosen: Ints, work: int) -> None:
    """Improve on a packing for `work` steps, and for more while that pays. It ends up in `w.patterns`.

    start   (any, 4)  machine, bin, item and count, by machine
    prices  (K, R)    all 0; set to the dual prices, times R
    chosen  (as long as `w.patterns`)  scratch
    """
    now = w.now
    for at in range(len(start)):
        if at == 0 or start[at, 0] != start[at - 1, 0]:
            add_pattern(c, w, start[at, 1], 1)
        add_entry(w, start[at, 2], start[at, 3])
    first_values(c, w, prices)
    rounds, now.tries = 0, _FIRST_TRIES
    while rounds < _ROUNDS and now.work * (rounds + 1) <= work * rounds * (1 + 2 * now.thrift):
        for index in range(now.patterns):
            chosen[index] = index
            w.patterns[index]["taken"] = w.patterns[index]["times"]
        _exchange(c, w, chosen, now.patterns, _FIRST_PACE)
        if rounds == 0:
            now.tries = max(_LATER_TRIES, min(BINS_TRIED, now.tries * work // (_ROUNDS_HOPED * now.work + 1)))
        rounds += 1
    now.tries, limited, idle = _LATER_TRIES, now.thrift > 0, 0
    corrected, reviewed, cost = now.work, now.work, _cost(c, w)
    while idle < _IDLE_PER_PATTERN * now.patterns:
        now.noise, now.appetite = 0.15 * chance(w) ** 2, 0.5 * chance(w) ** 3
        now.thrift = chance(w) if limited else 0.0
        idle = 0 if _exchange(c, w, chosen, _choose(c, w, chosen), 0.0) else idle + 1
        if now.work - corrected > 200 * (len(w.value) + now.used_entries):
            correct_values(c, w, 0, now.patterns, _LATER_PACE)
            corrected = now.work
        if now.work - reviewed > work:
            reviewed, before, cost = now.work, cost, _cost(c, w)
            if cost >= before * (1 - _WORTHWHILE) or now.work > _MOST_WORK * work:
                return


@inner
def _cost(c: PackingProblem, w: Packer) -> int:
    total = 0
    for index in range(w.now.patterns):
        total += w.patterns[index]["times"] * c.cost[w.patterns[index]["bin"]]
    return total


@inner
def _choose(c: PackingProblem, w: Packer, chosen: Ints) -> int:
    """Take copies of a wasteful pattern and of a few others that could trade items with it."""
    size, wanted = 0, 1 + draw(w, _PARTNERS)
    for _ in range(24):
        index, waste = NONE, 0.0
        for _ in range(1 + draw(w, 4 if size else 12)):
            other = draw(w, w.now.patterns)
            its_waste = c.cost[w.patterns[other]["bin"]] - worth(w, other)
            if index == NONE or its_waste > waste:
                index, waste = other, its_waste
        pattern = w.patterns[index]
        if pattern["taken"] or (
            size and not (_welcomes(c, w, chosen[0], index) or _welcomes(c, w, index, chosen[0]))
        ):
            continue
        pattern["taken"] = 1 + draw(w, 1 + draw(w, min(pattern["times"], _COPIES)))
        chosen[size] = index
        w.favourites[draw(w, len(w.favourites))] = pattern["bin"]
        size += 1
        if size > wanted or size == w.now.patterns:
            break
    w.now.work += 200
    return size


@inner
def _welcomes(c: PackingProblem, w: Packer, host: int, guest: int) -> bool:
    """Whether one pattern's bin admits all of another's items."""
    at = w.patterns[guest]["head"]
    while at != NONE and c.admits[c.fits[w.entries[at]["item"]], w.patterns[host]["bin"]]:
        at = w.entries[at]["next"]
    return bool(at == NONE)


@inner
def _exchange(c: PackingProblem, w: Packer, chosen: Ints, size: int, pace: float) -> bool:
    """Rebuild the `taken` copies of some patterns, and keep what is no worse. Returns whether it gained."""
    now, old, cost, machines, repeats = w.now, w.now.patterns, 0, 0, NEVER
    for index in chosen[:size]:
        pattern = w.patterns[index]
        cost += pattern["taken"] * c.cost[pattern["bin"]]
        machines += pattern["taken"] * (c.cost[pattern["bin"]] > 0)
        repeats = min(repeats, pattern["times"] // pattern["taken"])
        charge(c, w, pattern["bin"], -pattern["taken"])
        at = pattern["head"]
        while at != NONE:
            loosen(c, w, w.entries[at]["item"], pattern["taken"] * w.entries[at]["count"])
            at = w.entries[at]["next"]
    new_cost = rebuild(c, w, NEVER if pace else cost)
    for index in range(old, now.patterns):
        machines -= w.patterns[index]["times"] * (c.cost[w.patterns[index]["bin"]] > 0)
    if pace and new_cost == NEVER:
        now.thrift = max(1.0, 1.25 * now.thrift)
    elif pace:
        correct_values(c, w, old, now.patterns, pace)
    gained = new_cost < cost or (new_cost == cost and machines > 0)
    # An exchange that pays once pays for every further set of copies, as far as limits allow.
    repeats = repeats if gained else int(new_cost == cost and machines == 0 and repeats == 1)
    _repeat(c, w, chosen, size, old, repeats - 1)
    if repeats > 1 and _overdrawn(w):
        _repeat(c, w, chosen, size, old, 1 - repeats)
        repeats = 1
    for index in chosen[:size]:
        w.patterns[index]["times"] -= repeats * w.patterns[index]["taken"]
        w.patterns[index]["taken"] = 0
    for index in range(old, now.patterns):
        w.patterns[index]["times"] *= repeats
    if repeats:
        _tidy(w, old, pace == 0)
    while not repeats and now.patterns > old:
        drop_pattern(w, now.patterns - 1)
    return gained


@inner
def _repeat(c: PackingProblem, w: Packer, chosen: Ints, size: int, old: int, times: int) -> None:
    for index in chosen[:size]:
        charge(c, w, w.patterns[index]["bin"], -times * w.patterns[index]["taken"])
    for index in range(old, w.now.patterns):
        charge(c, w, w.patterns[index]["bin"], times * w.patterns[index]["times"])


@inner
def _overdrawn(w: Packer) -> bool:
    overdrawn = False
    for left in w.room:
        overdrawn |= left < 0
    return overdrawn


@inner
def _tidy(w: Packer, old: int, merge: bool) -> None:
    """Join new patterns with their equals, and drop those that are no longer used."""
    for index in range(old, w.now.patterns if merge else old):
        for other in range(index):
            if w.patterns[other]["times"] and same_pattern(w, index, other):
                w.patterns[other]["times"] += w.patterns[index]["times"]
                w.patterns[index]["times"] = 0
                break
        w.now.work += index
    for index in range(w.now.patterns - 1, -1, -1):
        if w.patterns[index]["times"] == 0:
            drop_pattern(w, index)
