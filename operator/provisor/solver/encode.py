"""Assemble the tables that the kernels read."""

from collections import defaultdict

import numpy as np

from provisor.model import keys
from provisor.model.plan import Problem
from provisor.solver.arrays import Numbering, flattened, ints, packed, starts
from provisor.solver.budget import Budget
from provisor.solver.demand import Demand
from provisor.solver.groups import Groups
from provisor.solver.kernels.tables import ATTRACT, LOCAL, NEVER, NONE, NOW, RULE, STEP, Ints, State, Tables
from provisor.solver.shapes import Shapes
from provisor.solver.shelf import Frozen, Question, shelf_for
from provisor.solver.sizing import Sizing
from provisor.solver.ties import View


class Encoding:
    """A problem with at least one pod, as tables, with what is needed to read an answer back."""

    def __init__(self, problem: Problem) -> None:
        self.problem, demand = problem, Demand(problem)
        self.shapes = shapes = Shapes(problem, demand.stances)
        self.budget = Budget(problem, shapes)
        self.sizing = Sizing(shapes, demand)
        self.groups = groups = Groups(problem, shapes, self.budget, demand, self.sizing)
        relations, market = groups.relations, shapes.market
        crew = ints([relations.of_crew(each) for each in shapes.crews])[shapes.crew]
        seeds = ints(list(relations.seeds())).reshape(-1, 3)
        offers, every = shapes.offers, shapes.all_offers
        sets = list(groups.masks)
        reachable = frozenset(sets[mask] & every for mask in set(groups.mask.tolist()))
        self.shelf = shelf = shelf_for(
            Question(
                market,
                Frozen.of(self.sizing.free[:offers]),
                Frozen.of(self.budget.usage),
                Frozen.of(crew[:offers]),
                reachable,
                frozenset(each & every for each in sets) - reachable,
                frozenset(View(view.key, view.shapes & every) for view in relations.views),
            )
        )
        view_mask = ints([groups.masks[view.shapes] for view in relations.views])
        wide = Numbering[str]()
        view_key = ints([LOCAL if view.key == keys.HOSTNAME else wide[view.key] for view in relations.views])
        masks = packed(list(groups.masks), shapes.size)
        self.bonds = bonds = list(relations.bonds)
        self.rules = [rule for bond in bonds for rule in bond.rules]
        self.tables = Tables(
            offers,
            shapes.fleet.size,
            shapes.fleet.plain,
            problem.pay_for_preferences,
            np.vstack([shelf.free, self.sizing.free[offers:]]) if shelf.escorted else self.sizing.free,
            shelf.own_free,
            market.cost,
            market.weight,
            market.pool,
            market.variant,
            shelf.usage,
            shelf.own_usage,
            self.budget.room,
            *market.stock,
            crew,
            shelf.cell,
            shelf.aisle_start,
            shelf.aisles,
            shelf.aisle,
            shelf.position,
            shelf.escort_start,
            shelf.escorts,
            masks,
            packed(list(map(shelf.allowed, groups.masks)), shapes.size) if shelf.escorted else masks,
            ints([shapes.ranked(key)[0] for key in wide]).reshape(len(wide), shapes.size),
            ints([len(shapes.ranked(key)[1]) for key in wide]),
            view_key,
            view_mask,
            ints([each.view for each in relations.counters]),
            seeds,
            *self._leaders(),
            *flattened([bond.adds for bond in bonds]),
            starts(len(bond.rules) for bond in bonds),
            np.array(self.rules, RULE),
            *flattened(relations.pins()),
            groups.need,
            groups.mask,
            groups.ties,
            groups.count,
            groups.units,
        )
        self._slots = _slots(self.tables)

    def _leaders(self) -> tuple[Ints, Ints]:
        """For each counter that an affinity reads, the groups that add to it. Those that follow nobody come first."""
        followed = {rule.counter for rule in self.rules if rule.kind == ATTRACT}
        leaders: dict[int, list[int]] = defaultdict(list)
        if followed:
            led = [followed.intersection(bond.adds) for bond in self.bonds]
            for group, ties in reversed(list(enumerate(self.groups.ties.tolist()))):
                for counter in led[ties]:
                    leaders[counter].append(group)
        return flattened([leaders.get(counter, ()) for counter in range(len(self.groups.relations.counters))])

    def empty_state(self) -> State:
        t, pods = self.tables, len(self.groups.pods)
        sites, views, counters = t.hosts + pods + 1, len(t.view_key), len(t.counter_view)
        domains = max(t.domains.tolist(), default=0)
        now = np.zeros(1, NOW)[0]
        now["buyable_for"] = now["fence_view"] = now["partner"] = NONE
        return State(
            now,
            np.empty(pods, STEP),
            t.count.copy(),
            np.empty(sites, np.int64),
            np.zeros((sites, t.need.shape[1]), np.int64),
            np.empty(sites, np.int64),
            t.room.copy(),
            t.supply.copy(),
            np.zeros((self._slots, 2), np.int64),
            np.zeros(counters, np.int64),
            np.full((views, domains), NEVER),
            np.full(views, NEVER),
            np.full(views, NEVER),
            np.zeros((len(t.domains), domains), bool),
            np.zeros(t.need.shape[1], np.int64),
            np.zeros(counters, np.int64),
            np.full(len(t.count), NONE),
            np.full(len(t.count), NONE),
            np.full(len(t.units), NONE),
        )


def _slots(t: Tables) -> int:
    """A size for the table of tallies that no plan can fill by more than two thirds."""
    if not len(t.counter_view):
        return 1
    key = t.view_key[t.counter_view]
    local = np.concatenate([[0], np.cumsum(key[t.adds] == LOCAL)])
    per_pod = np.diff(local[t.add_start])
    sites = t.hosts + int(t.count.sum()) + 1
    entries = per_pod[t.ties] @ t.count + per_pod[t.crew].max(initial=0) * sites + len(t.seeds)
    return 1 << int(3 * (entries + t.domains[key[key != LOCAL]].sum()) // 2 + 1).bit_length()
