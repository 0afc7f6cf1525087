"""Run the packer on a placement, and turn what it finds back into a node for each pod."""

import numpy as np

from provisor.solver.encode import Encoding
from provisor.solver.items import Items
from provisor.solver.kernels.downsize import downsize
from provisor.solver.kernels.pack import pack
from provisor.solver.kernels.packing_arrays import (
    BINS_TRIED,
    ENTRY,
    MOVES,
    OWN_PODS,
    PACKER,
    PATTERN,
    SHORTLIST,
    USUAL_RESOURCES,
    Layout,
    LayoutMap,
    Packer,
    PackingProblem,
)
from provisor.solver.kernels.preferences import honour_preferences
from provisor.solver.kernels.tables import LIKE_SHAPES, NEVER, NONE, Floats, Ints, Records, State, Tables
from provisor.solver.state import Targets, replayed

# A step is about one look at one item, some ten nanoseconds.
_PACKING, _PACKING_PER_POD = 400_000, 120
_FEW_PODS = 10_000  # for each, since a handful of pods has few packings
_SQUEEZING, _SQUEEZING_PER_POD, _SQUEEZING_PER_MACHINE = 1_500_000, 700, 20_000


def repacked(encoding: Encoding, state: State, log: Records) -> State:
    """A new state with the logged placements on cheaper machines, less any that would then break a rule."""
    t, items = encoding.tables, Items(encoding, state, log)
    packing, pods = items.packing, len(items.heads)
    packer, prices = (
        _packer(packing, items.room, pods, len(t.counter_domain_set)),
        np.zeros_like(packing.demand),
    )
    chosen = np.empty(len(packer.patterns), np.int64)
    work = min(_PACKING + _PACKING_PER_POD * pods, _FEW_PODS * pods)
    pack(packing, packer, _as_placed(items, state), prices, chosen, work)
    layout = _layout(items, prices)
    # Moving one pod at a time knows nothing of what pods share.
    shares = bool((packing.links["column"] != NONE).any())
    machines = int(packer.patterns["times"][: packer.now["patterns"]].sum())
    work = min(_SQUEEZING + _SQUEEZING_PER_POD * pods, _SQUEEZING_PER_MACHINE * machines)
    downsize(packing, packer, layout, 0 if shares else work)
    heads = items.heads[np.argsort(items.item, kind="stable")]

    def read_back() -> tuple[State, Ints]:
        shapes = items.bins[layout.bin[:machines]]
        on_host = shapes >= t.offers
        moved = np.empty(len(items.steps), np.int64)
        moved[heads] = np.where(on_host, shapes - t.offers, t.hosts + np.arange(machines))[layout.machine_of]
        targets = log["site"].copy()
        targets[items.steps] = moved[items.root]
        cheaper, sites = replayed(encoding, Targets(log["group"].copy(), targets, shapes))
        return cheaper, np.where(on_host, shapes - t.offers, sites)

    cheaper, sites = read_back()
    if shares or cheaper.now["steps"] < len(log) or not has_soft_rules(t):
        return cheaper
    least, budget = cheaper.now["cost"], encoding.tolerated(cheaper.shape[t.hosts : cheaper.now["sites"]])
    places = LayoutMap(group=items.group[heads], site=sites, shape=items.bins)
    honour_preferences(t, cheaper, packing, packer, layout, places, 0 if t.pay else budget)
    preferred = read_back()[0]
    preferred.now["spent"] = max(0, preferred.now["cost"] - least)
    return preferred


def has_soft_rules(t: Tables) -> bool:
    return bool((t.rules["kind"] >= LIKE_SHAPES).any())


def _as_placed(items: Items, state: State) -> Ints:
    kinds = len(items.packing.need)
    pairs, counts = np.unique(items.site[items.heads] * kinds + items.item, return_counts=True)
    bin_of = np.empty(items.bins.max() + 1, np.int64)
    bin_of[items.bins] = np.arange(len(items.bins))
    return np.column_stack([pairs // kinds, bin_of[state.shape[pairs // kinds]], pairs % kinds, counts])


def _layout(items: Items, prices: Floats) -> Layout:
    counts, pods = np.bincount(items.item), len(items.item)
    total = (counts[:, None] * items.packing.need.astype(float)).sum(axis=0)
    return Layout(
        item=np.repeat(np.arange(len(counts)), counts),
        cursor=np.cumsum(counts) - counts,
        machine_of=np.empty(pods, np.int64),
        next=np.empty(pods, np.int64),
        first=np.empty(pods, np.int64),
        bin=np.empty(pods, np.int64),
        slack=np.empty((pods, len(total)), np.int64),
        weight=pods / (total + 1),
        price=prices.mean(axis=0),
        moves=np.empty((MOVES, 2), np.int64),
        own=np.empty(OWN_PODS, np.int64),
        own_size=np.zeros((len(total), OWN_PODS)),
        after=np.zeros((3, OWN_PODS)),
    )


def _packer(packing: PackingProblem, room: Ints, pods: int, counters: int) -> Packer:
    (items, resources), bins = packing.need.shape, len(packing.cost)
    now = np.zeros(1, PACKER)[0]
    now["spare_entry"], now["random"] = NONE, 20_231_107
    return Packer(
        now=now,
        patterns=np.empty(2 * pods, PATTERN),
        entries=np.empty(2 * pods, ENTRY),
        room=room,
        value=np.empty(items),
        appeal=np.empty(items),
        sums=np.empty((2, items)),
        left=np.zeros(items, np.int64),
        alive=np.empty(items, np.int64),
        queue=np.empty(items, np.int64),
        keys=np.empty(items),
        loners=np.zeros(counters, np.int64),
        pod_counter=np.zeros(counters, np.int64),
        cap=np.full(counters, NEVER),
        space=np.empty(resources, np.int64),
        inverse=np.zeros(max(resources, USUAL_RESOURCES)),
        listed=np.empty(SHORTLIST, np.int64),
        listed_need=np.zeros((SHORTLIST, max(resources, USUAL_RESOURCES))),
        listed_appeal=np.empty(SHORTLIST),
        held=np.zeros(SHORTLIST, np.int64),
        filled=np.empty(SHORTLIST, np.int64),
        open=np.empty(SHORTLIST + 1, np.int64),
        best=np.empty((SHORTLIST + 1, 2), np.int64),
        load=np.empty(resources, np.int64),
        able=np.empty(bins + 1, np.int64),
        tried=np.empty(BINS_TRIED, np.int64),
        favourites=np.zeros(8, np.int64),
        tableau=np.empty((resources + 1, bins + resources + 1)),
    )
