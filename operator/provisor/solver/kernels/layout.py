"""Move single pods between machines, and single machines between bins."""

from provisor.solver.kernels.jit import inner
from provisor.solver.kernels.packing_arrays import Layout, Packer, PackingProblem
from provisor.solver.kernels.patterns import charge, copies_allowed
from provisor.solver.kernels.tables import NONE


@inner
def lay_out(c: PackingProblem, w: Packer, y: Layout) -> int:
    machine = 0
    for index in range(w.now.patterns):
        for _ in range(w.patterns[index]["times"]):
            at, y.bin[machine], y.first[machine] = w.patterns[index]["head"], w.patterns[index]["bin"], NONE
            for r in range(len(y.weight)):
                y.slack[machine, r] = c.free[y.bin[machine], r]
            while at != NONE:
                item = w.entries[at]["item"]
                for _ in range(w.entries[at]["count"]):
                    _assign(c, y, y.cursor[item], machine)
                    y.cursor[item] += 1
                at = w.entries[at]["next"]
            machine += 1
    return machine


@inner
def _assign(c: PackingProblem, y: Layout, pod: int, machine: int) -> None:
    y.machine_of[pod], y.next[pod], y.first[machine] = machine, y.first[machine], pod
    for r in range(len(y.weight)):
        y.slack[machine, r] -= c.need[y.item[pod], r]


@inner
def move(c: PackingProblem, y: Layout, pod: int, machine: int) -> None:
    old = y.machine_of[pod]
    if y.first[old] == pod:
        y.first[old] = y.next[pod]
    else:
        before = y.first[old]
        while y.next[before] != pod:
            before = y.next[before]
        y.next[before] = y.next[pod]
    for r in range(len(y.weight)):
        y.slack[old, r] += c.need[y.item[pod], r]
    _assign(c, y, pod, machine)


@inner
def resize(c: PackingProblem, w: Packer, y: Layout, machine: int, bin: int) -> None:
    charge(c, w, y.bin[machine], -1)
    charge(c, w, bin, 1)
    for r in range(len(y.weight)):
        y.slack[machine, r] += c.free[bin, r] - c.free[y.bin[machine], r]
    y.bin[machine] = bin


@inner
def may_resize(c: PackingProblem, w: Packer, y: Layout, machine: int, bin: int) -> bool:
    """Whether a machine that is not charged could have this bin, leaving its size aside."""
    pod = y.first[machine]
    while pod != NONE and c.admits[c.fits[y.item[pod]], bin]:
        pod = y.next[pod]
    return bool(pod == NONE) and copies_allowed(c, w, bin) > 0


@inner
def may_join(c: PackingProblem, y: Layout, pod: int, machine: int, leaving: int) -> bool:
    """Whether the caps on the machine's counters hold with one more pod, and without another."""
    for k in range(c.link_start[y.item[pod]], c.link_start[y.item[pod] + 1]):
        pod_counter, cap, other = c.links[k]["adds"], c.links[k]["cap"], y.first[machine]
        while other != NONE:
            for its in range(c.link_start[y.item[other]], c.link_start[y.item[other] + 1]):
                if other != leaving and c.links[its]["counter"] == c.links[k]["counter"]:
                    pod_counter, cap = pod_counter + c.links[its]["adds"], min(cap, c.links[its]["cap"])
            other = y.next[other]
        if pod_counter > cap:
            return False
    return True
