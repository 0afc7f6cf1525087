"""Assemble the tables that the kernels read."""

from collections import defaultdict

import numpy as np

from provisor.model import keys
from provisor.model.plan import Problem
from provisor.solver.arrays import Numbering, flattened, ints, packed, starts
from provisor.solver.budget import Budget
from provisor.solver.demand import Demand
from provisor.solver.groups import Groups
from provisor.solver.kernels.tables import ATTRACT, LOCAL, RULE, SHARE, Ints, Tables
from provisor.solver.shapes import Shapes
from provisor.solver.shelf import Frozen, Question, shelf_for
from provisor.solver.sizing import Sizing
from provisor.solver.ties import View


class Encoding:
    """A problem with at least one pod, as tables, with what is needed to read an answer back."""

    def __init__(self, problem: Problem, small_first: bool = False) -> None:
        self.problem, demand = problem, Demand(problem)
        self.shapes = shapes = Shapes(problem, demand.stances)
        self.budget = Budget(problem, shapes)
        self.sizing = Sizing(shapes, demand)
        self.groups = groups = Groups(problem, shapes, self.budget, demand, self.sizing, small_first)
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

    def unshared_need(self) -> Ints:
        """By group, what a pod needs of a node that already has all that it can share."""
        t = self.tables
        shared = np.zeros((len(t.rule_start) - 1, t.need.shape[1]), np.int64)
        shares = np.flatnonzero(t.rules["kind"] == SHARE)
        ties = np.searchsorted(t.rule_start, shares, "right") - 1
        np.add.at(shared, (ties, t.rules["detail"][shares]), t.rules["amount"][shares])
        return np.asarray(t.need - shared[t.ties])

    def _leaders(self) -> tuple[Ints, Ints]:
        """For each counter that an affinity reads, the groups that add to it, least constrained first."""
        followed = {rule.counter for rule in self.rules if rule.kind == ATTRACT}
        leaders: dict[int, list[int]] = defaultdict(list)
        if followed:
            led = [followed.intersection(bond.adds) for bond in self.bonds]
            for group, ties in reversed(list(enumerate(self.groups.ties.tolist()))):
                for counter in led[ties]:
                    leaders[counter].append(group)
        return flattened([leaders.get(counter, ()) for counter in range(len(self.groups.relations.counters))])
