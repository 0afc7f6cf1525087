"""The arrays of the packer, which sees only rules that concern one node.

An *item* is pods that the packer may exchange for one another. A *bin* is an offer or a host, cheapest
first. A *pattern* is a bin with items in it, bought some number of times.
"""

from typing import Annotated, NamedTuple

import numpy as np

from provisor.solver.kernels.tables import BoolTable, Floats, FloatTable, Ints, IntTable, Records

# An item's part in one counter of a bin: how much it adds, and the most that the counter may reach beside it.
LINK = np.dtype([(name, np.int64) for name in ("counter", "adds", "cap", "column", "amount")])
PATTERN = np.dtype([(name, np.int64) for name in ("bin", "times", "head", "taken", "mark")])
ENTRY = np.dtype([(name, np.int64) for name in ("item", "count", "next")])
_COUNTS = ("patterns", "spare_entry", "used_entries", "work", "random", "alive", "listed", "filled", "tries")
_KNOBS = ("worth", "noise", "appetite", "thrift")
PACKER = np.dtype(
    (np.record, [*((name, np.int64) for name in _COUNTS), *((name, np.float64) for name in _KNOBS)])
)
USUAL_RESOURCES = 3  # CPU, memory and pods. With fewer, `inverse` and `listed_need` are filled up with 0
SHORTLIST = 160  # the most items that one bin is filled from
BINS_TRIED = 96  # the most for one pattern
OWN_PODS = 8  # of an overflowing machine, tried against each sampled pod
MOVES = 16  # to be rid of one overflow


class PackingProblem(NamedTuple):
    """I items, B bins, R resources, K sets of bins, and L things that can run out."""

    need: IntTable  # (I, R) without what it can share
    fits: Ints  # (I,) its row of `admits`
    link_start: Ints
    links: Annotated[
        Records, LINK
    ]  # the first item to add to a counter is charged `amount` of resource `column`
    admits: BoolTable  # (K, B)
    set_start: Ints  # the same as lists
    sets: Ints
    demand: FloatTable  # (K, R) of the items that have no bin outside the set
    free: IntTable  # (B, R)
    cost: Ints  # (B,)
    draw_start: Ints
    draws: IntTable  # (any, 2) something that can run out, and how much of it one bin takes


class Packer(NamedTuple):
    now: Annotated[Records, PACKER, 0]
    patterns: Annotated[Records, PATTERN]
    entries: Annotated[
        Records, ENTRY
    ]  # each pattern's are linked from its `head`, the spare ones from `now.spare_entry`
    room: Ints  # (L,)
    value: Floats  # (I,) what an item is thought to add to the bill
    appeal: Floats  # (I,) its value, weighted toward large items
    sums: FloatTable  # (2, I) scratch
    left: Ints  # (I,) taken out of patterns, and not yet in new ones
    alive: Ints  # (I,) those items, in any order, with some that have run out
    queue: Ints  # (I,) the same items, hardest first
    keys: Floats  # (I,) scratch for sorting
    loners: Ints  # (counters,) how much the items left add to a counter that they cap themselves
    pod_counter: Ints  # (counters,) in the bin being filled
    cap: Ints  # (counters,)
    space: Ints  # (R,) left in that bin
    inverse: Floats  # (R,)
    listed: Ints  # (SHORTLIST,) items
    listed_need: FloatTable  # (SHORTLIST, R)
    listed_appeal: Floats
    held: Ints  # (SHORTLIST,) how many of each are in the bin
    filled: Ints  # (SHORTLIST,) which of them, in the order in which they came
    open: Ints  # (SHORTLIST,) which of them may still fit
    best: IntTable  # (SHORTLIST, 2) the best filling so far, as item and count
    load: Ints  # (R,) of that filling
    able: Ints  # (B,) the bins that hold the first item
    tried: Ints  # (BINS_TRIED,)
    favourites: Ints  # bins that did well lately
    tableau: FloatTable  # (R + 1, B + R + 1)


class Layout(NamedTuple):
    """A packing pod by pod. Pods are numbered by item."""

    item: Ints  # (pods,)
    cursor: Ints  # (I,) each item's first pod without a machine
    machine_of: Ints  # (pods,)
    next: Ints  # (pods,) on the same machine
    first: Ints  # (machines,)
    bin: Ints  # (machines,)
    slack: IntTable  # (machines, R) negative where it overflows
    weight: Floats  # (R,) one over the average need
    price: Floats  # (R,)
    moves: IntTable  # (MOVES, 2) a pod that moved, and from where
    own: Ints  # (OWN_PODS,)
    own_size: FloatTable  # (R, OWN_PODS) their needs, weighted
    after: FloatTable  # (3, OWN_PODS) overflows: here without each, and in all if it is moved, or swapped


class LayoutMap(NamedTuple):
    """What a layout's pods, machines and bins are in the state."""

    group: Ints
    site: Ints
    shape: Ints
