"""Store patterns, and count them against limits and stock."""

from provisor.solver.kernels.jit import inner
from provisor.solver.kernels.packing_arrays import Packer, PackingProblem
from provisor.solver.kernels.tables import NEVER, NONE

_MODULUS = (1 << 31) - 1


@inner
def draw(w: Packer, below: int) -> int:
    """A seeded random number from 0 up to `below`."""
    w.now.random = w.now.random * 48271 % _MODULUS
    return int(w.now.random * below >> 31)


@inner
def chance(w: Packer) -> float:
    return draw(w, 1 << 20) / (1 << 20)


@inner
def copies_allowed(c: PackingProblem, w: Packer, bin: int) -> int:
    most = NEVER
    for at in range(c.draw_start[bin], c.draw_start[bin + 1]):
        most = min(most, w.room[c.draws[at, 0]] // c.draws[at, 1])
    return most


@inner
def charge(c: PackingProblem, w: Packer, bin: int, times: int) -> None:
    for at in range(c.draw_start[bin], c.draw_start[bin + 1]):
        w.room[c.draws[at, 0]] -= times * c.draws[at, 1]


@inner
def add_pattern(c: PackingProblem, w: Packer, bin: int, times: int) -> None:
    pattern = w.patterns[w.now.patterns]
    pattern["bin"], pattern["times"], pattern["head"] = bin, times, NONE
    pattern["taken"], pattern["mark"] = 0, bin
    w.now.patterns += 1
    charge(c, w, bin, times)


@inner
def add_entry(w: Packer, item: int, count: int) -> None:
    """Add to the last pattern."""
    now, pattern = w.now, w.patterns[w.now.patterns - 1]
    at = now.spare_entry
    if at == NONE:
        at = now.used_entries
        now.used_entries += 1
    else:
        now.spare_entry = w.entries[at]["next"]
    entry = w.entries[at]
    entry["item"], entry["count"], entry["next"] = item, count, pattern["head"]
    pattern["head"] = at
    pattern["mark"] += (item * 40503 + 977) ** 2 % _MODULUS * count


@inner
def drop_pattern(w: Packer, index: int) -> None:
    """Forget a pattern that is no longer charged. The last one takes its place."""
    at = w.patterns[index]["head"]
    while at != NONE:
        following = w.entries[at]["next"]
        w.entries[at]["next"], w.now.spare_entry = w.now.spare_entry, at
        at = following
    w.now.patterns -= 1
    w.patterns[index] = w.patterns[w.now.patterns]


@inner
def same_pattern(w: Packer, one: int, other: int) -> bool:
    if w.patterns[one]["mark"] != w.patterns[other]["mark"]:
        return False
    # Each holds what the other does, since neither names an item twice.
    for pattern, sign in ((one, 1), (other, -1)):
        at = w.patterns[pattern]["head"]
        while at != NONE:
            w.left[w.entries[at]["item"]] += sign * w.entries[at]["count"]
            at = w.entries[at]["next"]
    same = w.patterns[one]["bin"] == w.patterns[other]["bin"]
    for pattern in (one, other):
        at = w.patterns[pattern]["head"]
        while at != NONE:
            same &= w.left[w.entries[at]["item"]] == 0
            w.left[w.entries[at]["item"]] = 0
            at = w.entries[at]["next"]
    return bool(same)


@inner
def worth(w: Packer, pattern: int) -> float:
    total, at = 0.0, w.patterns[pattern]["head"]
    while at != NONE:
        total += w.value[w.entries[at]["item"]] * w.entries[at]["count"]
        at = w.entries[at]["next"]
    return total
