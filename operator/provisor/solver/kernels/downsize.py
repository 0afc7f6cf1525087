"""Put a machine on a cheaper bin that is a little too small, then trade pods until nothing overflows.

Rebuilding patterns looks at a few machines at a time. This finds the slack that is scattered over many.
"""

from provisor.solver.kernels.jit import inner, kernel
from provisor.solver.kernels.layout import lay_out, may_join, may_resize, move, resize
from provisor.solver.kernels.packing_arrays import OWN_PODS, Layout, Packer, PackingProblem
from provisor.solver.kernels.patterns import charge, draw
from provisor.solver.kernels.tables import NONE

_IDLE_PER_MACHINE, _IDLE = 3, 300  # failures in a row
_MOST_OVERFLOW = 6.0  # in average pods
_SAMPLE = 32
_UPHILL = 1.3  # a trade may add to the overflow, since the other machine may have better trades to make
_WITHOUT, _MOVED, _SWAPPED = range(3)  # the rows of `Layout.after`
_ELSEWHERE = 0.9  # for the same reason, overflow counts less there


@kernel
def downsize(c: PackingProblem, w: Packer, y: Layout, work: int) -> None:
    """Lay the patterns out as machines and shrink those for at most `work` steps."""
    machines = lay_out(c, w, y)
    w.now.work = idle = 0
    while w.now.work < work and idle < min(_IDLE_PER_MACHINE * machines, _IDLE):
        machine, most = NONE, 0.0
        for _ in range(1 + draw(w, 3)):
            other, waste = draw(w, machines), 0.0
            for r in range(len(y.weight)):
                waste += y.slack[other, r] * y.price[r]
            if y.first[other] != NONE and c.cost[y.bin[other]] and waste >= most:
                machine, most = other, waste
        idle = 0 if machine != NONE and _shrink(c, w, y, machine) else idle + 1


@inner
def _shrink(c: PackingProblem, w: Packer, y: Layout, machine: int) -> bool:
    """Try one cheaper bin for the machine, and put everything back unless the overflow goes away."""
    old, smaller = y.bin[machine], _smaller_bin(c, w, y, machine)
    if smaller == NONE:
        return False
    resize(c, w, y, machine, smaller)
    moves = 0
    while True:
        # Only a machine that took part in a move can overflow.
        crowded = machine if _overflow(y, machine) else NONE
        for at in range(moves):
            crowded = y.machine_of[y.moves[at, 0]] if _overflow(y, y.machine_of[y.moves[at, 0]]) else crowded
        if crowded == NONE:
            return True
        pod, other, target = (
            _best_trade(c, w, y, crowded, moves) if moves + 2 <= len(y.moves) else (NONE, NONE, NONE)
        )
        if pod == NONE:
            break
        for mover, to in ((pod, target), (other, crowded)):
            if mover != NONE:
                y.moves[moves, 0], y.moves[moves, 1] = mover, y.machine_of[mover]
                moves += 1
                move(c, y, mover, to)
    for at in range(moves - 1, -1, -1):
        move(c, y, y.moves[at, 0], y.moves[at, 1])
    resize(c, w, y, machine, old)
    return False


@inner
def _overflow(y: Layout, machine: int) -> float:
    total = 0.0
    for r in range(len(y.weight)):
        total += max(0, -y.slack[machine, r]) * y.weight[r]
    return total


@inner
def _smaller_bin(c: PackingProblem, w: Packer, y: Layout, machine: int) -> int:
    """Roughly, the cheaper bin that would overflow least."""
    old, best, least = y.bin[machine], NONE, _MOST_OVERFLOW
    charge(c, w, old, -1)
    row = c.fits[y.item[y.first[machine]]]
    for bin in c.sets[c.set_start[row] : c.set_start[row + 1]][::-1]:
        if 2.5 * c.cost[bin] < c.cost[old]:
            break
        if bin >= old:
            continue
        w.now.work += 1
        overflow = 0.0
        for r in range(len(y.weight)):
            overflow += max(0, c.free[old, r] - y.slack[machine, r] - c.free[bin, r]) * y.weight[r]
        if overflow < least and c.cost[bin] < c.cost[old] and may_resize(c, w, y, machine, bin):
            best, least = bin, overflow * (1 + draw(w, 2))
    charge(c, w, old, 1)
    w.now.work += 50
    return best


@inner
def _best_trade(c: PackingProblem, w: Packer, y: Layout, machine: int, moves: int) -> tuple[int, int, int]:
    """A pod to move out, one to take in or NONE, and the other machine; all NONE if no trade helps."""
    own, pod, seen = 0, y.first[machine], 0
    while pod != NONE:
        at = seen if seen < OWN_PODS else draw(w, seen + 1)
        if at < OWN_PODS:
            y.own[at], own = pod, max(own, at + 1)
        pod, seen = y.next[pod], seen + 1
    w.now.work += 10 * seen
    _weigh_own(c, y, machine, own)
    best, least = (NONE, NONE, NONE), _overflow(y, machine) * _UPHILL
    for _ in range(min(_SAMPLE, 2 * len(y.machine_of))):
        other = draw(w, len(y.machine_of))
        target, bin = y.machine_of[other], y.bin[y.machine_of[other]]
        w.now.work += 2 * own + 4
        if target == machine or _weigh_trades(c, y, machine, own, other) >= least:
            continue
        fresh = c.admits[c.fits[y.item[other]], y.bin[machine]]
        for at in range(moves):
            fresh &= y.moves[at, 0] != other
        for at in range(own):
            pod, moved, swapped = y.own[at], y.after[_MOVED, at], y.after[_SWAPPED, at]
            taken = other if fresh and swapped < moved else NONE
            after = moved if taken == NONE else swapped
            if after >= least or (taken == NONE and seen == 1) or not c.admits[c.fits[y.item[pod]], bin]:
                continue
            if may_join(c, y, pod, target, taken) and (taken == NONE or may_join(c, y, taken, machine, pod)):
                best, least = (pod, taken, target), after
        if least < 1e-9:
            break
    return best


@inner
def _weigh_own(c: PackingProblem, y: Layout, machine: int, own: int) -> None:
    for at in range(own):
        y.after[_WITHOUT, at] = 0.0
        for r in range(len(y.weight)):
            y.own_size[r, at] = c.need[y.item[y.own[at]], r] * y.weight[r]
            y.after[_WITHOUT, at] += max(0.0, -y.slack[machine, r] * y.weight[r] - y.own_size[r, at])


@inner
def _weigh_trades(c: PackingProblem, y: Layout, machine: int, own: int, other: int) -> float:
    """Note the overflow that each trade with another pod's machine would leave, and return the least."""
    target, after, size = y.machine_of[other], y.after, y.own_size
    there = _overflow(y, target)
    for at in range(own):
        after[_MOVED, at], after[_SWAPPED, at] = after[_WITHOUT, at] - there, -there
    for r in range(len(y.weight)):
        theirs, comes = y.slack[target, r] * y.weight[r], c.need[y.item[other], r] * y.weight[r]
        mine = y.slack[machine, r] * y.weight[r]
        for at in range(own):
            net = size[r, at] - comes
            after[_MOVED, at] += max(0.0, size[r, at] - theirs) * _ELSEWHERE
            after[_SWAPPED, at] += max(0.0, -mine - net) + max(0.0, net - theirs) * _ELSEWHERE
    least = after[_MOVED, 0]
    for at in range(own):
        least = min(least, min(after[_MOVED, at], after[_SWAPPED, at]))
    return float(least)
